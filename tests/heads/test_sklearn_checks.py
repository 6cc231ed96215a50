"""scikit-learn's estimator checks, with each row of their matrices as a clip of one step."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from vidrift.cache import Sequences, as_sequences
from vidrift.heads import Head, base, esn, make_head

SPARSE_REASON = "a sparse matrix cannot hold a sequence"
WORDING_REASON = "the input is rejected, with a message in terms of clips instead of a 2D matrix"
INAPPLICABLE_CHECKS = {
    "check_estimator_sparse_tag": SPARSE_REASON,
    "check_estimator_sparse_array": SPARSE_REASON,
    "check_estimator_sparse_matrix": SPARSE_REASON,
    "check_complex_data": WORDING_REASON,
    "check_estimators_empty_data_messages": WORDING_REASON,
    "check_fit2d_1sample": WORDING_REASON,
    "check_fit2d_predict1d": WORDING_REASON,
    "check_dtype_object": "an object array is a list of clips, and each clip must be numeric",
    "check_supervised_y_2d": "a y with one column is a multi-label matrix with one class",
    "check_class_weight_classifiers": 'class_weight is "balanced" or None, not a dictionary',
    "check_methods_subset_invariance": "atol=1e-7 is below float32 rounding; see test_estimators",
}
# One head for each implementation of fitting. The others inherit theirs from one of these.
SETTINGS_BY_HEAD = {
    "esn-ridge": {"units": 8},
    "esn-softmax": {"units": 8, "epochs": 10, "learning_rate": 0.1, "alpha": 0.0},
    "pot": {"levels": 1},
    "lstm": {"units": 8, "epochs": 4, "batch_size": 100, "learning_rate": 0.1, "mixup": 0.0},
}


@pytest.fixture(autouse=True)
def _accept_matrices(monkeypatch):
    get_tags = Head.__sklearn_tags__

    def get_matrix_tags(head):
        tags = get_tags(head)
        tags.input_tags.two_d_array = True
        return tags

    def convert_rows(X):
        return X if isinstance(X, Sequences) else as_sequences(np.asarray(X)[:, None])

    monkeypatch.setattr(Head, "__sklearn_tags__", get_matrix_tags)
    for module in (base, esn):
        monkeypatch.setattr(module, "as_sequences", convert_rows)


@pytest.mark.parametrize("name", SETTINGS_BY_HEAD)
def test_head_passes_the_applicable_estimator_checks(name):
    head = make_head(name, **SETTINGS_BY_HEAD[name])
    results = check_estimator(head, expected_failed_checks=INAPPLICABLE_CHECKS, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 40
