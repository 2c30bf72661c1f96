"""Calibrant for ONNX models, which it runs with ONNX Runtime.

Run `calibrate` on each worker to collect statistics, and then `quantize` to write an int8 model.
"""

from calibrant.onnx._calibrate import calibrate
from calibrant.onnx._model import Model
from calibrant.onnx.quantization import quantize

__all__ = ["Model", "calibrate", "quantize"]
