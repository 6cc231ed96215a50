"""Tells TIFF stacks, which are clips, from TIFF images, which are frames."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tifffile import TiffFile

TIFF_EXTENSIONS = (".tif", ".tiff")


def iter_frame_pages(tiff: "TiffFile") -> Iterator[Any]:
    """Yield the pages, except for thumbnails, pyramid levels and transparency masks."""
    pages: Iterator[Any] = iter(tiff.pages)
    yield from islice(pages, 1)
    yield from (page for page in pages if not (page.keyframe.is_reduced or page.keyframe.is_mask))


def count_contiguous_frames(tiff: "TiffFile") -> int:
    """Return the frame count of a stack with only one page header, or else 0.

    ImageJ writes such files above 4 GB, tifffile with `truncate=True`, and MetaMorph always.
    """
    if tiff.pages.is_multipage:
        return 0
    page = tiff.pages.first
    if tiff.is_imagej:
        count = int((tiff.imagej_metadata or {}).get("images", 1))
        return count if count > page.samplesperpixel else 0
    if (tiff.is_shaped or tiff.is_stk) and tiff.series[0].size > page.size:
        return tiff.series[0].size // page.size
    return 0


def is_stack(tiff: "TiffFile") -> bool:
    return len(list(islice(iter_frame_pages(tiff), 2))) > 1 or count_contiguous_frames(tiff) > 0


def find_stacks(entries: Sequence[os.DirEntry[str]]) -> set[str]:
    """Return the names of the stacks among the TIFF files of one directory.

    A directory can have 100,000 frames, so all files are opened only if the largest is a stack.
    """
    if not entries or not _is_stack_file(max(entries, key=_get_size).path):
        return set()
    return {entry.name for entry in entries if _is_stack_file(entry.path) is not False}


def _get_size(entry: os.DirEntry[str]) -> int:
    return entry.stat().st_size if entry.is_file() else 0


def _is_stack_file(path: str) -> bool | None:
    """Return None for an unreadable file, so that decoding it reports the cause."""
    from tifffile import TiffFile  # slow to import

    try:
        with TiffFile(path) as tiff:
            return is_stack(tiff)
    except Exception:  # tifffile raises many types
        return None
