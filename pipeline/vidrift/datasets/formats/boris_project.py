"""BORIS's project files (.boris), which are JSON."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import ReadContext, SourceLocation
from vidrift.datasets.scan import is_video
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError
from vidrift.schema import check_list, check_type, get_field

EVENT_FIELDS = ("Subject", "Behavior", "Modifiers")  # after the time
UNPAIRED_REMEDY = "Fix unpaired events in BORIS."


class Playlist(NamedTuple):
    """The files that one player plays in sequence, and the observation time at which each starts.

    Attributes:
        origins: For each file, the observation time of its first frame.
    """

    videos: list[str]
    origins: list[float]


class Event(NamedTuple):
    """A state event or, without `stop`, a point event, in observation time."""

    location: SourceLocation
    fields: dict[str, str]  # by heading
    playlist: Playlist
    start: float
    stop: float | None
    is_unwatched: bool = False  # the time outside the observation's interval


def is_project(file: LabelFile) -> bool:
    keys = ('"observations"', '"behaviors_conf"')
    return file.is_document and all(key in file.text for key in keys)


def read_events(file: LabelFile, context: ReadContext) -> Iterator[Event]:
    behaviors, project = {}, file.json
    with context.errors.catch(file.location):
        for behavior in get_field(project, "behaviors_conf", dict).values():
            behaviors[get_field(behavior, "code", str)] = behavior
        observations = get_field(project, "observations", dict)
    context.errors.raise_if_any()
    for name in _select_observations(observations, context):
        observation = observations[name]
        location = SourceLocation(str(file.path), 0, f"observation {quote_text(name)}")
        with context.errors.catch(location):
            if get_field(observation, "type", str) != "MEDIA":
                context.summary.add_ignored("observations without video", quote_text(name))
            elif not get_field(observation, "events", list):
                context.summary.add_ignored("observations without events", quote_text(name))
            else:
                playlist = _parse_playlist(observation, context)
                variables = get_field(observation, "independent_variables", dict, optional=True)
                fields = {"Observation id": name} | {
                    k: str(v) for k, v in (variables or {}).items()
                }
                template = Event(location, fields, playlist, 0, None)
                yield from _pair_events(observation["events"], behaviors, template, context)
                yield from _list_unobserved_spans(observation, template)


def _select_observations(observations: dict[str, Any], context: ReadContext) -> list[str]:
    names = list(observations)
    ignored = set(context.overrides.find_indices("ignore", names))
    context.summary.add_ignored("observations", *(quote_text(names[i]) for i in sorted(ignored)))
    return [name for index, name in enumerate(names) if index not in ignored]


def find_time_offset(file: LabelFile, observation_id: str) -> float | None:
    """Return the time offset of an observation, if the project has it."""
    observation = get_field(file.json, "observations", dict).get(observation_id)
    return None if observation is None else _get_time_offset(observation)


def _get_time_offset(observation: dict[str, Any]) -> float:
    return get_field(observation, "time offset", float, optional=True) or 0.0


def _parse_playlist(observation: dict[str, Any], context: ReadContext) -> Playlist:
    """Return the playlist of the first player that has a video."""
    players = {
        number: list(check_list('"file"', files, str))
        for number, files in sorted(get_field(observation, "file", dict).items())
        if files
    }
    if not players:
        raise VidriftError("it has no media file. Add one in BORIS.")
    player = next(
        (key for key, files in players.items() if any(map(is_video, files))), min(players)
    )
    others = (name for key, files in players.items() if key != player for name in files)
    context.summary.add_ignored("media of other players", *others)
    info = get_field(observation, "media_info", dict, optional=True) or {}
    # A player's offset is the time on the first player at which its media starts.
    offsets = get_field(info, "offset", dict, optional=True) or {}
    delay = get_field(offsets, player, float, optional=True) if player != "1" else 0
    position, origins = _get_time_offset(observation) + (delay or 0), []
    for video in players[player]:
        origins.append(position)
        if observation.get("media_creation_date_as_offset"):
            origins[-1] += get_field(get_field(info, "media_creation_time", dict), video, float)
        if len(origins) < len(players[player]):
            position += get_field(get_field(info, "length", dict), video, float)
    if origins != sorted(origins):
        raise VidriftError("its media files are not in order of creation. Sort them in BORIS.")
    return Playlist(players[player], origins)


def _list_unobserved_spans(observation: dict[str, Any], template: Event) -> list[Event]:
    """An observation may be limited to an interval of media time. 0 means no limit."""
    interval = get_field(observation, "observation time interval", list, optional=True) or [0, 0]
    first, last = check_list("The time interval", [bound or 0 for bound in interval], float, 2)
    origin = template.playlist.origins[0]
    spans = [(0, first)] * (first > 0) + [(last, math.inf)] * (last > 0)
    template = template._replace(is_unwatched=True)
    return [template._replace(start=origin + start, stop=origin + stop) for start, stop in spans]


def _pair_events(
    items: list[Any], behaviors: dict[str, Any], template: Event, context: ReadContext
) -> list[Event]:
    """Occurrences of a state behavior alternately start and stop it, per subject and modifier."""
    occurrences = []
    for number, item in enumerate(items, 1):
        if len(check_type("An event", item, list)) <= len(EVENT_FIELDS):
            raise VidriftError(f"event {number} is incomplete. Save the project again in BORIS.")
        if not math.isfinite(time := check_type("An event's time", item[0], float)):
            raise VidriftError(f"event {number} has no time. Enter it in BORIS.")
        occurrences.append((time, number, check_list("An event", item[1:4], str)))
    events, started = [], dict[tuple[str, ...], Event]()
    for time, number, key in sorted(occurrences):
        location, behavior = template.location._replace(row=number), behaviors.get(key[1])
        if behavior is None:
            message = f"{quote_text(key[1])} is not in the ethogram. Add it in BORIS."
            context.errors.add(location, message)
            continue
        fields = template.fields | dict(zip(EVENT_FIELDS, key, strict=True))
        fields["Behavioral category"] = str(behavior.get("category") or "")
        event = Event(location, fields, template.playlist, time, None)
        if "state" not in str(behavior.get("type")).lower():
            events.append(event)
        elif key in started:
            events.append(started.pop(key)._replace(stop=time))
        else:
            started[key] = event
    for (_, code, _), event in started.items():
        context.errors.add(event.location, f"{quote_text(code)} has no STOP. {UNPAIRED_REMEDY}")
    return sorted(events, key=lambda event: event.location.row)
