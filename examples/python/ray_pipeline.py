"""A Ray Data pipeline that counts each partition once, though a task dies after merging.

python examples/python/ray_pipeline.py
"""

import os
from pathlib import Path
from typing import Any

import ray
import samples
import timm
import torch

import calibrant as cb

PARTITIONS = 4


def features(partition: int) -> dict[str, torch.Tensor]:
    model: Any = timm.create_model(
        "hf_hub:timm/resnet18.a1_in1k", pretrained=True, features_only=True
    )
    images = torch.from_numpy(samples.images("calibration", 8, seed=partition))
    with torch.no_grad():
        return dict(zip(model.feature_info.module_name(), model.eval()(images), strict=True))


def calibrate(row: dict[str, Any], net: cb.Scope) -> dict[str, Any]:
    collector = cb.Collector()
    for name, x in features(row["id"]).items():
        collector.observe(name, x)
    merged = net.merge(collector, key=f"partition-{row['id']}")
    if merged and row["id"] == 2:
        os._exit(1)  # Ray has no result from this worker, and runs the task again.
    return {"partition": row["id"], "merged": merged}


def main() -> None:
    ray.init(runtime_env={"env_vars": {"PYTHONPATH": str(Path(__file__).absolute().parent)}})
    with cb.Client() as client:
        client.delete("examples/ray", recursive=True)
        net = client.scope("examples/ray")

        partitions = ray.data.range(PARTITIONS, override_num_blocks=PARTITIONS)
        for row in partitions.map(lambda row: calibrate(row, net)).take_all():
            print(f"partition {row['partition']}: {'merged' if row['merged'] else 'merged before'}")
        for stats in net.list(cb.Recipe("mse")):
            print(f"{stats.name}: {stats.count:,} values, {stats.range}")


if __name__ == "__main__":
    main()
