"""Fine-tuning from end to end, on small synthetic videos and a tiny network."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from typer.testing import CliRunner

import vidrift
from vidrift.backbones.weights import read_metadata, read_weights
from vidrift.cache.hashing import hash_file
from vidrift.cli import app
from vidrift.datasets import Clip, Manifest
from vidrift.errors import VidriftError
from vidrift.finetuning import api
from vidrift.finetuning.batches import PixelBatches, decode_frames
from vidrift.recipe import Framing, Sampling
from vidrift.video import DecodePool, write_video

TINY_BACKBONE = "test_resnet"


@pytest.fixture(scope="module", autouse=True)
def single_thread():
    """For networks this small, threads cost more than they save."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(previous_count)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Twelve noisy videos of horizontal or vertical stripes, and the tiny network's weights."""
    directory, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    rows = ["path,label,group,split"]
    for label, axis in (("horizontal", 0), ("vertical", 1)):
        for index in range(6):
            stripes = 60 * np.sin(np.indices((40, 40, 3))[axis] * rng.uniform(0.5, 1))
            images = stripes + rng.uniform(90, 160, 3) + rng.normal(0, 5, (8, 40, 40, 3))
            name = f"videos/{label}/{index}.mp4"
            write_video(directory / name, images.astype(np.uint8), 8)
            rows.append(f"{name},{label},{label}{index},{'train' if index < 4 else 'test'}")
    (directory / "labels.csv").write_text("\n".join(rows))
    torch.manual_seed(0)
    torch.save(
        timm.create_model(TINY_BACKBONE, zero_init_last=False).state_dict(), directory / "start.pt"
    )
    return directory


@pytest.fixture(scope="module")
def manifest(data_directory):
    return vidrift.read_manifest(data_directory / "labels.csv")


@pytest.fixture(scope="module")
def finetune_tiny(data_directory, manifest):
    def run_finetune(out, source=manifest, **options):
        defaults = {
            "backbone": TINY_BACKBONE,
            "weights": data_directory / "start.pt",
            "size": 32,
            "epochs": 2,
        }
        return vidrift.finetune(source, out, **{**defaults, "workers": 1, **options})

    return run_finetune


@pytest.fixture(scope="module")
def tuned(finetune_tiny, data_directory):
    return finetune_tiny(data_directory / "out" / "tuned.safetensors", epochs=12, batch_size=4)


def find_changed_keys(data_directory, result):
    initial = read_weights(data_directory / "start.pt")
    trained = {key.removeprefix("model."): v for key, v in read_weights(result.path).items()}
    return {key for key in trained if not torch.equal(trained[key], initial[key])}


def test_only_the_last_blocks_are_updated(data_directory, tuned):
    changed_keys = find_changed_keys(data_directory, tuned)
    assert {key.split(".")[0] for key in changed_keys} == {"layer3", "layer4"}
    assert not any("running" in key or "num_batches" in key for key in changed_keys)
    assert list(tuned.path.parent.iterdir()) == [tuned.path]


def test_the_loss_is_lower_than_with_frozen_weights(finetune_tiny, tuned, tmp_path):
    frozen = finetune_tiny(tmp_path / "out", epochs=12, batch_size=4, learning_rate=1e-9)
    assert sum(tuned.losses[6:]) < 0.95 * sum(frozen.losses[6:])


def test_the_weights_and_the_cache_record_the_training_recordings(manifest, tuned, tmp_path):
    train = [clip for clip in manifest.clips if clip.split == "train"]
    expected = {
        "fingerprints": sorted(hash_file(clip.path) for clip in train),
        "groups": sorted(clip.group for clip in train),
    }
    assert read_metadata(tuned.path)["fitted_on"] == expected
    assert tuned.held_out == [clip.id for clip in manifest.clips if clip.split == "test"]
    cache = vidrift.extract(manifest, tmp_path, weights=tuned, size=32, frames=2, workers=1)
    assert (cache.recipe.backbone, len(cache)) == (TINY_BACKBONE, 12)
    assert json.loads((cache.path / "backbone/notes.json").read_text())["fitted_on"] == expected


