"""Makes an int8 ONNX model of ResNet-18, from the service's export alone.

    python examples/python/resnet18_onnx.py

It writes resnet18.onnx, resnet18.ranges.json and resnet18.int8.onnx to the current directory.
"""

from pathlib import Path

import numpy as np
import onnxruntime
import samples
import timm
import torch
from numpy.typing import NDArray
from onnxruntime.quantization import QuantType, quantize_static

import calibrant as cb

BATCH = 8


def write_float_model(path: Path) -> None:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    example = torch.zeros(BATCH, 3, 224, 224)
    torch.onnx.export(model, (example,), path, external_data=False, verbose=False)


def write_int8_model(model: Path, ranges: Path, path: Path) -> None:
    """ONNX Runtime sees no calibration data."""
    quantize_static(
        model,
        path,
        calibration_cache_path=ranges,
        activation_type=QuantType.QUInt8,
        per_channel=True,  # For the weights. One scale for all their channels costs 10 dB.
    )


def logits(model: Path, images: NDArray[np.float32]) -> NDArray[np.float32]:
    options = onnxruntime.SessionOptions()
    # Or its integer kernels overflow, on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    batches = np.split(images, len(images) // BATCH)
    return np.concatenate([session.run(None, {"x": batch})[0] for batch in batches])


def fidelity(expected: NDArray[np.float32], got: NDArray[np.float32]) -> tuple[float, float]:
    """The logits' signal to noise ratio in decibels, and the share of equal top classes."""
    sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2))
    return float(sqnr), float(np.mean(got.argmax(1) == expected.argmax(1)))


def main() -> None:
    model, ranges, int8 = (Path(f"resnet18.{end}") for end in ("onnx", "ranges.json", "int8.onnx"))
    write_float_model(model)

    with cb.Client() as client:
        client.delete("examples/resnet18", recursive=True)
        net = client.scope("examples/resnet18")
        batches = np.split(samples.images("calibration", 128), 128 // BATCH)
        names = cb.onnx.calibrate(model, batches, net)
        ranges.write_bytes(net.export("onnxruntime", cb.Recipe("mse", convention="onnx")))

    write_int8_model(model, ranges, int8)
    unseen = samples.images("test", 64)
    sqnr, agreement = fidelity(logits(model, unseen), logits(int8, unseen))
    print(f"{int8}: {len(names)} ranges, logit SQNR {sqnr:.1f} dB, top-1 agreement {agreement:.1%}")


if __name__ == "__main__":
    main()
