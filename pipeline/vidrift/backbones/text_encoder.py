"""Embeds text in the space of a backbone's features. transformers is imported on first use."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from vidrift.backbones.hub import Repository, has_tokenizer
from vidrift.backbones.registry import BUILTIN_SPECS, find_backbone
from vidrift.errors import VidriftError
from vidrift.recipe import WEIGHTS_FILE_PREFIX, Recipe

BATCH_SIZE = 32
WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


def has_text_encoder(recipe: Recipe) -> bool:
    """Return whether text is comparable with these features. Fine-tuned weights never are."""
    is_candidate = recipe.backbone in BUILTIN_SPECS or recipe.backbone.startswith("hf:")
    if not is_candidate or recipe.weights.startswith(WEIGHTS_FILE_PREFIX):
        return False
    return find_backbone(recipe.backbone, recipe.weights).has_text_encoder


def normalize_phrase(text: str) -> str:
    """Return lowercase words, so that "JumpRope" and "jump_rope" both mean "jump rope"."""
    return " ".join(WORD_BOUNDARY.sub(" ", text).lower().split())


def embed_texts(recipe: Recipe, texts: Sequence[str]) -> np.ndarray:
    """Return vectors (texts, D), which are comparable with the last D channels of a step.

    Each is a text's unit embedding minus that of the empty text. Without the subtraction, the clips
    that resemble any text rank first for all of them.
    """
    if not has_text_encoder(recipe):
        raise VidriftError(
            f"The features of {recipe} are not comparable with text. Extract with "
            "`preset='balanced'` or `preset='accurate'`, and without `weights`."
        )
    phrases = [normalize_phrase(text) for text in texts]
    if not all(phrases):
        raise VidriftError("A text or a class name is empty. Pass at least one word.")
    encoder = _load_encoder(Repository.parse(recipe.weights))
    prompts = ["", *phrases]
    batches = (prompts[start : start + BATCH_SIZE] for start in range(0, len(prompts), BATCH_SIZE))
    embeddings = np.concatenate([encoder.embed_prompts(batch) for batch in batches])
    return embeddings[1:] - embeddings[0]


class _TextEncoder:
    def __init__(self, repository: Repository) -> None:
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

        from vidrift.backbones.transformers_models import load_model, translate_loading_errors

        directory = repository.download_model()
        if not has_tokenizer(directory):  # transformers would build one without a vocabulary
            raise VidriftError(
                f"{repository.name} has no tokenizer files, so it cannot embed text. Save its "
                "tokenizer with the model, or choose another `backbone`."
            )
        self.model = load_model(repository)
        del self.model.vision_model
        with translate_loading_errors(repository):
            try:
                self.tokenizer: Any = AutoTokenizer.from_pretrained(
                    directory, trust_remote_code=False
                )
            except ImportError:  # SiglipTokenizer needs sentencepiece, but tokenizer.json does not
                self.tokenizer = PreTrainedTokenizerFast.from_pretrained(directory)

    def embed_prompts(self, prompts: list[str]) -> np.ndarray:
        import torch

        config = self.model.config
        # SigLIP pools the last position, and was trained with full padding and no mask.
        is_siglip = config.model_type == "siglip"
        tokens = self.tokenizer(
            prompts,
            padding="max_length" if is_siglip else True,
            truncation=True,
            max_length=config.text_config.max_position_embeddings,
            return_attention_mask=not is_siglip,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        with torch.no_grad():
            embeddings = self.model.get_text_features(**tokens).pooler_output
        return torch.nn.functional.normalize(embeddings).numpy()


_load_encoder = lru_cache(maxsize=1)(_TextEncoder)
