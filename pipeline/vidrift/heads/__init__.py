"""Temporal heads: scikit-learn estimators over variable-length feature sequences."""

from vidrift.heads.base import Head
from vidrift.heads.contract import BaseHead
from vidrift.heads.registry import HEADS, get_head_class, get_head_name, make_head, register_head

__all__ = [
    "HEADS",
    "BaseHead",
    "Head",
    "get_head_class",
    "get_head_name",
    "make_head",
    "register_head",
]
