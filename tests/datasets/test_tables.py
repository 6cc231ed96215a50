import csv
import io
import unicodedata
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidrift.datasets import UNWATCHED, Clip, label_file
from vidrift.errors import VidriftError
from vidrift.files import format_csv
from vidrift.labels import read_manifest

CANONICAL = "path,label,start,end,group,split\nv/é.mp4,café,1.5,90,P1,train\nv/b.mp4,thé,,,P2,val\n"
VARIANTS = {
    "canonical": (CANONICAL, "utf-8"),
    "bom and crlf": (CANONICAL.replace("\n", "\r\n"), "utf-8-sig"),
    "unicode text": (CANONICAL.replace(",", "\t"), "utf-16"),
    "german excel": (CANONICAL.replace(",", ";").replace("1.5", "1,5"), "cp1252"),
    "backslashes": (CANONICAL.replace("v/", ".\\v\\"), "utf-8"),
    "macos accents": (unicodedata.normalize("NFD", CANONICAL), "utf-8"),
    "title and blanks": ("Videos, March\n\n" + CANONICAL.replace("\n", ",\n,,,\n"), "utf-8"),
    "spaces": (CANONICAL.replace(",", " , "), "utf-8"),
    "timecodes": (
        CANONICAL.replace("1.5,90", "0:01.5,00:01:30").replace("val\n", "Validation"),
        "utf-8",
    ),
    "from r": (CANONICAL.replace(",,,", ",NA,NA,"), "utf-8"),
    "aliases": (
        "Notes,File Name,Class,Onset (ms),Duration (s),Group ID,Subset\n"
        '"x, y",v/é.mp4,café,1500,88.5,P1,train\n,v/b.mp4,thé,,,P2,val',
        "utf-8",
    ),
}


def read_unchecked(path, **options):
    return read_manifest(path, check_files=False, **options)


def get_error_message(path, **options):
    with pytest.raises(VidriftError) as error:
        read_manifest(path, **options)
    return str(error.value)


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_variants_yield_the_same_clips(create_files, write_label_file, variant):
    root = create_files("v/é.mp4", "v/b.mp4")
    content, encoding = VARIANTS[variant]
    assert read_manifest(write_label_file(content, encoding=encoding)).clips == [
        Clip("v/é.mp4@1.5-90", str(root / "v/é.mp4"), ("café",), 1.5, 90, None, "P1", "train"),
        Clip("v/b.mp4", str(root / "v/b.mp4"), ("thé",), None, None, None, "P2", "val"),
    ]


