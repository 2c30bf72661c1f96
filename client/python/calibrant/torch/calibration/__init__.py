"""Collecting, in one pass over some batches, all that quantizing a model needs."""

from calibrant.torch.calibration._calibrate import Calibrated, calibrate

__all__ = ["Calibrated", "calibrate"]