def test_reencoded_copies_of_the_training_videos_are_never_tested(
    finetune_tiny, data_directory, tmp_path
):
    tuned = finetune_tiny(tmp_path / "out", data_directory / "videos")
    videos = shutil.copytree(data_directory / "videos", tmp_path / "videos")
    for name in tuned.fitted:
        write_video(videos / name, [rgb for _, rgb in vidrift.read_frames(videos / name)], 8)
    cache = vidrift.extract(videos, tmp_path / "features", weights=tuned, frames=2, workers=1)
    evaluation = vidrift.train(cache, "mean", out=tmp_path / "run").evaluation
    assert [evaluation.clips[row].id for row in evaluation.tested] == tuned.held_out


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


def test_test_clips_have_no_influence_and_an_interrupted_run_resumes_exactly(
    finetune_tiny, manifest, tuned, tmp_path, monkeypatch
):
    clips = [c._replace(labels=("other",)) if c.split == "test" else c for c in manifest.clips]
    options = {"source": replace(manifest, clips=clips), "epochs": 12, "batch_size": 4}
    # Twelve epochs in all: a run that restarted would exhaust this list.
    epochs = iter(
        [*[PixelBatches.iter_epoch] * 5, raise_keyboard_interrupt, *[PixelBatches.iter_epoch] * 7]
    )
    monkeypatch.setattr(PixelBatches, "iter_epoch", lambda *given: next(epochs)(*given))
    with pytest.raises(KeyboardInterrupt):
        finetune_tiny(tmp_path / "again", **options)
    resumed = finetune_tiny(tmp_path / "again", **options)
    torch.testing.assert_close(read_weights(resumed.path), read_weights(tuned.path), rtol=0, atol=0)


def test_finetuning_twice_records_both_training_sets(finetune_tiny, manifest, tuned, tmp_path):
    swapped = [c._replace(split="train" if c.split == "test" else "test") for c in manifest.clips]
    swapped = replace(manifest, clips=swapped)
    second = finetune_tiny(tmp_path / "second", swapped, weights=tuned, backbone=None)
    record = read_metadata(second.path)["fitted_on"]
    assert (len(second.fitted), len(record["fingerprints"]), len(record["groups"])) == (4, 12, 12)


def test_without_a_split_entire_groups_are_held_out(finetune_tiny, manifest, tmp_path):
    clips = [c._replace(split=None, group=f"pair{n // 2}") for n, c in enumerate(manifest.clips)]
    result = finetune_tiny(tmp_path / "out", replace(manifest, clips=clips))
    held_out = {clip.group for clip in clips if clip.id in result.held_out}
    assert held_out
    assert held_out.isdisjoint(read_metadata(result.path)["fitted_on"]["groups"])


def test_clips_of_a_directory_without_groups_are_held_out(finetune_tiny, data_directory, tmp_path):
    result = finetune_tiny(tmp_path / "out", data_directory / "videos")
    assert 0 < len(result.held_out) == 12 - len(result.fitted)
    assert len(read_metadata(result.path)["fitted_on"]["fingerprints"]) == len(result.fitted)


@pytest.mark.parametrize(
    ("head", "settings"),
    [("pic", {"epochs": 3}), ("cdn", {"units": 20}), ("esn-softmax", {"units": 20})],
)
def test_gradients_reach_the_backbone_through_a_head(
    finetune_tiny, data_directory, tmp_path, head, settings
):
    result = finetune_tiny(
        tmp_path / "out", head=head, head_settings=settings, blocks="all", steps=4
    )
    initial, trained = read_weights(data_directory / "start.pt"), read_weights(result.path)
    # Adam's first steps are about the learning rate, and weight decay alone is far less.
    assert (trained["model.conv1.0.weight"] - initial["conv1.0.weight"]).abs().max() > 1e-5


def test_a_3d_backbone_trains_on_multi_label_clips(finetune_tiny, manifest, tmp_path):
    from vidrift.nn.i3d import build_i3d

    initial = build_i3d().state_dict()
    torch.save(initial, tmp_path / "i3d.pt")
    labels = [("a", "b"), ("a",), (), ("b",)]
    clips = [c._replace(labels=labels[n % 4]) for n, c in enumerate(manifest.clips)]
    result = finetune_tiny(
        tmp_path / "out", replace(manifest, clips=clips, multi_label=True), backbone="i3d",
        weights=tmp_path / "i3d.pt", segment_length=2, blocks=1, epochs=1,
    )  # fmt: skip
    trained = read_weights(result.path)
    assert len(result.fitted) == 8
    assert {k.split(".")[0] for k in initial if not torch.equal(initial[k], trained[k])} == {
        "Mixed_5c"
    }


