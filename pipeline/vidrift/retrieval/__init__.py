"""Search in cached features, by example or by text, and suggestions of what to label.

`active_learning` is not imported here, because it imports torch.
"""

from vidrift.retrieval.api import search
from vidrift.retrieval.index import SearchIndex, SearchResult

__all__ = ["SearchIndex", "SearchResult", "search"]
