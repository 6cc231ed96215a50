"""Selects how a source's frames are read, and reports what was assumed about them."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from vidrift.errors import format_list
from vidrift.recipe import ReadOptions, Recipe
from vidrift.video import DecodePool, VideoInfo

logger = logging.getLogger(__name__)


def inherit_options(given: ReadOptions, previous: Recipe | None) -> ReadOptions:
    """These options describe the files, so they apply in every sampling and with every backbone."""
    inherited = previous.reading.to_json() if previous else {}
    if kept := {key: value for key, value in inherited.items() if key not in given.to_json()}:
        arguments = ReadOptions.from_json(kept).format_arguments()
        logger.info(f"Keeping `{arguments}` of the previous extraction, unless `reset=True`.")
    return ReadOptions.from_json(inherited | given.to_json())


def has_outdated_tracks(recipes: Iterable[Recipe], paths: Collection[str]) -> bool:
    """Whether a format-1 cache of these recipes could have other frames or times for a video."""
    if all(recipe.preprocessing > 1 for recipe in recipes):
        return False
    with DecodePool(options=ReadOptions(is_legacy=True), reuse_workers=True) as pool:
        return any(
            isinstance(info, VideoInfo) and info.has_new_timing for info in pool.probe(paths)
        )


def log_assumptions(infos: Mapping[str, VideoInfo], options: ReadOptions) -> None:
    """State each frame rate, intensity range and image series that the files do not determine."""
    untimed = [path for path, info in infos.items() if not info.has_timestamps]
    if untimed and options.frame_rate is None:
        rates = format_list(sorted({f"{infos[path].fps:g}" for path in untimed}))
        logger.warning(
            f"A frame rate of {rates} fps is assumed for {_format_paths(untimed)}, which have no "
            "timestamps. Set another with `frame_rate`."
        )
    if options.frame_rate and (timed := [p for p, info in infos.items() if info.has_timestamps]):
        logger.info(f"`frame_rate` is ignored for {_format_paths(timed)}, which have timestamps.")
    if high_depth := [path for path, info in infos.items() if info.has_high_depth]:
        if options.is_legacy:
            logger.warning(
                f"This recipe keeps only the highest 8 bits of {_format_paths(high_depth)}. To "
                "scale them by their range, extract with `reset=True` and train again."
            )
        elif options.intensity_range is None:
            logger.info(
                f"The intensities of {_format_paths(high_depth)} are scaled to 8 bits by each "
                "video's own range. Set one range for all with `intensity_range`."
            )
    if mixed := [path for path, info in infos.items() if info.ignored_images]:
        ignored = list(dict.fromkeys(name for p in mixed for name in infos[p].ignored_images))
        logger.warning(
            f"Used one image series of {_format_paths(mixed)}, and ignored "
            f"{format_list(ignored)}. Select other images with `image_pattern`."
        )


def _format_paths(paths: list[str]) -> str:
    names = ["/".join(Path(path).parts[-2:]) for path in paths]
    return f"{len(paths):,} source(s) ({format_list(names, 2)})"
