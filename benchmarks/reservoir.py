"""The CDN experiment at DogCentric's size, against ReservoirPy, scikit-learn and plain torch.

python -m benchmarks.reservoir
"""

import itertools
from functools import partial

import numpy as np
import torch
from reservoirpy.nodes import Reservoir
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks.measure import measure_interleaved, measure_seconds, print_rates
from vidrift import make_head
from vidrift.cache import as_sequences
from vidrift.heads.ridge import PENALTIES, RidgeHead
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.batching import summarize

CLIP_COUNT, STEP_COUNT, CHANNEL_COUNT, CLASS_COUNT, EPOCH_COUNT = 208, 160, 2048, 10, 1600


def compare_rates(title: str, amount: float, unit: str, variants: dict, rounds: int = 3) -> None:
    seconds = measure_interleaved(
        {name: partial(measure_seconds, function) for name, function in variants.items()}, rounds
    )
    print_rates(title, {name: amount / elapsed for name, elapsed in seconds.items()}, unit)


def run_states_benchmark(clips, units: int) -> np.ndarray:
    reference, seeds = Reservoir(units, seed=0), itertools.count(1)  # no fit reuses weights
    default, dense = (
        make_head(head, units=units).make_summary((CHANNEL_COUNT,)) for head in ("esn-ridge", "cdn")
    )
    float64_clips = [clip.astype(float) for clip in clips]
    reference.run(float64_clips[0])
    variants = {
        "ReservoirPy, default (sparse)": lambda: [
            reference.run(clip).mean(0) for clip in float64_clips
        ],
        "vidrift, default": lambda: summarize(default, clips, "cpu"),
        "vidrift, a complete esn-ridge fit": lambda: make_head(
            "esn-ridge", units=units, seed=next(seeds)
        ).fit(list(clips), np.arange(CLIP_COUNT) % CLASS_COUNT),
        "vidrift, cdn (all dense)": lambda: summarize(dense, clips, "cpu"),
    }
    compare_rates(f"Reservoir states, {units} units", CLIP_COUNT * STEP_COUNT, "steps/s", variants)
    return summarize(default, clips, "cpu")


def score_baseline_softmax(summaries: np.ndarray, labels: np.ndarray, train, test) -> float:
    x, y = torch.from_numpy(summaries), torch.from_numpy(labels)
    x_train, x_test, layer = x[train], x[test], torch.nn.Linear(x.shape[1], CLASS_COUNT)
    optimizer = torch.optim.Adam([torch.nn.init.zeros_(p) for p in layer.parameters()])
    for _ in range(EPOCH_COUNT):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(x_train), y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            accuracy = (layer(x_test).argmax(1) == y[test]).float().mean().item()
    return accuracy


def score_baseline_ridge(summaries: np.ndarray, labels: np.ndarray, train, test) -> float:
    ridge = RidgeClassifierCV(PENALTIES * summaries[train].var(0).sum())
    return ridge.fit(summaries[train], labels[train]).score(summaries[test], labels[test])


def run_cross_validation_benchmark(
    title: str, score_baseline, head, summaries: np.ndarray, labels: np.ndarray, rounds: int
) -> None:
    splits = list(StratifiedShuffleSplit(100, test_size=0.5, random_state=0).split(labels, labels))
    targets, scores = encode_targets(labels, None, CLIP_COUNT)[1], {}

    def run_baseline() -> None:
        scores["baseline"] = np.mean(
            [score_baseline(summaries, labels, *split) for split in splits]
        )

    def run_vidrift() -> None:
        if isinstance(head, RidgeHead):
            folds = head.fit_summary_folds(summaries, [summaries.shape[1]], targets, splits)
            logits = [fold.test_logits for fold in folds]
        else:
            logits = [f.logits for f in head.cross_validate_summaries(summaries, targets, splits)]
        pairs = zip(logits, splits, strict=True)
        scores["vidrift"] = np.mean([x.argmax(1) == labels[test] for x, (_, test) in pairs])

    compare_rates(
        title, len(splits), "splits/s", {"baseline": run_baseline, "vidrift": run_vidrift}, rounds
    )
    print(f"  accuracy: baseline {scores['baseline']:.4f}, vidrift {scores['vidrift']:.4f}")


def main() -> None:
    rng, labels = np.random.default_rng(0), np.arange(CLIP_COUNT) % CLASS_COUNT
    clip_means = 0.12 * rng.normal(size=(CLASS_COUNT, CHANNEL_COUNT))[labels] + rng.normal(
        size=(CLIP_COUNT, CHANNEL_COUNT)
    )
    clips = as_sequences(
        [
            (mean + rng.normal(size=(STEP_COUNT, CHANNEL_COUNT))).clip(0).astype("f2")
            for mean in clip_means
        ]
    )
    with torch.no_grad():
        matrix = torch.randn(2048, 2048)
        seconds = min(measure_seconds(torch.mm, matrix, matrix) for _ in range(10))
    print(f"Peak matrix multiplication rate in fp32: {2 * 2048**3 / seconds / 1e9:.0f} GFLOP/s")
    run_states_benchmark(clips, 2400)
    summaries = run_states_benchmark(clips, 600)
    ridge = make_head("esn-ridge", scale=False, class_weight=None, device="cpu")
    run_cross_validation_benchmark(
        "100 splits, ridge", score_baseline_ridge, ridge, summaries, labels, rounds=5
    )
    run_cross_validation_benchmark(
        "100 splits, softmax",
        score_baseline_softmax,
        make_head("cdn", device="cpu"),
        summaries,
        labels,
        rounds=1,
    )


if __name__ == "__main__":
    main()
