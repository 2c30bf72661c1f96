"""Converts the user's batches and tables for the kernels, and converts packed codes back."""
