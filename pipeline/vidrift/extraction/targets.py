"""Selects the cache, the recipe and the options of an extraction from the source's history."""

import itertools
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from vidrift.backbones.assets import BackboneAssets
from vidrift.cache import CacheDirectory
from vidrift.cache.directory import METADATA_FILE, Partition, sanitize_name
from vidrift.cache.hashing import FileHashCache, hash_bytes
from vidrift.cache.source import SourceOptions, SourceRecord, resolve_source
from vidrift.datasets import Manifest
from vidrift.datasets.overrides import format_assignments, merge_assignments
from vidrift.errors import VidriftError, format_list
from vidrift.extraction.planning import compute_fingerprints
from vidrift.extraction.read_options import inherit_options
from vidrift.extraction.recipes import update_recipe
from vidrift.files import PathLike
from vidrift.labels import CacheContext, LabelSource, get_source_name, list_sources, read_manifest
from vidrift.recipe import IMPORTED, PREPROCESSING_VERSION, ReadOptions, Recipe

logger = logging.getLogger(__name__)


class ExistingCache(NamedTuple):
    """An existing cache that may belong to the source."""

    directory: CacheDirectory
    recipe: Recipe
    extracted_at: float
    source_path: str | None  # None if the cache does not record it
    options: SourceOptions | None  # None without source.json

    @property
    def has_source(self) -> bool:
        path = self.source_path or ""
        # Unlike this function, `Path.exists` raises without access.
        return any(map(os.path.exists, (path, *path.split(os.pathsep))))


