"""What the rest of the package builds on: arrays of any framework, names, and display."""
