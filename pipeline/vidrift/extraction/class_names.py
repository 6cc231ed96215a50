"""Embeds a source's class names for the zero-shot baseline."""

import logging
from collections.abc import Sequence

from vidrift.backbones.text_encoder import embed_texts, has_text_encoder, normalize_phrase
from vidrift.cache import Cache
from vidrift.cache.class_embeddings import read_class_embeddings, write_class_embeddings
from vidrift.errors import VidriftError

logger = logging.getLogger(__name__)


def store_class_embeddings(cache: Cache, classes: Sequence[str]) -> None:
    """Add the embeddings that `cache` lacks. A failure only costs the zero-shot baseline."""
    if not has_text_encoder(cache.recipe):
        return
    try:
        stored = read_class_embeddings(cache.directory)
        names = [name for name in classes if name not in (stored or {}) and normalize_phrase(name)]
        if names or stored is None:
            added = dict(zip(names, embed_texts(cache.recipe, names), strict=True)) if names else {}
            write_class_embeddings(cache.directory, (stored or {}) | added)
    except VidriftError as error:
        logger.warning(f"The class names are not embedded, so there is no zero-shot row. {error}")
