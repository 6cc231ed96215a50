import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from vidrift.errors import VidriftError
from vidrift.heads import Head, make_head
from vidrift.nn import batching, training
from vidrift.recipe import Sampling

TRAINED_HEADS = [
    "pic", "pic-ordered", "pic-global", "pic-inferred", "timeception", "nonlocal", "actionvlad",
    "lstm", "filters", "filters-lstm",
]  # fmt: skip


def make_separable_clips(count=24, grid=(), seed=0):
    """Return noise clips of 1 to 14 steps, with an offset on the channels of their class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    clips = [rng.normal(size=(1 + 5 * i % 14, 12, *grid)) for i in range(count)]
    for clip, label in zip(clips, labels, strict=True):
        clip[:, label::3] += 3
    return clips, labels


def make_adjacency_clips(count, seed):
    """Return clips of four events in two distant pairs. The class is event 0's neighbor."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    clips = 0.2 * rng.normal(size=(count, 24, 16))
    for clip, label in zip(clips, labels, strict=True):
        pairs = rng.permutation([[0, label + 1], [e for e in (1, 2, 3) if e != label + 1]])
        clip[[1, 3, 20, 22], rng.permuted(pairs, axis=1).ravel()] += 4
    return list(clips), labels


@pytest.mark.parametrize("name", TRAINED_HEADS)
def test_head_fits_multi_label_grids_and_its_module_subsamples_identically(name):
    clips, labels = make_separable_clips(grid=(2, 1))
    matrix = np.stack([labels == 0, labels != 1], 1).astype(int)
    head = make_head(name, epochs=40, steps=6, width=8, learning_rate=0.01, mixup=0.3)
    head.set_params(**{"clusters": 4} if name == "actionvlad" else {}).fit(clips, matrix)
    test_clips = make_separable_clips(grid=(2, 1), seed=1)[0]
    assert (head.predict(test_clips) == matrix).mean() > 0.8  # a constant prediction gives 2/3
    padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(clip) for clip in test_clips], True)
    logits = head.module()(padded, torch.tensor([len(clip) for clip in test_clips]))
    assert_allclose(logits.detach(), head.compute_logits(test_clips), atol=2e-3)


def test_pic_learns_event_adjacency_and_global_pic_does_not():
    train, test = make_adjacency_clips(96, 0), make_adjacency_clips(150, 1)
    assert make_head("pic").fit(*train).score(*test) > 0.9
    assert make_head("pic-global", layers=1, epochs=30).fit(*train).score(*test) < 0.5


@pytest.mark.parametrize("name", ["pic", "timeception"])
def test_single_step_clips_train_with_batch_size_one(name):
    clips, labels = make_separable_clips(3)
    head = make_head(name, layers=6, batch_size=1, epochs=1).fit([c[:1] for c in clips], labels)
    assert np.isfinite(head.compute_logits(clips)).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 300)])
def test_loss_is_invariant_to_feature_scale_and_offset(scale, offset):
    clips, labels = make_separable_clips()
    transformed = [clip * scale + offset for clip in clips]
    expected, actual = (
        make_head("pic", epochs=3).fit(x, labels).loss_curve_ for x in (clips, transformed)
    )
    assert_allclose(actual, expected, rtol=0.01)


def test_seed_determines_the_result_without_changing_the_global_rng(monkeypatch):
    (clips, labels), rng_state = make_separable_clips(), torch.get_rng_state()

    def fit_and_predict(seed):
        head = make_head("pic", epochs=2, steps=4, batch_size=5, seed=seed)
        return head.fit(clips, labels).compute_logits(clips)

    first = fit_and_predict(0)
    monkeypatch.setattr(batching, "MAX_IN_MEMORY_VALUES", 0)
    assert_array_equal(fit_and_predict(0), first)
    assert not np.allclose(fit_and_predict(1), first)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_balanced_sampling_gives_equal_probabilities_for_constant_features():
    clips, labels = [np.ones((2, 4))] * 20, np.arange(20) < 2
    heads = (
        make_head("lstm", class_weight=w, units=8, epochs=40, learning_rate=0.05)
        for w in ("balanced", None)
    )
    balanced, unweighted = (head.fit(clips, labels).predict_proba(clips)[0, 1] for head in heads)
    assert balanced == pytest.approx(0.5, abs=0.1)
    assert unweighted < balanced - 0.1


