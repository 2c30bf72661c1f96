"""What every other part uses: arrays of any framework, names, and ways to show things."""
