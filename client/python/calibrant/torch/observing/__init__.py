"""Following forward passes through hooks, for `attach` and `watch`."""
