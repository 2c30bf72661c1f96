"""A training run with a fault on one rank, which Calibrant traces to its layer, step and rank.

    torchrun --nproc-per-node 4 examples/python/watch_training.py

A small transformer learns to predict text. At step 83, one layer of the last rank puts out a NaN.
By the next step every layer of every rank has them.
"""

import math
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import Tensor, nn

import calibrant as cb

STEPS, WIDTH, LENGTH = 90, 32, 48
FAULTY_STEP, FAULTY_LAYER = 83, "blocks.4.linear1"
TEXT = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(128, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(6)
        )
        self.head = nn.Linear(WIDTH, 128)

    def forward(self, text: Tensor) -> Tensor:
        """The loss of predicting each byte from those before it."""
        x = self.embed(text[:, :-1])
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(LENGTH), is_causal=True)
        return nn.functional.cross_entropy(self.head(x).mT, text[:, 1:])


def spoil(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
    output = output.clone()
    output[0, 0, 0] = math.nan
    return output


def train() -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

    with cb.Client() as client:
        if rank == 0:
            client.delete("examples/watch", recursive=True)
        dist.barrier()
        run = client.scope("examples/watch")

        with cb.torch.watch(model, run) as watch:
            for step in range(STEPS):
                watch.step = step
                if step == FAULTY_STEP and rank == ranks - 1:
                    model.module.get_submodule(FAULTY_LAYER).register_forward_hook(spoil)
                starts = torch.randint(len(TEXT) - LENGTH, (4, 1))
                loss = model(TEXT[starts + torch.arange(LENGTH + 1)])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if rank == 0 and step % 12 == 0:
                    print(f"step {step:2}: loss {loss.item():.3f}")

        run.flush()
        dist.barrier()
        if rank == 0:
            print(*run.incidents(), sep="\n")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()  # The model must be gone before the group is.
    dist.destroy_process_group()
