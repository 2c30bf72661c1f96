"""Writes resnet18.npz: a pretrained ResNet-18's activations on four photographs.

    pip install timm scikit-image
    python examples/data/make_resnet18_sample.py

The model is timm/resnet18.a1_in1k (Ross Wightman, Apache-2.0). The photographs
ship with scikit-image: astronaut (NASA, public domain), chelsea (Stefan van der
Walt, CC0), coffee (Rachel Michetti, CC0) and rocket (SpaceX, public domain).

Each tensor is NCHW, cut to its first channels and thinned to at most 14 by 14
positions, so that the file stays under 1 MB.
"""

from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from PIL import Image

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
LAYERS = ("conv1", "act1", "layer1.1", "layer2.0.conv1", "layer2.1", "layer3.1", "layer4.1", "fc")
VALUES_PER_LAYER = 32_000


def thinned(activation: torch.Tensor) -> np.ndarray:
    if activation.dim() == 4:
        stride = max(activation.shape[-1] // 14, 1)
        activation = activation[..., ::stride, ::stride]
    channels = VALUES_PER_LAYER // activation[:, 0].numel()
    return np.array(activation[:, :channels].numpy(), order="C")


def main() -> None:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [prepare(Image.fromarray(getattr(skimage.data, name)())) for name in PHOTOGRAPHS]

    activations: dict[str, np.ndarray] = {}
    for name in LAYERS:
        model.get_submodule(name).register_forward_hook(
            lambda _module, _inputs, output, name=name: activations.update({name: thinned(output)})
        )
    with torch.no_grad():
        model(torch.stack(images))
    np.savez_compressed(Path(__file__).with_name("resnet18.npz"), allow_pickle=False, **activations)


if __name__ == "__main__":
    main()
