"""One suite for every head and target type, through the calls that `train` makes."""

from functools import cache

import numpy as np
import pytest
from sklearn.base import clone

from tests.heads.test_estimators import make_small_head
from tests.recordings import RATE, make_features, make_labels, make_rows
from tests.synthetic import make_labelled_sequences
from vidrift import VidriftError, make_head
from vidrift.cache import as_sequences
from vidrift.datasets import Manifest
from vidrift.heads import HEADS, BaseHead
from vidrift.heads.registry import BUILTIN_STEP_HEADS
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.target_types import CLASSES, LABEL_SETS, NUMBERS, TARGET_TYPES
from vidrift.model_selection.targets import HeldOut, Targets
from vidrift.segmentation.recordings import collect_recordings
from vidrift.segmentation.step_targets import StepTargets
from vidrift.segmentation.steps import StepLabels

STEP_SETTINGS = {
    "ms-tcn": {"stages": 1, "layers": 2, "width": 16, "epochs": 5, "learning_rate": 0.02},
    "pic": {"layers": 1, "width": 16, "epochs": 4, "learning_rate": 0.02},
    "window": {"window": 1.0},
}


@cache
def make_clip_problem(target_type):
    arrays, codes = make_labelled_sequences(72)
    matrix = {
        CLASSES: np.eye(3)[codes],
        LABEL_SETS: np.column_stack([codes != 0, codes != 1, codes == 2]),
        NUMBERS: 1000 + 50.0 * codes[:, None],
    }[target_type]
    return as_sequences(arrays), Targets(matrix.astype("f"), np.arange(72) // 2, target_type)


@cache
def make_step_problem(target_type):
    rng = np.random.default_rng(0)
    if target_type == CLASSES:
        labels = [make_labels(rng) for _ in range(4)]
    else:
        labels = [
            np.column_stack([make_labels(rng, 16)[:200] > 0 for _ in range(3)]) for _ in range(4)
        ]
    rows = [row for index, values in enumerate(labels) for row in make_rows(str(index), values)]
    recordings = collect_recordings(manifest := Manifest("events", rows))
    for recording, values in zip(recordings, labels, strict=True):
        recording.duration = len(values) / RATE
    steps = StepLabels(
        recordings, [np.arange(len(values) + 1) / RATE for values in labels], manifest
    )
    clips = steps.manifest.clips
    groups = factorize([clip.path for clip in clips])
    targets = StepTargets(
        target_type.encode_clips(clips, steps.classes), groups, target_type, steps=steps
    )
    return as_sequences([make_features(rng, values) for values in labels]), targets


@pytest.mark.parametrize("target_type", TARGET_TYPES.values(), ids=TARGET_TYPES)
@pytest.mark.parametrize(
    ("name", "per_step"),
    [*((name, False) for name in HEADS), *((name, True) for name in BUILTIN_STEP_HEADS)],
)
def test_head_learns_its_targets_and_round_trips_or_refuses_them(
    name, per_step, target_type, tmp_path
):
    head = (
        make_head(name, True, **STEP_SETTINGS.get(name, {})) if per_step else make_small_head(name)
    )
    if target_type not in head.target_types:
        assert target_type == NUMBERS and (per_step or name in ("cdn", "esn-softmax", "pot"))
        with pytest.raises(VidriftError, match="cannot predict numbers"):
            head.check_target_type(target_type)
        return
    inputs, targets = (make_step_problem if per_step else make_clip_problem)(target_type)
    split, settings = targets.make_folds(4, 0)[0], repr(head.get_params())
    fold = head.fit_rows(inputs, targets, split[0]).predict_split(inputs, targets, split)
    assert repr(head.get_params()) == settings == repr(clone(head).get_params())
    calibrations = [target_type.make_identity_calibration()]
    metrics, _ = targets.make_metrics(HeldOut([split[1]], [fold]), calibrations, targets.groups)
    if target_type == NUMBERS:
        assert metrics.score() < 0.7 * metrics.chance
    else:
        assert metrics.score(title="mAP" if per_step else None) > 0.75

    head.save(tmp_path / "head")
    loaded = BaseHead.load(tmp_path / "head").predict_split(inputs, targets, split)
    np.testing.assert_allclose(loaded.logits, fold.logits, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(loaded.decoded, fold.decoded)
