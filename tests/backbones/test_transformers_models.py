import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from torch.nn import functional as F

import vidrift
from tests.synthetic import compute_cosines, write_noise_video
from tests.tiny_models import CROPPED, SIZE, SQUASHED, save_tiny_model
from vidrift.backbones import hub, load_backbone
from vidrift.backbones.text_encoder import embed_texts
from vidrift.errors import VidriftError
from vidrift.extraction import make_recipe
from vidrift.recipe import Recipe
from vidrift.video import frame_picture, write_video


def make_frames(count):
    blocks = np.random.default_rng(0).integers(0, 256, (count, 4, 6, 3), np.uint8)
    return [np.array(Image.fromarray(block).resize((118, 80), 2)) for block in blocks]


@torch.no_grad()
def compute_features(name, frames, **options):
    backbone = load_backbone(make_recipe(backbone=name, resize="crop", **options))
    pixels = torch.from_numpy(np.stack([frame_picture(rgb, backbone.framing) for rgb in frames]))
    return backbone(pixels[None])[0] if backbone.takes_segments else backbone(pixels)


def assert_close(actual, expected):
    """Compare the rows after removing their mean, which dominates a random network's output."""
    assert actual.shape == expected.shape
    assert compute_cosines(actual, expected).min() > 0.999
    assert compute_cosines(actual - actual.mean(0), expected - expected.mean(0)).min() > 0.98


@pytest.mark.parametrize("name", ["vit", "dinov2", "convnext", "clip", "siglip"])
@torch.no_grad()
def test_image_features_equal_the_forward_pass_on_the_processor_output(name, tmp_path):
    backbone, model, processor = save_tiny_model(name, tmp_path)
    inputs = processor(frames := make_frames(3), return_tensors="pt")
    if name == "vit":  # a classifier's checkpoint has no pooler
        expected = model.vit(**inputs).last_hidden_state[:, 0]
    else:
        expected = getattr(model, "get_image_features", model)(**inputs).pooler_output
    assert_close(compute_features(backbone, frames), expected)
    grid = compute_features(backbone, frames, grid=4)
    if name == "dinov2":  # a class token and four registers precede the patches
        assert_close(grid.flatten(2).mT, model(**inputs).last_hidden_state[:, 5:])
    elif name in ("clip", "siglip"):
        assert_close(grid[:, -expected.shape[1] :, 1, 2], expected)
    assert compute_features(backbone, frames, size=64, grid=8).shape[2:] == (8, 8)


@pytest.mark.parametrize("name", ["videomae", "vivit", "timesformer", "vjepa2"])
@torch.no_grad()
def test_video_steps_are_the_tokens_of_each_tubelet(name, tmp_path):
    backbone, model, processor = save_tiny_model(name, tmp_path)
    hidden = model(**processor([frames := make_frames(4)], return_tensors="pt")).last_hidden_state[
        0
    ]
    tokens = hidden[1:] if name in ("vivit", "timesformer") else hidden
    if name == "timesformer":
        tokens = tokens.reshape(16, 4, -1).transpose(0, 1)
    tokens = tokens.reshape(-1, 16, 24)  # (steps, patches, channels)
    grid = compute_features(backbone, frames, grid=4, segment_length=4)
    assert_close(grid[:, :24].flatten(2).mT, tokens)
    steps = compute_features(backbone, frames, segment_length=4)
    assert_close(steps[:, :24], tokens.mean(1))
    if name in ("vivit", "timesformer"):
        assert F.cosine_similarity(steps[:, 24:], hidden[:1]).min() > 0.999


