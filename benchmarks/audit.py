"""Bias, coverage and variance of corrected differences, over simulated audits of open-field.

vidrift import ../shared/data/open-field --fps 25
vidrift train --task segmentation --out runs/open-field
python -m benchmarks.audit runs/open-field [--draws 500]

The conditions are the lower and the upper half of the mice, by their true total of each behaviour.
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.measure import DATA_DIRECTORY
from vidrift.analysis.differences import compare_conditions, make_conditions
from vidrift.analysis.recording import Ethogram, Recording
from vidrift.analysis.sessions import Session
from vidrift.analysis.sources import SourceReader
from vidrift.segmentation.spans import EMPTY, merge_spans, sum_seconds

SPAN_SECONDS, SPAN_COUNT, AUDIT_COUNT = 6, 96, 10
DEGRADED_RECALL = 0.5  # the fraction of its bouts that the worse model keeps

Mouse = tuple[Ethogram, Ethogram]  # true and predicted


def read_mice(source: str) -> tuple[list[Mouse], list[str]]:
    """Return the first SPAN_COUNT spans of the time that both the model and the rater scored."""
    reader, mice = SourceReader(), []
    labels = reader.read_recordings(DATA_DIRECTORY / "open-field/labels.csv")
    predictions = reader.read_recordings(source)
    for key, other in labels.pair_with(predictions).items():
        pair = labels[key], predictions[other]
        start = max(recording.labels.scored[0, 0] for recording in pair)
        true, predicted = (r.shift(-start).clip(0, SPAN_SECONDS * SPAN_COUNT).labels for r in pair)
        mice.append((true, predicted))
    return mice, reader.classes


def drop_bouts(mouse: Mouse, rng: np.random.Generator) -> Mouse:
    true, predicted = mouse
    bouts = {n: s[rng.random(len(s)) < DEGRADED_RECALL] for n, s in sorted(predicted.bouts.items())}
    return true, replace(predicted, bouts=bouts)


def draw_audit(mouse: Mouse, rng: np.random.Generator) -> Recording:
    true, predicted = mouse
    starts = SPAN_SECONDS * rng.choice(SPAN_COUNT, AUDIT_COUNT, replace=False)
    audit = merge_spans(np.column_stack([starts, starts + SPAN_SECONDS]))
    labels = predicted.override_with(true.restrict_to(audit))
    return Recording(labels, predicted, audit, audit, EMPTY, predicted.scored)


def compare_halves(recordings: list[Recording], classes: list[str]) -> list:
    """Return the differences between the second half of `recordings` and the first."""
    sessions = [
        Session(str(index), str(2 * index // len(recordings)), "", {}, recording)
        for index, recording in enumerate(recordings)
    ]
    return compare_conditions(make_conditions(sessions, classes), classes)


def compute_difference(ethograms: list[Ethogram], label: str) -> float:
    totals = np.reshape([sum_seconds(item.get_bouts(label)) for item in ethograms], (2, -1))
    return float(np.diff(totals.mean(1))[0])


def print_audits(title: str, mice: list[Mouse], label: str, classes: list[str], draws: int) -> None:
    rng, outcomes = np.random.default_rng(0), []
    true, predicted = (compute_difference(list(items), label) for items in zip(*mice, strict=True))
    for _ in range(draws):
        recordings = [draw_audit(mouse, rng) for mouse in mice]
        rows = compare_halves(recordings, classes)
        row = next(row for row in rows if (row.label, row.measure) == (label, "seconds"))
        audited = compute_difference([r.labels.restrict_to(r.audit) for r in recordings], label)
        outcomes.append([row.estimate, row.low, row.high, audited * SPAN_COUNT / AUDIT_COUNT])
    estimates, lows, highs, audits = np.transpose(outcomes)
    print(
        f"{title:<24}{label:<13}{true:6.1f}{predicted:7.1f}{estimates.mean():8.1f} ±"
        f"{estimates.std() / draws**0.5:4.2f}{np.mean((lows <= true) & (true <= highs)):10.1%}"
        f"{np.mean(highs - lows):8.1f}{audits.var() / estimates.var():9.2f}",
        flush=True,
    )


def print_false_positives(mice: list[Mouse], classes: list[str], draws: int) -> None:
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(draws):
        shuffled = [draw_audit(mice[index], rng) for index in rng.permutation(len(mice))]
        rows = compare_halves(shuffled, classes)
        outcomes.append([not row.low <= 0 <= row.high for row in rows])
    print("Significant differences with conditions assigned at random:")
    for row, rate in zip(rows, np.mean(outcomes, 0), strict=True):
        print(f"  {row.label:<13}{row.measure:<19}{rate:6.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", help="A run, or a timeline of held-out predictions.")
    parser.add_argument("--draws", type=int, default=500)
    arguments = parser.parse_args()
    mice, classes = read_mice(arguments.predictions)
    half, rng = len(mice) // 2, np.random.default_rng(0)
    print(f"{'seconds':<37}  true  model     corrected  coverage   width  audit's variance ratio")
    for label in classes:
        mice.sort(key=lambda mouse: sum_seconds(mouse[0].get_bouts(label)))
        worse = mice[:half] + [drop_bouts(mouse, rng) for mouse in mice[half:]]
        for title, variant in (("the model", mice), ("worse in the upper half", worse)):
            print_audits(title, variant, label, classes, arguments.draws)
    print_false_positives(mice, classes, arguments.draws)


if __name__ == "__main__":
    main()
