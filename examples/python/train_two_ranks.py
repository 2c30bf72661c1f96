"""Quantization-aware training, in which all ranks hold the same ranges.

    torchrun --nproc-per-node 2 examples/python/train_two_ranks.py

A ResNet-18 with 4-bit activations learns to answer as its float self does.
"""

import copy

import samples
import timm
import torch
import torch.distributed as dist
from torch import nn

import calibrant as cb

STEPS = 12
RECIPE = cb.Recipe("mse", bits=4, convention="pytorch")


def with_quantizers(model: nn.Module, net: cb.Scope) -> nn.Module:
    model = copy.deepcopy(model)
    for path, module in list(model.named_modules()):
        if isinstance(module, nn.ReLU):
            quantizer = cb.torch.FakeQuantize(net, path, RECIPE, window=cb.last(4))
            model.set_submodule(path, nn.Sequential(nn.ReLU(), quantizer))
    return model  # Only the new modules are in training mode, so batch norms stay frozen.


def train() -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    teacher = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    batches = torch.from_numpy(samples.images("calibration", 8 * STEPS, seed=rank, size=96)).split(
        8
    )

    with cb.Client() as client:
        if rank == 0:
            client.delete("examples/qat", recursive=True)
        net = client.scope("examples/qat")
        student = nn.parallel.DistributedDataParallel(with_quantizers(teacher, net))
        optimizer = torch.optim.Adam(student.parameters(), lr=2e-5)

        for step, images in enumerate(batches):
            with torch.no_grad():
                target = teacher(images)
            loss = nn.functional.mse_loss(student(images), target)
            optimizer.zero_grad()
            if step > 0:  # The first pass has no ranges yet, and only observes.
                loss.backward()
                optimizer.step()
            cb.torch.sync(student, step)

            ends = torch.cat(
                [m.max for m in student.modules() if isinstance(m, cb.torch.FakeQuantize)]
            )
            everyones = [torch.empty_like(ends) for _ in range(ranks)]
            dist.all_gather(everyones, ends)
            if rank == 0:
                same = all(ends.equal(other) for other in everyones)
                print(
                    f"step {step:2}: loss {loss.item():.3f}, {len(ends)} ranges, identical: {same}"
                )


if __name__ == "__main__":
    dist.init_process_group("gloo")
    # The model must be gone before the group is. As the group's last owner it would stop Gloo's
    # threads while it holds the GIL, and hang if one of them is waiting for the GIL.
    train()
    dist.destroy_process_group()
