"""Calibrating ONNX models, with ONNX Runtime."""

from calibrant.onnx._calibrate import calibrate
from calibrant.onnx._model import Model

__all__ = ["Model", "calibrate"]