@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("vivit-video", None),
        ("mobilevit", None),
        ("vit", hf.LevitImageProcessor(**CROPPED | {"size": {"shortest_edge": SIZE}})),
        ("vit", hf.EfficientNetImageProcessor(**SQUASHED, rescale_offset=True)),
    ],
    ids=["vivit", "mobilevit", "levit", "efficientnet"],
)
def test_input_pixels_equal_those_of_a_processor_with_undeclared_steps(name, processor, tmp_path):
    reference, _, default_processor = save_tiny_model(name, tmp_path)
    processor = processor or default_processor
    processor.save_pretrained(tmp_path)
    recipe = make_recipe(backbone=reference, resize="crop")
    backbone = load_backbone(Recipe.from_json(json.loads(json.dumps(recipe.to_json()))))
    frames = make_frames(1)
    inputs = processor([frames] if backbone.takes_segments else frames, return_tensors="pt")
    expected = inputs["pixel_values"].reshape(3, SIZE, SIZE).movedim(0, -1)
    actual = backbone.normalize_pixels(torch.from_numpy(frame_picture(frames[0], backbone.framing)))
    assert (actual - expected).abs().mean() < 0.02 * expected.std()


def test_a_processor_or_a_forward_pass_that_is_not_reproduced_is_refused(tmp_path, monkeypatch):
    name = save_tiny_model("vit", tmp_path / "vit")[0]
    hf.ViTImageProcessor(size={"height": 64, "width": SIZE}).save_pretrained(tmp_path / "vit")
    with pytest.raises(VidriftError, match="does not reproduce the processor"):
        make_recipe(backbone=name)

    def get_image_features(model, pixel_values):
        return model.vision_model(pixel_values=pixel_values.flip(-1))

    recipe = make_recipe(backbone=save_tiny_model("siglip", tmp_path / "siglip")[0])
    monkeypatch.setattr(hf.SiglipModel, "get_image_features", get_image_features)
    with pytest.raises(VidriftError, match="does not reproduce the forward pass"):
        load_backbone(recipe)


def test_vjepa2_refuses_a_size_that_its_token_positions_do_not_fit(tmp_path):
    for name in ("vjepa2", save_tiny_model("vjepa2", tmp_path)[0]):
        with pytest.raises(VidriftError, match=r"requires `size=\d+`, not 64"):
            make_recipe(backbone=name, size=64)


def test_text_needs_tokenizer_files_but_not_sentencepiece(tmp_path):
    name = save_tiny_model("siglip", tmp_path)[0]
    for file in ("vocab.json", "merges.txt", "tokenizer_config.json"):
        (tmp_path / file).unlink()
    with pytest.raises(VidriftError, match="no tokenizer files"):
        embed_texts(make_recipe(backbone=name), ["dog", "cat"])
    pieces = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", *"acdgot"]]
    Tokenizer(Unigram(pieces, 2)).save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "SiglipTokenizer", "pad_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    dog, cat = embed_texts(make_recipe(backbone=name), ["dog", "cat"])
    assert np.linalg.norm(dog - cat) > 0.01


def test_recipe_stores_the_revision_and_the_processor_constants(tmp_path):
    name = save_tiny_model("vivit", tmp_path)[0]
    recipe = make_recipe(backbone=name)
    assert Recipe.from_json(json.loads(json.dumps(recipe.to_json()))) == recipe
    # ViViT computes (pixel / 127.5 - 1 - 0.5) / 0.5.
    assert (recipe.transform.mean, recipe.transform.std) == ((0.75,) * 3, (0.25,) * 3)
    assert (recipe.size, recipe.transform.crop_fraction, recipe.resize) == (SIZE, 0.8, "squash")
    save_tiny_model("vivit", tmp_path, seed=1)
    assert make_recipe(backbone=name).weights != recipe.weights
    with pytest.raises(VidriftError, match="has changed since"):
        load_backbone(recipe)


