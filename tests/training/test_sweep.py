import logging
from contextlib import nullcontext

import numpy as np

from tests.synthetic import write_cache, write_labelled_cache
from vidrift import make_head
from vidrift.heads.pooling import MeanHead
from vidrift.model_selection.targets import Targets
from vidrift.training import sweep
from vidrift.training.candidates import Candidate
from vidrift.training.selection import select_clips

ROWS = np.arange(18)
SPLITS = [(np.setdiff1d(ROWS, test), test) for test in np.split(ROWS, 3)]


def run_sweep(cache, head, checkpoint_directory):
    data, features, _ = select_clips([cache])
    targets = Targets(data.matrix, ROWS, data.target_type)
    job = sweep.Sweep(data, features, targets, SPLITS, checkpoint_directory)
    return job.run([Candidate("head", head)], process_count=1)["head"]


def test_caches_with_one_directory_name_have_separate_checkpoints(tmp_path):
    first = write_labelled_cache(tmp_path / "a", len(ROWS))
    clips, rng = first.manifest.clips, np.random.default_rng(0)
    second = write_cache(tmp_path / "b", {c.path: rng.random((4, 16), "f") for c in clips}, clips)
    assert first.path.name == second.path.name
    run_sweep(first, make_head("mean"), tmp_path / "shared")
    actual = run_sweep(second, make_head("mean"), tmp_path / "shared")
    expected = run_sweep(second, make_head("mean"), tmp_path / "separate")
    np.testing.assert_allclose(actual[0].logits, expected[0].logits)


def test_a_custom_head_is_not_checkpointed_because_its_code_may_change(tmp_path):
    class CustomHead(MeanHead):
        pass

    cache = write_labelled_cache(tmp_path / "features", len(ROWS))
    for head, name in [(CustomHead(), "custom"), (MeanHead(), "builtin")]:
        run_sweep(cache, head, tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {"features", "builtin"}


def test_progress_counts_each_fold_of_a_head_that_batches_splits(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "vidrift")
    cache, totals, increments = write_labelled_cache(tmp_path, len(ROWS)), [], []

    def record_progress(title, total, unit):
        totals.append((total, unit))
        return nullcontext(lambda amount=1: increments.append(amount))

    monkeypatch.setattr(sweep, "track_progress", record_progress)
    for _ in range(2):
        run_sweep(cache, make_head("motion"), tmp_path)
    assert totals == [(3, "folds"), (0, "folds")] and increments == [1, 1, 1]
    assert "Resuming: 3 of 3 folds" in caplog.text
