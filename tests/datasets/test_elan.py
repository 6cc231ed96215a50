import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

MEDIA_LINE = '"#file:///D:/my lab/a.mp4 -- offset: 0, duration: 00:01:00.000 / 60.000 / 60000"\n\n'
EXPORTS = {
    "every format": "t\tAnn\t00:00:01.500\t1.5\t00:00:03.000\t3.0\t00:00:01.500\t1.5\t7\n",
    "seconds": "t\t\t1.5\t3.0\t7\n",
    "milliseconds": "t\t1500\t3000\t1500\t7\n",
    "a tier for each class": "7\t\t1.5\t3.0\t1.5\t\n",
    "columns": "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\tt\n1.5\t3\t1.5\t7\n",
    "begin and duration": "Anfangszeit - msec\tDauer - msec\tt\t\n1500\t1500\t7\n",
    "end and duration": "End Time - ss.msec\tDuration - ss.msec\tVideo\n3.0\t1.5\t7\n",
    "unknown language": "Alku - ss.ms\tLoppu - ss.ms\tKesto - ss.ms\tt\n1.5\t3.0\t1.5\t7\n",
    "a tier named like a column": "Video\t\t1.5\t3.0\t1.5\t7\n",
    "no tier names": "1500\t3000\t1500\t7\n",
    "empty parent tier": "p\t\t1.5\t3.0\t\nt\t\t1.5\t3.0\t7\n",
    "csv": '"t","",00:00:01.500,1.5,00:00:03.000,3.0,"7","a description"\n',
    "french": "Temps de départ - msec\ttemps de fin - msec\tt\n1500\t3000\t7 [a12]\n",
}
EAF = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT>
<HEADER>
  <MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/x/sound.wav"/>
  <MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/x/my%20a.mp4" TIME_ORIGIN="1000"/>
</HEADER>
<TIME_ORDER>
  <TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="500"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="2000"/>
</TIME_ORDER>
<TIER TIER_ID="hands"><ANNOTATION>
  <ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
    <ANNOTATION_VALUE>wave</ANNOTATION_VALUE>
  </ALIGNABLE_ANNOTATION>
</ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""


def read_events(path):
    return [(clip.id, *clip.labels) for clip in read_manifest(path).clips]


@pytest.mark.parametrize(("preamble", "name"), [(MEDIA_LINE, "export.txt"), ("", "a.txt")])
@pytest.mark.parametrize("export", EXPORTS)
def test_annotations_become_intervals_of_the_linked_video(
    create_files, write_label_file, export, preamble, name
):
    create_files("a.mp4")
    assert read_events(write_label_file(preamble + EXPORTS[export], name)) == [("a.mp4@1.5-3", "7")]


def test_a_multi_document_export_resolves_each_video(create_files, write_label_file):
    create_files("a.mp4", "b.mov")
    content = "t\t1.5\t3.0\twave\ta.eaf\nt\t4.5\t6.0\tnod\tC:\\x\\b.eaf\n"
    assert read_events(write_label_file(content)) == [
        ("a.mp4@1.5-3", "wave"),
        ("b.mov@4.5-6", "nod"),
    ]


def test_eaf_times_include_the_time_origin(create_files, write_label_file):
    create_files("my a.mp4")
    assert read_events(write_label_file(EAF, "session.eaf")) == [("my a.mp4@1.5-3", "wave")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (MEDIA_LINE.replace("offset: 0", "offset: 40") + EXPORTS["seconds"], r"\.eaf file instead"),
        ("t\t1\t1500\t3000\twave\n", "columns are ambiguous"),
        ("t\t\t1.5\t2.0\twave\nt\t\t5.0\t1.0\tnod\n", "Pass the .eaf file"),
        ("Begin Time - PAL\tEnd Time - PAL\tt\n00:00:01:12\t00:00:03:00\tx\n", "Pass the .eaf"),
        (EAF[:-30], "is corrupt"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_corrupt_file_is_rejected(write_label_file, content, cause):
    with pytest.raises(VidriftError, match=cause):
        read_manifest(write_label_file(content), check_files=False)


def test_unaligned_subdivisions_are_spaced_equally_and_tiers_can_be_selected(write_label_file):
    annotations = "".join(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{value}" TIME_SLOT_REF1="{first}" '
        f'TIME_SLOT_REF2="{last}"><ANNOTATION_VALUE>{value}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>"
        for value, first, last in [("up", "t1", "t3"), ("down", "t3", "t2")]
    )
    tier = f'<TIER TIER_ID="phase" PARENT_REF="hands" PARTICIPANT="P1">{annotations}</TIER>'
    text = EAF.replace("</TIME_ORDER>", f'<TIME_SLOT TIME_SLOT_ID="t3"/></TIME_ORDER>{tier}')
    columns = {"label": "phase", "group": "participant"}
    manifest = read_manifest(write_label_file(text, "a.eaf"), check_files=False, columns=columns)
    assert [(clip.interval, *clip.labels, clip.group) for clip in manifest.clips] == [
        ((1.5, 2.25), "up", "P1"),
        ((2.25, 3), "down", "P1"),
    ]


@pytest.mark.parametrize("name", ["my%20a.mp4", "100%ab.mp4"])
def test_a_percent_sign_in_a_video_name_is_literal(create_files, write_label_file, name):
    create_files(name, "my a.mp4")
    path = write_label_file(EAF.replace("my%20a.mp4", name), "session.eaf")
    assert read_events(path) == [(f"{name}@1.5-3", "wave")]


def format_two_tiers(first, second):
    """Return a document with "wave" during 1.5-3 s and 2-3 s, on tiers with these attributes."""
    tier = EAF[EAF.index("<TIER ") : EAF.index("</ANNOTATION_DOCUMENT>")]
    other = tier.replace('"hands"', f'"other" {second}').replace("a1", "a2").replace("t1", "t3")
    text = EAF.replace(tier, tier.replace('"hands"', f'"hands" {first}') + other)
    return text.replace(
        "<TIME_ORDER>", '<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t3" TIME_VALUE="1000"/>'
    )


def test_participants_are_individuals(write_label_file):
    path = write_label_file(format_two_tiers('PARTICIPANT="P1"', 'PARTICIPANT="P2"'), "a.eaf")
    clips = read_manifest(path, check_files=False).clips
    assert [(clip.start, clip.individual) for clip in clips] == [(1.5, "P1"), (2, "P2")]


def test_annotators_are_raters(write_label_file):
    path = write_label_file(format_two_tiers('ANNOTATOR="Ann"', 'ANNOTATOR="Bob"'), "a.eaf")
    with pytest.raises(VidriftError, match='2 raters: "Ann", "Bob"'):
        read_manifest(path, check_files=False)
    (clip,) = read_manifest(path, check_files=False, columns={"rater": "Bob"}).clips
    assert (clip.start, clip.rater) == (2, "Bob")


def test_anonymous_tiers_with_overlapping_events_are_ambiguous(write_label_file):
    path = write_label_file(format_two_tiers("", ""), "a.eaf")
    with pytest.raises(VidriftError, match='"hands" and "other" both have "wave"'):
        read_manifest(path, check_files=False)
    clips = read_manifest(path, check_files=False, columns={"individual": "tier"}).clips
    assert [clip.individual for clip in clips] == ["hands", "other"]
    assert len(read_manifest(path, check_files=False, columns={"label": ["hands", "other"]})) == 2
