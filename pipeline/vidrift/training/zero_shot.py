"""Adds the zero-shot baseline to the candidates, from the embeddings that extraction stored."""

import numpy as np

from vidrift.cache import Cache
from vidrift.cache.class_embeddings import read_class_embeddings
from vidrift.errors import VidriftError, format_list
from vidrift.heads.zero_shot import ZeroShotHead
from vidrift.training.candidates import Candidate
from vidrift.training.selection import TrainingData

LABEL = "zero-shot"


def add_zero_shot(
    candidates: list[Candidate], data: TrainingData
) -> tuple[list[Candidate], list[str], list[str]]:
    """Return the candidates with the zero-shot heads last, those heads' labels, and notes.

    Each feature set whose backbone has a text encoder gets one. If `candidates` ask for one and
    there is none, that is an error.
    """
    trained = [
        candidate
        for candidate in candidates
        if type(candidate.head.get_inner_head()) is not ZeroShotHead
    ]
    baselines, notes = [], []
    is_supported = data.steps is None and data.dataset.target_type in ZeroShotHead.target_types
    for index, features in enumerate(data.features if is_supported else ()):
        cache = features.caches[-1]  # whose channels come last, if several are joined
        if (stored := read_class_embeddings(cache.directory)) is None:
            continue
        if missing := [name for name in data.dataset.classes if name not in stored]:
            notes.append(_format_missing_names(cache, missing))
            continue
        embeddings = np.stack([stored[name] for name in data.dataset.classes])
        label = next(c.label for c in candidates if c.feature_index == index)
        prefix = f"{label.partition(': ')[0]}: " if len(data.features) > 1 else ""
        baselines.append(
            Candidate(prefix + LABEL, ZeroShotHead().clone_with_embeddings(embeddings), index)
        )
    if len(trained) < len(candidates) and not baselines:
        requirement = "The zero-shot head needs clips of a backbone with a text encoder. Extract "
        raise VidriftError(
            " ".join(notes) or f"{requirement}with `backbone='xclip'`; omit `window`."
        )
    if baselines:
        notes.append(f"{LABEL} is a baseline that uses only the class names, and no labelled clip.")
    return trained + baselines, [candidate.label for candidate in baselines], notes


def _format_missing_names(cache: Cache, names: list[str]) -> str:
    return (
        f"There is no zero-shot row, because {cache.path.name} was extracted without the class "
        f"name(s) {format_list(names, 3)}. Run `vidrift.extract` on these labels with the same "
        "options: no cached video is decoded."
    )
