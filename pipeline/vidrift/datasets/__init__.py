"""Readers that turn directories, tables and data sets' annotation files into a `Manifest`."""

from typing import TYPE_CHECKING, Any

from vidrift.datasets.manifest import Clip, Manifest
from vidrift.datasets.values import BACKGROUND, LABEL_SOURCES, UNWATCHED, make_clip_id, parse_crop
from vidrift.lazy_exports import import_export

if TYPE_CHECKING:
    from vidrift.datasets.matching import match_clips

__all__ = [
    "BACKGROUND",
    "LABEL_SOURCES",
    "UNWATCHED",
    "Clip",
    "Manifest",
    "make_clip_id",
    "match_clips",
    "parse_crop",
]


def __getattr__(name: str) -> Any:
    """`match_clips` imports every label reader, which a decode worker does not need."""
    return import_export(__name__, {"match_clips": "datasets.matching"}, name)