@dataclass
class TargetResolver:
    """Writes nothing. A source is identified by its path or, once moved, by its videos' content."""

    source: LabelSource | Manifest
    cache: PathLike
    requested: Recipe
    has_recipe_options: bool  # whether the caller set any argument of `make_recipe`
    precision: str
    partition: Partition | None
    reset: bool
    reading: ReadOptions = field(default_factory=ReadOptions)
    hashes: FileHashCache = field(default_factory=FileHashCache)

    def __post_init__(self) -> None:
        self.reuses_recipe = not (self.has_recipe_options or self.requested.int8 or self.reset)
        self.path, self.name = _describe_source(self.source)
        self.root = Path(self.cache).expanduser().resolve()
        self.is_single_cache = (self.root / METADATA_FILE).exists()

    def resolve(
        self, given: SourceOptions, weights_file: Path | None
    ) -> tuple[CacheDirectory, Manifest, SourceRecord, Path | None]:
        """Return the cache to populate, its manifest, its source record and its weights file."""
        candidates = self._read_candidates()
        previous = [c for c in candidates if self._has_same_path(c, given)]
        options = self._merge_options(given, previous)
        self._inherit_reading(previous)
        manifest = self._read_manifest(options, given)
        selected = self._select_candidate(candidates if self.is_single_cache else previous)
        directory = selected.directory if selected else None
        others = [candidate for candidate in candidates if candidate not in previous]
        if others and not (selected or self.is_single_cache):
            copies = self._match_content(manifest, others)
            if not previous:
                previous = copies
                inherited = self._merge_options(given, copies, moved=True)
                if self._inherit_reading(copies) or inherited != options:
                    options, manifest = inherited, self._read_manifest(inherited, given)
            selected = self._select_candidate(copies)
            if selected and not selected.has_source:
                directory = selected.directory  # the source was moved, not copied
        recipe = self.requested
        if selected and self._is_requested(selected.recipe):
            recipe = selected.recipe
        elif selected:
            stored = BackboneAssets.from_directory(selected.directory.backbone)
            weights_file = weights_file or stored.weights_file
            recipe = _load_previous_recipe(selected)
        recipe = replace(recipe, reading=self.reading)
        if not selected or recipe != selected.recipe:
            directory = next((c.directory for c in previous if c.recipe == recipe), None)
        if previous and not (self.reset or manifest.has_groups or manifest is self.source):
            manifest = _restore_groups(manifest, previous[0].directory)
        directory = directory or self._get_new_directory(recipe, options, candidates)
        record = SourceRecord(self.path, recipe, options, time.time())
        return directory, manifest, record, weights_file

    def _inherit_reading(self, previous: list[ExistingCache]) -> bool:
        """Complete `reading` from the last extraction, and return whether it changed."""
        given, last_recipe = self.reading, previous[0].recipe if previous else None
        self.reading = inherit_options(given, None if self.reset else last_recipe)
        return self.reading != given

    def _is_requested(self, recipe: Recipe) -> bool:
        """Read options are not compared, because they are inherited separately."""
        return recipe.is_equivalent(replace(self.requested, reading=recipe.reading))

    def _read_candidates(self) -> list[ExistingCache]:
        """Return the caches that are named after the source, the most recent first."""
        prefix = f"{sanitize_name(self.name)}-".lstrip(".")
        paths = [self.root] if self.is_single_cache else self.root.glob(f"{prefix}*/")
        candidates = (self._read_candidate(CacheDirectory(path)) for path in paths)
        return sorted(filter(None, candidates), key=lambda candidate: -candidate.extracted_at)

    def _read_candidate(self, directory: CacheDirectory) -> ExistingCache | None:
        if record := SourceRecord.read(directory):
            recipe, options = record.recipe, record.options
            return ExistingCache(directory, recipe, record.extracted_at, record.path, options)
        try:
            recipe, extracted_at = directory.read_recipe(), directory.read_extraction_time()
        except VidriftError:  # a corrupt cache.json is rewritten if the name has the digest
            if not directory.path.name.endswith(self.requested.digest):
                return None
            recipe, extracted_at = self.requested, 0.0
        try:
            origin = directory.read_contents()[0].origin
        except VidriftError:  # a corrupt manifest is rewritten by the source of the same name
            expected = CacheDirectory.from_recipe(self.cache, self.name, recipe)
            path = self.path if directory == expected else None
        else:
            path = origin.path if origin else None
        return ExistingCache(directory, recipe, extracted_at, path, None)

    def _has_same_path(self, candidate: ExistingCache, given: SourceOptions) -> bool:
        """One label file with two `videos` directories counts as two sources."""
        videos = candidate.options.videos if candidate.options else None
        has_other_videos = videos and given.videos and videos != given.videos
        return candidate.source_path == self.path and not has_other_videos

    def _select_candidate(self, candidates: list[ExistingCache]) -> ExistingCache | None:
        """Return the cache whose recipe to continue with, if there is one."""
        usable = [
            candidate
            for candidate in candidates
            if candidate.recipe.backbone != IMPORTED
            and candidate.recipe.preprocessing <= PREPROCESSING_VERSION
            and (self.precision == "auto" or candidate.recipe.int8 == self.requested.int8)
        ]
        if not self.reuses_recipe:
            usable = [candidate for candidate in usable if self._is_requested(candidate.recipe)]
        return usable[0] if usable else None

    def _merge_options(
        self, given: SourceOptions, previous: list[ExistingCache], moved: bool = False
    ) -> SourceOptions:
        """`group_by` and `columns` are always inherited, and other options only with the recipe."""
        last = previous[0].options if previous else None
        if last is None or self.reset or isinstance(self.source, Manifest):
            return given
        if not self.reuses_recipe:
            last = SourceOptions(group_by=last.group_by, columns=last.columns)
        options = SourceOptions(
            videos=given.videos if given.videos is not None or moved else last.videos,
            group_by=last.group_by if given.group_by is None else given.group_by,
            crop=last.crop if given.crop is None else given.crop,
            split=last.split if given.split is None else given.split,
            whole=last.whole if given.whole is None else given.whole,
            columns=merge_assignments(last.columns, given.columns),
        )
        if options != given:
            reason = "had groups" if options.group_by != given.group_by else "had other options"
            logger.info(
                f"The previous extraction of {self.name} {reason}, which are kept: "
                f"{options.format_arguments()}. Pass `reset=True` to discard them."
            )
        return options

    def _read_manifest(self, options: SourceOptions, given: SourceOptions) -> Manifest:
        if isinstance(self.source, Manifest):
            return self.source
        return read_manifest(
            self.source,
            videos=options.videos,
            group_by=options.group_by,
            crop=options.crop,
            split=options.split,
            columns=format_assignments(given.columns),
            cache_context=CacheContext(reading=self.reading, columns=options.columns),
        )

    def _match_content(
        self, manifest: Manifest, candidates: list[ExistingCache]
    ) -> list[ExistingCache]:
        """Return the caches of this source at another path."""
        for candidate in candidates:
            self.hashes.load_memo(candidate.directory.get_video_memo_path())
        paths = [clip.path for clip in manifest.clips]
        # A partition reads only its assigned videos, so all partitions compare paths instead.
        videos = set(paths if self.partition else compute_fingerprints(paths, self.hashes).values())
        copies = []
        for candidate in candidates:
            with suppress(VidriftError):
                cached_manifest, fingerprints = candidate.directory.read_contents()
                cached_paths = (clip.path for clip in cached_manifest.clips)
                listed = set(cached_paths if self.partition else fingerprints.values())
                name = Path(candidate.source_path or self.path).name
                if name == Path(self.path).name and 2 * len(listed & videos) > len(listed):
                    copies.append(candidate)
        return copies

    def _get_new_directory(
        self, recipe: Recipe, options: SourceOptions, candidates: list[ExistingCache]
    ) -> CacheDirectory:
        if self.is_single_cache and any(str(c.recipe) == str(recipe) for c in candidates):
            raise VidriftError(
                f"{self.root} cannot be extended, because these options now give other features. "
                f"To start a new cache, pass `cache={str(self.root.parent)!r}`."
            )
        # A cache keeps its name when its source moves, so the first name may be in use.
        occupied = [] if self.is_single_cache else [c.directory for c in candidates]
        for attempt in itertools.count():
            digest = hash_bytes(ascii([self.path, options.videos, attempt]).encode())[:6]
            directory = CacheDirectory.from_recipe(self.cache, self.name, recipe, digest)
            if directory not in occupied:
                break
        return directory


