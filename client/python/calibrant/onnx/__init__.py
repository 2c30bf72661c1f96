"""Calibrating and quantizing ONNX models, with ONNX Runtime."""

from calibrant.onnx._calibrate import calibrate
from calibrant.onnx._model import Model
from calibrant.onnx.quantization import quantize

__all__ = ["Model", "calibrate", "quantize"]
