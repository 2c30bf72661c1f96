"""Fake quantization in PyTorch's own ops, for `FakeQuantize` and `cb.fake_quantize`."""
