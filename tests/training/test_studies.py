import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vidrift
from tests.report.helpers import import_clips, read_csv, run_command
from vidrift.cache import as_sequences
from vidrift.errors import VidriftError
from vidrift.heads.trained import TrainedHead
from vidrift.report.study import Study
from vidrift.training.costs import measure_cost
from vidrift.training.permutation import permute_clips, permute_coarsely, permute_finely
from vidrift.training.studies import Task, run_study

FAST_SETTINGS = {"epochs": 1, "hidden": 4}
HALVES = [(np.arange(32), np.arange(32, 64))]


def make_ramps():
    """A channel rises or falls through every 8 steps, so only the fine order encodes the class."""
    rng, labels = np.random.default_rng(0), np.arange(64) % 2
    ramp = np.tile(np.linspace(-1, 1, 8), 4)[:, None]
    return [ramp * (2 * label - 1) + rng.normal(0, 0.1, (32, 8)) for label in labels], labels


@pytest.fixture(scope="module")
def task():
    return Task.from_sequences(*make_ramps(), HALVES)


@pytest.fixture
def fitted_heads(monkeypatch):
    heads, fit = [], TrainedHead._fit
    monkeypatch.setattr(TrainedHead, "_fit", lambda head, *a: heads.append(head) or fit(head, *a))
    return heads


@given(st.integers(1, 200), st.integers(0, 1000))
def test_coarse_permutation_keeps_each_quarter_contiguous(length, seed):
    order = permute_coarsely(length, np.random.default_rng(seed))
    assert sorted(order) == list(range(length))
    assert min(length - 1, 1) <= np.count_nonzero(np.diff(order) != 1) <= 3


@given(st.integers(1, 200), st.integers(0, 1000))
def test_fine_permutation_keeps_each_step_in_its_block_of_eight(length, seed):
    order = permute_finely(length, np.random.default_rng(seed))
    assert sorted(order) == list(range(length))
    assert (order // 8 == np.arange(length) // 8).all()
    assert length < 16 or (np.diff(order) != 1).any()


def test_a_cached_clip_is_permuted_as_the_same_array_is(tmp_path):
    steps = np.arange(40.0).reshape(20, 2)
    cached = permute_clips(import_clips(tmp_path, {"a/1.mp4": steps}).sequences())
    for row, expected in enumerate(permute_clips(as_sequences([steps]))):
        np.testing.assert_array_equal(cached[row], expected)
        np.testing.assert_array_equal(cached.read(row, np.array([2, 11])), expected[[2, 11]])


def test_one_fitted_head_is_tested_in_three_orders(task, fitted_heads):
    settings = {"epochs": 30, "layers": 1, "mixup": 0.0}
    study = run_study("permutation", task, ["pic-ordered", "mean"], settings)
    scores = {(r["head"], r["order"]): r["mean"] for r in study.records()}
    assert len(fitted_heads) == 1
    assert min(scores["pic-ordered", "uniform"], scores["pic-ordered", "coarse"]) > 0.95
    assert scores["pic-ordered", "fine"] < 0.8
    assert scores["mean", "uniform"] == scores["mean", "coarse"] == scores["mean", "fine"]
    header, ordered, _ = study.table()
    assert header == ["accuracy %", "uniform", "coarse", "fine", "coarse drop", "fine drop"]
    assert float(ordered[5]) == pytest.approx(float(ordered[1]) - float(ordered[3]), abs=0.11)


def test_the_window_study_has_the_layout_of_table_4(task, fitted_heads):
    header, *rows = run_study("window", task, settings=FAST_SETTINGS).table()
    assert header[1:] == [f"window={window}" for window in (3, 5, 7, 9, 11)]
    assert [row[0] for row in rows] == [f"pic stride={stride}" for stride in (2, 3, 4)]
    assert len({(head.stride, head.window) for head in fitted_heads}) == 15


def test_the_concepts_study_has_as_many_values_as_keys_unless_they_are_set(task, fitted_heads):
    run_study("concepts", task, settings={**FAST_SETTINGS, "keys": [2, 4]})
    run_study("concepts", task, settings={**FAST_SETTINGS, "keys": 2, "values": 5})
    assert [(head.keys, head.values) for head in fitted_heads] == [(2, 2), (4, 4), (2, 5)]


def test_the_cost_study_counts_what_each_layer_adds(task, tmp_path):
    study = run_study(
        "cost", task, ["pic", "mean"], {**FAST_SETTINGS, "layers": [1, 2]}, out=tmp_path / "s"
    )
    one, two, mean = (round(1e6 * record["parameters, millions"]) for record in study.records())
    # g, K, f, V, h and a batch norm, for 8 channels, 2 inner ones and 32 concepts.
    assert two - one == (8 * 2 + 2) + 32 * 2 + (32 * 32 + 32) + 32 * 2 + (2 * 8 + 8) + 2 * 8
    assert mean == 8 * 2 + 2
    assert read_csv(tmp_path / "s" / "cost.csv") == study.table()


def test_operations_inside_fused_kernels_are_counted():
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(8, 4, batch_first=True)

        def forward(self, steps, lengths):
            states = self.lstm(steps)[0][None]
            return torch.nn.functional.scaled_dot_product_attention(states, states, states)

    gates, attention = 10 * 4 * 4 * (8 + 4), 2 * 10 * 10 * 4
    assert measure_cost(Network(), torch.zeros(10, 8)).operations == 2 * (gates + attention)


def test_the_command_scores_on_the_folds_of_train(tmp_path):
    rng = np.random.default_rng(0)
    clips = {f"{k % 2}/{k}.mp4": rng.normal(k % 2 / 8, 1, (12, 8)) for k in range(30)}
    cache, out = import_clips(tmp_path, clips), tmp_path / "study"
    flags = "depth --head pic,mean --set layers=1,2 --set epochs=1 --folds 2 --json"
    results = json.loads(run_command("study", *flags.split(), "--cache", cache.path, "--out", out))
    run = vidrift.train(
        cache, ["pic", "mean"], layers=[1, 2], epochs=1, folds=2, out=tmp_path / "r"
    )
    assert [r["mean"] for r in results["results"]] == [r["mean"] for r in run.results]
    assert [row[0] for row in read_csv(out / "depth.csv")] == ["accuracy %", "pic", "mean"]
    assert len(read_csv(out / "depth-scores.csv")) == 4
    with Image.open(out / "depth.png") as plot:
        assert plot.format == "PNG"


def test_an_interrupted_study_does_not_train_again(task, fitted_heads, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Study, "write", raise_interrupt)
        run_study("depth", task, ["pic"], FAST_SETTINGS, out=tmp_path / "first")
    run_study("depth", task, ["pic"], FAST_SETTINGS, out=tmp_path / "second")
    assert len(fitted_heads) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["second"]


@pytest.mark.parametrize("splits", [[], [([0, 1], [1, 2])], [([0, 1], [64])], [([0, 1], [])]])
def test_overlapping_empty_or_out_of_range_splits_are_rejected(splits):
    with pytest.raises(VidriftError, match="indices from 0 to 63"):
        Task.from_sequences(*make_ramps(), splits)


def test_a_study_requires_a_valid_name_and_a_head_with_its_setting(task):
    with pytest.raises(VidriftError, match='Did you mean "depth"'):
        run_study("dept", task)
    with pytest.raises(VidriftError, match='varies "window", which no selected head has'):
        run_study("window", task, ["mean"])
