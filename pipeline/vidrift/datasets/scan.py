"""Recursive listing of the videos and other files under a directory."""

import math
import os
import re
from collections import deque
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from vidrift.datasets.tiff_stacks import TIFF_EXTENSIONS, find_stacks
from vidrift.errors import VidriftError

MAX_FILES = 1_000_000  # a directory of frames counts as one file


def _parse_extensions(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


VIDEO_EXTENSIONS = _parse_extensions(
    "264 265 3g2 3gp amv asf avi cine dav divx dv f4v flv gif gxf h264 h265 hevc ifv ivf m1v m2t "
    "m2ts m2v m4v mj2 mjpeg mjpg mkv mod mov mp4 mpe mpeg mpg mts mxf nut nuv ogg ogv qt rm rmvb "
    "ser tod ts vob webm wmv wtv y4m"
)
IMAGE_EXTENSIONS = _parse_extensions("bmp jpeg jpg pgm png ppm tif tiff webp")
SIDECAR_EXTENSIONS = _parse_extensions(
    "boris bundle csv db doc docx eaf html ini json log lrv md npy ods pdf py rtf srt thm tsv txt "
    "vtt xls xlsx xml xmp yaml yml"
)
SYSTEM_NAMES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "__pycache__")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def get_extension(path: str) -> str:
    """Return the extension in lower case, with its dot, or "" if there is none."""
    stem, dot, extension = path.rpartition(".")
    return dot + extension.lower() if stem and "/" not in extension else ""


def is_video(path: str) -> bool:
    """Whether the name is a video file's. A TIFF file that is named as a clip is a stack."""
    return (extension := get_extension(path)) in VIDEO_EXTENSIONS or extension in TIFF_EXTENSIONS


def strip_video_extension(path: str) -> str:
    return path.rpartition(".")[0] if is_video(path) else path


class DirectoryScan(NamedTuple):
    """Sorted POSIX paths, relative to the scanned directory. "" is that directory itself."""

    videos: list[str]  # video files, TIFF stacks, and directories of numbered images
    other_files: list[str]  # neither videos nor images
    duplicate_links: list[str]  # symbolic links to a directory that is already listed


def scan_directory(root: str, max_entries: float = math.inf) -> DirectoryScan:
    """List `root` recursively, following symbolic links and visiting each directory once.

    With a finite `max_entries` the scan is partial: it stops after about that many entries, and
    skips unreadable directories.
    """
    videos, other_files = list[str](), list[str]()
    duplicate_links, frame_directories = [], []
    # Links are queued last, so that a directory is listed under its real name if possible.
    queue, visited = deque([("", os.path.realpath(root))]), set[str]()
    while queue and max_entries > 0:
        prefix, real_path = queue.popleft()
        if real_path in visited:
            duplicate_links.append(prefix.rstrip("/"))
            continue
        visited.add(real_path)
        entries, images = _list_entries(real_path, ignore_errors=max_entries < math.inf), []
        stacks = find_stacks([e for e in entries if get_extension(e.name) in TIFF_EXTENSIONS])
        for entry in entries:
            path, extension = prefix + entry.name, get_extension(entry.name)
            if entry.is_dir(follow_symlinks=False):
                queue.appendleft((f"{path}/", entry.path))
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 (never raises)
                if not _is_cyclic_link(target := os.path.realpath(entry), root, prefix):
                    queue.append((f"{path}/", target))
            elif stacks and extension in TIFF_EXTENSIONS:
                (videos if entry.name in stacks else other_files).append(path)
            elif extension in IMAGE_EXTENSIONS:
                images.append(entry.name)
            elif entry.is_symlink() or entry.is_file():
                (videos if extension in VIDEO_EXTENSIONS else other_files).append(path)
        # Two images whose names differ only in their last number form a frame sequence.
        if len({_LAST_NUMBER.sub("/", name) for name in images}) < len(images):
            frame_directories.append(prefix.rstrip("/"))
        max_entries -= len(entries)
        if len(videos) + len(other_files) + len(visited) > MAX_FILES:
            raise VidriftError(f"{root} has more than {MAX_FILES:,} files. Pass a subdirectory.")
    # Images in a directory that contains other clips, at any depth, are not a clip.
    ancestors = _find_ancestors(videos + frame_directories) if frame_directories else set()
    videos += [directory for directory in frame_directories if directory not in ancestors]
    return DirectoryScan(sorted(videos), sorted(other_files), duplicate_links)


def _list_entries(directory: str, ignore_errors: bool) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            visible = [e for e in entries if e.name[0] != "." and e.name not in SYSTEM_NAMES]
    except OSError as error:
        if ignore_errors or directory.endswith("lost+found"):
            return []
        raise VidriftError(
            f"Cannot list {directory}: {error.strerror}. Grant read permission, or move it."
        ) from error
    return sorted(visible, key=lambda entry: entry.name)


def _is_cyclic_link(target: str, root: str, directory: str) -> bool:
    """Whether a link in `directory` points to that directory or to one of its ancestors."""
    real_paths = (os.path.realpath(f"{root}/{path}") for path in _find_ancestors([f"{directory}."]))
    return any((path + os.sep).startswith(target.rstrip(os.sep) + os.sep) for path in real_paths)


def _find_ancestors(paths: list[str]) -> set[str]:
    ancestors: set[str] = set()
    for path in paths:
        while path and (path := path.rpartition("/")[0]) not in ancestors:
            ancestors.add(path)
    return ancestors


def find_common_directory(paths: Collection[str]) -> str:
    """Return the common directory of POSIX `paths`, with a trailing slash, or ""."""
    # The common prefix of the first and the last in sort order is common to all.
    first, last = (select(paths, default="").split("/")[:-1] for select in (min, max))
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{component}/" for component, _ in pairs)
