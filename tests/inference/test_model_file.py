"""An exported model gives its run's results, without torch, scikit-learn or the run's code."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import vidrift
from tests.inference.helpers import run_command, write_csv, write_scene_video
from tests.pose.helpers import FPS, make_table, simulate_animal
from tests.tiny_models import save_tiny_model
from vidrift import VidriftError, load_model
from vidrift.backbones import BACKBONES
from vidrift.inference.model_file import read_model_file
from vidrift.inference.protobuf import encode_field, get_payloads, iter_fields
from vidrift.recipe import Framing
from vidrift.segmentation.timeline import find_runs
from vidrift.video import Chunk, DecodeJob, DecodePool, TrackRequest, write_video

COLORS = ("red", "blue")
EVENTS = [(COLORS[n % 2], 2 + 5 * n, 4 + 5 * n) for n in range(8)]
EVENT_HEADER = "path,label,start,end"
CROP = (2, 2, 60, 60)
# A None in sys.modules makes the import fail as if the package were not installed.
LIGHT_COMMAND = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "onnx", "timm", "transformers", "decord"]))
from vidrift.cli import main
main()
"""


def build_backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 12, 8, stride=8), nn.ReLU())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Twelve clips, two recordings with events, and new videos."""
    root = tmp_path_factory.mktemp("confidential")
    for index in range(12):
        color = COLORS[index % 2]
        write_scene_video(root / "clips" / color / f"patient{index}.mp4", 1, [(color, 0, 1)], index)
    write_scene_video(root / "patient.mp4", 42, EVENTS, 1)
    write_csv(root / "events.csv", EVENT_HEADER, [["patient.mp4", *event] for event in EVENTS])
    write_scene_video(root / "day.mp4", 15.5, [("blue", 3, 5), ("red", 9, 12)], 1)
    write_scene_video(root / "new/red.mp4", 1.4, [("red", 0, 9)], 20)
    write_video(root / "new/white.mp4", np.full((10, 64, 64, 3), [0, 255, 0], np.uint8), 10)
    (root / "new/corrupt.mp4").write_text("not a video")
    vidrift.register_backbone("tiny", build_backbone, size=32)
    yield root
    del BACKBONES["tiny"]


def export_run(cache, directory, head="mean", **options):
    run = vidrift.train(cache, head, folds=2, out=directory / "run", **options)
    model = load_model(run, cache=directory / "empty", precision="fp32")
    metadata = model.export_onnx(path := directory / "model.onnx", with_backbone=True)
    return SimpleNamespace(run=model, path=path, metadata=metadata, file=load_model(path))


def extract_features(root, source, **options):
    options = {"backbone": "tiny", "precision": "fp32", "workers": 1} | options
    return vidrift.extract(root / source, root / "features", **options)


@pytest.fixture(scope="module")
def clip_cache(root):
    return extract_features(root, "clips", group_by=r"\d+", crop=CROP)


@pytest.fixture(scope="module")
def classifier(root, clip_cache):
    return export_run(clip_cache, root / "classifier")


def assert_equal_documents(actual, expected):
    """Compare JSON documents. Floats may differ by float16 rounding of the features."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            assert_equal_documents(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_equal_documents(*pair)
    else:
        assert actual == (
            pytest.approx(expected, abs=0.005) if type(expected) is float else expected
        )


def assert_equal_results(actual, expected):
    assert_equal_documents(*([item.to_json() for item in items] for items in (actual, expected)))


