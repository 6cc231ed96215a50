"""Stage one for one recipe: adds the steps that a manifest needs to a cache directory."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from vidrift.backbones import BACKBONES, find_backbone
from vidrift.backbones.assets import BackboneAssets
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import read_metadata
from vidrift.cache import Cache, CacheDirectory, ExtractionResult
from vidrift.cache.directory import Partition
from vidrift.cache.hashing import FileHashCache, read_signature
from vidrift.cache.index import ShardIndex
from vidrift.cache.shard import TrackChunk
from vidrift.cache.siblings import copy_tracks, index_sibling_tracks
from vidrift.cache.source import SourceRecord
from vidrift.cache.track import get_required_span
from vidrift.cache.writer import ShardWriter, UnstorableError
from vidrift.dask_client import connect_to_scheduler
from vidrift.datasets import Manifest
from vidrift.errors import VidriftError, check_choice
from vidrift.extraction import planning
from vidrift.extraction.batching import FeatureBatcher
from vidrift.extraction.cluster import map_on_cluster
from vidrift.extraction.estimate import log_time_estimate
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.extraction.read_options import log_assumptions
from vidrift.extraction.reencoded_copies import record_copies
from vidrift.progress import track_progress
from vidrift.recipe import Recipe
from vidrift.video import Chunk, DecodeFailure, DecodeJob, DecodePool

if TYPE_CHECKING:
    from vidrift.backbones.optimization.workers import BackboneRunner

logger = logging.getLogger(__name__)

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
CHANGED_REASON = "the file changed during extraction; run the command again"

SignedJob = tuple[DecodeJob, str]  # with the file signature that its video must still have

_worker_extractors: dict[str, "CachePopulator"] = {}  # keeps a Dask worker's backbone between tasks
_worker_lock = threading.Lock()  # a task uses all cores of its worker


@dataclass
class ExtractionStats:
    step_count: int = 0
    frame_count: int = 0
    seconds: float = 0.0
    failures: dict[str, str] = field(default_factory=dict)  # track key -> reason


@dataclass
class CachePopulator:
    """Populates caches. The backbone is loaded on first use, and then retained."""

    recipe: Recipe
    assets: BackboneAssets
    precision: str = "auto"
    device: str = "auto"
    workers: int | None = None
    batch_size: int | None = None
    scheduler: str | None = None  # the address of a Dask cluster

    def __post_init__(self) -> None:
        check_choice("`precision`", self.precision, PRECISIONS)

    @cached_property
    def runner(self) -> "BackboneRunner":
        from vidrift.backbones.optimization.workers import create_runner

        return create_runner(self.recipe, self.assets, self.device, self.precision, self.batch_size)

    def create_pool(self) -> DecodePool:
        return DecodePool(self.workers, self.recipe.read_options, reuse_workers=True)

    def populate_cache(
        self,
        directory: CacheDirectory,
        manifest: Manifest,
        *,
        whole: bool = False,
        partition: Partition | None = None,
        siblings: Sequence[CacheDirectory] = (),
        record: SourceRecord | None = None,
        hashes: FileHashCache | None = None,
    ) -> Cache:
        """Extract the missing steps, after checking the input, the backbone and the disk.

        Steps that `siblings` (caches of an equivalent recipe) contain are copied, not decoded.
        `record` is stored with the manifest, and `hashes` has fingerprints that are already known.
        """
        directory.check_format_version()
        sampling = self.recipe.sampling
        pool = self.create_pool()
        clips = [clip for clip in manifest.clips if not partition or partition.contains(clip.path)]
        hashes = hashes or FileHashCache()
        hashes.memo = directory.get_video_memo_path(partition)
        for source in [directory] if hashes.memo.exists() else siblings:
            hashes.load_memo(source.get_video_memo_path(partition))
        fingerprints = planning.compute_fingerprints((clip.path for clip in clips), hashes)
        index = ShardIndex(directory)
        for path in index.corrupt_paths:
            logger.warning(f"The shard {path} is corrupt. Its clips are extracted again.")
        jobs = planning.plan_jobs(clips, fingerprints, sampling, index, whole)
        missing_keys = {request.key for job in jobs for request in job.requests}
        new_videos = {job.path: fingerprints[job.path] for job in jobs}
        if reusable := index_sibling_tracks(index, missing_keys, siblings):
            jobs = planning.plan_jobs(clips, fingerprints, sampling, index, whole)

        with pool:
            infos, failures = planning.probe_videos(pool, jobs)
            log_assumptions(infos, pool.options)
            jobs = [job for job in jobs if job.path in infos]
            steps = sum(planning.estimate_steps(job, infos[job.path], sampling) for job in jobs)
            planning.check_intervals(clips, infos, fingerprints, sampling, index)
            if jobs:
                self._prepare_backbone(directory, len(jobs), steps)
            if jobs and record and not self.scheduler:
                log_time_estimate(self.runner, self.recipe, jobs, infos, pool.workers)
            if reusable:  # the backbone may not be loaded at all, but runs need its files
                self.assets.store(directory.backbone, self.assets.read_int8_ranges())
            if record:
                record.write(directory)
            directory.write_contents(self.recipe, manifest, fingerprints, partition)
            hashes.save()
            index.quarantine_corrupt_shards()
            for key in missing_keys:
                directory.clear_failure(key)
            record_copies(pool, directory.path, new_videos, read_metadata(self.assets.weights_file))
            copy_tracks(reusable, index)
            stats = ExtractionStats()
            if jobs:
                jobs = planning.split_long_jobs(jobs, infos, sampling, pool.workers)
                signatures = [planning.verify_signature(job, fingerprints, hashes) for job in jobs]
                signed = list(zip(jobs, signatures, strict=True))
                with track_progress("Extracting", steps, "steps") as advance:
                    if self.scheduler:
                        stats = self._run_on_cluster(self.scheduler, signed, directory, advance)
                    else:
                        stats = self.run_jobs(pool, signed, directory, advance, index.digests)
        for key, reason in (failures | stats.failures).items():
            directory.record_failure(key, reason)
        index.digests.save()

        cache = Cache(directory, (manifest, fingerprints))
        is_reused = [
            not index.find_missing(cache.get_key(clip), get_required_span(clip, sampling))
            for clip in clips
            if clip.id in cache
        ]
        counts = (is_reused.count(False), is_reused.count(True), stats.step_count)
        cache.extraction = ExtractionResult(
            *counts, cache.failed, cache.cut_short, stats.frame_count, stats.seconds
        )
        return cache

    def run_jobs(
        self,
        pool: DecodePool,
        jobs: Sequence[SignedJob],
        directory: CacheDirectory,
        advance: Callable[[float], None] = lambda _: None,
        shard_hashes: FileHashCache | None = None,
    ) -> ExtractionStats:
        """Decode `jobs` and store their features, except for videos whose signature changed."""
        stats, runner = ExtractionStats(), self.runner
        batcher, start_time = FeatureBatcher(FeatureExtractor(runner)), time.perf_counter()
        videos = {r.key: (job.path, signature) for job, signature in jobs for r in job.requests}

        def is_unchanged(key: str) -> bool:
            path, signature = videos[key]
            return read_signature(path) == signature

        def iter_features() -> Iterator[tuple[TrackChunk, np.ndarray]]:
            for event in pool.decode(
                [job for job, _ in jobs], self.recipe.sampling, runner.framing
            ):
                if isinstance(event, Chunk):
                    yield from batcher.push(event)
                elif isinstance(event, DecodeFailure):
                    stats.failures |= dict.fromkeys(event.keys, event.reason)
            yield from batcher.flush()

        writer = ShardWriter(directory, runner.precision, shard_hashes, is_valid=is_unchanged)
        with runner, writer:
            for chunk, features in iter_features():
                try:
                    writer.add(chunk, features)
                    stats.step_count += len(features)
                except UnstorableError as error:
                    stats.failures[chunk.key] = str(error)
                advance(len(features))
        stats.step_count -= writer.discarded.total()
        stats.failures |= dict.fromkeys(writer.discarded, CHANGED_REASON)
        stats.frame_count, stats.seconds = batcher.frame_count, time.perf_counter() - start_time
        return stats

    def _run_on_cluster(
        self,
        scheduler: str,
        jobs: Sequence[SignedJob],
        directory: CacheDirectory,
        advance: Callable[[float], None],
    ) -> ExtractionStats:
        """Workers read the assets from the cache and write shards to it. Reruns are harmless."""
        remote = replace(self, assets=BackboneAssets.from_directory(directory.backbone))
        task = partial(_run_task, remote, find_backbone(self.recipe.backbone), directory)
        total = ExtractionStats()
        for stats in map_on_cluster(scheduler, task, jobs):
            total.step_count += stats.step_count
            total.frame_count += stats.frame_count
            total.seconds += stats.seconds
            total.failures |= stats.failures
            advance(stats.step_count)
        return total

    def _prepare_backbone(self, directory: CacheDirectory, video_count: int, steps: int) -> None:
        """Load the backbone, check the disk space that its features need, and store its assets."""
        if self.scheduler:
            connect_to_scheduler(self.scheduler).close()
        # With a cluster, this machine only validates the backbone, and needs no GPU.
        runner = (replace(self, device="cpu") if self.scheduler else self).runner
        segment_steps = self.recipe.sampling.segment_steps
        byte_count = steps * (2 * math.prod(runner.step_shape) // segment_steps + 16)
        remedy = "choose another `cache`, or use a lower `fps` or `grid`"
        planning.check_disk_space(directory.path, byte_count, remedy)
        self.assets.store(directory.backbone, runner.int8_ranges)
        mode = "on the cluster" if self.scheduler else f"in {runner.precision}"
        logger.info(
            f"Extracting about {steps:,} steps ({byte_count / 1e6:,.1f} MB) of {video_count:,} "
            f"video(s) with {self.recipe.backbone} {mode}."
        )


def _run_task(
    extractor: CachePopulator,
    spec: BackboneSpec,
    directory: CacheDirectory,
    jobs: Sequence[SignedJob],
) -> ExtractionStats:
    """Run on a Dask worker, where a custom backbone's `spec` is not registered yet."""
    if not directory.path.is_dir():
        raise VidriftError(f"A Dask worker cannot access {directory.path}. Use a shared volume.")
    with _worker_lock, extractor.create_pool() as pool:
        if (key := repr(extractor)) not in _worker_extractors:
            BACKBONES[extractor.recipe.backbone] = spec
            _worker_extractors.clear()
        return _worker_extractors.setdefault(key, extractor).run_jobs(pool, jobs, directory)
