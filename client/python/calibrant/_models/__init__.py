"""What the helpers for PyTorch and ONNX share."""