def run_without_torch(*arguments):
    command = [sys.executable, "-c", LIGHT_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_command_prints_the_results_of_the_run_without_torch(root, classifier):
    expected = run_command("predict", classifier.run.path, root / "new", "--json")
    actual = run_without_torch("predict", classifier.path, root / "new", "--json")
    assert (actual.returncode, expected.exit_code) == (1, 1), actual.stderr
    corrupt, red, white = json.loads(actual.stdout)
    assert (red["label"], red["unfamiliar"], white["unfamiliar"]) == ("red", False, True)
    assert corrupt["error"]
    assert_equal_documents([corrupt, red, white], json.loads(expected.stdout))


def test_a_run_without_torch_gives_the_remedy(root, classifier):
    result = run_without_torch("predict", classifier.run.path, root / "day.mp4")
    assert result.returncode == 2
    assert "needs torch" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_clip_model_slides_over_recordings_without_torch(root, classifier):
    video = write_scene_video(Path("both.mp4"), 6, [("red", 0, 2), ("blue", 2, 6)], 3)
    options = ["--timeline", "--window", 1, "--closed-set", "--json", "--out", "found"]
    result = run_without_torch("predict", classifier.path, video, *options)
    assert result.returncode == 0, result.stderr
    expected = classifier.run.timeline(video, window=1, closed_set=True)
    assert [interval.label for interval in expected.intervals] == ["red", "blue"]
    assert_equal_documents(json.loads(result.stdout), [expected.to_json()])
    assert "both.mp4,2.0,6.0,4.0,blue" in Path("found/events.csv").read_text()


def test_the_file_has_no_name_or_path_of_a_training_clip(root, classifier):
    data = classifier.path.read_bytes()
    for text in ("patient", root.name, str(Path(vidrift.__file__).parent), __file__):
        assert text.encode() not in data
    onnx.checker.check_model(classifier.path)


def test_a_loaded_model_does_not_depend_on_its_file(root, classifier):
    path = Path(shutil.copy(classifier.path, "copy.onnx"))
    assert read_model_file(path).backbone_weights
    model = load_model(path)
    path.write_bytes(bytes(path.stat().st_size))
    videos = [root / "new/red.mp4"]
    assert_equal_results(model.predict(videos), classifier.run.predict(videos))


def test_cached_clips_are_not_decoded(classifier, clip_cache, forbid_decoding):
    assert_equal_results(classifier.file.predict(clip_cache), classifier.run.predict(clip_cache))


@pytest.mark.parametrize(
    ("labels", "task"),
    [(["red;bright", "blue", "red", "blue;bright"], None), ([1, 8, 2, 9], "regression")],
    ids=["label sets", "regression"],
)
def test_other_targets_give_the_results_of_the_run(root, clip_cache, tmp_path, labels, task):
    rows = [[f"{COLORS[n % 2]}/patient{n}.mp4", labels[n % 4], n] for n in range(12)]
    table = write_csv(root / "clips/labels.csv", "path,label,group", rows)
    cache = extract_features(root, table, crop=CROP)
    table.unlink()
    exported = export_run(cache, tmp_path, task=task)
    expected = exported.run.predict([root / "new/red.mp4"])
    assert expected[0].value < 5 if task else "red" in expected[0].labels
    assert_equal_results(exported.file.predict([root / "new/red.mp4"]), expected)


@pytest.mark.parametrize(
    "options",
    [{"head": None, "task": "segmentation"}, {"window": 1, "hop": 0.4}],
    ids=["step head", "windows"],
)
def test_timelines_are_those_of_the_run(root, tmp_path, options):
    exported = export_run(extract_features(root, "events.csv", whole=True), tmp_path, **options)
    videos = [root / "day.mp4", root / "patient.mp4", root / "new/white.mp4"]
    result = run_without_torch("predict", exported.path, *videos, "--timeline", "--json")
    assert result.returncode == 0, result.stderr
    new, fitted, _ = expected = exported.run.timeline(videos)
    assert (new.totals["red"][0], new.trained_on, fitted.trained_on) == (1, False, True)
    assert_equal_documents(json.loads(result.stdout), [item.to_json() for item in expected])


def test_a_pose_model_reads_track_files(tmp_path):
    (source := tmp_path / "tracks").mkdir()
    rows = []
    for seed in range(3):
        values, is_rearing = simulate_animal(seed)
        make_table(values).to_csv(source / f"m{seed}.csv")
        rows += [[f"m{seed}.csv", "rear", *span] for span in find_runs(is_rearing) / FPS]
    labels = write_csv(tmp_path / "labels.csv", EVENT_HEADER, rows)
    cache = vidrift.import_features(source, tmp_path / "features", fps=FPS, labels=labels)
    exported = export_run(cache, tmp_path, None, task="segmentation")
    make_table(simulate_animal(7)[0]).to_csv("new.csv")
    expected = exported.run.predict_timelines("new.csv")
    assert expected[0].totals["rear"][0] > 0
    assert_equal_results(exported.file.predict_timelines("new.csv"), expected)


def test_a_model_of_events_alone_refuses_timelines(root, tmp_path):
    exported = export_run(extract_features(root, "events.csv"), tmp_path)
    with pytest.raises(VidriftError, match="only on marked events"):
        exported.file.timeline(root / "day.mp4")


def test_shared_segments_and_focus_give_the_results_of_the_run(root, tmp_path):
    backbone, *_ = save_tiny_model("xclip", tmp_path / "xclip")
    cache = extract_features(root, "clips", backbone=backbone, fps=5, focus="motion")
    exported = export_run(cache, tmp_path)
    video = root / "new/red.mp4"  # seven steps, so that its two segments overlap
    expected = exported.run.predict(video)
    shutil.rmtree(tmp_path / "xclip")
    assert_equal_results([exported.file.predict(video)], [expected])

    job = DecodeJob(str(video), (TrackRequest("video"),))
    with DecodePool(1) as pool:
        events = pool.decode([job], cache.recipe.sampling, Framing(**exported.metadata["framing"]))
        (chunk,) = [event for event in events if isinstance(event, Chunk)]
    segments, segment_indices = np.unique(chunk.frame_indices, return_inverse=True, axis=0)
    inputs = {
        "frames": chunk.frames[segments][None],
        "step_indices": [segment_indices * segments.shape[1] + chunk.output_indices],
        "geometry": chunk.geometry[None],
        "length": [7],
    }
    assert list(exported.metadata["inputs"]) == list(inputs)
    (actual,) = onnxruntime.InferenceSession(exported.path).run(None, inputs)
    assert actual[0] == pytest.approx([expected.scores[name] for name in sorted(COLORS)], rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "max"}, 'has only "mean"'),
        ({"device": "cuda"}, "runs on the CPU"),
        ({"precision": "bf16"}, "runs in fp32"),
        ({"keep_features": True}, "custom backbone"),
    ],
)
def test_options_that_need_the_run_raise(classifier, options, message):
    with pytest.raises(VidriftError, match=message):
        load_model(classifier.path, **options)


