"""Tiny language models with random weights, and batches for them."""

import torch
import transformers

VOCABULARY = 96


def tiny(kind="Llama", dtype=torch.float32, seed=0, **changes):
    """Some channels are much larger than others, as in a trained model."""
    sizes = dict(vocab_size=VOCABULARY, hidden_size=128, intermediate_size=384, num_hidden_layers=2)
    sizes |= dict(num_attention_heads=4, num_key_value_heads=2, initializer_range=0.05)
    sizes |= dict(pad_token_id=0, bos_token_id=1, eos_token_id=2, num_experts_per_tok=2)
    if kind == "Qwen3Moe":
        sizes |= dict(num_experts=12, moe_intermediate_size=128, head_dim=32)
    if kind == "Mixtral":
        sizes |= dict(num_local_experts=4, intermediate_size=128)
    config = getattr(transformers, f"{kind}Config")(**sizes | changes)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        if "norm" in name and name.endswith("weight"):
            parameter.data *= (0.7 * torch.randn(len(parameter))).exp().to(dtype)
    return model.eval()


def text(count, seed=0, shape=(3, 40)):
    """Batches whose sequences have many lengths."""
    random = torch.Generator().manual_seed(seed)
    batches = []
    for _ in range(count):
        ids = torch.randint(3, VOCABULARY, shape, generator=random)
        lengths = torch.randint(shape[1] // 2, shape[1] + 1, (shape[0], 1), generator=random)
        batches.append(
            {"input_ids": ids, "attention_mask": (torch.arange(shape[1]) < lengths).long()}
        )
    return batches


@torch.no_grad()
def inputs_of(model, path, batches):
    """The rows that a module gets, without padding, in float64."""
    rows = []
    with model.get_submodule(path).register_forward_pre_hook(lambda _, args: rows.append(args[0])):
        for batch in batches:
            model(**batch)
    masks = (batch["attention_mask"].bool().flatten() for batch in batches)
    return torch.cat([x.flatten(0, -2)[mask] for x, mask in zip(rows, masks, strict=True)]).double()


@torch.no_grad()
def divergence(original, other, batches):
    terms = []
    for batch in batches:
        counted = batch["attention_mask"].bool()
        p, q = (m(**batch).logits[counted].float().log_softmax(-1) for m in (original, other))
        terms.append(torch.nn.functional.kl_div(q, p, log_target=True, reduction="none").sum(-1))
    return torch.cat(terms).mean().item()
