import gc
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import vidrift
from tests.inference.helpers import get_score_matrix, run_command
from tests.synthetic import RECIPE, make_labelled_sequences
from vidrift import VidriftError, load_model
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization.onnx_runtime import export_backbone
from vidrift.heads import HEADS
from vidrift.inference import onnx_export
from vidrift.model_selection.target_types import CLASSES, LABEL_SETS, Calibration
from vidrift.recipe import Framing, Sampling
from vidrift.video import frame_picture

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

TINY_SETTINGS = {
    "units": 4, "epochs": 1, "width": 8, "hidden": 4, "layers": 1, "keys": 2, "values": 2,
    "clusters": 2, "levels": 1, "filters": 2, "groups": 2, "refinements": 1, "steps": None,
}  # fmt: skip
SETTINGS = {
    "esn-softmax": {"bidirectional": True, "leak": 0.5, "washout": 1, "interval": (0.25, 0.75)},
    "cdn": {"length": 6},
    "pic": {"layers": 2, "steps": 128},
    "pic-ordered": {"stride": 3},
    "auto": {"budget": 4},
}
GRID_HEADS = ["max", "cdn", "pic-global", "nonlocal", "actionvlad"]
VECTOR_HEADS = [name for name in HEADS if name not in GRID_HEADS]
# Training clips have 3 to 12 steps. `pic` subsamples clips that have more than 128.
BATCH_LENGTHS = [[1], [2], [7], [3, 1], [64, 65, 128, 129], [5, 700]]


@pytest.fixture(autouse=True)
def disable_garbage_collection():
    """An export allocates millions of objects, and would trigger many full collections."""
    gc.disable()
    yield
    gc.enable()


class ConcatenatedHeads(torch.nn.ModuleList):
    """Several heads' logits from one module, because each export has a large fixed cost."""

    def forward(self, steps, lengths):
        return torch.cat([module(steps, lengths) for module in self], 1)


def fit_tiny_head(name, step_shape):
    head = vidrift.make_head(name)
    head.set_params(
        **{key: value for key, value in TINY_SETTINGS.items() if key in head.get_params()}
    )
    head.set_params(**SETTINGS.get(name, {})).fit(*make_labelled_sequences(12, 2, step_shape))
    if name == "auto":
        head.blend_ = {"mean": 0.7, "max": 0.3}
        head.heads_ = [fit_tiny_head(member, step_shape) for member in head.blend_]
    return head


def read_metadata(session):
    return {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}


def run_session(session, clips, lengths=None):
    """Clips are padded with a value that would change the result if it were not masked."""
    step_count, dtype = max(map(len, clips)), clips[0].dtype
    padding = 99 if dtype == np.uint8 else np.nan
    batch = np.full((len(clips), step_count, *clips[0].shape[1:]), padding, dtype)
    for row, clip in zip(batch, clips, strict=True):
        row[: len(clip)] = clip
    lengths = np.array(lengths or [len(clip) for clip in clips])
    inputs = {session.get_inputs()[0].name: batch, "length": lengths}
    return session.run(["probabilities"], inputs)[0]


@pytest.mark.parametrize(
    ("names", "step_shape"), [(VECTOR_HEADS, (8,)), (GRID_HEADS, (8, 2, 2))], ids=["vector", "grid"]
)
def test_every_head_matches_torch_at_any_length_and_batch_size(color_run, names, step_shape):
    heads, model = [fit_tiny_head(name, step_shape) for name in names], load_model(color_run.run)
    model.head = SimpleNamespace(
        step_shape_=step_shape,
        is_per_step=False,
        module=lambda: ConcatenatedHeads(head.module() for head in heads),
        compute_logits=lambda clips: np.hstack([head.compute_logits(clips) for head in heads]),
    )
    # One sigmoid for each column keeps the heads' outputs independent.
    model.classes = [f"{name} {n}" for name in names for n in range(2)]
    slope, offset = [0.5, 0.7] * len(names), [0.1, -0.2] * len(names)
    model.calibration = Calibration(LABEL_SETS, slope, offset, [0.5] * len(slope))
    model.export_onnx("heads.onnx")
    session, rng = onnxruntime.InferenceSession("heads.onnx"), np.random.default_rng(0)
    batches = [[rng.random((n, *step_shape), "f") for n in lengths] for lengths in BATCH_LENGTHS]
    batches.append([np.ones((4, *step_shape), "f")])  # no motion: needs the graph's epsilons
    for clips in batches:
        actual, expected = run_session(session, clips), model.probabilities(clips)
        for column, name in enumerate(model.classes):
            message = f"{name}, lengths {list(map(len, clips))}"
            np.testing.assert_allclose(
                actual[:, column], expected[:, column], 1e-3, 1e-6, False, message
            )


