"""Evaluations with known predictions, small caches, and an HTML parser."""

import csv
from html.parser import HTMLParser

import numpy as np
from typer.testing import CliRunner

from vidrift.cache.npy_io import import_features
from vidrift.cli import app
from vidrift.datasets import Clip
from vidrift.model_selection.calibration import Calibration
from vidrift.model_selection.dataset import make_label_matrix
from vidrift.model_selection.results import Evaluation
from vidrift.model_selection.scoring import Predictions, score_predictions
from vidrift.report import write_report

UNUSUAL_NAMES = ['<b>&"=1+1', "跑步", "бег", "=1+1", "</title><img src=/name>", "{{ 7*7 }} $x^$"]


def make_evaluation(
    class_count=2, clips_per_class=12, multi_label=False, heads=("mean", "pic"), seed=0
):
    rng = np.random.default_rng(seed)
    names = sorted(
        [*UNUSUAL_NAMES, *(f"activity {k:03}" for k in range(class_count))][:class_count]
    )
    clips = []
    for index in range(class_count * clips_per_class):
        labels = {names[index % class_count], *rng.choice(names, 2 * multi_label).tolist()}
        clip_id = f"{names[index % class_count]}/{index}.mp4"
        clips.append(Clip(clip_id, f"/videos/{clip_id}", tuple(sorted(labels))))
    y_true, rows, results = make_label_matrix(clips, names), np.arange(len(clips)), []
    for index, head in enumerate(heads):
        logits = y_true * (np.log(class_count) * 0.4 + 0.3 * index) + rng.normal(size=y_true.shape)
        predictions = Predictions(rows, 0 * rows, logits.astype(np.float32))
        calibrations = {0: Calibration.make_identity(multi_label)}
        results.append(score_predictions(head, predictions, calibrations, y_true, rows)[0])
    best = max(results, key=lambda result: result.mean)
    return Evaluation(
        names, multi_label, clips, rows, rows % 5, "5 folds", ["A note."], results, best.head,
        best.metric.lower(),
    )  # fmt: skip


def write_test_report(directory, evaluation, name="first", **options):
    return write_report(directory, evaluation, name=name, options=options)


def import_clips(directory, clips):
    """Return a cache at 5 steps per second, from arrays by relative video path."""
    for name, steps in clips.items():
        (directory / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / "videos" / f"{name}.npy", steps)
    return import_features(directory / "videos", directory / "features", fps=5)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def read_csv(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.urls, self.texts = set(), [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.urls += [value for name, value in attrs if name in ("src", "href", "srcset")]

    def handle_data(self, data):
        self.texts.append(data.strip())