def test_each_interval_of_a_video_is_decoded_separately(tmp_path):
    write_video(tmp_path / "a.mp4", (np.full((32, 32, 3), 10 * n, np.uint8) for n in range(20)), 10)
    clips = [Clip(f"{n}", str(tmp_path / "a.mp4"), start=n, end=n + 1) for n in (1, 0)]
    with DecodePool(1) as pool:
        store = decode_frames(pool, clips, Sampling("segments", 5, 2), Framing(32), tmp_path)
    for clip in clips:
        frame_numbers = (store.pixels[store.frame_indices[clip.id]].mean((2, 3, 4)) / 10).round()
        assert frame_numbers.ravel().tolist() == [10 * clip.start + n for n in range(10)]


def test_the_command_reports_an_unreadable_video_and_trains_on_the_others(data_directory, tmp_path):
    shutil.copytree(data_directory / "videos", tmp_path / "videos")
    shutil.copy(data_directory / "labels.csv", tmp_path)
    (tmp_path / "videos/horizontal/0.mp4").write_text("not a video")
    flags = f"--backbone {TINY_BACKBONE} --size 32 --epochs 1 --blocks 1 --head pic --json"
    flags += " --set epochs=2"
    paths = [
        tmp_path / "labels.csv",
        "--weights",
        data_directory / "start.pt",
        "--out",
        tmp_path / "w",
    ]
    result = CliRunner().invoke(app, ["finetune", *map(str, paths), *flags.split()])
    output = json.loads(result.stdout)
    assert result.exit_code == 1
    assert [failure["video"] for failure in output["failed"]] == ["videos/horizontal/0.mp4"]
    assert (output["fitted"], output["held_out"]) == (7, 4)
    assert read_metadata(output["weights"])["head_settings"] == {"epochs": 2}


def test_the_printed_command_extracts_and_train_tests_the_held_out_groups(data_directory, tmp_path):
    label_file = tmp_path / "no split.csv"
    rows = (data_directory / "labels.csv").read_text().splitlines()
    label_file.write_text("\n".join(row.rpartition(",")[0] for row in rows))
    paths = [
        label_file,
        "--videos",
        data_directory,
        "--weights",
        data_directory / "start.pt",
        "--out",
        tmp_path / "w",
    ]
    flags = f"--backbone {TINY_BACKBONE} --size 32 --resize pad --epochs 1 --workers 1"
    output = CliRunner().invoke(app, ["finetune", *map(str, paths), *flags.split()]).stdout
    arguments = shlex.split(output.partition("Next: vidrift ")[2])
    assert CliRunner().invoke(app, [*arguments, "--cache", str(tmp_path / "cache")]).exit_code == 0
    cache = vidrift.open_cache(tmp_path / "cache")
    assert (cache.recipe.size, cache.recipe.resize) == (32, "pad")
    run = vidrift.train(cache, "mean", out=tmp_path / "run")
    groups = [clip.group for clip in cache.manifest.clips]
    fitted = read_metadata(tmp_path / "w")["fitted_on"]["groups"]
    assert {groups[row] for row in run.evaluation.tested} == set(groups) - set(fitted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": 0}, "`blocks`"),
        ({"blocks": "some"}, "`blocks`, if not all"),
        ({"workers": 0}, "`workers`"),
        ({"epochs": 0}, "`epochs`"),
        ({"steps": 9, "samples": 4}, "fewer steps or more samples"),
        ({"head": "mean"}, "not trained by gradient descent"),
        ({"head_settings": {"units": 5}}, "without a `head`"),
        ({"precision": "int8"}, "Unknown `precision`"),
        ({"source": Manifest("one", [Clip("a", "a.mp4", ("cat",))])}, "at least two classes"),
    ],
)
def test_invalid_arguments_raise_and_write_nothing(finetune_tiny, tmp_path, options, message):
    with pytest.raises(VidriftError, match=message):
        finetune_tiny(tmp_path / "new" / "out", **options)
    assert not list(tmp_path.iterdir())


def test_an_existing_output_file_is_not_overwritten(finetune_tiny, tuned):
    with pytest.raises(VidriftError, match="`overwrite=True`"):
        finetune_tiny(tuned.path)


def test_insufficient_disk_space_raises_before_decoding(finetune_tiny, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(api, "decode_frames", None)
    with pytest.raises(VidriftError, match="has 1 MB free"):
        finetune_tiny(tmp_path / "out")
