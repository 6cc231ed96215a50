"""Readers raise only `VidriftError`, whichever token of a valid file is replaced."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import test_boris, test_cvat, test_label_studio
from tests.datasets.test_event_logs import DIRECTORY
from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

EVENT_LOGS = (
    "eaf_subdivision.eaf",
    "boris_offset_date.tsv",
    "elan_columns_several_files_name.txt",
    "elan_rows_several_files_media_lines.txt",
)
SAMPLES = {
    **{name: (DIRECTORY / name).read_text("utf-8") for name in EVENT_LOGS},
    **test_label_studio.EXPORTS,
    "study.boris": test_boris.format_project(test_boris.EVENTS).replace("x" * 200_000, ""),
    "cvat.xml": test_cvat.format_document(test_cvat.format_track("mouse", range(3))),
    "steps.csv": "time,groom,rear\n0,0,1\n1,1,1\n2,1,0\n3,0,0\n",
    "frames.csv": ",label\n0,a\n1,a\n2,b\n3,b\n",
}
REPLACEMENTS = ["", "0", "-1", "1e999", "null", "[]", "{}", '""', '"', "a1", "\t", "\n", ",", "#"]


@pytest.mark.parametrize("name", SAMPLES)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.sampled_from(REPLACEMENTS)), max_size=3))
def test_a_corrupt_file_yields_valid_intervals_or_an_error(tmp_path_factory, name, edits):
    is_json = SAMPLES[name][0] in "[{"
    tokens = re.findall(r'"[^"]*"|[\w.]+|.' if is_json else r"[\w.]+|.", SAMPLES[name], re.DOTALL)
    for fraction, replacement in edits:
        tokens[int(fraction * len(tokens))] = replacement
    path = tmp_path_factory.getbasetemp() / name
    path.write_text("".join(tokens), "utf-8")
    columns = {"fps": 30} if name.endswith(("json", "xml", "export.csv", "frames.csv")) else {}
    with suppress(*[VidriftError] * bool(edits)):
        clips = read_manifest(path, check_files=False, columns=columns).clips
        assert all(0 <= clip.interval[0] < clip.interval[1] for clip in clips if clip.interval)
