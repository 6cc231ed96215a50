"""Rewrites a run's report with thumbnails from the videos that are available."""

import io
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vidrift.cache import open_cache
from vidrift.cache.joining import join_sequences
from vidrift.datasets import Clip, Manifest
from vidrift.errors import VidriftError, format_list
from vidrift.files import PathLike
from vidrift.heads import Head
from vidrift.heads.pic import PicFamilyHead
from vidrift.recipe import ReadOptions
from vidrift.report.concepts import Activations, Concepts, describe_concepts
from vidrift.report.page import THUMBNAIL_COUNT, write_report
from vidrift.runs import Run, open_run
from vidrift.video import read_frames

THUMBNAIL_SIZE = (200, 150)
KEYED_HEADS = ("pic", "pic-ordered", "pic-global")
MAX_CLIPS = 500  # searched for a concept's top frames
EXAMPLE_CLIP_COUNT = 6
ROUNDING_SECONDS = 0.001


class ThumbnailReader:
    """Reads JPEG thumbnails. A missing or unreadable video is skipped, and listed in `notes`."""

    def __init__(self, reading: ReadOptions | None = None, show_focus: bool = False) -> None:
        self._read_arguments = (reading.to_json() if reading else {}) | {"show_focus": show_focus}
        self.warnings: list[str] = []
        self._unreadable_paths: dict[str, None] = {}

    def read_evenly_spaced(self, clip: Clip, count: int) -> list[bytes]:
        return self._read_thumbnails(clip, count, frames=count, start=clip.start, end=clip.end)

    def read_at(self, clip: Clip, seconds: float) -> bytes | None:
        start = max(seconds - ROUNDING_SECONDS, 0)
        return next(iter(self._read_thumbnails(clip, 1, start=start, end=start + 1)), None)

    def get_notes(self) -> list[str]:
        paths = list(self._unreadable_paths)
        note = f"No thumbnails of {len(paths):,} missing or unreadable video(s)"
        return self.warnings + ([f"{note}: {format_list(paths, 3)}."] if paths else [])

    def _read_thumbnails(self, clip: Clip, count: int, **sampling: Any) -> list[bytes]:
        sampling |= self._read_arguments
        try:
            with warnings.catch_warnings(action="ignore"):  # `train` has reported corrupt files
                frames = islice(read_frames(clip.path, crop=clip.crop, **sampling), count)
                return [_encode_jpeg(frame) for _, frame in frames]
        except VidriftError:
            self._unreadable_paths[clip.path] = None
            return []


def write_report_with_thumbnails(
    run: PathLike | Run, head: str | None = None, rater_table: list[list[str]] | None = None
) -> tuple[Path, list[str]]:
    """Return the path of the rewritten page, and notes on what it omits."""
    run = open_run(run)
    recipes = run.get_saved_model(None).recipes
    has_focus = any(recipe.has_focus for recipe in recipes)
    thumbnails = ThumbnailReader(recipes[0].reading, has_focus)
    try:
        concepts = _compute_concepts(run, thumbnails)
    except VidriftError as error:
        concepts = None
        thumbnails.warnings.append(f"PIC's concepts are left out. {error}")
    page = write_report(
        run.path, run.evaluation, name=run.path.resolve().name, options=run.options,
        head=head, thumbnail_source=thumbnails, concepts=concepts, rater_table=rater_table,
        focus_thumbnails=_read_examples(run.evaluation.clips, thumbnails) if has_focus else None,
    )  # fmt: skip
    return page, thumbnails.get_notes()


def _read_examples(clips: Sequence[Clip], thumbnails: ThumbnailReader) -> dict[str, list[bytes]]:
    """Return the thumbnails of a few evenly spaced clips that are readable, by clip id."""
    rows = np.unique(np.linspace(0, len(clips) - 1, EXAMPLE_CLIP_COUNT).astype(int)).tolist()
    examples = {
        clips[row].id: thumbnails.read_evenly_spaced(clips[row], THUMBNAIL_COUNT) for row in rows
    }
    return {clip_id: images for clip_id, images in examples.items() if images}


def _compute_concepts(run: Run, thumbnails: ThumbnailReader) -> Concepts | None:
    """Use the best saved head that has learned keys. PIC-Inferred computes its keys per window."""
    pic_results = [result for result in run.evaluation.results if result.name in KEYED_HEADS]
    if not pic_results or run.evaluation.timelines:
        return None
    best = max(
        pic_results, key=lambda result: (result.head in run.description["models"], result.mean)
    )
    model, clips = run.get_saved_model(best.head), run.evaluation.clips
    rows = np.sort(np.random.default_rng(0).permutation(len(clips))[:MAX_CLIPS])
    manifest = Manifest("", [clips[row] for row in rows.tolist()])
    caches = [open_cache(path).with_manifest(manifest) for path in model.caches]
    cached = [clip for clip in manifest.clips if all(clip.id in cache for cache in caches)]
    if not cached:
        raise VidriftError(f"{model.caches[0]} no longer contains the run's clips.")
    head = Head.load(model.file, "cpu")
    assert isinstance(head, PicFamilyHead)
    ids = [clip.id for clip in cached]
    values = head.concept_activations(
        join_sequences([cache.sequences(ids) for cache in caches], model.join_scaling)
    )
    activations = list(map(Activations, cached, map(caches[0].times, ids), values))
    return describe_concepts(best.head, activations, thumbnails)


def _encode_jpeg(frame: np.ndarray) -> bytes:
    image, file = Image.fromarray(frame), io.BytesIO()
    image.thumbnail(THUMBNAIL_SIZE)
    image.save(file, "jpeg", quality=80)
    return file.getvalue()
