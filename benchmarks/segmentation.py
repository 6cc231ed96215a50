"""Accuracy, speed and memory of `train(task="segmentation")`.

python -m benchmarks.segmentation salads          a table in docs/segmentation.md
python -m benchmarks.segmentation open-field      the other one
python -m benchmarks.segmentation cuts            whether an action that is cut out is reported
python -m benchmarks.segmentation speed           one fit against MS-TCN at its best epoch
python -m benchmarks.segmentation scale           time and peak memory for 10 and 100 hours
python -m benchmarks.segmentation joined CACHE    against --window, on a cache of workouts.csv
python -m benchmarks.segmentation idle TRAIN TEST the same, on caches of two whole recordings
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation

import vidrift
from benchmarks.measure import DATA_DIRECTORY, build_command, profile_command
from vidrift.cache import Cache
from vidrift.datasets import BACKGROUND
from vidrift.files import write_csv
from vidrift.runs import Run
from vidrift.runs.options import TrainOptions
from vidrift.segmentation.decoding import find_segments
from vidrift.segmentation.heads import ReservoirStepHead, StepHead
from vidrift.segmentation.heads.neural import CropBatches, TcnStepHead
from vidrift.segmentation.metrics import score_recording
from vidrift.segmentation.steps import StepLabels
from vidrift.training.selection import make_step_labels

PUBLISHED_ROWS = {  # accuracy, edit and F1@10 on 50 Salads, with these features
    "Spatial CNN (Lea et al., 2017)": (54.9, 24.8, 32.3),
    "Dilated TCN (Lea et al., 2017)": (59.3, 43.1, 52.2),
    "ED-TCN (Lea et al., 2017)": (64.7, 59.8, 68.0),
    "TDRN (Lei and Todorovic, 2018)": (68.1, 66.0, 72.9),
}
TITLES = ("accuracy", "edit", "F1@10", "F1@25", "F1@50")
RATE = 5  # steps per second of the synthesized recordings
TEST_GROUPS = ("01", "02", "03", "04")
STEP_OPTIONS = TrainOptions(task="segmentation", unmarked_ends=BACKGROUND)

Recording = tuple[np.ndarray, np.ndarray, str]  # features, each step's class name, and the split


def print_row(title: str, scores: Sequence[float], suffix: str = "") -> None:
    cells = [f"{score:.1f}" for score in scores] + [""] * (len(TITLES) - len(scores))
    print(f"| {title} | {' | '.join(cells)} |{suffix}", flush=True)


def import_recordings(directory: Path, recordings: Iterator[Recording], fps: float = RATE) -> Cache:
    rows = [["path", "label", "start", "end", "split"]]
    directory.mkdir(parents=True)
    for index, (features, labels, split) in enumerate(recordings):
        np.save(directory / f"{index}.npy", features.astype(np.float16))
        names, codes = np.unique(labels, return_inverse=True)
        values, lengths = find_segments(codes)
        edges = np.append(0, lengths.cumsum()) / fps
        segments = zip(names[values], edges, edges[1:], strict=False)
        rows += [[f"{index}.npy", name, f"{a:.4f}", f"{b:.4f}", split] for name, a, b in segments]
    write_csv(directory / "labels.csv", rows)
    return vidrift.import_features(directory, directory.with_suffix(".cache"), fps=fps)


def iter_recordings(cache: Cache, split: str | None = None) -> Iterator[Recording]:
    """Yield a cache's recordings, with `split` in place of the label file's if it is given."""
    steps = make_step_labels([cache], STEP_OPTIONS)
    splits = {clip.path: clip.split for clip in cache.manifest.clips}
    for item in steps.recordings:
        labels = np.array(steps.classes)[item.labels.argmax(1)]
        yield cache.read(item.clip), labels, split or splits[item.clip.path]


def import_salads(split: int, directory: Path) -> Cache:
    source = DATA_DIRECTORY / "50salads" / f"split{split}"
    return vidrift.import_features(source, directory / f"salads{split}", fps=3)


def run_salads(directory: Path, heads: Sequence[str], stride: int) -> None:
    print(f"| Model | {' | '.join(TITLES)} |\n|---|{'--:|' * len(TITLES)}")
    for title, scores in PUBLISHED_ROWS.items() if stride == 1 else ():
        print_row(title, scores)
    caches = [import_salads(split, directory) for split in range(1, 6)]
    for index, cache in enumerate(caches if stride > 1 else ()):
        recordings = ((x[::stride], y[::stride], split) for x, y, split in iter_recordings(cache))
        caches[index] = import_recordings(directory / f"short{index}", recordings, 3)
    candidates = {f"`{head}`": head for head in heads}
    if "reservoir" in heads:
        candidates["`reservoir`, for fixed procedures"] = ReservoirStepHead(
            center=True, position=True, order=True
        )
    for title, head in candidates.items():
        results = [
            vidrift.training.cross_validate(cache, head, task="segmentation").evaluation.best
            for cache in caches
        ]
        scores = [[result.mean, *map(result.extra.get, TITLES[1:])] for result in results]
        print_row(title, 100 * np.mean(scores, 0))


def run_cuts(directory: Path) -> None:
    """Cut each action, in turn, out of each test recording of 50 Salads."""
    is_absent, is_absent_nearby, margin = [], [], 5 * 3  # 5 s
    for split in range(1, 6):
        recordings = list(iter_recordings(import_salads(split, directory)))
        classes = np.unique(np.concatenate([labels for _, labels, _ in recordings]))
        train = [(x, classes.searchsorted(y)) for x, y, name in recordings if name == "train"]
        head = ReservoirStepHead().fit(*zip(*train, strict=True), classes=classes.tolist())
        for features, labels, _ in (item for item in recordings if item[2] == "test"):
            for action in sorted(set(labels) - {BACKGROUND}):
                is_kept = labels != action
                reported = head.predict(features[is_kept]).labels[:, classes.searchsorted(action)]
                is_nearby = binary_dilation(~is_kept, iterations=margin)[is_kept]
                is_absent.append(not reported.any())
                is_absent_nearby.append(not reported[is_nearby].any())
    print(f"Of {len(is_absent)} actions, {np.mean(is_absent):.0%} are reported nowhere,", end=" ")
    print(f"and {np.mean(is_absent_nearby):.0%} not within 5 s of a cut.")


def run_open_field(directory: Path) -> None:
    cache = vidrift.import_features(DATA_DIRECTORY / "open-field", directory, fps=25)
    options = ["--task", "segmentation", "--cache", cache.path, "--out", directory / "run"]
    subprocess.run(list(map(str, build_command("train", *options))), check=True)


def run_speed(directory: Path, epochs: int) -> None:
    """MS-TCN is timed up to its best test epoch, for one training run without calibration."""
    recordings = list(iter_recordings(import_salads(1, directory)))
    classes = np.unique(np.concatenate([labels for _, labels, _ in recordings]))
    train, test = (
        [(x, classes.searchsorted(y)) for x, y, split in recordings if split == name]
        for name in ("train", "test")
    )
    history, masks = [], [np.eye(len(classes), dtype=bool)[y] for _, y in test]

    def score_labels(head: StepHead, predicted: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(masks, predicted, strict=True)
        return 100 * np.mean([score_recording(*pair, head.is_event) for pair in pairs], 0)

    class TimedBatches(CropBatches):
        def iter_epoch(self, rng: np.random.Generator) -> Iterator:
            start = np.array([time.perf_counter(), time.process_time()])
            yield from super().iter_epoch(rng)
            seconds = np.array([time.perf_counter(), time.process_time()]) - start
            self.head.network_.eval()
            logits = [self.head.compute_pooled_logits(x, 0, len(x)) for x, _ in test]
            self.head.network_.train()
            predicted = [
                np.eye(len(classes), dtype=bool)[values.argmax(1)].repeat(
                    self.head.encoder_.pool, 0
                )
                for values in logits
            ]
            predicted = [labels[: len(y)] for labels, y in zip(predicted, masks, strict=True)]
            history.append((seconds, score_labels(self.head, predicted)))

    class TimedTcn(TcnStepHead):
        def _fit_network(self, data):
            self.train_on_batches(self.network_, TimedBatches(self, data, data.is_labelled))
            raise StopIteration

    arguments = (*zip(*train, strict=True),)
    start = np.array([time.perf_counter(), time.process_time()])
    head = vidrift.make_head("reservoir").fit(*arguments, classes=classes.tolist())
    fit_seconds = np.array([time.perf_counter(), time.process_time()]) - start
    scores = score_labels(head, [head.predict(x).labels for x, _ in test])
    print_row("reservoir", scores, " {:.2f} s, {:.2f} CPU s".format(*fit_seconds))
    with suppress(StopIteration):
        TimedTcn(epochs=epochs, device="cpu").fit(*arguments, classes=classes.tolist())
    best = int(np.argmax([scores[:3].mean() for _, scores in history]))
    seconds = sum(seconds for seconds, _ in history[: best + 1])
    title = f"ms-tcn, epoch {best + 1} of {epochs}"
    print_row(title, history[best][1], " {:.1f} s, {:.1f} CPU s".format(*seconds))
    print("Ratio: {:.1f}x in wall-clock time, {:.1f}x in CPU time".format(*seconds / fit_seconds))


def run_scale(directory: Path, hour_counts: Sequence[int], channels: int) -> None:
    """Train on hour-long recordings that are 90% idle, of which every fifth is for testing."""
    rng, names = np.random.default_rng(0), np.array([BACKGROUND, *"abcd"])
    prototypes = rng.standard_normal((len(names), channels), np.float32)

    def iter_hours(count: int) -> Iterator[Recording]:
        for index in range(count):
            values = rng.integers(1, len(names), 600) * (np.arange(600) % 2)
            lengths = rng.integers(5, 25, 600) * np.where(values, 1, 9)
            labels = np.repeat(values, lengths)[: 3600 * RATE]
            noise = rng.standard_normal((len(labels), channels), np.float32)
            yield 0.2 * prototypes[labels] + noise, names[labels], "train" if index % 5 else "test"

    for hours in hour_counts:
        cache = import_recordings(directory / f"hours{hours}", iter_hours(hours))
        options = ["--task", "segmentation", "--cache", cache.path, "--out", directory / "run"]
        profile = profile_command(build_command("train", *options))
        f1 = vidrift.open_run(directory / "run").evaluation.best.extra["F1@50"]
        print(f"{hours:4} hours of {channels} channels: {profile}, F1@50 {f1:.1%}", flush=True)


def iter_joined_clips(cache: Cache) -> Iterator[Recording]:
    """Join the workouts of each UCF101 group, in random order."""
    rng, groups = (
        np.random.default_rng(0),
        {clip_id: clip_id.split("_g")[1][:2] for clip_id in cache},
    )
    for group in sorted(set(groups.values())):
        ids = rng.permutation([clip_id for clip_id in cache if groups[clip_id] == group])
        labels = np.concatenate([cache.clips[i].labels * len(cache.times(i)) for i in ids])
        split = "test" if group in TEST_GROUPS else "train"
        yield np.concatenate([cache[i] for i in ids]), labels, split


def score_timelines(run: Run, test: Cache, steps: StepLabels) -> tuple[np.ndarray, str]:
    """Score the saved model's timelines, in which unfamiliar time counts as an error."""
    is_event, scores, totals = np.array(steps.classes) != BACKGROUND, [], 0
    for timeline, item in zip(
        vidrift.load_model(run).timeline(test), steps.recordings, strict=True
    ):
        predicted = np.zeros_like(item.labels)
        for start, end, label, _ in timeline.intervals:
            if label in steps.classes:
                predicted[round(start * RATE) : round(end * RATE), steps.classes.index(label)] = (
                    True
                )
        scores.append(score_recording(item.labels, predicted, is_event))
        totals += np.array([item.labels.sum(0), predicted.sum(0)])[:, is_event]
    errors = (totals[1] - totals[0]) / totals[0].sum()
    return 100 * np.mean(scores, 0), f" {errors.sum():+.1%} | {abs(errors).sum():.1%} |"


