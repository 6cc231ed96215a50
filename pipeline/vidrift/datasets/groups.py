"""Assignment and validation of the groups that no split divides."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator

from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import ErrorCollector, LabelRow
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, format_list

logger = logging.getLogger(__name__)


def assign_groups(rows: list[LabelRow], pattern: str, errors: ErrorCollector) -> Iterator[LabelRow]:
    """Set each row's group to the captures of `pattern` in its path, or else to the full match."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise VidriftError(
            f"`group_by` {quote_text(pattern)} is not a regular expression: {error}. "
            r"For names like P03_tea.mp4, use `group_by='P[0-9]+'`."
        ) from error
    for row in rows:
        match = regex.search(row.video)
        group = "/".join(filter(None, match.groups() or [match[0]])) if match else ""
        if not group:
            message = f"`group_by` {quote_text(pattern)} finds no group in {quote_text(row.video)}."
            errors.add(row.location, message, "paths without a group")
        yield row._replace(group=group)


def group_by_individual(source: str, rows: list[LabelRow]) -> list[LabelRow]:
    """Give one group to all recordings that are connected by shared individuals.

    Names such as "resident" and "intruder" connect every recording. No split could then keep
    individuals apart, so the rows are returned without groups.
    """
    names_by_recording = defaultdict(set)
    for row in rows:
        if row.individual:
            names_by_recording[row.video, row.crop].add(row.individual)
    if not names_by_recording:
        return rows
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    components = DisjointSet(name for names in names_by_recording.values() for name in names)
    for first, *others in names_by_recording.values():
        for name in others:
            components.merge(first, name)
    if components.n_subsets == 1:
        if len(names_by_recording) > 1:
            logger.warning(
                f"{source}: the individuals {format_list(sorted(components))} connect all their "
                "recordings, so a test score does not measure new individuals. If these are "
                f"different ones in each video, pass {format_override('group', 'HEADING')} or "
                "`group_by`."
            )
        return rows
    groups = {components[min(names)]: "+".join(sorted(names)) for names in components.subsets()}
    by_recording = {key: groups[components[min(n)]] for key, n in names_by_recording.items()}
    return [row._replace(group=by_recording.get((row.video, row.crop))) for row in rows]
