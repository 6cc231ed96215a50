"""`vidrift.search`."""

from collections.abc import Iterable
from typing import Any

from vidrift.cache import Cache, open_cache
from vidrift.files import PathLike
from vidrift.retrieval.index import SearchIndex, SearchResult

_recent_indexes: list[SearchIndex] = []  # at most one, for repeated queries on one `Cache`


def search(
    cache: PathLike | Cache = "features",
    *,
    text: str | Iterable[str] | None = None,
    example: Any = None,
    top: int = 20,
    duration: float | None = None,
) -> list[SearchResult]:
    """Rank a cache's clips, and spans of its long recordings, without labels or training.

    Several texts and examples describe one thing to find: their scores are averaged. A cached
    example is among the results.

    Args:
        cache: A cache, its directory, or a parent directory of caches.
        text: A description or a list of them. It requires a backbone with a text encoder.
        example: "VIDEO", "VIDEO@START-END", an earlier result, or a list of them. VIDEO is a name
            in the cache or the path of a video, which is decoded only if it is not cached.
        top: The maximum number of results.
        duration: The seconds of each result. The default is the examples' median, or else 4.
            Without it and without an example's interval, videos of up to 30 seconds are not split.

    Returns:
        Results with `video`, `start`, `end` and `score`, best first. They do not overlap.

    Raises:
        VidriftError: If there is no query, an example is not found, or the cache's backbone has no
            text encoder for `text`.

    Example:
        >>> for result in vidrift.search("features", example="spin/00.mp4", top=3):
        ...     print(result.video, result.start, result.end, result.score)
    """
    cache = open_cache(cache)
    index = next((index for index in _recent_indexes if index.cache is cache), None)
    _recent_indexes[:] = [index := index or SearchIndex(cache)]
    return index.search(text=text, example=example, top=top, duration=duration)
