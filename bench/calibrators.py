"""Runs one calibrator for accuracy.py, and prints its seconds and its peak bytes.

python bench/calibrators.py TITLE MODEL BATCHES.npy RANGES.json ADDRESS
"""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime.quantization import calibrate as ort
from serving import peak_bytes

import calibrant as cb
import calibrant.onnx


@dataclass
class Job:
    model: Path
    images: Path
    ranges: Path  # To write, as ONNX Runtime's cache.
    address: str

    def batches(self) -> Iterator[dict[str, Any]]:
        """One at a time, so that the data set is no part of the peak."""
        for index in range(len(np.load(self.images, mmap_mode="r"))):
            yield {"x": np.array(np.load(self.images, mmap_mode="r")[index])}

    def onnx_runtimes(self, method: Any) -> Any:
        augmented = str(self.model.with_suffix(".augmented.onnx"))
        return ort.create_calibrator(self.model, None, augmented, method)

    def write(self, ends: dict[str, tuple[float, float]]) -> None:
        data = {name: tuple(np.array(pair, np.float32)[:, None]) for name, pair in ends.items()}
        ort.save_tensors_data(ort.TensorsData(ort.CalibrationMethod.MinMax, data), self.ranges)


def ours(recipe: cb.Recipe, job: Job) -> None:
    with cb.Client(job.address) as client:
        cb.onnx.calibrate(job.model, job.batches(), client, sensitivity=False)  # As the peers.
        job.ranges.write_bytes(client.export("onnxruntime", replace(recipe, convention="onnx")))


def onnx_runtimes(method: Any, job: Job) -> None:
    """Called once for each batch. Given them all, its histogram methods hold them all."""
    calibrator = job.onnx_runtimes(method)
    for batch in job.batches():
        calibrator.collect_data(OneBatch(batch))
    found = calibrator.compute_data()
    job.write({name: tuple(np.ravel(found[name].range_value)) for name in found})


class OneBatch:
    def __init__(self, batch: dict[str, Any]) -> None:
        self._batches = [batch]

    def get_next(self) -> dict[str, Any] | None:
        return self._batches.pop() if self._batches else None


def pytorchs(job: Job) -> None:
    import torch
    from torch.ao.quantization import HistogramObserver

    session = job.onnx_runtimes(ort.CalibrationMethod.Percentile).infer_session
    observers = {output.name: HistogramObserver() for output in session.get_outputs()}
    for batch in job.batches():
        for observer, x in zip(observers.values(), session.run(None, batch), strict=True):
            observer(torch.from_numpy(x))
    ends = {}
    for name, observer in observers.items():
        scale, zero_point = (float(x) for x in observer.calculate_qparams())
        ends[name] = (-zero_point * scale, (255 - zero_point) * scale)
    job.write(ends)


OURS = {
    "`sigma`": cb.Recipe("sigma"),
    "`minmax`": cb.Recipe("minmax"),
    "`percentile` 99.99": cb.Recipe("percentile"),
    "`percentile` 99.999": cb.Recipe("percentile", percentile=99.999),  # ONNX Runtime's default.
    "`mse`": cb.Recipe("mse"),
    "`entropy`": cb.Recipe("entropy"),
    "`smooth_l1`": cb.Recipe("smooth_l1"),
}
THEIRS = ort.CalibrationMethod

CALIBRATORS: dict[str, Callable[[Job], None]] = {
    **{f"Calibrant {title}": functools.partial(ours, recipe) for title, recipe in OURS.items()},
    "ONNX Runtime MinMax": functools.partial(onnx_runtimes, THEIRS.MinMax),
    "ONNX Runtime Percentile": functools.partial(onnx_runtimes, THEIRS.Percentile),
    "ONNX Runtime Entropy": functools.partial(onnx_runtimes, THEIRS.Entropy),
    "PyTorch HistogramObserver": pytorchs,
}

if __name__ == "__main__":
    title, model, images, ranges, address = sys.argv[1:]
    if title.startswith("PyTorch"):
        import torch.ao.quantization  # noqa: F401  Loading it is not timed.
    start = time.perf_counter()
    CALIBRATORS[title](Job(Path(model), Path(images), Path(ranges), address))
    print(time.perf_counter() - start, peak_bytes())
