"""Recognizes track files, and derives the name of the recording that each belongs to."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from vidrift.datasets import Manifest, match_clips
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.scan import get_extension, strip_video_extension

HDF5_EXTENSIONS = (".h5", ".hdf5")
TRACK_EXTENSIONS = (".csv", ".slp", *HDF5_EXTENSIONS)
# What DeepLabCut and SLEAP add to a video's name.
_SUFFIX = re.compile(r"(DLC|DeepCut)_[^/]*$|(\.\d{6}_\d{6})?\.predictions$|\.analysis$")
_SLEAP_EXPORT_PREFIX = re.compile(r"[^/]*\.\d{3}_(?=[^/]+\.analysis$)")


def get_recording_name(path: str) -> str:
    """Return "day1" for "day1.mp4", "day1.csv", "day1DLC_resnet50_x.h5", "day1.analysis.h5"..."""
    if get_extension(path) in TRACK_EXTENSIONS:
        path = _SLEAP_EXPORT_PREFIX.sub("", path.rpartition(".")[0])
        path = _SUFFIX.sub("", path)
    return strip_video_extension(path)


def detect_format(path: str) -> str | None:
    """Return the track format of a file from its header, or None if it has no tracks."""
    extension = get_extension(path)
    try:
        if extension == ".csv":
            return _detect_csv_format(path)
        if extension in HDF5_EXTENSIONS:
            return _detect_hdf5_format(path)
    except OSError:
        return None
    return "slp" if extension == ".slp" else None


def _detect_csv_format(path: str) -> str | None:
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(4096)
    if re.match(r'"?scorer"?[,;\t]', header):
        return "deeplabcut-csv"
    return "sleap-csv" if "frame_idx" in header and "instance.score" in header else None


def _detect_hdf5_format(path: str) -> str | None:
    import h5py

    with h5py.File(path) as file:
        if "track_occupancy" in file:
            return "sleap-hdf5"
        has_table = any("pandas_type" in group.attrs for group in file.values() if group)
        return "deeplabcut-hdf5" if has_table else None


def select_track_files(root: Path, files: Iterable[str]) -> list[str]:
    """Return one of the relative paths `files` for each recording that has tracks.

    DeepLabCut writes several for one video. The filtered one is preferred, and then HDF5.
    """
    by_recording = {}
    for file in sorted(files, key=lambda file: ("_filtered." in file, get_extension(file), file)):
        if detect_format(f"{root}/{file}"):
            by_recording[get_recording_name(file)] = file
    return sorted(by_recording.values())


def match_track_files(manifest: Manifest, paths: Iterable[str]) -> Manifest:
    """Replace each clip's path by the one of `paths` that has the tracks of the same recording."""
    by_name = {get_recording_name(path): path for path in paths}
    queries = [
        clip._replace(
            id=get_recording_name(get_relative_path(clip)),
            path=get_recording_name(clip.path),
            crop=None,
        )
        for clip in manifest.clips
    ]
    matches = match_clips(replace(manifest, clips=queries), by_name).clips
    clips = [
        match._replace(id=clip.id, path=by_name[match.path])
        for clip, match in zip(manifest.clips, matches, strict=True)
    ]
    return replace(manifest, clips=clips)
