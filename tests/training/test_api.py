import csv
from dataclasses import replace

import numpy as np
import pytest

import vidrift
from tests.synthetic import RECIPE, make_labelled_sequences, write_cache, write_labelled_cache
from vidrift import VidriftError
from vidrift.cache import Cache
from vidrift.datasets import Clip
from vidrift.training import sweep


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_labelled_cache(tmp_path / "features", group=lambda n: f"g{n // 3}")


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_heads_use_the_same_splits_and_a_seed_reproduces_the_results(cache):
    first, repeated, other = (
        vidrift.train(head=["mean", "esn-ridge"], units=20, protocol="random", seed=s)
        for s in (0, 0, 1)
    )
    assert first.results == repeated.results and first.path != repeated.path
    assert first.evaluation.tested.tolist() != other.evaluation.tested.tolist()
    rows = read_rows(first.path / "predictions.csv")
    assert [(r["split"], r["clip"]) for r in rows[:45]] == [
        (r["split"], r["clip"]) for r in rows[45:]
    ]
    assert np.mean([r["label"] == r["predicted"] for r in rows[:45]]) == first.results[0]["mean"]
    assert vidrift.open_run("runs").path == other.path


def test_stored_options_reproduce_a_run(cache):
    heads = ["esn-softmax", vidrift.make_head("esn-ridge", units=9)]
    run = vidrift.train(cache, heads, interval=(0.5, 1), epochs=3, group_by=r"(\d)\.mp4")
    assert "10 given groups" in run.evaluation.description
    assert vidrift.train(**run.options).results == run.results