def _load_previous_recipe(cache: ExistingCache) -> Recipe:
    """Return the recipe with the options of the previous extraction, and log them."""
    name = cache.directory.path.name
    recipe = update_recipe(cache.recipe)
    logger.info(f"Keeping the options of {name}: {recipe}.")
    cropping = ", which keep the full frame" if recipe.resize == "crop" else ""
    logger.info(f"Pass `reset=True` to use the defaults{cropping}.")
    if recipe.is_equivalent(cache.recipe):
        return cache.recipe
    logger.warning(
        f"Starting a new cache, because the features of {name} were computed in a way that has "
        "since been corrected. That cache and its runs remain usable."
    )
    return recipe


def _describe_source(source: LabelSource | Manifest) -> tuple[str, str]:
    """Return the source's absolute path, and the name that its cache directories start with."""
    if not isinstance(source, Manifest):
        return resolve_source(source), get_source_name(list_sources(source))
    if source.origin:
        return source.origin.path, source.name
    paths = [os.path.abspath(clip.path) for clip in source.clips]  # noqa: PTH100 (no file access)
    return os.path.commonpath(paths or [""]), source.name


def _restore_groups(manifest: Manifest, directory: CacheDirectory) -> Manifest:
    """Restore the cached groups: without them, `train` would test on groups that it trains on."""
    try:
        previous = directory.read_contents()[0]
    except VidriftError:  # a corrupt manifest that is about to be rewritten
        return manifest
    if not previous.has_groups:
        return manifest
    groups = {clip.id: clip.group for clip in previous.clips}
    if new_ids := [clip.id for clip in manifest.clips if clip.id not in groups]:
        raise VidriftError(
            f"The clips in {directory.path.name} have groups, but {len(new_ids):,} new clip(s) "
            f"have none: {format_list(new_ids, 3)}. Pass `group_by` or add a group column, or pass "
            "`reset=True` to discard the groups."
        )
    logger.info(f"Keeping the groups of {directory.path.name}. Pass `reset=True` to discard them.")
    return replace(manifest, clips=[c._replace(group=groups[c.id]) for c in manifest.clips])
