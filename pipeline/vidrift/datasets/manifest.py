"""The description of a data set that every reader produces and every stage consumes."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import xxhash

from vidrift.datasets.scan import DirectoryScan, scan_directory
from vidrift.datasets.values import LABEL_SOURCES
from vidrift.errors import VidriftError, check_choice, check_number
from vidrift.recipe import Box, Span
from vidrift.schema import get_field, get_list


class Clip(NamedTuple):
    """A video, or an interval of one, with its labels.

    Args:
        id: The relative path, followed by the interval, the individual if the video has several,
            and the row's crop box.
        path: The absolute path of a video file or of a directory of frames.
        labels: The class names.
        start: The start in seconds, or None for the start of the video.
        end: The end in seconds, or None for the end of the video.
        crop: The box (x, y, width, height) in pixels, or None for the full frame.
        group: Clips of one group are never divided between training and test data.
        split: "train", "val", "test" or None.
        source: How the labels were made: "manual", "accepted" (an uncorrected model prediction),
            "audit" (a blind label on a random draw), or None if unknown.
        individual: The animal or person that the labels describe. Events of different individuals
            are never joined.
        rater: The person who made the labels. A manifest has at most one for each video.

    Example:
        >>> Clip("a.mp4@2-4", "/videos/a.mp4", ("walk",), start=2.0, end=4.0).interval
        (2.0, 4.0)
    """

    id: str
    path: str
    labels: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    crop: Box | None = None
    group: str | None = None
    split: str | None = None
    source: str | None = None
    individual: str | None = None
    rater: str | None = None

    @property
    def interval(self) -> Span | None:
        """[start, end) in seconds, or None for the full video."""
        if self.start is None and self.end is None:
            return None
        return (self.start or 0.0, math.inf if self.end is None else self.end)

    def to_json(self) -> dict[str, Any]:
        optional = {"source": self.source, "individual": self.individual, "rater": self.rater}
        return {
            "id": self.id,
            "path": self.path,
            "labels": list(self.labels),
            "start": self.start,
            "end": self.end,
            "crop": None if self.crop is None else list(self.crop),
            "group": self.group,
            "split": self.split,
            **{key: value for key, value in optional.items() if value is not None},
        }

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        if start := get_field(stored, "start", float, optional=True):
            check_number('"start"', start, 0)
        if (source := get_field(stored, "source", str, optional=True)) is not None:
            check_choice('"source"', source, LABEL_SOURCES)
        return cls(
            id=get_field(stored, "id", str),
            path=get_field(stored, "path", str),
            labels=get_list(stored, "labels", str),
            start=start,
            end=get_field(stored, "end", float, optional=True),
            crop=get_list(stored, "crop", int, 4, optional=True),
            group=get_field(stored, "group", str, optional=True),
            split=get_field(stored, "split", str, optional=True),
            source=source,
            individual=get_field(stored, "individual", str, optional=True),
            rater=get_field(stored, "rater", str, optional=True),
        )


class Origin(NamedTuple):
    """The label files or video directory of a manifest, with a digest to detect later edits."""

    path: str  # several files are separated by `os.pathsep`
    digest: str

    @classmethod
    def from_files(cls, paths: list[Path]) -> Self:
        origins = sorted(cls.from_source(path) for path in paths)
        return cls(*(os.pathsep.join(values) for values in zip(*origins, strict=True)))

    @classmethod
    def from_source(cls, path: Path, scan: DirectoryScan | None = None) -> Self:
        """Hash a label file's bytes or, with `scan`, a directory's list of videos."""
        content = path.read_bytes() if scan is None else os.fsencode("\0".join(scan.videos))
        return cls(str(path.resolve()), xxhash.xxh3_128_hexdigest(content))

    def has_changed(self) -> bool:
        """A deleted source counts as unchanged, because a cache is usable without its videos."""
        path = Path(self.path)
        with suppress(OSError, VidriftError):
            if os.pathsep in self.digest:
                return self.from_files(list(map(Path, self.path.split(os.pathsep)))) != self
            scan = scan_directory(self.path) if path.is_dir() else None
            if path.is_file() or (scan and scan.videos):
                return self.from_source(path, scan).digest != self.digest
        return False


@dataclass(frozen=True)
class Manifest:
    """The clips of a data set, with their labels.

    Args:
        name: The name of the source directory or label file, without its extension.
        clips: The clips, in the order of the source.
        multi_label: Whether a clip may have several labels. If so, a clip without labels has
            none of the classes; otherwise it is unlabelled.
        form: The format that was read: "folder", "video", "table", "charades", ...
        origin: The path and digest of the source.

    Example:
        >>> manifest = vidrift.read_manifest("videos/")
        >>> len(manifest), manifest.classes
        (20, ['grow', 'pulse', 'shrink', 'spin'])
    """

    name: str
    clips: list[Clip] = field(default_factory=list)
    multi_label: bool = False
    form: str = "table"
    origin: Origin | None = field(default=None, compare=False)

    @property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted({label for clip in self.clips for label in clip.labels})

    @property
    def has_groups(self) -> bool:
        return any(clip.group is not None for clip in self.clips)

    def __len__(self) -> int:
        return len(self.clips)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "clips": [clip.to_json() for clip in self.clips],
            "multi_label": self.multi_label,
            "form": self.form,
            "origin": None if self.origin is None else [self.origin.path, self.origin.digest],
        }

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        origin = get_list(stored, "origin", str, 2, optional=True)
        return cls(
            name=get_field(stored, "name", str),
            clips=[Clip.from_json(clip) for clip in get_field(stored, "clips", list)],
            multi_label=get_field(stored, "multi_label", bool),
            form=get_field(stored, "form", str),
            origin=None if origin is None else Origin(path=origin[0], digest=origin[1]),
        )
