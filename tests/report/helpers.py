"""Evaluations with known predictions, small caches, and an HTML parser."""

import csv
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
from typer.testing import CliRunner

from vidrift.cache.npy_io import import_features
from vidrift.cli import app
from vidrift.datasets import Clip
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.relations import ClipRelations
from vidrift.model_selection.scoring import Scorer
from vidrift.model_selection.splits import SplitPlan
from vidrift.model_selection.target_types import get_target_type
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.report.page import write_report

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
    data, rows = Dataset(clips, [], get_target_type(multi_label), None), np.arange(len(clips))
    folds = {}
    for index, head in enumerate(heads):
        signal = data.matrix * (np.log(class_count) * 0.4 + 0.3 * index)
        folds[head] = [FoldResult((signal + rng.normal(size=signal.shape)).astype(np.float32))]
    targets, relations = (
        Targets(data.matrix, rows, data.target_type),
        ClipRelations.from_groups(rows),
    )
    plan = SplitPlan(
        [(rows[:0], rows)],
        "5 folds",
        relations,
        rows,
        targets,
        notes=["A note."],
        is_published=True,
    )
    evaluation, _ = Scorer(data, plan, data.target_type.metric_names[0]).score_heads(folds)
    return replace(evaluation, split_numbers=rows % 5)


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
