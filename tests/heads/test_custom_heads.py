"""User-defined heads: torch modules, Head subclasses and scikit-learn classifiers."""

import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import vidrift
from tests.synthetic import make_labelled_sequences, write_labelled_cache
from vidrift import VidriftError, plugins
from vidrift.cache import as_sequences
from vidrift.heads import (
    HEADS,
    Head,
    get_head_class,
    get_head_name,
    make_head,
    register_head,
    registry,
)
from vidrift.heads.ridge import RidgeHead
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.summaries import Pooling

X, Y = make_labelled_sequences(24)
X_TEST, Y_TEST = make_labelled_sequences(12, seed=1)
PLUGIN_SOURCE = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, channels, classes):
        super().__init__(channels, classes)

    def forward(self, steps, lengths):
        return super().forward(steps.sum(1) / lengths[:, None])
"""


def reset_registry():
    for name in HEADS.keys() - registry.BUILTIN_HEADS.keys():
        del HEADS[name]
    for table in (registry._imported_classes, registry._instance_classes, plugins.imported_plugins):
        table.clear()
    sys.modules.pop("head_plugin", None)


@pytest.fixture(autouse=True)
def _isolate_registry():
    yield
    reset_registry()


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    (tmp_path / "head_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def make_custom_head(cls, **settings):
    register_head("custom", cls)
    return make_head("custom", **settings)


class MeanMlp(nn.Module):
    def __init__(self, channels, classes, width=8, dropout=0.0, sizes=(1, 2), activation=nn.Tanh):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(channels, width), activation(), nn.Dropout(dropout), nn.Linear(width, classes)
        )

    def forward(self, steps, lengths):
        return self.layers(steps.sum(1) / lengths[:, None])


class WithoutLengths(MeanMlp):
    def forward(self, x, mask=None):
        assert mask is None
        return self.layers(x.mean(1))


class WithValidMask(MeanMlp):
    def forward(self, x, mask):
        return self.layers(x.masked_fill(~mask[..., None], -9).amax(1)), "auxiliary output"


class WithPaddingMask(MeanMlp):
    def forward(self, x, key_padding_mask=None):
        return self.layers(x.masked_fill(key_padding_mask[..., None], -9).amax(1))


class PoolingRidge(RidgeHead):
    def make_summary(self, step_shape):
        return Pooling(step_shape[0], getattr(self, "kind", "mean"))


@dataclass
class DataclassRidge(PoolingRidge):
    kind: str = "max"


class ConstructorRidge(PoolingRidge):
    def __init__(self, kind="max", **settings):
        super().__init__(**settings)
        self.kind = kind


class CentroidHead(Head):
    def __init__(self, pool=np.mean):
        self.pool = pool

    def _fit(self, clips, targets):
        means = np.stack([self.pool(clip, 0) for clip in clips])
        self.centroids_ = targets.matrix.T @ means / targets.matrix.sum(0)[:, None]

    def _logits(self, clips):
        return np.stack([-np.square(self.pool(c, 0) - self.centroids_).sum(1) for c in clips])

    def _state(self):
        return {"centroids": self.centroids_}

    def _restore(self, state):
        self.centroids_ = state["centroids"]


class MeanClassifier:
    def __init__(self, kind="logistic"):
        self.kind = kind

    def fit(self, X, y):
        model = {"logistic": LogisticRegression, "svm": SVC, "tree": DecisionTreeClassifier}
        self.model_ = make_pipeline(StandardScaler(), model[self.kind]())
        self.model_.fit([clip.mean(0) for clip in X], y)

    def predict(self, X):
        return self.model_.predict([clip.mean(0) for clip in X])


class ProbabilityClassifier(MeanClassifier, BaseEstimator):
    def predict_proba(self, X):
        return self.model_.predict_proba([clip.mean(0) for clip in X])


class MarginClassifier(MeanClassifier):
    def __init__(self):
        super().__init__("svm")

    def decision_function(self, X):
        return self.model_.decision_function([clip.mean(0) for clip in X])


@pytest.mark.parametrize(
    "cls",
    [
        MeanMlp, WithoutLengths, WithValidMask, WithPaddingMask, PoolingRidge, DataclassRidge,
        ConstructorRidge, CentroidHead, MeanClassifier, ProbabilityClassifier, MarginClassifier,
    ],
)  # fmt: skip
def test_custom_head_learns_ignores_padding_and_round_trips(cls, tmp_path):
    settings = {"epochs": 15, "learning_rate": 0.05} if issubclass(cls, nn.Module) else {}
    head = clone(make_custom_head(cls, seed=3, device="cpu", **settings)).fit(X, Y)
    assert (head.seed, head.device, get_head_name(head)) == (3, "cpu", "custom")
    assert head.score(X_TEST, Y_TEST) > 0.9
    expected = head.predict_proba(X_TEST)
    assert_allclose([head.predict_proba([clip])[0] for clip in X_TEST], expected, atol=1e-5)
    head.save(tmp_path / "head")
    loaded = Head.load(tmp_path / "head", "cpu")
    assert loaded.get_params() == head.get_params()
    assert_allclose(loaded.predict_proba(X_TEST), expected, atol=1e-6)


def test_module_parameters_become_settings_and_survive_pickling():
    head = make_custom_head(MeanMlp, width=5, epochs=1)
    assert {"width": 5, "dropout": 0.0, "sizes": (1, 2)}.items() <= head.get_params().items()
    assert not {"activation", "channels", "classes", "input_dropout"} & head.get_params().keys()
    assert head.fit(X, Y).module().temporal.module.layers[0].weight.shape == (5, 16)
    copy = pickle.loads(pickle.dumps(head, pickle.HIGHEST_PROTOCOL))
    assert_allclose(copy.predict_proba(X), head.predict_proba(X))


@pytest.mark.parametrize(
    ("constructor", "expected"),
    [
        (lambda self, d, k, hidden=4: None, {"d": 16, "k": 3, "hidden": 4}),
        (lambda self, num_classes, feat_dim: None, {"num_classes": 3, "feat_dim": 16}),
        (lambda self, d=4, input_size=9, classes=9: None, {"d": 4, "input_size": 16, "classes": 3}),
        (
            lambda self, input_dim, *, classes, channels=4: None,
            {"input_dim": 16, "classes": 3, "channels": 4},
        ),
        (lambda self, in_channels, out_channels: None, {"in_channels": 16, "out_channels": 3}),
        (lambda self, step_shape, classes: None, {"step_shape": (16, 2, 2), "classes": 3}),
        (lambda self, n_classes, seed=None, device=None: None, {"n_classes": 3, "seed": 0}),
    ],
)
def test_constructor_parameters_are_matched_by_name_or_position(constructor, expected):
    received = {}

    class Recorder(MeanMlp):
        def __init__(self, **arguments):
            super().__init__(1, 1)
            received.update(arguments)

        __init__.__wrapped__ = constructor

    make_custom_head(Recorder).build_network((16, 2, 2), 3)
    assert received == expected


def test_grid_is_averaged_unless_the_constructor_takes_step_shape():
    class GridLinear(nn.Linear):
        def __init__(self, step_shape, classes):
            super().__init__(np.prod(step_shape), classes)

        def forward(self, steps, lengths):
            return super().forward(steps.sum(1).flatten(1))

    for cls in (MeanMlp, GridLinear):
        network = make_custom_head(cls).build_network((4, 2, 2), 3).eval()
        steps = torch.randn(2, 5, 4, 2, 2)
        is_invariant = torch.allclose(network(steps), network(steps.flip(3)), atol=1e-5)
        assert is_invariant == (cls is MeanMlp)


def make_module_class(**methods):
    return type("Invalid", (MeanMlp,), methods)


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (MeanMlp(2, 2), "must be a class, not an instance of MeanMlp"),
        (dict, "dict cannot be a head"),
        (LogisticRegression, "classifies vectors"),
        (type("Empty", (Head,), {}), "must implement _fit, _logits, _state, _restore"),
        (type("Empty", (RidgeHead,), {}), "must implement make_summary"),
        (make_module_class(__init__=lambda self, a, b, c: None), r"Invalid\(a, b, c\)"),
        (make_module_class(__init__=lambda self: None), "the class count"),
        (make_module_class(__init__=lambda self, a, b, epochs=1: None), '"epochs" .* Rename'),
        (
            make_module_class(__init__=lambda self, channels, size, classes: None),
            'default for "size"',
        ),
        (make_module_class(forward=lambda self, x, a, b: x), r"forward\(x, a, b\)"),
        (make_module_class(forward=lambda self, x: x), r"\(24, 3\), not \(24, 32, 16\)"),
        (
            make_module_class(forward=lambda self, x: self.layers(x.mT)),
            r"test_custom_heads.py, line \d+: .*\(24, 32, 16\). RuntimeError",
        ),
    ],
)
def test_unsupported_class_raises_a_specific_error(cls, message):
    with pytest.raises(VidriftError, match=message):
        make_custom_head(cls).fit(X, Y)


@pytest.mark.parametrize("name", ["mean", "", "../x", "a b", 3])
def test_builtin_or_invalid_name_is_rejected(name):
    with pytest.raises(VidriftError, match="name"):
        register_head(name, MeanMlp)


def test_state_that_needs_pickle_is_rejected(tmp_path):
    with pytest.raises(VidriftError, match=r"MeanClassifier\.model_.*tree_ .* without pickle"):
        make_custom_head(MeanClassifier, kind="tree").fit(X, Y)
    with pytest.raises(VidriftError, match=r"pool=.* without pickle"):
        CentroidHead(np.max).fit(X, Y).save(tmp_path / "head")
    with pytest.raises(VidriftError, match="no torch module"):
        CentroidHead().fit(X, Y).module()


@pytest.mark.parametrize("cls", [MeanClassifier, ProbabilityClassifier, MarginClassifier])
def test_estimator_scores_keep_their_columns_when_a_class_is_absent(cls):
    train = np.flatnonzero(Y != 1)
    targets = encode_targets(Y, None, len(Y))[1].take(train)
    head = make_custom_head(cls).fit_targets(as_sequences(X)[train], targets)
    predicted = head.predict(X_TEST)
    assert 1 not in predicted
    assert (predicted == Y_TEST)[Y_TEST != 1].all()


def test_constructor_subclass_keeps_inherited_settings_when_cloned():
    head = clone(ConstructorRidge("sum", alpha=0.5))
    assert (head.kind, head.alpha) == ("sum", 0.5)


def test_unregistered_head_loads_in_the_same_process_only(tmp_path):
    class LocalRidge(PoolingRidge):
        pass

    LocalRidge().fit(X, Y).save(tmp_path / "head")
    assert type(Head.load(tmp_path / "head")) is LocalRidge
    name = get_head_name(LocalRidge())
    assert name not in HEADS
    reset_registry()
    with pytest.raises(VidriftError, match=f'register_head\\("{name}"'):
        Head.load(tmp_path / "head")
    register_head(name, LocalRidge)
    assert type(Head.load(tmp_path / "head")) is LocalRidge


def test_only_a_name_from_the_user_is_imported(plugin_directory):
    path = plugin_directory / "head"
    make_head("head_plugin:Net", epochs=1).fit(X, Y).save(path)
    assert get_head_name(Head.load(path)) == "head_plugin:Net"
    reset_registry()
    for look_up in (lambda: Head.load(path), lambda: get_head_class("head_plugin:Net")):
        with pytest.raises(VidriftError, match=r'^Unknown head "head_plugin:Net".*register_head'):
            look_up()
    assert "head_plugin" not in sys.modules


def test_entry_point_provides_a_head(plugin_directory):
    metadata = plugin_directory / "head_plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: head-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[vidrift.heads]\ninstalled = head_plugin:Net\n")
    make_head("installed", epochs=1).fit(X, Y).save(plugin_directory / "head")
    reset_registry()
    assert get_head_name(Head.load(plugin_directory / "head")) == "installed"


def test_custom_heads_run_through_train_and_predict(tmp_path):
    cache = write_labelled_cache(tmp_path, 18)
    register_head("mlp", MeanMlp)
    register_head("logistic", ProbabilityClassifier)
    heads, settings = ["mlp", "logistic", CentroidHead()], {"width": [2, 3], "epochs": 1}
    run = vidrift.train(
        cache, heads, settings, folds=2, keep_all=True, jobs=1, out=tmp_path / "run"
    )
    assert vidrift.load_model(run, "mlp width=3").head.width == 3
    for name in ("logistic", get_head_name(CentroidHead())):
        predicted = [item.label for item in vidrift.load_model(run, name).predict(cache)]
        assert predicted == [clip.labels[0] for clip in cache.clips.values()]


@pytest.mark.parametrize("cls", [MeanMlp, WithoutLengths, WithPaddingMask])
def test_module_head_exports_with_dynamic_batch_size_and_length(cls):
    head = make_custom_head(cls, epochs=1, steps=8).fit(X, Y)
    batch, time = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    example = (torch.zeros(3, 37, 16), torch.full((3,), 37))
    program = torch.export.export(
        head.module(), example, dynamic_shapes=([batch, time, None], [batch])
    )
    clips = [torch.tensor(clip) for clip in X[:5]]
    logits = program.module()(
        nn.utils.rnn.pad_sequence(clips, True), torch.tensor(list(map(len, clips)))
    )
    assert_allclose(logits.detach(), head.compute_logits(X[:5]), atol=1e-5)
