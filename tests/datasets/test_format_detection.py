import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

EVENTS = [("day1.mp4@1-3", "rear"), ("day1.mp4@5-7", "groom"), ("day1.mp4@8-9", "rear")]
ROWS = "rear,1,3,\ngroom,5,7,twice\nrear,8,9,\n"
EDGE_ROWS = "1,groom,{0}start\n3,groom,{0}stop\n5,rear,{0}start\n7,rear,{0}stop\n"
DATAVYU = "act.ordinal,act.onset,act.offset,act.code\n1,1000,3000,groom\n2,5000,7000,rear\n"


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "text",
    [
        "behavior,start,end,notes\n" + ROWS,
        "behavior,Start - s,End - s,notes\n" + ROWS,
        "behavior,start_msec,end_msec,notes\nrear,1000,3000,\ngroom,5000,7000,a\nrear,8000,9000,\n",
        "start,end,behavior\n1.0,3.0,rear\n5.0,7.0,groom\n8.0,9.0,rear\n",
    ],
)
def test_a_table_of_one_video_is_not_an_elan_export(read_events, text, delimiter):
    assert read_events(text.replace(",", delimiter), "day1.csv") == EVENTS


def test_unknown_headings_can_be_assigned(read_events):
    text = "Verhalten,Anfang,Schluss,notes\n" + ROWS
    with pytest.raises(VidriftError, match=r"Verhalten,Anfang.*assign label, start and end"):
        read_events(text, "day1.csv")
    columns = {"label": "Verhalten", "start": "Anfang", "end": "Schluss"}
    assert read_events(text, "day1.csv", columns=columns) == EVENTS


@pytest.mark.parametrize("text", [ROWS, ROWS.replace(",", "\t"), "rear\t1\t3\t2\tnote\n"])
def test_integers_without_a_header_are_not_assumed_to_be_milliseconds(read_events, text):
    with pytest.raises(VidriftError, match="header"):
        read_events(text, "day1.csv")


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("Observer XT", "Time_Relative_sf,Behavior,Event_Type\n" + EDGE_ROWS.format("State ")),
        (
            "EthoVision",
            "Number of header lines:,4\nVideo file,day1.mp4\nTrial time,Behavior,Event\ns\n"
            + EDGE_ROWS.format("state "),
        ),
        (
            "VIA",
            "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end,"
            'metadata\n"1_a","[""day1.mp4""]",1.0,3.0,"{""TEMPORAL-SEGMENTS"":""groom""}"\n',
        ),
        ("Datavyu", DATAVYU),
        ("BENTO", "Bento annotation file\n\n>groom\nStart\t Stop\t Duration \n1\t3\t2\n5\t7\t2\n"),
        ('starts and stops, in column "status"', "time,behavior,status\n" + EDGE_ROWS.format("")),
    ],
    ids=lambda value: value[:12],
)
def test_an_export_without_a_reader_is_rejected_by_name(write_label_file, cause, text):
    with pytest.raises(VidriftError, match=f"{cause}.*path,label,start,end"):
        read_manifest(write_label_file(text, "day1.csv"), check_files=False)


def test_an_export_with_renamed_columns_is_a_table(read_events):
    text = DATAVYU.replace("act.onset", "act.onset (ms)").replace("act.offset", "act.offset (ms)")
    columns = {"label": "act.code", "start": "#2", "end": "#3", "ignore": "*"}
    assert read_events(text, "day1.csv", columns=columns)[0] == ("day1.mp4@1-3", "groom")


def test_a_row_of_totals_is_not_an_event(read_events):
    with pytest.raises(VidriftError, match="row 5: this row seems to sum"):
        read_events(f"behavior,start,end,notes\n{ROWS}Total,14,19,\n", "day1.csv")


def test_a_row_with_only_a_note_is_not_a_clip(read_events):
    assert read_events(f"behavior,start,end,notes\n,,,lights off\n{ROWS}", "day1.csv") == EVENTS
