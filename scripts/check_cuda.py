"""Check training on a GPU against the CPU, and time both: `python -m scripts.check_cuda [PREPARED_DATA]`.

It needs only what a trial needs: torch, numba, numpy, scipy, pydantic, safetensors and pyarrow.
Without a prepared data set it makes a random one. `--device cpu` runs the GPU's code on the CPU.
"""

import argparse
import sys
import time
from contextlib import nullcontext

import numpy as np
import torch

from data_pipeline.dataset import Dataset, Events
from data_pipeline.load import load
from models.ops import without_kernels
from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer

NEXT = {"positives": "next", "negatives": "popular", "shared": True, "count": 512, "loss": "softmax"}
# Without dropout, whose random numbers differ between devices.
HISTORY = {"name": "history", "dropout": 0, "inner_dropout": 0}
CASES = {
    "pinsage": {},
    "gcn": {"model": {"name": "gcn"}},
    "gat": {"model": {"name": "gat"}},
    "sage": {"model": {"name": "sage", "aggregator": "max"}, "train": {"optimizer": "lazy_adam"}},
    "history": {
        "model": {"hidden": 64, "target_ids": True},
        "objective": NEXT,
        "query": HISTORY,
        "train": {"batch_size": 1024},
    },
}
TOLERANCE = 0.01


def random_data(users: int = 1000, items: int = 2000, each: int = 50) -> Dataset:
    item = np.random.default_rng(0).random((users, items)).argsort()[:, :each].astype(np.int32)
    parts = np.split(item, [each - 2, each - 1], axis=1)
    splits = [Events(np.arange(users, dtype=np.int32).repeat(part.shape[1]), part.ravel()) for part in parts]
    return Dataset(users, items, *splits, (), (), False, {})


def run(settings: TrialSettings, data: Dataset, device: str, kernels: bool) -> tuple[np.ndarray, float]:
    """The first epoch's loss and MRR for each seed, and the second epoch's seconds per step and seed."""
    seeds = range(5 if settings.stackable else 1)
    with nullcontext() if kernels else without_kernels():
        trainer = Trainer(settings, data, seeds, device)
    figures = [(epoch.values["loss"], epoch.values["val_mrr"]) for epoch in trainer.train_epoch()]
    began = time.perf_counter()
    trainer.train_epoch()
    return np.array(figures), (time.perf_counter() - began) / trainer.learner.steps / len(seeds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    on_card = arguments.device.startswith("cuda")
    if on_card and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device. Install a CUDA build of it, or pass --device cpu.")
    print(torch.cuda.get_device_name(arguments.device) if on_card else "CPU", "with torch", torch.__version__)
    data, failures = load(arguments.data) if arguments.data else random_data(), 0
    for name, case in CASES.items():
        train = case.get("train", {}) | {"epochs": 3, "batches": arguments.steps}
        settings = TrialSettings.model_validate(case | {"train": train})
        expected, cpu_time = run(settings, data, "cpu", kernels=True)
        found, device_time = run(settings, data, arguments.device, kernels=False)
        gap = np.abs(found / expected - 1).max()
        failures += not gap <= TOLERANCE
        verdict = "agrees" if gap <= TOLERANCE else "DIFFERS"
        print(
            f"{name:8} {verdict} ({gap:.1e})  CPU {cpu_time * 1e3:.2f} ms, device {device_time * 1e3:.2f} ms"
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
