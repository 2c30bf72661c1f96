"""From a scope's statistics to an int8 model."""

from calibrant.onnx.quantization._quantize import quantize

__all__ = ["quantize"]
