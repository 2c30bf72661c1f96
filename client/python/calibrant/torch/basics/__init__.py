"""Modules, KV caches and tensors of any kind, as the other packages need them."""
