"""What is measured from Python: the frameworks' own calibration, and the Python SDK."""

import functools
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import timm
import torch
from table import DATA, Figures
from torch import nn
from torch.ao.quantization import HistogramObserver

import calibrant as cb

COUNT, CHANNELS, LARGE = 32 << 20, 1024, 4 << 20


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@functools.cache
def values(data: str) -> torch.Tensor:
    x = torch.from_numpy(np.random.default_rng(1).standard_normal(COUNT, np.float32))
    return x if data == "normal" else x.relu()


def use_one_thread() -> None:
    torch.set_num_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)


def measure_observer(figures: Figures, data: str) -> None:
    """On 16 MiB tensors, once its range has settled, which is its faster path."""
    batches, observer = values(data).split(LARGE), HistogramObserver()
    observer(torch.stack(list(values(data).aminmax())))
    figures.add(f"observer {data}", 4 * COUNT / seconds(lambda: [observer(x) for x in batches]))


def measure_sdk(figures: Figures, name: str, data: str, client: cb.Client) -> None:
    batches = values(data).split(LARGE) * 24

    def send() -> None:
        for i, x in enumerate(batches):
            client.observe(f"python/{data}/{i % 8}", x)
        client.flush()

    figures.add(f"{name} {data}", 4 * LARGE * len(batches) / seconds(send))


def measure_quantizers(figures: Figures, data: str) -> None:
    x = values(data).view(-1, CHANNELS)
    scales, zeros = torch.full([CHANNELS], 6 / 255), torch.full([CHANNELS], 128, dtype=torch.int32)
    with tf.device("cpu"):
        y, ends = tf.constant(x.numpy()), tf.fill([CHANNELS], 3.0)
    ops: dict[str, Callable[[], object]] = {
        "torch quantize": lambda: torch.fake_quantize_per_tensor_affine(x, 6 / 255, 128, 0, 255),
        "torch quantize last": lambda: torch.fake_quantize_per_channel_affine(
            x, scales, zeros, 1, 0, 255
        ),
        "tf quantize": lambda: tf.quantization.fake_quant_with_min_max_vars(y, -3.0, 3.0),
        "tf quantize last": lambda: tf.quantization.fake_quant_with_min_max_vars_per_channel(
            y, -ends, ends
        ),
    }
    with tf.device("cpu"):
        for name, op in ops.items():
            figures.add(f"{name} {data}", 4 * COUNT / seconds(op))


def measure_in_process(figures: Figures, client: cb.Client, sender: cb.Client) -> None:
    """`client` has the defaults, and `sender` has the server summarize."""
    for data in DATA:
        measure_observer(figures, data)
        measure_sdk(figures, "python", data, client)
        measure_sdk(figures, "python values", data, sender)
        measure_quantizers(figures, data)


@torch.no_grad()
def measure_hooks(figures: Figures, client: cb.Client, rounds: int) -> None:
    """The time that hooks on every layer add to a forward pass of eight images."""
    plain, ours, theirs = (
        timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval() for _ in range(3)
    )
    for layer in theirs.modules():
        if next(layer.children(), None) is None:
            layer.register_forward_hook(functools.partial(_observe, HistogramObserver()))
    x = values("normal")[: 8 * 3 * 224 * 224].view(8, 3, 224, 224)
    with cb.torch.attach(ours, client.scope("hooks"), local=True):
        for round_ in range(rounds + 1):
            base, *hooked = (
                seconds(functools.partial(model, x)) for model in (plain, ours, theirs)
            )
            if round_ > 0:
                figures.add("forward", base)
                figures.add("attach", hooked[0] - base)
                figures.add("observer hooks", hooked[1] - base)


def _observe(observer: nn.Module, layer: nn.Module, inputs: object, output: torch.Tensor) -> None:
    observer(output)
