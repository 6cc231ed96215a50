"""Readers that turn directories, tables and data sets' annotation files into a `Manifest`."""

from vidrift.datasets.manifest import Clip, Manifest
from vidrift.datasets.matching import match_clips
from vidrift.datasets.values import BACKGROUND, LABEL_SOURCES, UNWATCHED, make_clip_id, parse_crop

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
