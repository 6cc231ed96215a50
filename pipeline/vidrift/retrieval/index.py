"""Ranks the clips of a cache, and spans of its long recordings, by similarity to a query."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from vidrift.backbones.text_encoder import embed_texts
from vidrift.cache import Cache, open_cache
from vidrift.datasets import Clip
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.values import make_clip_id
from vidrift.errors import VidriftError, check_number
from vidrift.files import PathLike
from vidrift.recipe import Box
from vidrift.retrieval.examples import ExampleResolver
from vidrift.retrieval.layout import Extent, RowLayout, iter_unit_steps, normalize_rows
from vidrift.retrieval.table import FeatureTable

DEFAULT_SPAN_SECONDS = 4.0
MAX_CLIP_SECONDS = 30.0  # a longer video is searched in spans, even if the query has no duration
STRIDES_PER_SPAN = 4
BLOCK_ROW_COUNT = 2048  # sized for the CPU cache


class SearchResult(NamedTuple):
    """A clip, or a span of a recording, that matches a query.

    Attributes:
        video: The video's name in the cache, which is its path relative to the source.
        start: The start in seconds.
        end: The end in seconds.
        score: The similarity to the query, based on the cosine. It is not a probability.
        path: The video's absolute path.
        crop: The box (x, y, width, height) that the features describe, or None.
        is_full_video: Whether the result spans the entire video.

    Example:
        >>> video, start, end, *_ = vidrift.search("features", example="spin/00.mp4")[0]
    """

    video: str
    start: float
    end: float
    score: float
    path: str
    crop: Box | None = None
    is_full_video: bool = False

    def to_clip(self) -> Clip:
        """Return the result as an unlabelled clip, which has no interval for a whole video."""
        start, end = (None, None) if self.is_full_video else (self.start, self.end)
        return Clip(make_clip_id(self.video, start, end), self.path, (), start, end, self.crop)

    def to_json(self) -> dict[str, Any]:
        document = {"video": self.video, "start": self.start, "end": self.end, "score": self.score}
        return document | ({"crop": list(self.crop)} if self.crop else {})


class _Region(NamedTuple):
    """An extent of a listed video, with its bounds in seconds."""

    clip: Clip
    extent: Extent
    start: float
    end: float


class _Query(NamedTuple):
    table: FeatureTable
    vector: np.ndarray  # the mean of unit vectors, in the space of the table's rows
    min_norm: float  # a span whose vector is shorter is not scaled up


class SearchIndex:
    """Answers any number of queries on one cache, without reading its features again.

    It covers all cached steps of the cache's videos, labelled or not. The first query of each kind
    writes a compact table into the cache, which later indexes of the same shards reuse. Like a
    `Cache`, an index does not see features that are extracted after it is created.

    Args:
        cache: A cache, its directory, or a parent directory of caches.

    Example:
        >>> index = vidrift.retrieval.SearchIndex("features")
        >>> best = index.search(example="spin/00.mp4@0-2", top=5)[0]
        >>> index.search(example=best)
    """

    def __init__(self, cache: PathLike | Cache = "features") -> None:
        self.cache = cache = open_cache(cache)
        self._layout = RowLayout(cache.index, cache.recipe.sampling)
        self._examples, self._regions = ExampleResolver(cache), list(self._iter_regions())
        self._tables: dict[int | None, FeatureTable] = {}
        if not self._regions:
            raise VidriftError(f"{cache.path} has no features yet. Run `vidrift.extract` first.")

    def search(
        self,
        *,
        text: str | Iterable[str] | None = None,
        example: Any = None,
        top: int = 20,
        duration: float | None = None,
    ) -> list[SearchResult]:
        """Return the best matches, best first. The arguments are those of `vidrift.search`."""
        texts = _to_list(text)
        examples = [
            item.to_clip() if isinstance(item, SearchResult) else self._examples.parse_example(item)
            for item in _to_list(example)
        ]
        if not texts and not examples:
            raise VidriftError("There is no query. Pass `text` or `example`.")
        if not all(isinstance(item, str) for item in texts):
            raise VidriftError(f"`text` must be a string or a list of strings, not {text!r}.")
        check_number("`top`", top, 1, integer=True)
        if duration is not None:
            check_number("`duration`", duration, 0.001)
            if not self.cache.recipe.sampling.is_on_grid:
                raise VidriftError("`duration` requires a cache extracted with `fps` or `every`.")
        queries: list[_Query] = []
        max_clip_seconds = (
            0.0 if duration or any(c.interval for c in examples) else MAX_CLIP_SECONDS
        )
        if texts:
            embeddings = embed_texts(self.cache.recipe, texts)
            table = self._get_table(embeddings.shape[1])
            queries.append(_Query(table, normalize_rows(embeddings).mean(0) @ table.projection, 0))
        if examples:
            means, durations = zip(*map(self._embed_example, examples), strict=True)
            table, duration = self._get_table(None), duration or statistics.median(durations)
            vectors = table.project(np.stack(means))
            min_norm = float(np.linalg.norm(vectors, axis=1).mean())
            queries.append(_Query(table, normalize_rows(vectors).mean(0), min_norm))
        spans = self._list_spans(duration or DEFAULT_SPAN_SECONDS, max_clip_seconds)
        scores = [_score_spans(query, spans) for query in queries]
        if texts and examples:  # text scores vary less, and would otherwise have no effect
            scores[0] = (scores[0] - scores[0].mean()) * scores[1].std() / (scores[0].std() + 1e-6)
        return self._select_results(spans, np.mean(scores, axis=0), top)

    def _iter_regions(self) -> Iterator[_Region]:
        cache, clips_by_key = self.cache, defaultdict[str, dict[str, Clip]](dict)
        for clip in cache.manifest.clips:
            clips_by_key[cache.get_key(clip)].setdefault(clip.path, clip)
        for extent in self._layout.extents:
            track = self._layout.tracks[extent.key]
            for clip in clips_by_key[extent.key].values():
                if cache.recipe.sampling.is_on_grid:
                    start, end = float(track.positions[extent.steps.start]), extent.end
                else:
                    start, end = clip.start or 0.0, clip.end or math.inf
                yield _Region(clip, extent, start, min(end, track.duration or math.inf))

    def _get_table(self, embedding_width: int | None) -> FeatureTable:
        if embedding_width not in self._tables:
            self._tables[embedding_width] = FeatureTable(self.cache, self._layout, embedding_width)
        return self._tables[embedding_width]

    def _embed_example(self, clip: Clip) -> tuple[np.ndarray, float]:
        """Return the mean of the clip's unit steps, and its duration."""
        with self._examples.open_steps(clip) as (track, steps, seconds):
            total = sum(block.sum(0) for block in iter_unit_steps(track, steps, slice(None)))
        return np.asarray(total) / len(steps), seconds

    def _list_spans(self, seconds: float, max_clip_seconds: float) -> np.ndarray:
        """Return the candidates, one (start row, stop row, region index) each, by start row."""
        clips, blocks = [], []
        is_on_grid = self.cache.recipe.sampling.is_on_grid
        for index, (_, extent, start, end) in enumerate(self._regions):
            rows = extent.rows
            if not is_on_grid or end - start <= max(max_clip_seconds, 1.5 * seconds):
                clips.append((rows.start, rows.stop, index))
                continue
            length = max(round(seconds * len(rows) / (end - start)), 1)
            stride, last_start = max(length // STRIDES_PER_SPAN, 1), rows.stop - length
            starts = np.append(np.arange(rows.start, last_start, stride), last_start)
            blocks.append(np.column_stack([starts, starts + length, np.full(len(starts), index)]))
        spans = np.vstack([np.array(clips, int).reshape(-1, 3), *blocks])
        return spans[np.argsort(spans[:, 0], kind="stable")]

    def _select_results(
        self, spans: np.ndarray, scores: np.ndarray, top: int
    ) -> list[SearchResult]:
        """Greedy non-maximum suppression: skip each span that overlaps a better one."""
        results: list[SearchResult] = []
        selected = defaultdict[tuple[str, Box | None], list[tuple[float, float]]](list)
        for index in np.argsort(-scores, kind="stable"):
            start_row, stop_row, region_index = spans[index].tolist()
            clip, extent, start, end = self._regions[region_index]
            row_starts = self._layout.get_row_starts(extent)
            if start_row > extent.rows.start:
                start = float(row_starts[start_row - extent.rows.start])
            if stop_row < extent.rows.stop:
                end = float(row_starts[stop_row - extent.rows.start])
            intervals = selected[clip.path, clip.crop]
            position = bisect.bisect(intervals, (start, end))
            neighbors = intervals[max(position - 1, 0) : position + 1]
            if any(low < end and start < high for low, high in neighbors):
                continue
            intervals.insert(position, (start, end))
            name, score = get_relative_path(clip), round(float(scores[index]), 4)
            is_full = start == 0 and end == self._layout.tracks[extent.key].duration
            results.append(SearchResult(name, start, end, score, clip.path, clip.crop, is_full))
            if len(results) == top:
                break
        return results


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str | Clip | SearchResult):
        return list(value)
    return [] if value is None else [value]


def _score_spans(query: _Query, spans: np.ndarray) -> np.ndarray:
    """Return the inner product of the query with each span's normalized mean row.

    Without `min_norm`, a span with only part of an event would score as high as the event does,
    because the usual background is near zero after centering.
    """
    scores, vector = np.empty(len(spans), np.float32), query.vector.astype(np.float32)
    boundaries = np.flatnonzero(np.diff(spans[:, 0] // BLOCK_ROW_COUNT)) + 1
    for low, high in zip([0, *boundaries], [*boundaries, len(spans)], strict=True):
        first_row = spans[low, 0]
        starts, stops = (spans[low:high, :2] - first_row).T
        values, scales = query.table.read_rows(first_row, first_row + stops.max())
        offsets = np.append(0, np.cumsum(stops - starts))
        rows = np.arange(offsets[-1]) - np.repeat(offsets[:-1] - starts, stops - starts)
        sums = csr_array((scales[rows], rows, offsets), (high - low, len(values))) @ values
        norms = np.sqrt(np.einsum("ij,ij->i", sums, sums))
        scores[low:high] = (
            sums @ vector / np.maximum(norms, query.min_norm * (stops - starts) + 1e-6)
        )
    return scores
