"""The code that `calibrant.torch` and `calibrant.onnx` share."""
