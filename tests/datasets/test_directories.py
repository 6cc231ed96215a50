import json
import subprocess
import sys

import pytest

from vidrift.datasets import Manifest, scan
from vidrift.errors import VidriftError
from vidrift.labels import read_manifest


def summarize_clips(manifest):
    return [(clip.id, *clip.labels, clip.split) for clip in manifest.clips]


def test_the_class_is_the_first_directory_and_non_video_files_are_skipped(create_files):
    root = create_files(
        "dog/day1/b.MOV", "cat/a.mp4", "cat/._a.mp4", "cat/Thumbs.db", "cat/notes.txt",
        "cat/1.jpg", "cat/2.jpg", ".trash/x.mp4", "__MACOSX/cat/a.mp4", "art/cover.png",
    )  # fmt: skip
    manifest = read_manifest(root)
    assert summarize_clips(manifest) == [
        ("cat/a.mp4", "cat", None),
        ("dog/day1/b.MOV", "dog", None),
    ]
    assert manifest.clips[0].path == str(root / "cat/a.mp4")
    assert (manifest.name, manifest.form) == (root.name, "folder")


def test_a_flat_directory_and_a_single_video_are_unlabelled(create_files):
    root = create_files("b.mp4", "a.avi")
    assert summarize_clips(read_manifest(root)) == [("a.avi", None), ("b.mp4", None)]
    assert summarize_clips(read_manifest(root / "b.mp4")) == [("b.mp4", None)]


@pytest.mark.parametrize("layout", ["{split}/cat/1.mp4", "cat/{split}/1.mp4"])
def test_split_directories_set_the_split(create_files, layout):
    root = create_files(*(layout.format(split=split) for split in ("Training", "valid", "test")))
    actual = {(*clip.labels, clip.split) for clip in read_manifest(root).clips}
    assert actual == {("cat", "train"), ("cat", "val"), ("cat", "test")}


def test_train_is_a_class_if_its_siblings_are_not_splits(create_files):
    assert read_manifest(create_files("train/1.mp4", "bus/1.mp4")).classes == ["bus", "train"]


def test_videos_outside_the_split_directories_are_rejected(create_files):
    with pytest.raises(VidriftError, match="also videos in extra"):
        read_manifest(create_files("train/cat/1.mp4", "test/cat/2.mp4", "extra/3.mp4"))


def test_a_directory_of_numbered_images_is_one_clip(create_files):
    root = create_files(
        "cat/run/img_1.jpg", "cat/run/img_2.jpg", "IMG_1.jpg", "IMG_2.jpg", "dog/a.mp4"
    )
    assert summarize_clips(read_manifest(root)) == [
        ("cat/run", "cat", None),
        ("dog/a.mp4", "dog", None),
    ]
    assert [clip.path for clip in read_manifest(root / "cat/run").clips] == [str(root / "cat/run")]


def test_symlinks_are_followed_once_and_cycles_are_skipped(create_files):
    root = create_files("set/cat/a.mp4", "far/b.mp4", "other/c.mp4")
    links = {"dog": root / "far", "all": "cat", "cat/loop": "..", "cat/up": root, "self": "self"}
    for name, target in links.items():
        (root / "set" / name).symlink_to(target)
    assert [clip.id for clip in read_manifest(root / "set").clips] == ["cat/a.mp4", "dog/b.mp4"]


def test_files_with_an_unknown_extension_are_logged(create_files, caplog):
    assert len(read_manifest(create_files("cat/a.mp4", "cat/b.seq"))) == 1
    assert "cat/b.seq" in caplog.text


@pytest.mark.parametrize(
    ("pattern", "group"), [(r"g\d+", "g01"), (r"_g(\d+)", "01"), (r"(\w+)/.*(g\d+)", "cat/g01")]
)
def test_group_by_uses_the_capture_groups_or_else_the_full_match(create_files, pattern, group):
    assert read_manifest(create_files("cat/v_g01_c2.avi"), group_by=pattern).clips[0].group == group


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": r"g\d"}, r'no group in "cat/a\.mp4"'),
        ({"group_by": "("}, "not a regular expression"),
        ({"split": "1"}, "`split` selects"),
        ({"videos": "."}, "`videos` requires a label file"),
        ({"crop": (0, 0, 0, 0)}, "not a crop box"),
    ],
)
def test_invalid_options_are_rejected(create_files, options, message):
    with pytest.raises(VidriftError, match=message):
        read_manifest(create_files("cat/a.mp4"), **options)


def test_a_misspelled_or_empty_source_is_rejected(create_files):
    root = create_files("videos/notes.txt")
    with pytest.raises(VidriftError, match=r'Did you mean ".*videos"'):
        read_manifest(root / "vidoes")
    with pytest.raises(VidriftError, match="has no videos"):
        read_manifest(root / "videos")


def test_a_directory_over_the_file_limit_is_rejected(create_files, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILES", 2)
    with pytest.raises(VidriftError, match="more than 2 files"):
        read_manifest(create_files("a.mp4", "b.mp4", "c.mp4"))


def test_a_manifest_round_trips_through_json(create_files):
    manifest = read_manifest(create_files("cat/a.mp4"), crop="1,2,3,4")
    assert Manifest.from_json(json.loads(json.dumps(manifest.to_json()))) == manifest


def test_importing_labels_loads_no_torch_and_no_decoder():
    code = "import sys, vidrift.labels; print({'torch', 'av', 'decord'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
