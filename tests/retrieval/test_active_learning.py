"""`suggest_clips`, on clusters whose membership is known."""

import numpy as np
import pytest

import vidrift
from tests.synthetic import write_cache


def write_clusters(directory, sizes):
    """Return a cache whose clips are named CLUSTER/INDEX."""
    rng = np.random.default_rng(0)
    centers = 4 * rng.random((len(sizes), 48), np.float32)
    arrays = {
        f"{cluster}/{index}": centers[cluster] * (1 + rng.random((5, 48), np.float32))
        for cluster, size in enumerate(sizes)
        for index in range(size)
    }
    return write_cache(directory, arrays)


def get_clusters(ids):
    return [clip_id.partition("/")[0] for clip_id in ids]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_clusters(tmp_path_factory.mktemp("clusters"), [30, 20, 10, 10, 6])


def test_without_labels_each_cluster_is_sampled(cache):
    assert set(get_clusters(vidrift.suggest_clips(cache, {}, 6))) == set("01234")


@pytest.mark.parametrize("labels", [{"0/0": "a"}, {"0/0": "a", "1/0": "b"}, {"0/0": ["a", "b"]}])
def test_suggestions_are_distinct_unlabelled_and_repeatable(cache, labels):
    ids = vidrift.suggest_clips(cache, labels, 1000)
    assert sorted(ids) == sorted(set(cache) - set(labels))
    assert vidrift.suggest_clips(cache.path, labels, 4) == ids[:4]


def test_a_rare_class_is_sought_by_default_and_on_request(cache):
    labels = {f"{cluster}/{index}": "other" for cluster in range(4) for index in range(3)}
    labels["4/0"] = "rare"
    assert get_clusters(vidrift.suggest_clips(cache, labels, 5, target="rare")) == ["4"] * 5
    assert get_clusters(vidrift.suggest_clips(cache, labels, 6)).count("4") >= 3


def test_wrong_labels_are_found(cache):
    labels = dict(zip(cache, get_clusters(cache), strict=True)) | {"0/3": "1", "2/1": "0"}
    assert sorted(vidrift.suggest_clips(cache, labels, strategy="mislabelled")) == ["0/3", "2/1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": {"0/0.": "a"}}, 'Did you mean "0/0"'),
        ({"labels": ["0/0"]}, "must map clip ids"),
        ({"labels": {}, "count": -1}, "`count`"),
        ({"labels": {}, "strategy": "rare"}, "requires an example"),
        ({"labels": {"0/0": "cat"}, "target": "cats"}, 'Did you mean "cat"'),
    ],
)
def test_invalid_arguments_are_named(cache, arguments, message):
    with pytest.raises(vidrift.VidriftError, match=message):
        vidrift.suggest_clips(cache, **arguments)
