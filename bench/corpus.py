"""Text for language models, and how well a quantized one predicts it.

It is Python's manual, as Debian's python3.11-doc has it, under the PSF licence.
"""

import math
from pathlib import Path
from typing import Any

import torch

_SOURCES = Path("/usr/share/doc/python3.11/html/_sources")
_TOKENS = 256

# No default was chosen by its result on the last.
CALIBRATION, TUNING, EVALUATION = "tutorial", "howto", "faq"


def windows(tokenizer: Any, part: str, count: int = 16) -> list[dict[str, torch.Tensor]]:
    """Batches of one window each, spread evenly over that part of the manual."""
    text = "\n\n".join(file.read_text() for file in sorted((_SOURCES / part).glob("*.txt")))
    ids = tokenizer(text, return_tensors="pt", verbose=False).input_ids
    starts = torch.linspace(0, ids.shape[1] - _TOKENS, count).long()
    cut = [ids[:, start : start + _TOKENS] for start in starts]
    return [{"input_ids": each, "attention_mask": torch.ones_like(each)} for each in cut]


@torch.no_grad()
def fidelity(
    original: Any, quantized: Any, batches: list[dict[str, torch.Tensor]]
) -> dict[str, float]:
    """The mean KL divergence of the next token's distribution, and both perplexities."""
    sums = torch.zeros(3)
    for batch in batches:
        p, q = (m(**batch).logits[0].float().log_softmax(-1) for m in (original, quantized))
        losses = (torch.nn.functional.nll_loss(x[:-1], batch["input_ids"][0, 1:]) for x in (p, q))
        sums += torch.stack([(p.exp() * (p - q)).sum(-1).mean(), *losses])
    divergence, float_loss, loss = (sums / len(batches)).tolist()
    return {
        "kl": divergence,
        "float_perplexity": math.exp(float_loss),
        "perplexity": math.exp(loss),
    }
