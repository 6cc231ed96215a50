"""Prints the tables of docs/accuracy.md for the shared data sets.

python -m benchmarks.accuracy [--cache features] [--only PRESET...]
"""

import argparse
import os
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import vidrift
from benchmarks.measure import DATA_DIRECTORY
from vidrift.backbones.text_encoder import has_text_encoder
from vidrift.cache import Cache, as_sequences
from vidrift.model_selection.targets import encode_targets
from vidrift.training import cross_validate

SOURCES = (DATA_DIRECTORY / "workouts.csv", DATA_DIRECTORY / "hockey")
PRESETS = ("none", "fast", "balanced", "accurate")
HEADS = ("mean", "motion")
REPEATS = 3
TEXT_RESULT_COUNT = 10


def score_heads(name: str, cache: Cache) -> dict[str, float]:
    results = cross_validate(cache, HEADS, repeats=REPEATS).evaluation.results
    return {f"{name}, `{result.head}`": result.mean for result in results}


def score_direction(cache: Cache) -> float:
    """Return the accuracy of `motion` in telling each clip's steps from their reversal.

    A final incomplete segment is removed, because its position would reveal the direction.
    """
    size = cache.recipe.sampling.segment_steps
    clips = [steps[: len(steps) // size * size or None] for steps in cache.values()]
    groups = [clip.group for clip in cache.clips.values()]
    targets = encode_targets(np.repeat([0, 1], len(clips)), groups * 2, 2 * len(clips))[1]
    splits = targets.make_folds(5, seed=0)
    sequences = as_sequences([*clips, *(steps[::-1] for steps in clips)])
    results = vidrift.make_head("motion").cross_validate(sequences, targets, splits)
    is_correct = [
        targets.matrix[test, result.logits.argmax(1)]
        for result, (_, test) in zip(results, splits, strict=True)
    ]
    return float(np.concatenate(is_correct).mean())


def score_example_search(cache: Cache) -> float:
    """Return the mAP of each clip as a query, among the clips of other recordings."""
    precisions = []
    for query in cache.clips.values():
        results = vidrift.search(cache, example=query.id, top=len(cache))
        others = [r for r in results if cache.clips[r.video].group != query.group]
        is_relevant = [cache.clips[r.video].labels == query.labels for r in others]
        precisions.append(average_precision_score(is_relevant, [r.score for r in others]))
    return float(np.mean(precisions))


def score_text_search(cache: Cache) -> dict[str, float]:
    """Return each class name's precision in its top results."""
    precisions = {}
    for name in cache.manifest.classes:
        results = vidrift.search(cache, text=name, top=TEXT_RESULT_COUNT)
        precisions[name] = float(np.mean([name in cache.clips[r.video].labels for r in results]))
    return precisions


def score_caches(workouts: Cache, hockey: Cache) -> dict[str, float]:
    scores = score_heads("workouts", workouts) | score_heads("hockey", hockey)
    scores["forward or reversed, `motion`"] = score_direction(workouts)
    scores["search by example, mAP"] = score_example_search(workouts)
    if has_text_encoder(workouts.recipe):
        precisions = score_text_search(workouts)
        scores["search by text, mean precision"] = float(np.mean(list(precisions.values())))
        scores |= {f"search by text, {name}": value for name, value in precisions.items()}
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("features"))
    parser.add_argument("--only", nargs="+", choices=PRESETS, default=PRESETS)
    arguments, columns = parser.parse_args(), {}
    for name in arguments.only:
        options = {"preset": None if name == "none" else name, "reset": True}
        start_seconds = sum(os.times()[:4])
        caches = [vidrift.extract(source, arguments.cache, **options) for source in SOURCES]
        if not any(cache.extraction.reused for cache in caches):
            print(f"{name}: extracted in {sum(os.times()[:4]) - start_seconds:,.0f} CPU seconds")
        columns[name] = score_caches(*caches)
    print(f"| Percent | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for row in dict.fromkeys(row for scores in columns.values() for row in scores):
        cells = (f"{100 * scores[row]:.1f}" if row in scores else "" for scores in columns.values())
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
