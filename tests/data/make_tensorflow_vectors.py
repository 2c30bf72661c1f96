"""Writes the vectors that the tests compare with, by running TensorFlow itself.

    pip install tensorflow-cpu
    python tests/data/make_tensorflow_vectors.py

tensorflow_fake_quant.txt has six lines for each case. The first is
`bits narrow_range`; the others are float32 bit patterns in hexadecimal:
`min max dmin dmax`, the inputs, the outputs, the upstream gradients and the
inputs' gradients.

tensorflow_three_sigma.npz holds a tensor `x`, the `range` of its mean plus and
minus three standard deviations to three decimals, and the op's output `y`.

tensorflow_windows.npz holds batches `x`, and after each the range `last` and output
`last_y` of a last-value quantizer, and the zero-debiased `moving` averages of
that range under a decay of 0.9.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.training.moving_averages import assign_moving_average

HERE = Path(__file__).parent


def hex_line(values):
    return " ".join(f"{bits:08x}" for bits in np.asarray(values, np.float32).view(np.uint32))


def inputs_for(rng, low, high, bits, narrow):
    """Values on and beside ties and the grid's ends, and some anywhere."""
    levels = 2**bits - 1 - narrow
    ends = tf.quantization.fake_quant_with_min_max_vars(
        np.float32([-3e38, 3e38]), low, high, bits, narrow
    ).numpy()
    scale = (high - low) / np.float32(levels)
    ties = np.float32(ends[0] + (rng.integers(0, levels, 7) + 0.5) * np.float64(scale))
    edges = np.concatenate([ties, ends]) if high > low else np.float32([1, -1])
    edges = edges[edges != 0]  # TensorFlow flushes zero's subnormal neighbours.
    beside = [np.nextafter(edges, np.float32(side)) for side in (-np.inf, np.inf)]
    anywhere = rng.uniform(1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low, 4)
    return np.float32(np.concatenate([edges, *beside, anywhere, [0, -0.0, np.inf, -np.inf]]))


def write_fake_quant(rng):
    lines = [f"# TensorFlow {tf.__version__}; see make_tensorflow_vectors.py"]
    special = [(-1, 254), (2, 5), (-5, -2), (0, 6), (-6, 0), (-1, 1), (0, 0), (-1e-25, 3e-25)]
    for bits in range(2, 17):
        for narrow in (False, True):
            size = 10.0 ** rng.uniform(-4, 6)
            ranges = [
                (-rng.random() * size, rng.random() * size),
                tuple(rng.uniform([-4, 0], [0, 4])),
            ]
            ranges += special if bits == 8 else [special[(2 * bits + narrow) % len(special)]]
            for low, high in np.float32(ranges):
                x = inputs_for(rng, low, high, bits, narrow)
                g = np.float32(rng.standard_normal(x.size))
                y = tf.quantization.fake_quant_with_min_max_vars(x, low, high, bits, narrow)
                dx, dmin, dmax = tf.quantization.fake_quant_with_min_max_vars_gradient(
                    g, x, low, high, bits, narrow
                )
                lines.append(f"{bits} {int(narrow)}")
                lines += map(hex_line, ([low, high, dmin, dmax], x, y, g, dx))
    (HERE / "tensorflow_fake_quant.txt").write_text("\n".join(lines) + "\n")


def write_three_sigma(rng):
    x = np.float32(rng.standard_t(5, (16, 16, 8)) * 1.7 + 0.4)
    mean, std = x.mean(dtype=np.float64), x.std(dtype=np.float64)
    ends = np.float32(np.round([mean - 3 * std, mean + 3 * std], 3))
    y = tf.quantization.fake_quant_with_min_max_vars(x, *ends).numpy()
    np.savez(HERE / "tensorflow_three_sigma.npz", x=x, y=y, range=ends)


def write_windows(rng):
    x = np.float32(rng.standard_normal((14, 32)) * rng.uniform(0.5, 3, (14, 1)))
    x[3], x[9] = abs(x[3]) + 1, -abs(x[9]) - 1
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = tf.compat.v1.placeholder(tf.float32, [32])
        last = [tf.minimum(tf.reduce_min(batch), 0.0), tf.maximum(tf.reduce_max(batch), 0.0)]
        moving = [
            assign_moving_average(tf.compat.v1.get_variable(name, initializer=0.0), end, 0.9)
            for name, end in zip(("min", "max"), last, strict=True)
        ]
        y = tf.quantization.fake_quant_with_min_max_vars(batch, *last)
        session.run(tf.compat.v1.global_variables_initializer())
        results = [session.run([last, moving, y], {batch: each}) for each in x]
    last, moving, y = map(np.float32, zip(*results, strict=True))
    np.savez(HERE / "tensorflow_windows.npz", x=x, last=last, last_y=y, moving=moving)


if __name__ == "__main__":
    generator = np.random.default_rng(1)
    write_fake_quant(generator)
    write_three_sigma(generator)
    write_windows(generator)
