"""Calibrates SmolLM2 on all ranks, and writes it with 4-bit weights to the folder smollm2-int4.

torchrun --nproc-per-node 2 examples/python/smollm2_int4.py
"""

import samples
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

import calibrant as cb

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

dist.init_process_group("gloo")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
texts = samples.paragraphs("calibration", 48)[dist.get_rank() :: dist.get_world_size()]
batch = AutoTokenizer.from_pretrained(MODEL)(texts, padding=True, return_tensors="pt")
with cb.Client() as client:
    cb.torch.calibrate(model, [batch], client.scope("examples/smol"), key=str(dist.get_rank()))
    cb.torch.compress(model, client.scope("examples/smol"), "w4a16", "smollm2-int4", group_size=64)
dist.destroy_process_group()
