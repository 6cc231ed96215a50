"""Files in the layouts that ELAN, BORIS and MMAction2 write."""

from pathlib import Path

import pytest

from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

DIRECTORY = Path(__file__).parent / "event_logs"
WALK_SIT = "1-3.5 walk, 5-8 sit"
BORIS_EVENTS = {"day1.mp4": "2-6 walk, 50-55 sit"}
# A string is for the video that is named like the file.
EXPECTED = {
    "boris_8_7_aggregated.tsv": {"day1.mp4": "2-6 walk"},
    "boris_offset_date.tsv": BORIS_EVENTS,
    "boris_offset_not_found.tsv": BORIS_EVENTS,
    "eaf_empty_parent.eaf": {"day1.mp4": WALK_SIT},
    "eaf_grandchild.eaf": {"day1.mp4": "1-3.5 fast+left+walk, 5-8 right+sit+slow"},
    "eaf_subdivision.eaf": {"day1.mp4": "5-8 lift, 5-6.5 up, 6.5-8 down"},
    "eaf_subfolders": {"p01/video.mp4": "1-3.5 walk", "p02/video.mp4": "1-3.5 sit"},
    "elan_columns_cv_description.txt": WALK_SIT,
    "elan_columns_dutch.txt": WALK_SIT,
    "elan_columns_english_ok.txt": WALK_SIT,
    "elan_columns_german.txt": WALK_SIT,
    "elan_columns_japanese.txt": f"{WALK_SIT}, 9-12 walk",
    "elan_columns_ntsc.txt": WALK_SIT,
    "elan_columns_portuguese.txt": WALK_SIT,
    "elan_columns_several_files.txt": {"day1": WALK_SIT, "day2": "2-4 sit"},
    "elan_columns_several_files_name.txt": {"day1": "1-3.5 walk", "day2": "2-4 sit"},
    "elan_columns_tier_participant.txt": "1-3.5 reach, 5-8 point, 9-12 grasp",
    "elan_rows_default_ok.txt": WALK_SIT,
    "elan_rows_no_tier_names.txt": WALK_SIT,
    "elan_rows_open_quote.txt": f'{WALK_SIT}, 9-10 "come here, 11-12 walk, 13-14 sit, '
    '15-16 now", 17-18 walk',
    "elan_rows_several_files_media_lines.txt": {
        "data/cam_a.mp4": WALK_SIT,
        "data/cam_b.mp4": "2-4 sit, 6-7 walk",
    },
    "elan_rows_several_files_name_rows.txt": {
        "day1": f"{WALK_SIT}, 9-11 walk",
        "day2": "2-4 sit, 6-7 walk",
    },
    "elan_rows_several_files_same_name.txt": {"p01/session": WALK_SIT, "p02/session": "2-4 sit"},
}


def describe_videos(manifest):
    events = {}
    for clip in manifest.clips:
        event = f"{clip.start:g}-{clip.end:g} {'+'.join(clip.labels)}"
        events.setdefault(get_relative_path(clip).lstrip("./"), []).append(event)
    return {video: ", ".join(items) for video, items in events.items()}


@pytest.mark.parametrize(("name", "expected"), EXPECTED.items())
def test_an_event_log_yields_its_intervals(name, expected):
    path = DIRECTORY / name
    options = {"videos": path} if path.is_dir() else {"check_files": False}
    manifest = read_manifest(path, **options)
    assert describe_videos(manifest) == (
        {path.stem: expected} if type(expected) is str else expected
    )
    assert manifest.multi_label == (name == "eaf_grandchild.eaf")


def test_documents_with_equal_video_names_are_distinguished_without_the_videos():
    manifest = read_manifest(sorted(DIRECTORY.glob("eaf_subfolders/*/*.eaf")), check_files=False)
    assert describe_videos(manifest) == EXPECTED["eaf_subfolders"]


def test_documents_find_their_videos_in_a_parallel_tree(create_files):
    root = create_files("p01/video.mp4", "p02/video.mp4")
    manifest = read_manifest(DIRECTORY / "eaf_subfolders", videos=root)
    assert describe_videos(manifest) == EXPECTED["eaf_subfolders"]


def test_an_unrecorded_boris_offset_must_be_given():
    path = DIRECTORY / "boris_8_20_offset_unrecorded.tsv"
    with pytest.raises(VidriftError, match=r"does not record the time offset.*\.boris project"):
        read_manifest(path, check_files=False)
    manifest = read_manifest(path, check_files=False, columns={"time_offset": 3})
    assert describe_videos(manifest) == BORIS_EVENTS


def test_mmaction2_test_clips_are_unlabelled():
    manifest = read_manifest(DIRECTORY / "mmaction2_test_minus_one.txt", check_files=False)
    assert [clip.labels for clip in manifest.clips] == [()] * 3


def test_mmaction2_frame_offsets_are_rejected():
    with pytest.raises(VidriftError, match="frame offset"):
        read_manifest(DIRECTORY / "mmaction2_with_offset.txt", check_files=False)
