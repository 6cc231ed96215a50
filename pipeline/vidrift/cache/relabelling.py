"""Reading of label files for features that are already computed."""

from collections.abc import Callable, Sequence

from vidrift.cache.cache import Cache
from vidrift.cache.source import read_stored_columns
from vidrift.datasets import Manifest, match_clips
from vidrift.datasets.durations import check_durations
from vidrift.datasets.overrides import Columns
from vidrift.datasets.scan import get_extension
from vidrift.labels import CacheContext, LabelSource, read_manifest
from vidrift.pose.file_names import TRACK_EXTENSIONS, get_recording_name, match_track_files
from vidrift.pose.skeleton import is_pose_recipe
from vidrift.recipe import IMPORTED


def read_cache_labels(
    cache: Cache,
    labels: LabelSource,
    group_by: str | None,
    split: str | None,
    columns: Columns | None,
) -> Manifest:
    """Read labels for the videos of `cache`. Only frame numbers require the video files."""
    tracks = {clip.path: cache.get_track(clip) for clip in cache.clips.values()}
    durations = {path: None if t.cut_short else t.duration for path, t in tracks.items()}
    context = CacheContext(cache.fingerprints, cache.recipe.reading)
    if cache.recipe.backbone == IMPORTED:
        fps = cache.recipe.sampling.amount
        context = describe_arrays(list(durations), lambda p: round((durations[p] or 0) * fps), fps)
    manifest = read_manifest(
        labels,
        group_by=group_by,
        split=split,
        columns=columns,
        check_files=False,
        cache_context=context._replace(columns=read_stored_columns(cache.directory, labels)),
    )
    if is_pose_recipe(cache.recipe):
        manifest = match_track_files(manifest, cache.fingerprints)
    check_durations(match_clips(manifest, cache.fingerprints).clips, durations)
    return manifest


def describe_arrays(
    paths: list[str], count_steps: Callable[[str], int], fps: float
) -> CacheContext:
    """Return feature arrays with `fps` steps per second, in the role of videos."""
    # A label file may name a track file's video.
    track_files = [path for path in paths if get_extension(path) in TRACK_EXTENSIONS]
    aliases = {get_recording_name(path): path for path in track_files}

    def compute_step_times(path: str) -> Sequence[float]:
        return [step / fps for step in range(count_steps(aliases.get(path, path)) + 1)]

    return CacheContext(
        [*paths, *aliases], read_step_times=compute_step_times, steps_are_frames=bool(aliases)
    )
