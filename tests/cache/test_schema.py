"""Stored JSON keeps its keys, and a document that violates its schema raises a clear error."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.synthetic import RECIPE, write_cache
from vidrift import VidriftError, open_cache
from vidrift.backbones.assets import BackboneAssets
from vidrift.cache import maintenance
from vidrift.cache.description import describe_cache
from vidrift.cache.directory import Partition
from vidrift.cache.provenance import read_provenance
from vidrift.datasets.manifest import Clip, Manifest, Origin
from vidrift.extraction import make_recipe
from vidrift.recipe import Recipe

FORMAT_1 = next(Path(__file__).parents[1].glob("stored/format-1/features/*"))
CLIPS = [Clip("a", "a", ("x",), 0.2, 0.6, None, "g", "train"), Clip("b", "b", crop=(0, 0, 8, 8))]
DOCUMENT_PATTERNS = [
    "cache.json", "manifest.json", "parts/*", "failed/*", "backbone/int8.json",
    "backbone/notes.json",
]  # fmt: skip

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda items: st.lists(items, max_size=4) | st.dictionaries(st.text(max_size=2), items),
    max_leaves=4,
)


def write_all_documents(parent):
    recipe = make_recipe(backbone="resnet18")
    cache = write_cache(parent, {"a": np.ones((4, 2)), "b": np.ones((4, 2))}, recipe=recipe)
    manifest = Manifest("made", CLIPS, origin=Origin("/absent", "digest"))
    cache.directory.write_contents(recipe, manifest, {"a": "a", "b": "edited"}, Partition(0, 1))
    cache.directory.record_failure("edited crop=0,0,8,8", "unreadable")
    BackboneAssets(cache.directory.backbone).store(cache.directory.backbone, [[0, 1, 0, 1]])
    notes = {"size": 64, "fitted_on": {"fingerprints": ["a"], "groups": ["g"]}}
    (cache.directory.backbone / "notes.json").write_text(json.dumps(notes))
    maintenance.verify_cache(cache.directory)
    return cache.path


def read_all_documents(path):
    cache, assets = open_cache(path), BackboneAssets(path / "backbone")
    describe_cache(cache), dict(cache), maintenance.count_unused_steps(cache)
    assets.read_int8_ranges()
    record = read_provenance([path]).backbone_record
    return [record.fingerprints, record.groups]


def list_locations(document, prefix=()):
    yield prefix
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield from list_locations(document[key], (*prefix, key))


@pytest.fixture(scope="module")
def cache_path(tmp_path_factory):
    return write_all_documents(tmp_path_factory.mktemp("schema"))


@pytest.mark.parametrize("document", ["[1]", "null", '{"format": 1, "a": 1, "fitted_on": 1}'])
@pytest.mark.parametrize("pattern", DOCUMENT_PATTERNS)
def test_a_document_with_an_invalid_schema_is_reported_by_name(
    cache_path, tmp_path, pattern, document
):
    copy = shutil.copytree(cache_path, tmp_path / cache_path.name)
    file = next(copy.glob(pattern))
    file.write_text(document)
    with pytest.raises(VidriftError, match=file.name):
        read_all_documents(copy)


def test_a_memo_with_an_invalid_schema_is_ignored(tmp_path):
    memo = write_all_documents(tmp_path) / "memo/shards.json"
    memo.write_text(json.dumps(dict.fromkeys(json.loads(memo.read_text()), 1)))
    assert list(open_cache(tmp_path)) == ["a"]


@pytest.mark.parametrize("pattern", [*DOCUMENT_PATTERNS, "memo/*", "history/*"])
@given(st.data(), json_values)
def test_any_replaced_value_is_accepted_or_raises_vidrift_error(cache_path, pattern, data, value):
    file = next(cache_path.glob(pattern))
    original = file.read_text()
    parent = root = [json.loads(original)]
    *keys, last = 0, *data.draw(st.sampled_from(list(list_locations(root[0]))))
    for key in keys:
        parent = parent[key]
    parent[last] = value
    file.write_text(json.dumps(root[0]))
    with suppress(VidriftError):  # any other exception fails the test
        read_all_documents(cache_path)
    file.write_text(original)
    assert read_all_documents(cache_path) == [{"a"}, {"g"}]


def test_format_1_documents_serialize_unchanged():
    recipe = json.loads((FORMAT_1 / "cache.json").read_text())["recipe"]
    assert Recipe.from_json(recipe).to_json() == recipe
    assert FORMAT_1.name.endswith(Recipe.from_json(recipe).digest)
    manifest = json.loads((FORMAT_1 / "manifest.json").read_text())["manifest"]
    assert Manifest.from_json(manifest).to_json() == manifest | {"origin": None}


def test_recipes_and_manifests_round_trip_through_json():
    manifest = Manifest("name", CLIPS, True, "boris", Origin("/labels.csv", "digest"))
    for value in (RECIPE, make_recipe(backbone="r3d_18", segments=4, mirror=True), manifest):
        restored = type(value).from_json(json.loads(json.dumps(value.to_json())))
        assert restored == value
    assert restored.origin == manifest.origin