def test_an_interrupted_sweep_resumes(cache, monkeypatch):
    run_job, started_units = sweep._run_job, []

    def run_with_interrupt(index, job, *rest):
        started_units.append(job.head.units)
        if len(started_units) == 3:
            raise KeyboardInterrupt
        return run_job(index, job, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(sweep, "_run_job", run_with_interrupt)
        with pytest.raises(KeyboardInterrupt):
            vidrift.train(cache, "esn-ridge", units=[5, 6, 7, 8], jobs=1)
        resumed = vidrift.train(cache, "esn-ridge", units=[5, 6, 7, 8], jobs=1)
    assert started_units == [5, 6, 7, 7, 8]
    assert [r["head"] for r in resumed.results] == [f"esn-ridge units={n}" for n in (5, 6, 7, 8)]
    assert resumed.results == vidrift.train(cache, "esn-ridge", units=[5, 6, 7, 8], jobs=2).results


def test_the_cdn_protocol_compares_caches_and_names_the_papers_figure(cache):
    arrays = {clip.path: cache[clip.id][:, :8] for clip in cache.manifest.clips}
    other = write_cache(
        "features", arrays, cache.manifest.clips, recipe=replace(RECIPE, backbone="vgg16")
    )
    run = vidrift.train([cache, other], protocol="cdn", units=[10, 20], epochs=20)
    assert [r["head"] for r in run.results][1:3] == [
        "resnet18: cdn units=20",
        "vgg16: cdn units=10",
    ]
    for result in run.evaluation.results:
        assert result.mean == pytest.approx(result.test_accuracy_by_epoch[-1], abs=1e-5)
        assert result.best_mean_test_accuracy == pytest.approx(result.test_accuracy_by_epoch.max())
    assert any("The CDN paper reads every frame" in note for note in run.evaluation.notes)
    joined = vidrift.train([cache, other], "mean", join=True).get_saved_model()
    assert vidrift.heads.Head.load(joined.file).step_shape_ == (16 + 8,)


def test_missing_clips_raise_or_are_reported(cache):
    manifest = cache.manifest
    extra = [
        Clip("late.mp4", "late", ("c0",), group="x"),
        Clip("bad.mp4", "bad", ("c0",), group="y"),
    ]
    fingerprints = cache.fingerprints | {"late": "late", "bad": "bad"}
    cache.directory.write_contents(
        RECIPE, replace(manifest, clips=manifest.clips + extra), fingerprints
    )
    cache.directory.record_failure("bad", "no video stream")
    with pytest.raises(VidriftError, match=r"late\.mp4.*partial=True"):
        vidrift.train(Cache(cache.directory), "mean")
    notes = " ".join(vidrift.train(Cache(cache.directory), "mean", partial=True).evaluation.notes)
    assert "late.mp4" in notes and "bad.mp4" in notes


def test_relabelling_requires_no_videos_and_escapes_formulas(cache, tmp_path):
    rows = [
        f"{clip.id},{'=1+1' if n % 3 else 'zero'}\n" for n, clip in enumerate(cache.manifest.clips)
    ]
    (tmp_path / "new.csv").write_text("path,label\n" + "".join(rows))
    run = vidrift.train(cache, "mean", labels="new.csv")
    assert run.classes == ["=1+1", "zero"] and run.results[0]["mean"] > 0.9
    assert {row["predicted"] for row in read_rows(run.path / "predictions.csv")} == {
        "'=1+1",
        "zero",
    }


def test_relabelling_keeps_the_groups_unless_the_file_has_groups(cache, tmp_path):
    rows = [f"{c.id},{c.labels[0]},p{n // 5}\n" for n, c in enumerate(cache.manifest.clips)]
    for column, groups in [("remark", 15), ("group", 9)]:
        (tmp_path / "new.csv").write_text(f"path,label,{column}\n" + "".join(rows))
        run = vidrift.train(cache, "mean", labels="new.csv")
        assert f"the {groups} given groups" in run.evaluation.description


def test_a_mistyped_label_gets_a_hint(tmp_path):
    cache = write_labelled_cache(tmp_path)
    clips = [clip._replace(labels=(f"jump {clip.labels[0]}",)) for clip in cache.manifest.clips]
    clips[0] = clips[0]._replace(labels=("jmup c0",))
    cache = cache.with_manifest(replace(cache.manifest, clips=clips))
    notes = vidrift.train(cache, "mean", out=tmp_path / "run").evaluation.notes
    assert 'Only one clip is "jmup c0". Did you mean "jump c0"?' in notes


def test_test_clips_of_a_given_split_are_excluded_from_the_saved_head(tmp_path):
    cache = write_labelled_cache(tmp_path, split=lambda n: "test" if n < 15 else "train")
    run = vidrift.train(cache, "mean", out=tmp_path / "run")
    assert run.training_record.fingerprints == {clip.path for clip in cache.manifest.clips[15:]}


def test_multi_label_data_is_scored_by_map(tmp_path):
    arrays, codes = make_labelled_sequences(60)
    clips = [Clip(str(n), str(n), [(), ("a",), ("a", "b")][code]) for n, code in enumerate(codes)]
    cache = write_cache(
        tmp_path, {str(n): a for n, a in enumerate(arrays)}, clips, multi_label=True
    )
    (result,) = vidrift.train(cache, "mean", out=tmp_path / "run").results
    assert (result["metric"], result["chance"]) == ("mAP", pytest.approx(0.5))
    assert result["mean"] > 0.95


def test_out_never_overwrites_existing_files(cache, tmp_path):
    first = vidrift.train(cache, "mean", out="run").results
    vidrift.train(cache, "max", out="run")
    assert vidrift.open_run("run.1").results == first
    with pytest.raises(VidriftError, match="not a run"):
        vidrift.train(cache, "mean", out="features")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "esn-rigde"}, 'Did you mean "esn-ridge"'),
        ({"head": "esn-ridge", "unit": 5}, 'Did you mean "units"'),
        ({"head": "esn-ridge", "units": "many"}, "units must be an integer"),
        ({"protocol": "fold"}, 'Did you mean "folds"'),
        ({"head": "mean", "protocol": "split"}, "split column"),
    ],
)
def test_invalid_options_raise_and_write_nothing(cache, tmp_path, options, message):
    with pytest.raises(VidriftError, match=message):
        vidrift.train(cache, **options)
    assert not (tmp_path / "runs").exists()


def test_the_steps_of_train_write_only_summaries_until_the_run_is_saved(cache, tmp_path):
    files = set(tmp_path.rglob("*"))
    validation = vidrift.training.cross_validate(cache, ["mean", "max"])
    fitted = vidrift.training.fit(validation)
    assert {path for path in tmp_path.rglob("*") if "summaries" not in path.parts} == files
    assert list(fitted.heads) == [validation.evaluation.best_head]
    assert list(vidrift.training.fit(validation, keep_all=True).heads) == ["mean", "max"]
    run, expected = (
        vidrift.training.save_run(fitted, "steps"),
        vidrift.train(cache, ["mean", "max"]),
    )
    assert [result.to_json() for result in validation.evaluation.results] == expected.results
    for key in expected.description.keys() - {"created"}:
        assert run.description[key] == expected.description[key], key


def test_replay_takes_a_moved_cache(tmp_path):
    run = vidrift.train(write_labelled_cache(tmp_path / "old"), "mean", out=tmp_path / "first")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(VidriftError):
        vidrift.training.replay_run(run, out=tmp_path / "second")
    assert (
        vidrift.training.replay_run(run, cache=moved, out=tmp_path / "second").results
        == run.results
    )
