import json
import shutil
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from typer.testing import CliRunner

import vidrift
from tests.synthetic import SMALL_BACKBONE_OPTIONS, write_cache, write_noise_video
from vidrift.cli import app
from vidrift.datasets import Clip
from vidrift.errors import VidriftError
from vidrift.retrieval import SearchIndex, layout

EVENTS = {"/v/a.mp4": [10, 50], "/v/b.mp4": [33]}  # starts in seconds; each event lasts 2


def write_recordings(parent, channels=16, events=EVENTS):
    rng = np.random.default_rng(0)
    background, event = rng.standard_normal((2, channels))
    arrays = {path: background + 0.3 * rng.standard_normal((400, channels)) for path in events}
    for path, starts in events.items():
        for start in starts:
            arrays[path][5 * start : 5 * start + 10] += event
    return write_cache(parent, arrays, [Clip(path[3:], path) for path in arrays])


def get_spans(results):
    return sorted(result[:3] for result in results)


@pytest.mark.parametrize(("channels", "max_rows"), [(16, 1000), (600, 1000), (16, 160)])
def test_example_finds_every_occurrence_of_an_event(tmp_path, monkeypatch, channels, max_rows):
    monkeypatch.setattr(layout, "TARGET_ROW_COUNT", max_rows)
    monkeypatch.setattr("vidrift.retrieval.index.BLOCK_ROW_COUNT", 64)
    cache = write_recordings(tmp_path, channels)
    results = vidrift.search(cache, example="a.mp4@0:10-12", top=4)
    starts = [(video, round(start)) for video, start, _ in get_spans(results[:3])]
    assert starts == [("a.mp4", 10), ("a.mp4", 50), ("b.mp4", 33)]
    assert results[2].score > 0.8 > results[3].score
    assert [result.end - result.start for result in results] == pytest.approx([2] * 4)
    assert get_spans(vidrift.search(cache, example=results[:3], top=3)) == get_spans(results[:3])


@pytest.mark.parametrize(("channels", "tolerance"), [(40, 0.01), (600, 0.1)])
def test_scores_are_cosines_of_centered_mean_unit_steps(tmp_path, channels, tolerance):
    rng = np.random.default_rng(0)
    arrays = {f"/v/{i}.mp4": rng.random(channels) + rng.random((6, channels)) for i in range(30)}
    cache = write_cache(tmp_path, arrays)
    means = np.array([(a / np.linalg.norm(a, axis=1)[:, None]).mean(0) for a in arrays.values()])
    means -= means.mean(0)
    norms = np.linalg.norm(means, axis=1)
    query = (means[:2] / norms[:2, None]).mean(0)
    results = vidrift.search(cache, example=["/v/0.mp4", "/v/1.mp4"], top=100)
    expected = dict(zip(arrays, means @ query / norms.clip(norms[:2].mean()), strict=True))
    assert {r.video: r.score for r in results} == pytest.approx(expected, abs=tolerance)
    assert {(r.start, r.end) for r in results} == {(0, 1.2)}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return SearchIndex(write_recordings(tmp_path_factory.mktemp("recordings")))


@settings(max_examples=15)
@given(st.floats(0, 79), st.floats(0.01, 100), st.integers(1, 200))
def test_results_are_sorted_disjoint_and_inside_the_video(index, start, seconds, top):
    results = index.search(example=f"b.mp4@{start:.3f}-{start + seconds:.3f}", top=top)
    assert 0 < len(results) <= top
    assert all(a.score >= b.score for a, b in pairwise(results))
    assert all(0 <= result.start < result.end <= 80 for result in results)
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(get_spans(results)))


def test_index_is_rebuilt_after_new_features_or_corruption(tmp_path):
    cache = write_recordings(tmp_path)
    expected = vidrift.search(tmp_path, example="a.mp4@10-12")
    (path,) = (cache.path / "search").iterdir()
    assert load_file(path)["values"].shape == (800, 16)
    inode = path.stat().st_ino
    assert vidrift.search(tmp_path, example="a.mp4@10-12") == expected
    assert path.stat().st_ino == inode
    path.write_bytes(path.read_bytes()[:2000] + bytes(3000) + path.read_bytes()[5000:])
    assert vidrift.search(tmp_path, example="a.mp4@10-12") == expected
    write_recordings(tmp_path, events=EVENTS | {"/v/c.mp4": [70]})
    results = vidrift.search(tmp_path, example="a.mp4@10-12", top=4)
    assert ("c.mp4", 70, 72) in get_spans(results)
    assert len(list((cache.path / "search").iterdir())) == 1


def test_cache_that_cannot_store_the_index_gives_the_same_results(index, tmp_path):
    cache = write_recordings(tmp_path)
    (cache.path / "search").touch()  # unlike permissions, this also stops the superuser
    assert vidrift.search(cache, example="a.mp4@10-12") == index.search(example="a.mp4@10-12")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no query"),
        ({"example": "aa.mp4"}, 'Did you mean "a.mp4"'),
        ({"example": "a.mp4@5-2"}, "must end after it starts"),
        ({"example": "a.mp4@x-2"}, "is not a time"),
        ({"example": "a.mp4@90-95"}, "the video ends at 80 s"),
        ({"example": 3}, "must be"),
        ({"example": "a.mp4", "top": 0}, "`top` must be"),
        ({"text": "a dog"}, "not comparable with text"),
    ],
)
def test_invalid_queries_name_the_cause(index, options, message):
    with pytest.raises(VidriftError, match=message):
        index.search(**options)


def test_search_by_cached_example_imports_neither_torch_nor_a_decoder(index):
    script = (
        f"import sys, vidrift; vidrift.search({str(index.cache.path)!r}, example='a.mp4@1-3');"
        "assert not {'torch', 'transformers', 'av', 'decord'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("sampling", [{"fps": 2}, {"frames": 2}])
def test_command_decodes_a_new_example_and_writes_labels_and_a_page(tmp_path, sampling):
    videos, labels, page = tmp_path / "videos", tmp_path / "found.csv", tmp_path / "found.html"
    for index, name in enumerate(["a", "b", "<c>"]):
        write_noise_video(videos / f"x/{name}.mp4", index)
    example = write_noise_video(tmp_path / "new.mp4", 2, frames=19)
    cache = vidrift.extract(videos, tmp_path / "features", **SMALL_BACKBONE_OPTIONS, **sampling)
    arguments = ["search", "--cache", cache.path, "--example", example, "--top", 2, "--json"]
    arguments = list(map(str, [*arguments, "--out", labels, "--out", page, "--label", "found"]))
    results = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert results[0] | {"score": 0} == {"video": "x/<c>.mp4", "start": 0, "end": 2, "score": 0}
    manifest = vidrift.read_manifest(labels)
    assert [clip.labels for clip in manifest.clips] == [("found",)] * 2
    assert len(cache.with_manifest(manifest)) == 2
    assert page.read_text().count("data:image/jpeg") == 6
    assert "x/&lt;c&gt;.mp4" in page.read_text()
    with pytest.raises(VidriftError, match="exists"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    shutil.rmtree(videos)
    assert vidrift.search(cache, example=videos / "x/b.mp4")[0].video == "x/b.mp4"
