"""Calibrant for PyTorch models.

- To quantize a Transformers model, run `calibrate` on each worker and then `compress`.
- To find where a training run goes wrong, use `watch`.
- To collect the statistics of any model's activations, use `attach`. `load` then puts the ranges
  into the model's quantizers.
- To train with quantization, put `FakeQuantize` modules into the model and call `sync`.
"""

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
