"""Calibrating and training PyTorch models."""

from calibrant.torch.fake_quantize import FakeQuantize
from calibrant.torch.hooks import Attachment, attach
from calibrant.torch.loading import load
from calibrant.torch.syncing import sync

__all__ = ["Attachment", "FakeQuantize", "attach", "load", "sync"]
