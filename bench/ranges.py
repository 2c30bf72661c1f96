"""Times the range searches beside PyTorch's and ONNX Runtime's, on the same values.

scripts/bench ranges
"""

import contextlib
import io
import json
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from onnxruntime.quantization.calibrate import HistogramCollector
from torch.ao.quantization import HistogramObserver

PROGRAM = Path(__file__).parents[1] / "build/bench/ranges_bench"
COUNT = 1_000_000


def milliseconds(search: Callable[[], object]) -> float:
    return 1000 * float(np.median(timeit.repeat(search, number=1, repeat=5)))


def ours(x: np.ndarray) -> dict[str, float]:
    with tempfile.NamedTemporaryFile() as file:
        x.tofile(file.name)
        report = json.loads(
            subprocess.check_output([PROGRAM, "--benchmark_format=json", file.name])
        )
    return {run["name"]: run["real_time"] for run in report["benchmarks"]}


def pytorch(x: np.ndarray) -> float:
    observer = HistogramObserver()
    observer(torch.from_numpy(x))
    return milliseconds(observer.calculate_qparams)


def onnx_runtime(x: np.ndarray) -> float:
    collector = HistogramCollector("entropy", False, 2048, 128, 99.999, "same")
    with contextlib.redirect_stdout(io.StringIO()):
        collector.collect({"x": [x]})
        return milliseconds(collector.compute_collection_result)


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(1)
    normal = rng.standard_normal(COUNT)
    data = {"Normal": normal, "ReLU": np.maximum(normal, 0), "Student-t": rng.standard_t(3, COUNT)}
    print("| Data | `mse` | PyTorch | Ratio | `entropy` | ONNX Runtime | Ratio |")
    print("|---" * 7 + "|")
    for name, values in data.items():
        x = values.astype(np.float32)
        times = ours(x)
        pairs = [(times["mse"], pytorch(x)), (times["entropy"], onnx_runtime(x))]
        cells = [f"{our:.2f} ms | {their:.0f} ms | 1/{their / our:.1f}" for our, their in pairs]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
