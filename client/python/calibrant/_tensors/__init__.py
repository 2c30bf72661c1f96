"""The user's tensors and tables, as the kernels take them and give them back."""