def test_code_and_kernels_that_a_repository_names_never_run(tmp_path):
    name = save_tiny_model("vit", tmp_path)[0]
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    config = json.loads((path := tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    kernel = str(tmp_path / "kernel")
    path.write_text(json.dumps(config | {"attn_implementation": kernel}))
    assert (
        load_backbone(make_recipe(backbone=name)).trunk.encoder.config._attn_implementation
        == "sdpa"
    )
    path.write_text(json.dumps(config | {"model_type": "custom"}))
    with pytest.raises(VidriftError, match="never run"):
        make_recipe(backbone=name)
    assert not (tmp_path / "marker").exists()


def test_invalid_options_and_incomplete_checkpoints_are_rejected(tmp_path):
    name = save_tiny_model("videomae", tmp_path)[0]
    for options, message in [
        ({"segment_length": 8}, "requires `segment_length=4`"),
        ({"segment_length": 3}, "multiple of 2"),
        ({"size": 64}, "cannot encode frames with `size=64"),
        ({"layer": "x"}, "takes no `layer`"),
    ]:
        with pytest.raises(VidriftError, match=message):
            load_backbone(make_recipe(backbone=name, **options))
    config = json.loads((path := tmp_path / "config.json").read_text())
    path.write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(VidriftError, match="lacks the tensors"):
        load_backbone(make_recipe(backbone=name))
    for reference, message in [("hf:vit", "Expected ORG/NAME"), (f"hf:{tmp_path}/x", "no config")]:
        with pytest.raises(VidriftError, match=message):
            make_recipe(backbone=reference)


@torch.no_grad()
def test_timm_repository_is_loaded_offline_at_its_pinned_revision(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, recipes, models = tmp_path / "models--lab--tiny", [], []
    (repository / "refs").mkdir(parents=True)
    for revision in ("a" * 40, "b" * 40):
        models.append(model := timm.create_model("test_resnet").eval())
        timm.models.save_for_hf(model, repository / "snapshots" / revision, safe_serialization=True)
        (repository / "refs/main").write_text(revision)
        recipes.append(make_recipe(backbone="hf-hub:lab/tiny"))
    assert recipes[0] == replace(recipes[1], weights=f"lab/tiny@{'a' * 40}")
    pixels = torch.rand(1, 3, 64, 64)
    for recipe, model in zip(recipes, models, strict=True):
        expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
        torch.testing.assert_close(load_backbone(recipe).trunk(pixels), expected)
    with pytest.raises(VidriftError, match="Cannot download lab/absent"):
        hub.Repository.resolve("lab/absent")


def test_video_encoder_gives_the_same_steps_in_every_code_path(tmp_path):
    name, model, processor = save_tiny_model("xclip", tmp_path / "model")
    for index in range(6):
        write_noise_video(
            tmp_path / f"videos/c{index % 2}/{index}.mp4", index, frames=5 + 4 * index
        )
    cache = vidrift.extract(tmp_path / "videos", tmp_path / "features", name, resize="crop", fps=4)
    path, steps = tmp_path / "videos/c1/5.mp4", cache["c1/5.mp4"]
    assert cache.times("c1/5.mp4").tolist() == [k * 10 // 4 / 10 for k in range(10)]
    frames = [rgb for _, rgb in vidrift.read_frames(path, fps=4)]
    with torch.no_grad():
        inputs = processor([frames[:4], frames[4:8], frames[6:]], return_tensors="pt")
        expected = model.get_video_features(**inputs).pooler_output[[0] * 4 + [1] * 4 + [2] * 2]
    assert_close(torch.from_numpy(steps[:, :16]), F.normalize(expected))

    # A camera with twice the frame rate, and an interval that starts within a segment.
    doubled = [rgb for _, rgb in vidrift.read_frames(path) for _ in range(2)]
    write_video(tmp_path / "fast.mp4", doubled, 20)
    (labels := tmp_path / "labels.csv").write_text("path,start,end,label\nfast.mp4,0.5,2.25,a\n")
    interval = vidrift.extract(labels, tmp_path / "other", name, resize="crop", fps=4)
    assert_close(torch.from_numpy(next(iter(interval.values()))), torch.from_numpy(steps[2:9]))

    run = vidrift.train(cache, "mean", protocol="random", repeats=1, out=tmp_path / "run")
    trained = vidrift.load_model(run)
    *_, last = streamed = list(trained.watch(path, window=2.5))
    assert [item.seconds for item in streamed] == cache.times("c1/5.mp4").tolist()
    assert last.prediction.scores == pytest.approx(trained.predict(path).scores, abs=1e-3)
    assert trained.predict(tmp_path / "fast.mp4").label == last.prediction.label