@given(
    st.lists(st.text("aé猫б😀'\"=-ß", min_size=1), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_module_output_round_trips(tmp_path_factory, names, delimiter, encoding):
    rows = [(f"{number}{name}.mp4", f"{number}{name}") for number, name in enumerate(names)]
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([("path", "label"), *rows])
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_bytes(content.getvalue().encode(encoding))
    assert [(clip.id, *clip.labels) for clip in read_unchecked(path).clips] == rows


TOKENS = [
    "path",
    "label",
    "start",
    "end",
    "a.mp4",
    "../",
    "1",
    "2.5",
    "0:01",
    '"',
    "\0",
    *",;\t\n ",
]


@given(st.sampled_from(["", "path,label,start\n"]), st.lists(st.sampled_from(TOKENS), max_size=30))
def test_arbitrary_text_yields_unique_ids_or_an_error(tmp_path_factory, header, tokens):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_text(header + "".join(tokens))
    with suppress(VidriftError):
        ids = [clip.id for clip in read_unchecked(path).clips]
        assert len(set(ids)) == len(ids) > 0


def test_two_columns_need_no_header(write_label_file):
    assert read_unchecked(write_label_file("a.mp4,sit down\nb.mp4,walk\n")).classes == [
        "sit down",
        "walk",
    ]


def test_formula_escaping_is_reversed(write_label_file):
    clip = read_unchecked(
        write_label_file(format_csv([("path", "label"), ("-a.mp4", "=1+1")]))
    ).clips[0]
    assert (clip.id, clip.labels) == ("-a.mp4", ("=1+1",))


def test_row_errors_are_reported_together_in_row_order(create_files, write_label_file):
    create_files("Cats/7.MP4", "a.mp4")
    rows = "a.mp4,x,,\ncats/7.mp4,x,,\n\na.mp4,x,,\na.mp4,x,5,2\na.mp4,x,soon,9\n"
    lines = get_error_message(write_label_file("path,label,start,end\n" + rows)).splitlines()
    assert lines[0].startswith("4 errors")
    assert 'row 3: no file "cats/7.mp4"' in lines[1]
    assert lines[1].endswith('Did you mean "Cats/7.MP4"?')
    assert 'row 5: "a.mp4" is a duplicate of row 2' in lines[2]
    assert "row 6: the interval ends at 2 s" in lines[3]
    assert 'row 7: "soon" is not a time' in lines[4]


def test_the_missing_file_message_is_truncated(write_label_file):
    message = get_error_message(
        write_label_file("path,label\n" + "".join(f"{n}.mp4,x\n" for n in range(5000)))
    )
    assert "missing files: 5,000" in message
    assert "`videos`" in message
    assert len(message.splitlines()) == 10


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("path,label\n", "lists no clips"),
        ("what,kind\nx,y\n", "Add a header"),
        ("path,lable\na.mp4,x", 'Did you mean "label"'),
        ("path,label,grup\na.mp4,x,1", 'Did you mean "group"'),
        ("path,label,start_frame,end_frame\na.mp4,x,1,2", "frame numbers"),
        ("path,label,path\na.mp4,x,b.mp4", "duplicate path column"),
        ("path,label\na.mp4,cat,dog", "more cells"),
        ('path,label\na.mp4,"cat\nb.mp4,dog\n', "unclosed quotation mark"),
        ("path,label\n,cat", "the path is empty"),
        ("path,label,split\na.mp4,x,\nb.mp4,x,test", "not train, val or test"),
        ("path,label,split\na.mp4,x,train\na.mp4,x,test", "another split in row 2"),
        ("path,label,start,end\na.mp4,x,n/a,2", "not a time"),
        ('path,label,start,end\na.mp4,x,0.5,"1,234"', "could be 1234 or 1.2340"),
        ("path;label;start;end\na.mp4;x;0,5;1.234", "could be 1234 or 1.2340"),
        ("path,label,start,end\na.mp4,x,23:50,24:10:00", "converted to hours"),
        ("path,label\n" + "a/" * 3000 + ",x", "4,096 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_or_ambiguous_table_is_rejected_with_its_cause(
    create_files, write_label_file, content, cause
):
    create_files("a.mp4", "b.mp4")
    assert cause in get_error_message(write_label_file(content))


def test_a_corrupt_workbook_is_rejected_with_a_remedy(tmp_path):
    with zipfile.ZipFile(tmp_path / "labels.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    assert "save it as csv" in get_error_message(tmp_path / "labels.xlsx")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_LINE_LENGTH", "MAX_CELLS"])
def test_a_table_over_a_limit_is_rejected(write_label_file, monkeypatch, limit):
    monkeypatch.setattr(label_file, limit, 2)
    assert "exceeds the limit" in get_error_message(write_label_file(CANONICAL))


def test_a_row_crop_overrides_the_default_and_is_part_of_the_id(write_label_file):
    path = write_label_file('path,label,crop\na.mp4,x,"0,0,9,9"\na.mp4,y,9 0 9 9\nb.mp4,x,\n')
    assert [(clip.id, clip.crop) for clip in read_unchecked(path, crop=(1, 1, 5, 5)).clips] == [
        ("a.mp4#0,0,9,9", (0, 0, 9, 9)),
        ("a.mp4#9,0,9,9", (9, 0, 9, 9)),
        ("b.mp4", (1, 1, 5, 5)),
    ]


def test_paths_resolve_under_videos_with_their_spelling_on_disk(create_files, write_label_file):
    root = create_files("v/cat/1.mp4", "v/cat/2.MOV", "v/dog/3.mp4", "v/dog/4.mp4")
    rows = f"cat/1.mp4,x\ncat/2,x\nD:\\old\\dog\\3.mp4,x\n{root}/v/dog/4.mp4,x"
    manifest = read_manifest(
        write_label_file("path,label\n" + rows, "lists/l.csv"), videos=root / "v"
    )
    assert [c.id for c in manifest.clips] == ["cat/1.mp4", "cat/2.MOV", "dog/3.mp4", "dog/4.mp4"]


def test_paths_may_point_outside_the_label_directory(create_files, write_label_file):
    root = create_files("v/1.mp4")
    clip = read_manifest(write_label_file("path,label\n../v/1.mp4,x", "lists/l.csv")).clips[0]
    assert (clip.id, clip.path) == ("../v/1.mp4", str(root / "v/1.mp4"))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("1.mp4,x", "could be"), ("bird/2.mp4,x", "no file"), ("a/3.mp4,x\nb/3.mp4,x", "both match")],
)
def test_an_equal_file_name_is_not_a_sufficient_match(create_files, write_label_file, rows, cause):
    root = create_files("cat/1.mp4", "dog/1.mp4", "dog/2.mp4", "3.mp4")
    assert cause in get_error_message(write_label_file("path,label\n" + rows), videos=root)


