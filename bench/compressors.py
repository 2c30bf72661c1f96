"""Quantizes a language model with one tool, on one thread, and prints how it went as JSON.

    python bench/compressors.py TOOL MODEL SCHEME [ADDRESS [WINDOWS]]

compression.py runs it, in the tool's own environment.
"""

import copy
import functools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import corpus
import torch
from serving import peak_bytes
from transformers import AutoModelForCausalLM, AutoTokenizer

GROUP_SIZE = 64

# llm-compressor does not know which layers follow which normalization in this architecture.
_NEOX_MAPPINGS = [
    [["re:.*query_key_value"], "re:.*input_layernorm"],
    [["re:.*dense_h_to_4h"], "re:.*post_attention_layernorm"],
]


@dataclass
class Job:
    model: Any
    tokenizer: Any
    batches: list[dict[str, torch.Tensor]]
    scheme: str
    folder: str
    address: str

    def load(self) -> Any:
        return AutoModelForCausalLM.from_pretrained(self.folder, dtype=self.model.dtype)


# Each imports its tool, and returns the work to time. That returns how to get the quantized model.
Work = Callable[[], Callable[[], Any]]


def calibrant(job: Job) -> Work:
    import calibrant as cb
    import calibrant.torch

    def work() -> Callable[[], Any]:
        with cb.Client(job.address) as client:
            if not client.list():
                cb.torch.calibrate(job.model, job.batches, client)
            size = GROUP_SIZE if job.scheme == "w4a16" else None
            cb.torch.compress(job.model, client, job.scheme, job.folder, group_size=size)
        return job.load

    return work


def llm_compressor(method: str, job: Job) -> Work:
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
    from llmcompressor.modifiers.smoothquant import SmoothQuantModifier

    name = {"fp8_static": "fp8"}.get(job.scheme, job.scheme)
    scheme = preset_name_to_scheme("W8A8" if name.startswith("w8a8") else name.upper(), ["Linear"])
    if job.scheme == "w4a16":
        scheme.weights.group_size = GROUP_SIZE
    if job.scheme == "w8a8_static":
        static = {"strategy": "tensor", "dynamic": False, "observer": "static_minmax"}
        scheme.input_activations = scheme.input_activations.model_copy(update=static)
    if method == "tuned":
        tuning = {"expand": 1.07, "norm": 2, "grid": 35, "maxshrink": 0.4, "patience": 0}
        scheme.weights.observer, scheme.weights.observer_kwargs = "imatrix_mse", tuning
    modifier = QuantizationModifier if method == "rtn" else GPTQModifier
    recipe = [modifier(config_groups={"group_0": scheme}, ignore=["lm_head", "embed_out"])]
    if method == "smoothed":
        mappings = _NEOX_MAPPINGS if job.model.config.model_type == "gpt_neox" else None
        # The strength is that of its own example.
        recipe.insert(0, SmoothQuantModifier(smoothing_strength=0.8, mappings=mappings))

    def work() -> Callable[[], Any]:
        loader = torch.utils.data.DataLoader(job.batches, batch_size=None)  # type: ignore[arg-type, var-annotated]
        oneshot(model=job.model, processor=job.tokenizer, dataset=loader, recipe=recipe)
        job.model.save_pretrained(job.folder, save_compressed=True)
        # It names Pythia's head as the files do, and Transformers then loads the head as quantized.
        config = json.loads((file := Path(job.folder, "config.json")).read_text())
        config["quantization_config"]["ignore"].append("lm_head")
        file.write_text(json.dumps(config))
        return job.load

    return work


def model_optimizer(job: Job) -> Work:
    """Its checkpoints need a GPU, so the model that it simulates is judged."""
    import modelopt.torch.quantization as mtq

    configs = {
        "w4a16": mtq.INT4_AWQ_CFG,
        "w8a8_static": mtq.INT8_SMOOTHQUANT_CFG,
        "fp8_static": mtq.FP8_DEFAULT_CFG,
        "fp8_dynamic": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
    }
    config = copy.deepcopy(configs[job.scheme])
    for rule in config["quant_cfg"] if job.scheme == "w4a16" else ():
        if blocks := (rule.get("cfg") or {}).get("block_sizes"):
            blocks[-1] = GROUP_SIZE
    config["quant_cfg"].append({"quantizer_name": "*embed_out*", "enable": False})

    def work() -> Callable[[], Any]:
        mtq.quantize(job.model, config, lambda model: [model(**x) and None for x in job.batches])
        return lambda: job.model

    return work


TOOLS: dict[str, Callable[[Job], Work]] = {
    "calibrant": calibrant,
    **{
        f"llm-compressor {method}": functools.partial(llm_compressor, method)
        for method in ("rtn", "gptq", "tuned", "smoothed")
    },
    "modelopt": model_optimizer,
}


def float_model(name: str, scheme: str) -> Any:
    """compressed-tensors can load NVFP4 and MX only into bfloat16."""
    dtype = torch.bfloat16 if scheme.startswith(("nv", "mx")) else torch.float32
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype)


def main(tool: str, name: str, scheme: str, address: str = "", windows: str = "16") -> None:
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(name)
    batches = corpus.windows(tokenizer, corpus.CALIBRATION, int(windows))
    with tempfile.TemporaryDirectory() as folder:
        work = TOOLS[tool](
            Job(float_model(name, scheme), tokenizer, batches, scheme, folder, address)
        )
        start = time.perf_counter()
        quantized = work()
        cost = {"seconds": time.perf_counter() - start, "peak_bytes": peak_bytes()}
        unseen = corpus.windows(tokenizer, corpus.EVALUATION)
        print(json.dumps(cost | corpus.fidelity(float_model(name, scheme), quantized(), unseen)))


if __name__ == "__main__":
    main(*sys.argv[1:])
