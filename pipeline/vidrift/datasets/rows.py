"""The interface of label readers: each takes a `ReadContext` and yields `LabelRow`s."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from vidrift.datasets.overrides import ColumnOverrides
from vidrift.errors import VidriftError, format_list
from vidrift.recipe import Box

MAX_MESSAGES_PER_KIND = 8


class SourceLocation(NamedTuple):
    file: str
    row: int = 0  # 1-based, as in a spreadsheet; 0 if the source has no rows
    section: str = ""  # a sheet, a tier, an observation or a task

    def __str__(self) -> str:
        row = f"row {self.row}" if self.row else ""
        return ", ".join(filter(None, (self.file, self.section, row)))

    def format_relative(self, other: "SourceLocation") -> str:
        """Return only the row if `other` is in the same file and section."""
        is_same_file = (self.file, self.section) == (other.file, other.section)
        return f"row {self.row}" if is_same_file else str(self)


class TimeUnit(Enum):
    """The unit of a row's `start` and `end`.

    A tail starts where a file's labels end, and is dropped if the video also ends there.
    """

    SECONDS = auto()
    FRAMES = auto()  # counted from 0, with an exclusive end
    TAIL_SECONDS = auto()
    TAIL_FRAMES = auto()
    LIMIT_SECONDS = auto()  # a tail that is kept if the video's duration is unknown
    FRAME_COUNT = auto()  # a tail, from a file that must have one row per frame


class LabelRow(NamedTuple):
    """One annotation, before its video's path is resolved and rows are merged into clips."""

    location: SourceLocation
    video: str
    labels: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    crop: Box | None = None
    group: str | None = None
    split: str | None = None
    source: str | None = None
    unit: TimeUnit = TimeUnit.SECONDS
    fallback_video: str | None = None  # another name, if `video` identifies no file
    individual: str | None = None
    rater: str | None = None
    track: str | None = None  # the id of a tracked box
    # The observation, job or file, if its format implies that it has all events of its time.
    part: SourceLocation | None = None


class ErrorCollector:
    """Collects the errors of all rows, so that they are reported in one exception."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._messages: list[tuple[SourceLocation, str]] = []

    def add(
        self, location: SourceLocation, message: str | Callable[[], str], kind: str = "invalid rows"
    ) -> None:
        """Record an error. A callable `message` is evaluated only if it will be displayed."""
        self._counts[kind] += 1
        if self._counts[kind] <= MAX_MESSAGES_PER_KIND:
            self._messages.append((location, message() if callable(message) else message))

    @contextmanager
    def catch(self, location: SourceLocation) -> Iterator[None]:
        """Record a `VidriftError` that the block raises, and continue after the block."""
        try:
            yield
        except VidriftError as error:
            self.add(location, str(error))

    def raise_if_any(self) -> None:
        ordered = sorted(self._messages, key=lambda item: item[0])
        lines, total = [f"{location}: {text}" for location, text in ordered], self._counts.total()
        if total > len(lines):
            lines.append(f"... and {total - len(lines):,} more.")
        if total > 1:
            kinds = ", ".join(f"{kind}: {count:,}" for kind, count in self._counts.items())
            lines.insert(0, f"{total:,} errors ({kinds}).")
        if lines:
            raise VidriftError("\n  ".join(lines))


class ReadSummary:
    """The columns, tiers and files that the readers used and ignored, by kind."""

    def __init__(self) -> None:
        self._used: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._ignored: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add_used(self, kind: str, *names: str) -> None:
        self._used[kind].update(dict.fromkeys(names))

    def add_ignored(self, kind: str, *names: str) -> None:
        self._ignored[kind].update(dict.fromkeys(names))

    def __str__(self) -> str:
        used, ignored = (
            "; ".join(f"{kind} {format_list(list(names), 10)}" for kind, names in items if names)
            for items in (self._used.items(), self._ignored.items())
        )
        return f"Used: {used or 'every row'}. Ignored: {ignored or 'nothing'}."


@dataclass(frozen=True)
class ReadContext:
    """The source and options of one `read_manifest` call, and the errors found so far."""

    source: str
    group_by: str | None = None
    crop: Box | None = None
    split: str | None = None
    overrides: ColumnOverrides = field(default_factory=ColumnOverrides)
    summary: ReadSummary = field(default_factory=ReadSummary)
    errors: ErrorCollector = field(default_factory=ErrorCollector)
