"""Calibrating, compressing and training PyTorch models."""

from calibrant.torch.calibration import Calibrated, calibrate
from calibrant.torch.compression import compress
from calibrant.torch.fake_quantize import FakeQuantize
from calibrant.torch.hooks import Attachment, attach
from calibrant.torch.loading import load
from calibrant.torch.syncing import sync
from calibrant.torch.watching import Watch, watch

__all__ = [
    "Attachment",
    "Calibrated",
    "FakeQuantize",
    "Watch",
    "attach",
    "calibrate",
    "compress",
    "load",
    "sync",
    "watch",
]
