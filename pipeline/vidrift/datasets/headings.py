"""The vocabulary of column headings: the role and the time unit that a heading states."""

import re
from functools import lru_cache
from typing import NamedTuple

from vidrift.datasets.values import normalize_heading

MAX_HEADING_LENGTH = 60
# If a table has several columns for one role, the earliest alias has priority.
ROLE_ALIASES = {
    "path": "path videopath filepath relativepath clippath file videofile filename videofilename "
    "video videoname clip clipname paths files videos recording videoid clipid name id",
    "label": "label labels class classes classname labelname category categories action actions "
    "activity behaviour behavior behaviours behaviors tag tags event target classid labelid",
    "start": "start starttime timestart begin begintime onset from tstart",
    "end": "end endtime timeend stop stoptime offset to tend",
    "duration": "duration",
    "group": "group groups groupid subject subjectid participant participantid person personid",
    "individual": "individual individuals individualid animal animals focal focalanimal",
    "rater": "rater raterid annotator annotatorid coder observer scorer labeller labeler",
    "split": "split subset set partition",
    "crop": "crop cropbox",
    "source": "source",
}
TIME_ROLES = ("start", "end", "duration")
FRAME_ROLES = ("start_frame", "end_frame", "last_frame", "duration_frames")
SECONDS_PER_UNIT = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds", "mmss", "hhmmss"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
    **dict.fromkeys(("us", "usec", "microseconds"), 1e-6),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
INDIVIDUALS = (
    "patient|animal|mouse|rat|fly|fish|bird|subject|subj|participant|person|actor|performer|speaker"
    "|signer|child|infant|individual|user|surgeon|player|athlete|driver"
)
PATTERN_RANK = 100  # a heading that only matches a pattern ranks after every alias
SCORE_RANK = 101  # a score is the label only in a table that has no other


class Heading(NamedTuple):
    rank: int
    role: str
    seconds_per_unit: float = 1.0


_ALIASES = {
    alias + unit: Heading(rank, role, SECONDS_PER_UNIT[unit])
    for role, aliases in ROLE_ALIASES.items()
    for rank, alias in enumerate(aliases.split())
    for unit in (SECONDS_PER_UNIT if role in TIME_ROLES else [""])
}
_EVENT = "(?:segment|seg|clip|event|action|activity|bout|behaviou?r|annotation|interval|label)?"
_TIME = "(?:timestamp|timecode|time|ts|t)?"
_FRAME = "frames?(?:index|idx|number|num|nr|no|id)?"
_UNIT = f"(?:in)?(?P<unit>{'|'.join(SECONDS_PER_UNIT)})"
_START, _END = "(?:start|begin|onset|from)", "(?:end|stop|offset|finish|to)"
_PATTERNS = {
    "start": f"(?:{_EVENT}{_TIME}{_START}{_TIME}|t0){_UNIT}",
    "end": f"(?:{_EVENT}{_TIME}{_END}{_TIME}|t1){_UNIT}",
    "duration": f"{_EVENT}(?:duration|dur){_UNIT}",
    "start_frame": f"{_EVENT}(?:(?:{_START}|first)(?:in)?{_FRAME}|frames?(?:{_START}|first))",
    "end_frame": f"{_EVENT}(?:{_END}(?:in)?{_FRAME}|frames?{_END})",
    "last_frame": f"{_EVENT}(?:last{_FRAME}|framelast)",
    "duration_frames": f"{_EVENT}duration(?:in)?frames",
    "group": f"(?:{INDIVIDUALS})(?:id|name|number|num|no|code)|patient|mouse|actor|signer|subj",
    "split": "(?:data|dataset)?(?:split|subset|partition)(?:name|type)?"
    "|train(?:val)?(?:or)?test(?:split)?",
    "label": "(?:action|activity|behaviou?r|event|class|gesture)(?:label|name|class)|choices?",
    "rater": "(?:rater|annotator|coder|observer|scorer|labell?er)(?:s|id|name|initials)"
    "|(?:rated|annotated|coded|scored|labell?ed)by",
    "time": f"(?:timestamp|time|t|(?=sec)){_UNIT}",
    "frame": "frame(?:index|idx|number|num|nr|no|id)?",
}


@lru_cache(maxsize=4096)
def parse_heading(text: str) -> Heading | None:
    """Return the role that a heading names, if any."""
    if len(text) > MAX_HEADING_LENGTH or not (name := normalize_heading(text)):
        return None
    if name in _ALIASES:
        return _ALIASES[name]
    for role, pattern in _PATTERNS.items():
        if match := re.fullmatch(pattern, name):
            return Heading(PATTERN_RANK, role, SECONDS_PER_UNIT[match.groupdict().get("unit", "")])
    words = split_words(text)
    if words and (words[-1] in ("score", "rating", "grade") or words == ["value"]):
        return Heading(SCORE_RANK, "label")
    return None


def is_individual_heading(text: str) -> bool:
    """Whether a heading of a group column names individuals, as `subject` does."""
    heading = parse_heading(text)
    return heading is not None and heading.role == "group" and "group" not in text.lower()


def split_words(heading: str) -> list[str]:
    """Return the words of `patientID` or `patient_id`, in lower case and without numbers."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def get_seconds_per_unit(heading: str, role: str) -> float:
    """Return the unit that the heading of a column with this `role` states, by default 1."""
    if (parsed := parse_heading(heading)) and (parsed.role == "time") == (role == "time"):
        return parsed.seconds_per_unit
    # As in `t_min`, a "min" without brackets is a lower bound.
    words = [word for word in split_words(heading)[1:] if word != "min" or heading[-1] in ")]"]
    if "ss" in words:  # a format such as ss.msec
        return 1.0
    return next((SECONDS_PER_UNIT[w] for w in reversed(words) if w in SECONDS_PER_UNIT), 1.0)
