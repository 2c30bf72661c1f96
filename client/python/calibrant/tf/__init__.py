"""Fake quantization in TensorFlow, by ranges that come from a Calibrant server.

The Keras layer `FakeQuantize` holds its range in a variable, so it can be compiled by XLA and
saved. `observe` collects its statistics, and `load` sets its range. The function `fake_quant`
instead asks the server for the range on every run.
"""

from calibrant.tf.layer import FakeQuantize, load, observe
from calibrant.tf.live import fake_quant

__all__ = ["FakeQuantize", "fake_quant", "load", "observe"]
