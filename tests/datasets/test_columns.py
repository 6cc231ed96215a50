import logging
import string
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidrift.datasets.headings import parse_heading
from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

TABLE = {
    "path": ["a.mp4", "a.mp4", "b.mp4", "c.mp4"],
    "label": ["groom", "rear", "groom", "rear"],
    "start": ["1", "4.5", "2", "0"],
    "end": ["3", "6", "7.25", "9"],
    "group": ["ann", "ann", "ann", "bob"],
    "split": ["train", "train", "train", "test"],
    "crop": ["0 0 9 9", "0 0 9 9", "4 4 8 8", ""],
    "source": ["manual", "accepted", "audit", "manual"],
}
HEADINGS = {
    "path": ["File Name", "video_id", "media", "url_of_clip"],
    "label": ["Behaviour", "action_label", "kind", "lable", "annotation", "status"],
    "start": ["segment_start", "start_timestamp", "t0", "StartTime (s)", "in", "tmin", "debut"],
    "end": ["segment_end", "stop_timestamp", "t1", "End (s)", "out", "tmax", "fin", "until"],
    "group": ["patient_id", "AnimalID", "session", "cohort", "who", "grup", "name"],
    "split": ["train/test", "data_split", "fold", "usage", "notes"],
    "crop": ["box", "roi"],
    "source": ["origin"],
}
EXTRA_HEADINGS = ["notes", "reviewer", "fps", "x", "temp", "Unnamed: 0", "category", "t2", "id"]
EXTRA_VALUES = [["0", "1", "2", "3"], ["x", "", "y z", "x"], ["0.5", "0.1", "9", "0.9"], [""] * 4]
unknown_headings = st.text(string.ascii_lowercase, min_size=3, max_size=6).map("zq{}".format)


def format_table(columns):
    rows = zip(*([heading, *values] for heading, values in columns), strict=True)
    return "".join(",".join(row) + "\n" for row in rows)


def read_columns(directory, table, **options):
    (directory / "t.csv").write_text(format_table(table))
    manifest = read_manifest(directory / "t.csv", check_files=False, **options)
    # A group column such as `patient_id` also names the individual.
    return replace(manifest, clips=[clip._replace(individual=None) for clip in manifest.clips])


@settings(max_examples=150)
@given(st.data())
def test_changed_columns_yield_the_same_manifest_or_an_error_that_names_one(tmp_path_factory, data):
    directory = tmp_path_factory.getbasetemp()
    optional = st.sampled_from([("start", "end"), ("group",), ("split",), ("crop",), ("source",)])
    omitted = {role for roles in data.draw(st.sets(optional)) for role in roles}
    row_indices = [0, 2, 3] if "start" in omitted else range(4)
    table = {r: [TABLE[r][i] for i in row_indices] for r in TABLE if r not in omitted}
    expected = read_columns(directory, table.items())

    renamed = data.draw(st.sets(st.sampled_from(sorted(table)), max_size=3))
    names = {r: data.draw(st.sampled_from(HEADINGS[r]) | unknown_headings) for r in sorted(renamed)}
    extra_headings = st.sampled_from(EXTRA_HEADINGS) | unknown_headings
    extras = data.draw(st.dictionaries(extra_headings, st.sampled_from(EXTRA_VALUES), max_size=3))
    # An alias that replaces a renamed column is that role's column, and so another table.
    extras = {
        name: values[: len(row_indices)]
        for name, values in extras.items()
        if not ((heading := parse_heading(name)) and heading.role in renamed)
    }
    columns = [(names.get(role, role), values) for role, values in table.items()]
    columns = data.draw(st.permutations([*columns, *extras.items()]))
    try:
        actual = read_columns(directory, columns)
    except VidriftError as error:
        assert any(name in str(error) for name in (*names.values(), *extras))
        assert "`columns=" in str(error)
    else:
        assert actual == expected
    if len({name for name, _ in columns}) == len(columns):
        assert read_columns(directory, columns, columns=names | {"ignore": "*"}) == expected


@pytest.mark.parametrize(
    "names",
    [
        {"start": "segment_start", "end": "segment_end"},
        {"start": "start_timestamp", "end": "stop_timestamp"},
        {"start": "t0", "end": "t1"},
        {"group": "patient_id"},
        {"split": "train/test"},
    ],
)
def test_an_unambiguous_heading_needs_no_override(tmp_path, names):
    columns = [(names.get(role, role), values) for role, values in TABLE.items()]
    assert read_columns(tmp_path, columns) == read_columns(tmp_path, TABLE.items())


@pytest.mark.parametrize(
    ("heading", "values", "remedy"),
    [
        ("timestamp", ["1", "2", "7"], "{'start': 'timestamp'}"),
        ("segment", ["1-3", "2-4", "0-7"], "contain intervals"),
        ("session", ["1", "2", "3"], "{'group': 'session'}"),
        ("video_id", ["x", "x", "y"], "{'group': 'video_id'}"),
        ("is_test", ["0", "0", "1"], "{'split': 'is_test'}"),
        ("", ["train", "train", "test"], "{'split': '#3'}"),
    ],
)
def test_a_column_that_could_change_the_result_is_rejected(tmp_path, heading, values, remedy):
    table = [("path", ["a.mp4", "b.mp4", "c.mp4"]), ("label", list("xyx")), (heading, values)]
    with pytest.raises(VidriftError) as error:
        read_columns(tmp_path, table)
    assert remedy in str(error.value)
    assert len(read_columns(tmp_path, table, columns=[f"ignore={heading or '#3'}"])) == 3


def test_descriptive_columns_are_ignored_and_listed(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    table = [("", "012"), ("File", ["a.mp4", "b.mp4", "c.mp4"]), ("label", "xyx")]
    table += [("Notes", "ppq"), ("duration", "345"), ("fps", "555"), ("class_id", "010")]
    assert len(read_columns(tmp_path, table)) == 3
    assert caplog.messages[-1].endswith(
        'Used: columns "File" as path, label. '
        'Ignored: columns "#1", "Notes", "duration", "fps", "class_id".'
    )


def test_an_override_keeps_the_unit_of_its_heading(tmp_path):
    table = [("path", ["a.mp4"]), ("label", "x"), ("in_ms", ["1500"]), ("out_ms", ["3000"])]
    manifest = read_columns(tmp_path, table, columns=["start=in_ms", "end=OUT ms"])
    assert manifest.clips[0].interval == (1.5, 3)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (["strat=start"], 'Did you mean "start"'),
        (["group=splitt"], 'Did you mean "split"'),
        (["start"], "no heading"),
        (["start=start", "start=end"], "more than once"),
        ({"fps": 30}, "does not apply"),
    ],
)
def test_an_invalid_override_is_rejected(tmp_path, columns, cause):
    with pytest.raises(VidriftError, match=cause):
        read_columns(tmp_path, TABLE.items(), columns=columns)
