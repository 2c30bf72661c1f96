"""Real images and text that ship in packages, split into a part to calibrate on and one to test on.

The photographs come with scikit-image, which credits each in `skimage.data`. The text is the
Python language reference, which comes with Python.
"""

import re
from pydoc_data.topics import topics
from typing import Literal

import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import Image

Split = Literal["calibration", "test"]

PHOTOGRAPHS = {
    "calibration": [
        "astronaut",
        "coffee",
        "rocket",
        "hubble_deep_field",
        "camera",
        "brick",
        "grass",
        "page",
    ],
    "test": [
        "chelsea",
        "stereo_motorcycle",
        "immunohistochemistry",
        "retina",
        "coins",
        "clock",
        "gravel",
        "moon",
    ],
}

# ImageNet's, which the models expect.
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def images(split: Split, count: int, *, seed: int = 0, size: int = 224) -> NDArray[np.float32]:
    """Random square crops, as [count, 3, size, size]."""
    loaded = [getattr(skimage.data, name)() for name in PHOTOGRAPHS[split]]
    photographs = [Image.fromarray(x[0] if isinstance(x, tuple) else x) for x in loaded]
    random = np.random.default_rng(seed)
    crops = np.empty((count, 3, size, size), np.float32)
    for i in range(count):
        photograph = photographs[i % len(photographs)]
        side = int(min(photograph.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(length - side + 1)) for length in photograph.size)
        crop = photograph.resize((size, size), box=(left, top, left + side, top + side))
        crops[i] = ((np.asarray(crop.convert("RGB")) / 255 - MEAN) / STD).transpose(2, 0, 1)
    return crops


def paragraphs(split: Split, count: int) -> list[str]:
    """Prose, of many lengths."""
    blocks = (block for topic in sorted(topics) for block in topics[topic].split("\n\n"))
    prose = dict.fromkeys(" ".join(b.split()) for b in blocks if re.match(r"[A-Z].{60}", b))
    return list(prose)[split == "test" :: 2][:count]
