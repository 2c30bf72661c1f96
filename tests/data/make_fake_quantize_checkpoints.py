"""Writes a state dict and a pickled model of FakeQuantize modules, as release 041b711 does.

    pip install torch <that release's wheel>
    python tests/data/make_fake_quantize_checkpoints.py

Each file also has an input, and the output that the release computes for it. No server is needed.
"""

from pathlib import Path

import torch
from torch import nn

import calibrant as cb

net = cb.Client("127.0.0.1:1").scope("old")
recipe = cb.Recipe(bits=4, convention="pytorch", per_channel=True)
model = nn.Sequential(
    cb.torch.FakeQuantize(net, "tensor"),
    cb.torch.FakeQuantize(net, "channel", recipe, axis=1),
    cb.torch.FakeQuantize(net, "idle"),
).eval()
model[0].set_range(-2.1, 3.3)
model[1].set_range([-0.7, -1.9, 0], [1.3, 2.9, 3.1])

x = torch.linspace(-4, 4, 90).view(30, 3)
for name, saved in (("state_dict", model.state_dict()), ("module", model)):
    path = Path(__file__).with_name(f"fake_quantize_{name}.pt")
    torch.save({"model": saved, "x": x, "y": model(x)}, path)
