"""Decoding in worker processes, which overlaps inference and isolates crashes and hangs."""

from vidrift.video.pool.decode_pool import MAX_WORKERS, DecodePool

__all__ = ["MAX_WORKERS", "DecodePool"]
