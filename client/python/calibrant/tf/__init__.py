"""Fake quantization in TensorFlow, by the service's ranges."""

from calibrant.tf.layer import FakeQuantize, load, observe
from calibrant.tf.live import fake_quant

__all__ = ["FakeQuantize", "fake_quant", "load", "observe"]
