"""Features without any signal must score at chance, however the clips are related."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vidrift
from tests.synthetic import write_cache
from vidrift import VidriftError
from vidrift.cache.npy_io import export_features, import_features
from vidrift.datasets import Clip, make_clip_id
from vidrift.files import write_json

CHANNELS, STEPS_PER_SECOND = 256, 5


def make_steps(rng, seconds, scene=1.0):
    """A constant scene, content that changes every two seconds, and sensor noise."""
    content = rng.normal(size=(seconds // 2 + 1, CHANNELS)).repeat(2 * STEPS_PER_SECOND, 0)
    content = content[: seconds * STEPS_PER_SECOND]
    return scene * rng.normal(size=CHANNELS) + 0.3 * content + rng.normal(0, 0.1, content.shape)


def add_encoding_noise(rng, steps):
    return steps + rng.normal(0, 0.03, steps.shape)


def make_clip(path, label, start=None, end=None, **columns):
    return Clip(make_clip_id(path, start, end), path, (f"c{label}",), start, end, **columns)


def train_mean(cache, **options):
    return vidrift.train(cache, "mean", out=cache.path.parent / "run", **options)


def assert_at_chance(result, unit_count):
    """Within 3.3 standard errors of a binomial over the independently labelled units."""
    assert result.mean < result.chance + 3.3 * np.sqrt(0.25 / unit_count)


def make_recordings(rng, count, layout, group_column, copy_fraction):
    """Each recording has a random class and four clips: as intervals, or as separate files."""
    arrays, clips = {}, []
    for recording in range(count):
        steps, label = make_steps(rng, 20), rng.integers(2)
        for copy in range(1 + (rng.random() < copy_fraction)):
            name = f"r{recording}-{copy}"
            for index in range(4):
                group = {
                    "none": None,
                    "per clip": f"{name}-{index}",
                    "per file": name,
                    "crossing": f"mouse {index % 2}",
                    "chained": f"pair {(recording + index % 2) % count}",
                    "partial": name if index else None,
                }[group_column]
                if layout == "files":
                    arrays[f"{name}-{index}"] = add_encoding_noise(
                        rng, steps[25 * index : 25 * index + 25]
                    )
                    clips.append(make_clip(f"{name}-{index}", label, group=group))
                else:
                    arrays[name] = add_encoding_noise(rng, steps)
                    end = 4.0 * index + (8 if layout == "overlapping" else 4)
                    clips.append(make_clip(name, label, 4.0 * index, end, group=group))
    return arrays, clips


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["files", "intervals", "overlapping"]),
    st.sampled_from(["none", "per clip", "per file", "crossing", "chained", "partial"]),
    st.sampled_from([0, 0.5, 1]),
)
def test_train_and_evaluate_stay_at_chance_or_raise(
    tmp_path_factory, seed, layout, group_column, copy_fraction
):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("noise")
    arrays, clips = make_recordings(rng, 60, layout, group_column, copy_fraction)
    run = train_mean(write_cache(directory / "a", arrays, clips))
    assert_at_chance(run.evaluation.best, 60)

    copies = {f"copy {path}": add_encoding_noise(rng, steps) for path, steps in arrays.items()}
    renamed = [c._replace(id=f"copy {c.id}", path=f"copy {c.path}", group=None) for c in clips]
    with pytest.raises(VidriftError, match="fitted on"):
        vidrift.load_model(run).evaluate(write_cache(directory / "b", copies, renamed))


@pytest.mark.parametrize("recording_count", [1, 2])
def test_two_individuals_with_overlapping_intervals_score_at_chance(tmp_path, recording_count):
    rng = np.random.default_rng(0)
    arrays = {f"r{index}": make_steps(rng, 600, scene=0) for index in range(recording_count)}
    clips = [
        make_clip(path, label, start + shift, start + shift + 4, group=f"mouse {shift}")
        for path in arrays
        for start, label in zip(np.arange(0.0, 590, 6), rng.integers(2, size=99), strict=True)
        for shift in (0, 0.4)
    ]
    run = train_mean(write_cache(tmp_path, arrays, clips))
    assert len(run.evaluation.tested) == len(clips)
    assert_at_chance(run.evaluation.best, 99 * recording_count)


def test_a_reencoded_copy_of_a_single_recording_is_recognised(tmp_path):
    rng = np.random.default_rng(0)
    steps, labels = make_steps(rng, 400), rng.integers(2, size=100)

    def list_clips(*paths):
        return [make_clip(p, y, 4.0 * n, 4.0 * n + 4) for p in paths for n, y in enumerate(labels)]

    arrays = {"a": steps, "b": add_encoding_noise(rng, steps)}
    run = train_mean(write_cache(tmp_path / "both", arrays, list_clips("a", "b")))
    assert_at_chance(run.evaluation.best, 100)
    same_camera = steps.mean(0) + make_steps(rng, 400, scene=0)
    arrays = {"copy": add_encoding_noise(rng, steps), "new": same_camera}
    other = write_cache(tmp_path / "other", arrays, list_clips("copy", "new"))
    evaluation, excluded_count, _ = vidrift.load_model(run).evaluate(other)
    assert (excluded_count, {clip.path for clip in evaluation.clips}) == (100, {"new"})


def test_one_recording_per_class_is_rejected_unless_blocks_are_requested(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {path: make_steps(rng, 100) for path in "ab"}
    clips = [make_clip(path, path, t, t + 2) for path in arrays for t in np.arange(0.0, 100, 2)]
    cache = write_cache(tmp_path, arrays, clips)
    with pytest.raises(VidriftError, match="protocol='blocks'"):
        train_mean(cache)
    assert "blocks of time" in train_mean(cache, protocol="blocks").evaluation.description


@pytest.mark.parametrize("noise_fraction", [0.05, 0.1])
def test_label_noise_does_not_weaken_near_duplicate_detection(tmp_path, noise_fraction):
    rng = np.random.default_rng(1)
    arrays, clips = make_recordings(rng, 60, "files", "none", 0)
    flipped = {("c0",): ("c1",), ("c1",): ("c0",)}
    clips = [
        c._replace(labels=flipped[c.labels]) if rng.random() < noise_fraction else c for c in clips
    ]
    assert_at_chance(train_mean(write_cache(tmp_path, arrays, clips)).evaluation.best, 60)


def test_evaluate_scores_only_new_recordings_and_groups(tmp_path):
    arrays, clips = make_recordings(np.random.default_rng(0), 60, "files", "per file", 0)
    training = [clip for clip in clips[:160] if not clip.id.endswith("3")]
    model = vidrift.load_model(train_mean(write_cache(tmp_path / "a", arrays, training)))
    others = [clip._replace(group=None) for clip in clips if clip not in training]
    others[-4:] = [clip._replace(group=" R0-0") for clip in others[-4:]]
    evaluation = model.evaluate(write_cache(tmp_path / "b", arrays, others)).evaluation
    assert [clip.id for clip in evaluation.clips] == [clip.id for clip in clips[160:-4]]


@pytest.mark.parametrize("multi_label", [False, True])
def test_test_labels_do_not_change_the_saved_model(tmp_path, multi_label):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=120)
    arrays = {str(n): rng.normal(size=(4, 16)) + 0.3 * y for n, y in enumerate(labels)}
    saved = []
    for name, test_labels in enumerate([labels[80:], rng.integers(2, size=40)]):
        clips = [
            make_clip(str(n), y, split="train" if n < 80 else "test")
            for n, y in enumerate([*labels[:80], *test_labels])
        ]
        cache = write_cache(tmp_path / str(name), arrays, clips, multi_label)
        run = vidrift.train(cache, ["max", "mean"], out=tmp_path / f"run{name}")
        model = vidrift.load_model(run)
        predictions = model.predict(cache)[80:]
        saved.append((model.name, [(p.labels, p.scores) for p in predictions]))
        reported = [np.flatnonzero(row).tolist() for row in run.evaluation.best.predicted]
        assert reported == [sorted(map(model.classes.index, p.labels)) for p in predictions]
    assert saved[0] == saved[1]


def export_and_import(cache, directory):
    export_features(cache, directory / "arrays")
    return import_features(directory / "arrays", directory / "imported")


def test_export_and_import_keep_the_time_blocks(tmp_path):
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(1500, CHANNELS)).cumsum(0) / 40
    labels = rng.integers(2, size=30).repeat(5)
    clips = [make_clip("a", label, 2.0 * n, 2.0 * n + 2) for n, label in enumerate(labels)]
    cache = write_cache(tmp_path, {"a": steps}, clips)
    before, after = (train_mean(c).evaluation for c in (cache, export_and_import(cache, tmp_path)))
    assert (after.description, after.best.mean) == (before.description, before.best.mean)


def test_export_and_import_keep_the_fine_tuning_record(tmp_path):
    arrays, clips = make_recordings(np.random.default_rng(0), 20, "files", "none", 0)
    cache = write_cache(tmp_path, arrays, clips)
    record = {"fingerprints": list(arrays)[:60], "groups": []}
    write_json(cache.path / "backbone/notes.json", {"fitted_on": record})
    twice = export_and_import(export_and_import(cache, tmp_path / "once"), tmp_path / "twice")
    assert train_mean(twice).evaluation.tested.tolist() == list(range(60, 80))