def test_steps_fixes_the_input_and_an_invalid_length_is_an_error(color_run):
    model = load_model(color_run.run, "mean")
    model.calibration = Calibration(CLASSES, [0.1, 0.2], [0.3, -0.3])
    model.recipes = [replace(model.recipes[0], sampling=Sampling("every", 3, 4, 2))]
    assert model.export_onnx("head.onnx", steps=8)["inputs"]["features"][1] == 8
    session = onnxruntime.InferenceSession("head.onnx")
    sampling = {"every": 3, "segment_length": 4, "segment_stride": 2}
    assert read_metadata(session)["sampling"] == sampling
    clip = np.random.default_rng(0).random((9, 512), "f")
    for length in (5, 8):
        expected = model.probabilities([clip[:length]])
        assert run_session(session, [clip[:8]], [length]) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(Exception, match="invalid dimensions"):
        run_session(session, [clip])
    for lengths in ([8, 9], [0, 8], [-1, 8], [8]):
        with pytest.raises(Exception, match="one length from 1 to the number of steps"):
            run_session(session, [clip[:8]] * 2, lengths)


def test_a_graph_with_backbone_accepts_the_frames_that_its_metadata_describes(color_run):
    output = run_command("onnx", color_run.run.path, "model.onnx", "--with-backbone").stdout
    assert "frames [batch, steps, 64, 64, 3]" in output
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = read_metadata(session)
    assert metadata["classes"] == ["blue", "red"]
    videos = [color_run.root / "videos" / name for name in ("red/0.mp4", "blue/5.mp4")]
    framing, options = (
        Framing(**metadata["framing"]),
        {"crop": metadata["crop"], **metadata["sampling"]},
    )
    decoded = (vidrift.read_frames(video, **options) for video in videos)
    clips = [np.stack([frame_picture(rgb, framing) for _, rgb in frames]) for frames in decoded]
    assert [len(clip) for clip in clips] == [6, 10]
    expected = get_score_matrix(load_model(color_run.run).predict(videos))
    assert run_session(session, clips) == pytest.approx(expected, rel=0.02)
    assert str(Path(vidrift.__file__).parent).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_segment_backbone_with_a_3d_convolution_runs_on_each_step(is_stored):
    from onnx import TensorProto, helper

    from vidrift.inference.onnx_graph import _build_backbone_node

    trunk = torch.nn.Conv3d(3, 4, 2, bias=False)
    recipe = replace(RECIPE, size=32, sampling=Sampling("fps", 1, 2))
    backbone = Backbone(trunk, recipe, takes_segments=True).eval()
    network = export_backbone(backbone) if is_stored else onnx_export.SingleStepNetwork(backbone)
    frames = np.random.default_rng(0).integers(0, 256, (2, 5, 2, 32, 32, 3), np.uint8)
    graph = helper.make_graph(
        [_build_backbone_node(network, frames.shape[2:])],
        "backbone",
        [helper.make_tensor_value_info("frames", TensorProto.UINT8, frames.shape)],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, None)],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    assert str(Path(vidrift.__file__).parent).encode() not in model.SerializeToString()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = backbone(torch.tensor(frames).flatten(0, 1)).detach().view(2, 5, 4)
    np.testing.assert_allclose(session.run(None, {"frames": frames})[0], expected, atol=1e-5)


class TruncatingHead(torch.nn.Module):
    def forward(self, steps, lengths):
        return (steps[:, :100] if steps.shape[1] > 100 else 2 * steps).mean(1)


class LoopingHead(torch.nn.Module):
    def forward(self, steps, lengths):
        return sum(steps[:, index] for index in range(steps.shape[1]))


@pytest.mark.parametrize("head", [TruncatingHead(), LoopingHead()])
def test_a_head_that_restricts_the_number_of_steps_raises(head):
    from vidrift.inference.onnx_graph import build_graph

    fitted_head = SimpleNamespace(module=lambda: head)
    model = SimpleNamespace(head=fitted_head, calibration=Calibration(CLASSES))
    inputs = {"features": ["batch", "steps", 2], "length": ["batch"]}
    with pytest.raises(VidriftError, match="ONNX"):
        build_graph(onnx_export.CalibratedHead(model), (2,), None, inputs)
