"""The contract of every built-in head."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, cross_val_score

from tests.synthetic import make_labelled_sequences, write_cache
from vidrift import VidriftError, make_head
from vidrift.cache import as_sequences
from vidrift.heads import HEADS, Head
from vidrift.heads.trained import TrainedHead
from vidrift.model_selection.targets import encode_targets

SMALL_SETTINGS = {"units": 24, "epochs": 15, "width": 16, "hidden": 16, "layers": 2, "clusters": 1}
X, CODES = make_labelled_sequences(48)
Y = np.array(["cat", "dog", "eel"])[CODES]
X_TEST, TEST_CODES = make_labelled_sequences(30, seed=1)

parametrize_heads = pytest.mark.parametrize("name", HEADS)
# The other neural heads differ from these two only in their layers.
FIT_IMPLEMENTATIONS = [
    name
    for name in HEADS
    if name in ("pic", "actionvlad") or not isinstance(make_head(name), TrainedHead)
]
parametrize_fit_implementations = pytest.mark.parametrize("name", FIT_IMPLEMENTATIONS)


def make_small_head(name, **settings):
    head = make_head(name)
    applicable = {
        key: value for key, value in (SMALL_SETTINGS | settings).items() if key in head.get_params()
    }
    if name in ("cdn", "esn-softmax"):
        applicable |= {"epochs": 200, "learning_rate": 0.01}
    if name in ("nonlocal", "actionvlad") and settings.get("epochs", 15) >= 15:
        applicable["epochs"] = "auto"
    return head.set_params(**applicable)


@parametrize_heads
def test_head_learns_ignores_padding_and_round_trips(name, tmp_path):
    head = make_small_head(name)
    with pytest.raises(NotFittedError):
        head.predict(X)
    settings = head.get_params()
    assert head.fit(X, Y, groups=np.arange(len(X)) // 2) is head
    assert head.get_params() == settings == clone(head).get_params()
    assert head.score(X_TEST, head.classes_[TEST_CODES]) > 0.8
    probabilities = head.predict_proba(X_TEST)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_array_equal(head.classes_[probabilities.argmax(1)], head.predict(X_TEST))

    # A batch of one clip has no padding.
    unbatched = np.concatenate([head.predict_proba([clip]) for clip in X_TEST[:6]])
    np.testing.assert_allclose(unbatched, probabilities[:6], atol=1e-3)
    assert np.isfinite(head.predict_proba([X_TEST[0][:1], np.zeros_like(X_TEST[0])])).all()
    with pytest.raises(VidriftError, match="shape"):
        head.predict([np.ones((4, 5))])

    head.save(tmp_path / "head")
    loaded = Head.load(tmp_path / "head")
    np.testing.assert_allclose(loaded.predict_proba(X_TEST), probabilities, atol=1e-6)
    np.testing.assert_array_equal(loaded.predict(X_TEST), head.predict(X_TEST))


@parametrize_fit_implementations
def test_head_fits_multi_label_grids_from_a_cache(name, tmp_path):
    grids, codes = make_labelled_sequences(60, shape=(16, 2, 2))
    clips = write_cache(tmp_path, {str(n): grid for n, grid in enumerate(grids)}).sequences()
    matrix = np.column_stack([codes != 0, codes != 1, codes == 2]).astype(int)
    head = make_small_head(name, epochs=30).fit(clips[:42], matrix[:42])
    assert head.predict(clips[42:]).shape == (18, 3)
    assert average_precision_score(matrix[42:], head.predict_proba(clips[42:])) > 0.85


@parametrize_fit_implementations
def test_grid_search_and_cross_val_score_agree(name):
    search = GridSearchCV(
        make_small_head(name, epochs=2), {"seed": [0, 1]}, cv=2, refit=False, error_score="raise"
    )
    scores = cross_val_score(
        make_small_head(name, epochs=2), as_sequences(X), Y, cv=2, error_score="raise"
    )
    assert search.fit(X, Y).cv_results_["mean_test_score"][0] == scores.mean()


@parametrize_fit_implementations
def test_cross_validate_equals_a_separate_fit_per_split(name):
    _, targets = encode_targets(Y, np.arange(len(X)) // 4, len(X))
    splits = targets.make_folds(3, seed=0)[:2]
    head = make_small_head(name, epochs=3)
    for result, (train, test) in zip(
        head.cross_validate(as_sequences(X), targets, splits), splits, strict=True
    ):
        reference = clone(head).fit([X[row] for row in train], Y[train], targets.groups[train])
        np.testing.assert_allclose(
            result.logits, reference.compute_logits([X[row] for row in test]), atol=2e-2
        )


@parametrize_fit_implementations
def test_shuffled_labels_give_chance_accuracy(name):
    clips, labels = make_labelled_sequences(150, classes=2)
    _, targets = encode_targets(np.random.default_rng(0).permutation(labels), None, 150)
    splits = targets.make_folds(3, seed=0)
    results = make_small_head(name, epochs=8).cross_validate(as_sequences(clips), targets, splits)
    is_correct = [
        targets.matrix[test, result.logits.argmax(1)]
        for result, (_, test) in zip(results, splits, strict=True)
    ]
    assert abs(np.concatenate(is_correct).mean() - 0.5) < 3.5 * np.sqrt(0.25 / 150)


@parametrize_heads
def test_invalid_input_raises_a_specific_error(name):
    with pytest.raises(VidriftError, match='Did you mean "seed"'):
        make_head(name, sead=1)
    with pytest.raises(VidriftError, match="seed"):
        make_small_head(name, seed=-1).fit(X, Y)
    for setting in make_head(name).get_params().keys() - {"checkpoint", "device"}:
        with pytest.raises(VidriftError, match=setting):
            make_head(name, **{setting: "invalid"}).check_settings()
    with pytest.raises(VidriftError, match="48 clips"):
        make_small_head(name).fit(X, Y[:5])
    with pytest.raises(VidriftError, match="NaN"):
        make_small_head(name).fit([*X[1:], X[0] * np.nan], Y)
    with pytest.raises(VidriftError, match="continuous"):
        make_small_head(name).fit(X, np.linspace(0, 1, len(X)))
