"""Prints how well each calibrator serves examples/python/resnet18_onnx.py, and what it costs.

    scripts/bench accuracy

Every calibrator sees the same tensors of the same ONNX model, in a process of its own, and its
ranges go through the same quantizer. `cb.onnx.quantize` also chooses how weights are rounded.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from calibrators import CALIBRATORS
from serving import Server

import calibrant as cb

sys.path.append(str(Path(__file__).parents[1] / "examples/python"))
import resnet18_onnx as example
import samples

CALIBRATION_IMAGES, TEST_IMAGES = 128, 512


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model, images, ranges, int8 = (
            Path(scratch, name) for name in ("a.onnx", "x.npy", "ranges.json", "b.onnx")
        )
        example.write_float_model(model)
        np.save(
            images,
            samples.images("calibration", CALIBRATION_IMAGES).reshape(
                -1, example.BATCH, 3, 224, 224
            ),
        )
        unseen = samples.images("test", TEST_IMAGES)
        expected = example.logits(model, unseen)

        print("| Calibrator | Logit SQNR | Top-1 agreement | Time | Peak memory |")
        print("|---|---|---|---|---|")
        for title in CALIBRATORS:
            with Server() as server:
                program = Path(__file__).with_name("calibrators.py")
                command = [sys.executable, program, title, model, images, ranges, server.address]
                seconds, peak = map(
                    float, subprocess.check_output(list(map(str, command))).split()[-2:]
                )
                peak += server.peak_bytes() if title.startswith("Calibrant") else 0
            example.write_int8_model(model, ranges, int8)
            sqnr, agreement = example.fidelity(expected, example.logits(int8, unseen))
            cost = f"{seconds:.1f} s | {peak / 2**20:,.0f} MiB"
            print(f"| {title} | {sqnr:.2f} dB | {agreement:.1%} | {cost} |", flush=True)

        with Server() as server, cb.Client(server.address) as client:
            cb.onnx.calibrate(model, np.load(images), client)
            cb.onnx.quantize(model, client, int8)
        sqnr, agreement = example.fidelity(expected, example.logits(int8, unseen))
        print(f"| `cb.onnx.quantize` | {sqnr:.2f} dB | {agreement:.1%} | | |")


if __name__ == "__main__":
    main()