@pytest.mark.parametrize(
    "settings", [{}, {"optimizer": "sgd"}, {"precision": "fp16"}, {"width": 4}]
)
def test_interrupted_fit_resumes_exactly(settings, tmp_path, monkeypatch):
    clips, labels = make_separable_clips()
    head = make_head("pic", epochs=4, steps=4, batch_size=8, **settings)
    expected, curve = head.fit(clips, labels).compute_logits(clips), head.loss_curve_
    save, saved = training._save_checkpoint, []

    def save_and_interrupt(*arguments):
        save(*arguments)
        losses = arguments[-1]
        saved.append(len(losses))
        assert len(losses) != 2, "stopped"

    monkeypatch.setattr(training, "_save_checkpoint", save_and_interrupt)
    with pytest.raises(AssertionError, match="stopped"):
        head.set_params(checkpoint=tmp_path).fit(clips, labels)
    assert_array_equal(head.fit(clips, labels).compute_logits(clips), expected)
    assert_array_equal(head.loss_curve_, curve)
    assert saved == [1, 2, 3, 4]


def test_checkpoint_path_depends_on_settings_labels_and_features(tmp_path):
    clips, labels = make_separable_clips(6)
    head = make_head("pic", epochs=1, checkpoint=tmp_path)
    head.fit(clips, labels).fit(clips, labels).fit(clips, labels[::-1])
    head.fit([*clips[:-1], clips[-1] + 1], labels).set_params(window=3).fit(clips, labels)
    files = list(tmp_path.iterdir())
    assert len(files) == 4
    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(VidriftError, match=r"damaged.*Delete it"):
        head.fit(clips, labels)


def test_presets_match_the_paper_and_explicit_settings_override_them():
    config = make_head("pic", preset="breakfast").make_training_config(1)
    assert (config.epochs, config.optimizer, config.cosine) == (100, "sgd", False)
    assert (config.learning_rate, config.weight_decay) == (0.1, 1e-5)
    adam = make_head("pic", preset="charades", optimizer="adam", epochs=7)
    config = adam.make_training_config(1)
    assert (config.epochs, config.learning_rate) == (7, 0.01)
    layers = adam.build_network((1024, 7, 7), 157).temporal.cascade.layers[::2]
    assert [tuple(layer.keys.shape) for layer in layers] == [(128, 256)] * 3
    assert make_head("nonlocal", preset="breakfast").setting("layers") == 2


def test_preset_warns_about_different_sampling():
    head = make_head("pic", preset="breakfast")
    assert str(Sampling()) in head.get_sampling_warning(Sampling())
    assert head.get_sampling_warning(Sampling("segments", 128, 8)) is None
    assert make_head("pic").get_sampling_warning(Sampling()) is None


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "breakfest"}, {"optimizer": "lion"}, {"epochs": 0}, {"layers": None},
        {"window": 2.5}, {"window": "auto"}, {"dropout": 1}, {"learning_rate": "fast"},
        {"precision": "int8"}, {"checkpoint": 3}, {"seed": -1}, {"mixup": 2},
    ],
    ids=str,
)  # fmt: skip
def test_invalid_setting_error_names_the_setting(setting):
    with pytest.raises(VidriftError, match=next(iter(setting))):
        make_head("pic", **setting).check_settings()


def test_concept_activations_equal_first_layer_similarities():
    clips, labels = make_separable_clips(6, grid=(2, 2))
    head = make_head("pic", epochs=1, keys=5, steps=3).fit(clips, labels)
    embedding, layer = head.module().embedding, head.module().temporal.cascade.layers[0]
    for clip, actual in zip(clips, head.concept_activations(clips), strict=True):
        scaled = (torch.tensor(clip).float().movedim(1, -1) - embedding.mean) / embedding.scale
        assert_allclose(
            actual, (layer.reduce(scaled) @ layer.keys.T).amax((1, 2)).detach(), atol=1e-5
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", TRAINED_HEADS)
def test_cuda_fp16_training_gives_the_same_predictions_on_the_cpu(name, tmp_path):
    clips, labels = make_separable_clips(grid=(2, 2))
    head = make_head(name, device="cuda", precision="fp16", epochs=60, learning_rate=0.01)
    # With one center per class, ActionVLAD's residuals would be only noise.
    head.set_params(**{"clusters": 1} if name == "actionvlad" else {}).fit(clips, labels)
    head.save(tmp_path / "head")
    assert head.score(clips, labels) > 0.9
    assert_allclose(
        Head.load(tmp_path / "head", "cpu").compute_logits(clips),
        head.compute_logits(clips),
        atol=0.05,
    )
