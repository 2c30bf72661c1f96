"""The Python SDK of Calibrant, a service that pools the statistics of tensors from many workers.

It has three uses:

- Quantize a model. `cb.torch.calibrate` collects statistics on any number of workers, and
  `cb.torch.compress` writes the checkpoint. `cb.onnx` has `calibrate` and `quantize` for ONNX.
- Watch a training run. `cb.torch.watch` reports on each layer, and `Scope.incidents` says where
  and when the run went wrong.
- Profile a table. `Scope.observe_table` takes a DataFrame, and `Scope.list` describes its columns.

The two basic calls are `observe`, which adds values, and `get`, which reads their statistics:

    import calibrant as cb

    with cb.Client() as client:
        net = client.scope("resnet/run7")
        net.observe("conv1", x)
        print(net.get("conv1", cb.Recipe(method="mse")).range)

The server keeps statistics for each *tensor*, which is known by its *name*, a path such as
"resnet/run7/conv1". A *scope* holds all the tensors under one path. Each array that you observe is
a *batch*. A *summary* is the counts, moments and histogram of some batches, and a *recipe* says how
to choose a quantization range from a summary.

Start with `help(cb.Client)`, or with `help(cb.Collector)` to work without a server. `cb.torch`,
`cb.onnx` and `cb.tf` import their framework when they are first used.
"""

import importlib
import importlib.metadata
from types import ModuleType
from typing import TYPE_CHECKING

from calibrant.client import Client
from calibrant.collector import Collector
from calibrant.description import Description
from calibrant.errors import (
    CalibrantWarning,
    Conflict,
    DataLoss,
    Error,
    InvalidArgument,
    NoData,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
)
from calibrant.in_process import fake_quantize
from calibrant.ops import Ops
from calibrant.options import Tls
from calibrant.recipe import Recipe
from calibrant.reports import LayerReport, Report
from calibrant.results import (
    ChannelStats,
    Comparison,
    FakeQuantized,
    Gradients,
    Histogram,
    HistoryPoint,
    Incident,
    Origin,
    Quantized,
    Range,
    SecondMoments,
    Snapshot,
    SparseTensor,
    Stats,
    TopValues,
    Trace,
    Trial,
)
from calibrant.rows import Rows
from calibrant.scope import Scope
from calibrant.settings import Settings, Window, decay, last

if TYPE_CHECKING:
    from calibrant import onnx as onnx
    from calibrant import tf as tf
    from calibrant import torch as torch

__version__ = importlib.metadata.version(__name__)

__all__ = [
    "CalibrantWarning",
    "ChannelStats",
    "Client",
    "Collector",
    "Comparison",
    "Conflict",
    "DataLoss",
    "Description",
    "Error",
    "FakeQuantized",
    "Gradients",
    "Histogram",
    "HistoryPoint",
    "Incident",
    "InvalidArgument",
    "LayerReport",
    "NoData",
    "NotFound",
    "Ops",
    "Origin",
    "PermissionDenied",
    "Quantized",
    "Range",
    "Recipe",
    "Report",
    "ResourceExhausted",
    "Rows",
    "Scope",
    "SecondMoments",
    "Settings",
    "Snapshot",
    "SparseTensor",
    "Stats",
    "Tls",
    "TopValues",
    "Trace",
    "Trial",
    "Unavailable",
    "Window",
    "decay",
    "fake_quantize",
    "last",
]


def __getattr__(name: str) -> ModuleType:
    if name not in ("onnx", "tf", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        error.add_note(f"cb.{name} needs the packages of the extra calibrant[{name}]")
        raise