def compare_with_windows(
    directory: Path, recordings: Iterator[Recording], options: argparse.Namespace
) -> None:
    cache = import_recordings(directory / "recordings", recordings)
    train, test = (
        cache.with_manifest(
            replace(cache.manifest, clips=[c for c in cache.manifest.clips if c.split == name])
        )
        for name in ("train", "test")
    )
    steps = make_step_labels([test], STEP_OPTIONS)
    print(f"| Model | {' | '.join(TITLES)} | error of all event time | error by class |")
    run = vidrift.train(train, task="segmentation", folds=2, out=directory / "run")
    print_row("segmentation", *score_timelines(run, test, steps))
    for window in options.windows:
        for head in options.heads or ("mean", "auto"):
            run = vidrift.train(train, head, window=window, folds=3, out=directory / "run")
            print_row(f"window {window:g}, {head}", *score_timelines(run, test, steps))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "name", choices=["salads", "open-field", "cuts", "speed", "scale", "joined", "idle"]
    )
    parser.add_argument("caches", nargs="*", type=vidrift.open_cache)
    parser.add_argument("--heads", nargs="+")
    parser.add_argument("--windows", nargs="*", type=float, default=[1, 2, 4])
    parser.add_argument("--stride", type=int, default=1, help="compresses 50 Salads in time")
    parser.add_argument("--epochs", type=int, default=50, help="of MS-TCN, as in its paper")
    parser.add_argument("--hours", nargs="+", type=int, default=[10, 100])
    parser.add_argument("--channels", type=int, default=128)
    options = parser.parse_args()
    if len(options.caches) != (count := {"joined": 1, "idle": 2}.get(options.name, 0)):
        parser.error(f"{options.name} takes {count} cache(s)")
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        if options.name == "salads":
            run_salads(directory, options.heads or ["reservoir"], options.stride)
        elif options.name == "open-field":
            run_open_field(directory)
        elif options.name == "cuts":
            run_cuts(directory)
        elif options.name == "speed":
            run_speed(directory, options.epochs)
        elif options.name == "scale":
            run_scale(directory, options.hours, options.channels)
        elif options.name == "joined":
            compare_with_windows(directory, iter_joined_clips(*options.caches), options)
        else:
            recordings = chain(*map(iter_recordings, options.caches, ("train", "test")))
            compare_with_windows(directory, recordings, options)


if __name__ == "__main__":
    main()
