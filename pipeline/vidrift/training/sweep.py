"""Evaluates every candidate on every split through joblib, with optional checkpoints."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from safetensors.numpy import load_file, save

from vidrift import __version__
from vidrift.cache import Sequences
from vidrift.cache.hashing import hash_bytes
from vidrift.dask_client import connect_to_scheduler
from vidrift.files import PathLike, to_json_value, write_atomically
from vidrift.heads import BaseHead, get_head_name
from vidrift.heads.registry import BUILTIN_HEADS, BUILTIN_STEP_HEADS
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.folds import Split
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.progress import track_progress
from vidrift.runs.serialization import flatten_arrays, unflatten_arrays
from vidrift.training.candidates import Candidate
from vidrift.training.selection import FeatureSet

logger = logging.getLogger(__name__)

FOLD_KEYS = ("logits", "loss_by_epoch", "test_accuracy_by_epoch", "decoded")  # of a checkpoint


class SweepJob(NamedTuple):
    label: str
    head: BaseHead
    clips: Sequences
    splits: Sequence[Split]
    checkpoint: Path | None


@dataclass
class Sweep:
    """A checkpoint's name hashes everything that determines its results, so none is stale."""

    data: Dataset
    features: Sequence[FeatureSet]
    targets: Targets
    splits: Sequence[Split]
    checkpoint_directory: PathLike | None = None
    checkpoints: list[Path] = field(default_factory=list)  # of the last `run`

    def run(
        self, candidates: Sequence[Candidate], process_count: int, scheduler: str | None = None
    ) -> dict[str, list[FoldResult]]:
        """Return each candidate's result on each split, by label."""
        jobs = [job for candidate in candidates for job in self._iter_jobs(candidate)]
        self.checkpoints = [job.checkpoint for job in jobs if job.checkpoint]
        results = [_load_checkpoint(job.checkpoint) for job in jobs]
        fold_count = len(candidates) * len(self.splits)
        if resumed := sum(map(len, results)):
            logger.info(f"Resuming: {resumed:,} of {fold_count:,} folds were already evaluated.")
        with (
            ExitStack() as stack,
            track_progress("Evaluating", fold_count - resumed, "folds") as advance,
        ):
            if scheduler:
                stack.enter_context(connect_to_scheduler(scheduler))
                stack.enter_context(parallel_config(backend="dask"))
                process_count = -1
            # Another process cannot call `advance`, so its folds count when its job returns.
            on_fold = advance if effective_n_jobs(process_count) == 1 else None
            pending = (index for index, folds in enumerate(results) if not folds)
            calls = (delayed(_run_job)(i, jobs[i], self.targets, on_fold) for i in pending)
            for index, folds in Parallel(process_count, return_as="generator_unordered")(calls):
                results[index] = folds
                if path := jobs[index].checkpoint:
                    arrays = ({key: getattr(fold, key) for key in FOLD_KEYS} for fold in folds)
                    write_atomically(path, save(flatten_arrays(arrays)))
                if on_fold is None:
                    advance(len(folds))
        by_label: dict[str, list[FoldResult]] = defaultdict(list)
        for job, folds in zip(jobs, results, strict=True):
            by_label[job.label] += folds
        return by_label

    @cached_property
    def _data_digest(self) -> str:
        data, targets = self.data, self.targets
        clips = [
            (f, c.interval, c.crop) for f, c in zip(data.fingerprints, data.clips, strict=True)
        ]
        arrays = (*targets.list_arrays(), *(rows for split in self.splits for rows in split))
        digests = [hash_bytes(array.tobytes()) for array in arrays]
        return _hash_json([__version__, clips, targets.type.name, digests])

    def _iter_jobs(self, candidate: Candidate) -> Iterator[SweepJob]:
        """Yield a job per split, or one for a head that reuses computation across splits."""
        head, features = candidate.head, self.features[candidate.feature_index]
        # Joined caches are scaled for each split, so their splits share nothing.
        is_batched = len(features.caches) < 2 and head.shares_work_across_folds(features.clips)
        caches = [(str(cache.path.resolve()), cache.recipe.digest) for cache in features.caches]
        name = get_head_name(head.get_inner_head())
        digest = _hash_json([name, head.get_params(), caches])
        for index, splits in enumerate([self.splits] if is_batched else [[s] for s in self.splits]):
            path = None
            # A custom head's code may be edited between two calls, which no digest here covers.
            if self.checkpoint_directory is not None and name in BUILTIN_HEADS | BUILTIN_STEP_HEADS:
                directory = Path(self.checkpoint_directory, ".unfinished", self._data_digest)
                path = directory / f"{digest}-{index}.safetensors"
            inputs, _ = features.scale_inputs(head, splits[0][0])
            yield SweepJob(candidate.label, head, inputs, splits, path)


def delete_checkpoints(paths: Sequence[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for directory in paths[0].parents[:2] if paths else ():
        with suppress(OSError):  # another process is using it
            directory.rmdir()


def _run_job(
    index: int, job: SweepJob, targets: Targets, on_fold: Callable[[], None] | None
) -> tuple[int, list[FoldResult]]:
    folds = []
    for fold in job.head.cross_validate(job.clips, targets, job.splits):
        folds.append(fold)
        if on_fold:
            on_fold()
    return index, folds


def _hash_json(document: object) -> str:
    return hash_bytes(json.dumps(to_json_value(document)).encode())


def _load_checkpoint(path: Path | None) -> list[FoldResult]:
    folds = unflatten_arrays(load_file(path)) if path and path.exists() else {}
    return [FoldResult(**folds[index]) for index in sorted(folds)]
