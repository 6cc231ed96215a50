"""Search by text or by example, with the results as spans of a session's items."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.items import Item
from vidrift.backbones.text_encoder import has_text_encoder
from vidrift.cache import Cache
from vidrift.model_selection.target_types import SEGMENTATION
from vidrift.retrieval import SearchIndex

MAX_RESULT_COUNT = 500
TEXT_SPAN_SECONDS, MAX_SPAN_SECONDS = 4.0, 30.0


class SpanSearch:
    def __init__(self, cache: Cache, items: Sequence[Item], task: str) -> None:
        self._cache, self._items, self._is_segmentation = cache, items, task == SEGMENTATION
        self._lock = threading.Lock()
        self.supports_text = has_text_encoder(cache.recipe)
        self._indices_by_video = defaultdict(list)
        for index, item in enumerate(items):
            self._indices_by_video[item.clip.path, item.clip.crop].append(index)

    @cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex(self._cache)

    def find_spans(self, text: str | None, example: ItemSpan | None) -> list[ItemSpan]:
        """Return the best matches first. For classification, each is a full clip."""
        clip = example and self._items[example.item_index].clip
        duration = None
        if self._is_segmentation:
            duration = TEXT_SPAN_SECONDS
            if clip and example:
                clip = clip._replace(start=example.start, end=example.end)
                duration = min(example.end - example.start, MAX_SPAN_SECONDS)
        with self._lock:
            results = self._index.search(
                text=text or None, example=clip, top=MAX_RESULT_COUNT, duration=duration
            )
        spans = []
        for result in results:
            for index in self._indices_by_video[result.path, result.crop]:
                item = self._items[index]
                if self._is_segmentation:
                    spans.append(ItemSpan(index, result.start, min(result.end, item.end)))
                elif item.start < result.end and result.start < item.end:
                    spans.append(ItemSpan(index, item.start, item.end))
        return list(dict.fromkeys(spans))
