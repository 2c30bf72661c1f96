"""Prints how close each tool's quantized language models stay to the float ones, and at what cost.

    scripts/bench compression[:PART]

The peers take most of an hour, so their results are kept in build/compression-peers/.
"""

import filecmp
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import corpus
import torch
from serving import BUILD, Server
from transformers import AutoModelForCausalLM, AutoTokenizer

import calibrant as cb

SMOL, PYTHIA = "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"

# llm-compressor's settings for each scheme, and whether Model Optimizer has it on a CPU.
PEERS = {
    "w4a16": (["gptq", "tuned"], True),
    "w8a8_static": (["smoothed"], True),
    "w8a8_dynamic": (["smoothed"], False),
    "fp8_static": (["gptq"], True),
    "fp8_dynamic": (["gptq"], True),
    "fp8_block": (["gptq"], False),
    "nvfp4": (["gptq"], False),
    "mxfp4": (["gptq"], False),
    "mxfp8": (["gptq"], False),
}

Result = dict[str, float]


def run(python: Path | str, *arguments: str) -> Result:
    command = [python, Path(__file__).with_name("compressors.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)}:\n{done.stderr}")
    result: Result = json.loads(done.stdout.splitlines()[-1])
    return result


def peer(tool: str, model: str, scheme: str) -> Result:
    kept = BUILD / "compression-peers" / f"{Path(model).name} {scheme} {tool}.json"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        python = sys.executable if tool == "modelopt" else BUILD / "llm-compressor/bin/python"
        kept.write_text(json.dumps(run(python, tool, model, scheme)))
    result: Result = json.loads(kept.read_text())
    return result


def peers_of(model: str, scheme: str) -> dict[str, Result]:
    methods, has_modelopt = PEERS[scheme]
    tools = [f"llm-compressor {method}" for method in methods] + ["modelopt"] * has_modelopt
    return {tool: peer(tool, model, scheme) for tool in tools}


def schemes_of(model: str) -> list[str]:
    """Blocks of 128 do not divide SmolLM2's width. The others need bfloat16, which ruins Pythia."""
    unfit = ["fp8_block"] if model == SMOL else ["nvfp4", "mxfp4", "mxfp8"]
    return [scheme for scheme in PEERS if scheme not in unfit]


def compare(model: str) -> None:
    print(f"{model}\n\n| Scheme | Tool | KL | Perplexity | Float | Time | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    with Server() as server:  # The first scheme calibrates, and the others use its statistics.
        for scheme in schemes_of(model):
            ours = run(sys.executable, "calibrant", model, scheme, server.address)
            for tool, x in ({"calibrant": ours} | peers_of(model, scheme)).items():
                print(
                    f"| {scheme} | {tool} | {x['kl']:.4f} | {x['perplexity']:.2f} | "
                    f"{x['float_perplexity']:.2f} | {x['seconds']:.0f} s | "
                    f"{x['peak_bytes'] / 2**20:,.0f} MiB |",
                    flush=True,
                )
        print(f"\nThe server's peak memory: {server.peak_bytes() / 2**20:,.0f} MiB\n")


def more_text() -> None:
    with Server() as server:
        x = run(sys.executable, "calibrant", SMOL, "w4a16", server.address, "128")
        print(
            f"With 128 windows: KL {x['kl']:.4f}, {x['seconds']:.0f} s, peak memory "
            f"{x['peak_bytes'] / 2**20:,.0f} MiB, the server's {server.peak_bytes() / 2**20:,.0f}"
        )


def four_workers() -> None:
    """They take turns, as jobs of a queue would."""
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    batches = corpus.windows(AutoTokenizer.from_pretrained(SMOL), corpus.CALIBRATION)
    with Server() as server, cb.Client(server.address) as client:
        one, four = client.scope("one"), client.scope("four")
        cb.torch.calibrate(model, batches, one, exact=True)
        for worker in range(4):
            cb.torch.calibrate(model, batches[worker::4], four, key=f"{worker}", schemes="kv_cache")
        for worker in reversed(range(4)):
            cb.torch.calibrate(model, batches[worker::4], four, key=f"{worker}", exact=True)
        with tempfile.TemporaryDirectory() as folder:
            first, second = (
                cb.torch.compress(model, x, "w4a16", Path(folder, x.path), group_size=64).path
                for x in (one, four)
            )
            same = all(filecmp.cmp(x, second / x.name, shallow=False) for x in first.iterdir())
    print(f"One worker and four write the same bytes: {same}")


PARTS = {
    "smollm2": lambda: compare(SMOL),
    "pythia": lambda: compare(PYTHIA),
    "text": more_text,
    "workers": four_workers,
}

if __name__ == "__main__":
    if not set(chosen := sys.argv[1:] or list(PARTS)) <= PARTS.keys():
        sys.exit(f"the parts are {', '.join(PARTS)}")
    for part in chosen:
        PARTS[part]()
