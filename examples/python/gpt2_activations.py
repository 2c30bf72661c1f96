"""Calibrates DistilGPT2's activations on padded batches, and compares int8 and FP8 by perplexity.

python examples/python/gpt2_activations.py
"""

import contextlib
import math
from collections.abc import Iterator

import samples
import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import calibrant as cb

MODEL = "distilbert/distilgpt2"
RECIPES = {
    "int8 minmax": cb.Recipe("minmax", convention="pytorch"),
    "int8 percentile": cb.Recipe("percentile", convention="pytorch"),
    "int8 mse": cb.Recipe("mse", convention="pytorch"),
    "fp8 minmax": cb.Recipe(format="fp8_e4m3"),
}

Batch = dict[str, torch.Tensor]


def padded_batches(split: samples.Split, count: int) -> list[Batch]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    texts = samples.paragraphs(split, count)
    return [
        dict(
            tokenizer(
                texts[i : i + 8], padding=True, truncation=True, max_length=96, return_tensors="pt"
            )
        )
        for i in range(0, count, 8)
    ]


def perplexity(model: nn.Module, batches: list[Batch]) -> float:
    loss = count = 0.0
    for batch in batches:
        real = batch["attention_mask"][:, 1:] == 1
        logits, targets = model(**batch).logits[:, :-1][real], batch["input_ids"][:, 1:][real]
        loss += nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        count += len(targets)
    return math.exp(loss / count)


@contextlib.contextmanager
def quantized_inputs(model: nn.Module, net: cb.Scope, recipe: cb.Recipe) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            if isinstance(module, Conv1D):
                quantizer = cb.torch.FakeQuantize(net, path, recipe).eval()
                cb.torch.load(quantizer, net)
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda _, x, q=quantizer: q(*x))
                )
        yield


@torch.no_grad()
def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    with cb.Client() as client:
        client.delete("examples/gpt2", recursive=True)
        net = client.scope("examples/gpt2")

        # One pass serves every recipe. GPT-2's linear layers are called Conv1D.
        with cb.torch.attach(model, net, include=Conv1D, capture="input") as hooks:
            for batch in padded_batches("calibration", 64):
                hooks.mask(batch["attention_mask"])
                model.transformer(**batch)

        unseen = padded_batches("test", 32)
        print(f"{'float32':16} perplexity {perplexity(model, unseen):.1f}")
        for title, recipe in RECIPES.items():
            with quantized_inputs(model, net, recipe):
                print(f"{title:16} perplexity {perplexity(model, unseen):.1f}")


if __name__ == "__main__":
    main()