def test_unwatched_labels_are_normalized_to_one_spelling(write_label_file):
    manifest = read_unchecked(
        write_label_file("path,label,start,end\na.mp4,UNWATCHED,0,5\na.mp4,Unwatched,9,12\n")
    )
    assert [clip.labels for clip in manifest.clips] == [(UNWATCHED,)] * 2


def test_source_column_is_read_and_stored(write_label_file):
    rows = ["walk,0,2,manual", "background,2,4,Accepted", "unwatched,4,6,", "walk,6,8,audit"]
    text = "path,label,start,end,source\n" + "".join(f"a.mp4,{row}\n" for row in rows)
    clips = read_unchecked(write_label_file(text)).clips
    assert [clip.source for clip in clips] == ["manual", "accepted", None, "audit"]
    assert [Clip.from_json(clip.to_json()) for clip in clips] == clips


def test_source_column_of_another_tool_is_ignored(write_label_file):
    path = write_label_file("path,label,source\na.mp4,walk,manual\nb.mp4,sit,YouTube\n")
    assert [clip.source for clip in read_unchecked(path).clips] == [None, None]


def test_clip_with_any_accepted_label_is_accepted(write_label_file):
    path = write_label_file("path,label,source\na.mp4,walk;sit,manual\na.mp4,eat,accepted\n")
    assert [clip.source for clip in read_unchecked(path).clips] == ["accepted"]


@pytest.mark.parametrize("missing", ["NA", "#N/A", "N/A", "NaN", "nan", "<NA>", "NULL"])
def test_a_missing_value_is_not_a_class(write_label_file, missing):
    path = write_label_file(f"path,label\na.mp4,{missing}\nb.mp4,None\n")
    assert [clip.labels for clip in read_unchecked(path).clips] == [(), ("None",)]


def test_an_integer_and_its_float_are_one_class_and_one_group(write_label_file):
    rows = "a.mp4,1.0,7.0\nb.mp4,1.0,7\nc.mp4,1,7\nd.mp4,1.5,70\ne.mp4,10,70\n"
    manifest = read_unchecked(write_label_file("path,label,group\n" + rows))
    assert manifest.classes == ["1", "1.5", "10"]
    assert {clip.group for clip in manifest.clips} == {"7", "70"}


@pytest.mark.parametrize(
    ("cell", "cause"), [("#REF!", "spreadsheet error"), ('"[{""from"": 1}]"', "is JSON")]
)
def test_a_label_cell_that_is_not_a_name_is_rejected(write_label_file, cell, cause):
    path = write_label_file(f"path,label\na.mp4,{cell}\n")
    assert cause in get_error_message(path, check_files=False)


def test_a_table_of_intervals_without_paths_labels_the_video_of_its_name(write_label_file):
    path = write_label_file("start,end,label\n1,3,groom\n", "day1.csv")
    assert read_unchecked(path).clips[0].id == "day1@1-3"
    assert read_unchecked(path, columns={"video": "x.mp4"}).clips[0].id == "x.mp4@1-3"