@pytest.mark.parametrize("method", ["evaluate", "watch", "export_onnx"])
def test_methods_that_need_the_run_raise(classifier, method):
    with pytest.raises(VidriftError, match="pass the run"):
        getattr(classifier.file, method)("any.onnx")


def test_a_corrupt_or_incomplete_file_raises(root, classifier):
    data, path = classifier.path.read_bytes(), Path("other.onnx")
    with pytest.raises(VidriftError, match="does not exist"):
        load_model(path)
    graph = onnx.load_from_string(data)
    weights = max((item.raw_data for item in graph.graph.initializer), key=len)
    del graph.metadata_props[:]
    for content, message in [
        (b"", "not an ONNX file"),
        (data[:-100], "not an ONNX file"),
        ((root / "day.mp4").read_bytes(), "not an ONNX file"),
        (data.replace(weights, bytes(len(weights))), "corrupt or was modified"),
        (data.replace(b'"blue"', b'"blur"'), "corrupt or was modified"),
        (data.replace(b'{"format": 1', b'{"format": 9'), "Upgrade vidrift"),
        (graph.SerializeToString(), "with_backbone=True"),
    ]:
        path.write_bytes(content)
        with pytest.raises(VidriftError, match=message):
            load_model(path)


def test_a_stored_model_reproduces_its_recorded_timeline():
    """Never regenerate the model: files of each released format must remain usable."""
    directory = Path(__file__).parents[1] / "stored/model-1"
    (expected,) = json.loads((directory / "expected.json").read_text())
    timeline = load_model(directory / "model.onnx").timeline(directory / "day.mp4")
    assert_equal_documents(timeline.to_json() | {"video": "day.mp4"}, expected)


def test_the_light_requirements_are_among_the_dependencies():
    checkout = Path(__file__).parents[2]
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    _, *requirements = (checkout / "requirements-predict.txt").read_text().splitlines()
    assert set(requirements) < set(project["dependencies"])


@given(st.text(max_size=300), st.integers(-(2**63), 2**63 - 1))
def test_protobuf_fields_match_the_onnx_package(text, version):
    serialized = onnx.ModelProto(model_version=version, doc_string=text).SerializeToString()
    assert get_payloads(memoryview(serialized), 6) == [text.encode()]
    assert serialized.endswith(b"".join(encode_field(6, text.encode())))


@given(st.binary(max_size=40))
def test_any_bytes_are_parsed_completely_or_rejected(data):
    try:
        fields = list(iter_fields(memoryview(data)))
    except ValueError as error:
        assert "protobuf" in str(error)
    else:
        assert b"".join(field for _, _, field in fields) == data
