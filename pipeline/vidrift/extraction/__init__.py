"""Stage one: decodes videos, runs a backbone and stores the features in a cache."""

from vidrift.extraction.api import extract
from vidrift.extraction.cache_populator import CachePopulator
from vidrift.extraction.recipes import PRESETS, make_recipe

__all__ = ["PRESETS", "CachePopulator", "extract", "make_recipe"]
