"""The PIC paper's seven layers and its permutation study, on long sequences of concatenated clips.

python -m benchmarks.long_sequences CACHE [--seeds 4] [--out DIRECTORY]
"""

from pathlib import Path

import numpy as np
import torch
import typer

from benchmarks.tasks import make_concatenated_sequences
from vidrift import open_cache
from vidrift.cli.output import print_table
from vidrift.report.table import format_percent
from vidrift.training.permutation import ORDERS
from vidrift.training.studies import Task, run_study

HEADS = (
    "mean", "actionvlad", "nonlocal", "timeception",
    "pic-global", "pic-inferred", "pic-ordered", "pic",
)  # fmt: skip


def main(cache: Path, out: Path = Path("runs/long-sequences"), seeds: int = 4) -> None:
    """Each seed selects different actions, which affects scores more than the training seed."""
    torch.set_num_threads(1)  # makes the summation order independent of the CPU count
    scores = []
    for seed in range(seeds):
        sequences, labels, _, split = make_concatenated_sequences(open_cache(cache), seed)
        task = Task.from_sequences(sequences, labels, [split])
        study = run_study("permutation", task, HEADS, device="cpu", out=out / f"seed-{seed}")
        scores.append([record["mean"] for record in study.records()])
    by_head = np.reshape(scores, (seeds, len(HEADS), len(ORDERS))).swapaxes(0, 1)
    header = ["accuracy %", *ORDERS, *(f"seed {seed}" for seed in range(seeds))]
    rows = [
        [head, *map(format_percent, [*head_scores.mean(0), *head_scores[:, 0]])]
        for head, head_scores in zip(HEADS, by_head, strict=True)
    ]
    print_table([header, *rows])


if __name__ == "__main__":
    typer.run(main)
