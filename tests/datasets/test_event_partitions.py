"""The totals of a recording do not depend on how its events are divided and ordered."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest
from vidrift.segmentation.recordings import collect_recordings

LABELS = ("groom", "rear")
SECONDS = 12
# For each rater, individual and label: the seconds during which the label applies.
timelines = st.dictionaries(
    st.tuples(
        st.sampled_from(["Ann", "Bob"]), st.sampled_from(["m1", "m2"]), st.sampled_from(LABELS)
    ),
    st.sets(st.integers(0, SECONDS - 1), min_size=1),
    min_size=1,
)


def format_table(events):
    lines = (f"a.mp4,{','.join(map(str, event))}\n" for event in events)
    return "path,rater,individual,label,start,end\n" + "".join(lines)


def format_boris(events):
    header = (
        "Observation id,Observer,Subject,Behavior,Start (s),Stop (s),Behavior type,Media file\n"
    )
    return header + "".join(f"{e[0]},{','.join(map(str, e))},STATE,a.mp4\n" for e in events)


def format_elan(events):
    slots = (f'<TIME_SLOT TIME_SLOT_ID="{t}" TIME_VALUE="{t}000"/>' for t in range(SECONDS + 1))
    tiers = (
        f'<TIER TIER_ID="{rater} {name} {label}" ANNOTATOR="{rater}" PARTICIPANT="{name}">'
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{index}" TIME_SLOT_REF1="{start}" '
        f'TIME_SLOT_REF2="{end}"><ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION></TIER>"
        for index, (rater, name, label, start, end) in enumerate(events)
    )
    body = f'<MEDIA_DESCRIPTOR MEDIA_URL="a.mp4"/>{"".join(slots)}{"".join(tiers)}'
    return f"<ANNOTATION_DOCUMENT>{body}</ANNOTATION_DOCUMENT>"


def format_label_studio(events):
    results = defaultdict(list)
    for rater, name, label, start, end in events:
        value = {"start": start, "end": end, "labels": [label]}
        results[rater, name].append({"from_name": "acts", "value": value})
    return json.dumps(
        [
            {
                "data": {"video": "a.mp4", "individual": name},
                "annotations": [{"completed_by": rater, "result": items}],
            }
            for (rater, name), items in results.items()
        ]
    )


def list_rows(timeline, cuts):
    """Return a row for each run of seconds, divided at `cuts`."""
    rows = []
    for key, seconds in timeline.items():
        for second in sorted(seconds):
            if second - 1 in seconds and second not in cuts:
                rows[-1] = (*rows[-1][:-1], second + 1)
            else:
                rows.append((*key, second, second + 1))
    return rows


def count_bouts(seconds):
    return sum(second - 1 not in seconds for second in seconds)


def compute_totals(manifest):
    """Return the seconds and the number of bouts of each individual and label."""
    seconds = defaultdict(Counter)
    for clip in manifest.clips:
        for label in clip.labels:
            seconds[clip.individual, label].update(range(int(clip.start), int(clip.end)))
    return {key: (counts.total(), count_bouts(counts)) for key, counts in seconds.items()}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(timelines, st.sets(st.integers(1, SECONDS)), st.data())
def test_totals_do_not_depend_on_files_rows_or_order(tmp_path_factory, timeline, cuts, data):
    directory = tmp_path_factory.mktemp("partition")
    rows_by_file = defaultdict(list)
    for row in data.draw(st.permutations(list_rows(timeline, cuts))):
        rows_by_file[directory / f"part{data.draw(st.integers(1, 3))}.txt"].append(row)
    formatters = st.sampled_from([format_table, format_boris, format_elan, format_label_studio])
    for path, rows in rows_by_file.items():
        path.write_text(data.draw(formatters)(rows))
    paths, raters = list(rows_by_file), {rater for rater, *_ in timeline}

    if len(raters) > 1:
        with pytest.raises(VidriftError, match="has 2 raters"):
            read_manifest(paths, check_files=False)
    for rater in sorted(raters):
        expected = {
            (individual, label): (len(seconds), count_bouts(seconds))
            for (name, individual, label), seconds in timeline.items()
            if name == rater
        }
        manifest = read_manifest(paths, check_files=False, columns={"rater": rater})
        assert compute_totals(manifest) == expected
        (recording,) = collect_recordings(manifest)
        bouts = {key[::-1]: spans for key, spans in recording.list_bouts().items()}
        assert {key: (np.diff(spans).sum(), len(spans)) for key, spans in bouts.items()} == expected
