"""The feature cache: immutable HDF5 shards, and lazy views of them."""

from vidrift.cache.cache import Cache, ExtractionResult, open_cache
from vidrift.cache.directory import CacheDirectory
from vidrift.cache.sequences import Sequences, as_sequences

__all__ = ["Cache", "CacheDirectory", "ExtractionResult", "Sequences", "as_sequences", "open_cache"]
