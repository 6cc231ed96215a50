from collections import Counter

import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

CHARADES_HEADER = "id,subject,scene,script,actions,length\n"


def read_unchecked(path, **options):
    return read_manifest(path, check_files=False, **options)


def summarize_clips(manifest):
    return [(clip.id, *clip.labels, clip.group, clip.split) for clip in manifest.clips]


@pytest.mark.parametrize(
    ("source", "split", "format_name", "split_sizes", "class_count"),
    [
        ("charades/Charades_v1_train.csv", None, "charades", {"train": 7985}, 157),
        ("breakfast", None, "breakfast", {"train": 1357, "test": 355}, 10),
        ("breakfast", 1, "breakfast", {"train": 1460, "test": 252}, 10),
        ("breakfast", 2, "breakfast", {"train": 1261, "test": 451}, 10),
        ("breakfast", 3, "breakfast", {"train": 1279, "test": 433}, 10),
        ("breakfast", 4, "breakfast", {"train": 1136, "test": 576}, 10),
        ("breakfast/test.split1.bundle", None, "breakfast", {"test": 252}, 10),
        ("ucf101", None, "ucf101", {"train": 9537, "test": 3783}, 101),
        ("hmdb51", "1", "hmdb51", {"train": 3570, "test": 1530}, 51),
        ("thumos14", None, "multithumos", {"train": 200, "test": 212}, 20),
        ("kinetics", None, "kinetics", {"val": 200}, 5),
        ("mmaction2/kinetics_tiny_train_video.txt", None, "list", {None: 74}, 2),
    ],
)
def test_published_files_have_the_published_counts(
    shared_data, source, split, format_name, split_sizes, class_count
):
    manifest = read_unchecked(shared_data / "annotations" / source, split=split)
    assert (manifest.form, len(manifest.classes)) == (format_name, class_count)
    assert Counter(clip.split for clip in manifest.clips) == split_sizes
    group_splits = {(clip.group, clip.split) for clip in manifest.clips if clip.group}
    assert len(group_splits) == len(dict(group_splits)), "a group is in two splits"


def test_charades_has_7985_training_and_1863_test_videos(shared_data):
    directory = shared_data / "annotations/charades"
    assert Counter(clip.split for clip in read_unchecked(directory).clips) == {
        "train": 7985,
        "test": 1863,
    }


def test_a_charades_directory_yields_both_splits_with_class_names(create_files, write_label_file):
    write_label_file("c000 Holding a cup\nc001 Sitting, or lying\n", "a/Charades_v1_classes.txt")
    write_label_file(
        CHARADES_HEADER + 'AAA,S1,Hall,"x, y",c001 1.0 2.0;c000 0.0 3.5;c001 4 5,9\n',
        "a/x_train.csv",
    )
    write_label_file(
        CHARADES_HEADER + "BBB,S2,Hall,x,,9\nCCC,S2,Hall,x,y,c000 1 2,c001 2 3,9\n", "a/x_test.csv"
    )
    root = create_files("v/480/AAA.mp4", "v/480/BBB.mkv", "v/480/CCC.mp4")
    manifest = read_manifest(root / "a", videos=root / "v")
    assert manifest.multi_label
    assert summarize_clips(manifest) == [
        ("480/BBB.mkv", "S2", "test"),
        ("480/CCC.mp4", "Holding a cup", "Sitting, or lying", "S2", "test"),
        ("480/AAA.mp4", "Holding a cup", "Sitting, or lying", "S1", "train"),
    ]


def test_charades_rows_without_an_id_are_rejected(write_label_file):
    with pytest.raises(VidriftError, match=r"row 2: .* the file is corrupt"):
        read_unchecked(write_label_file(CHARADES_HEADER + ",,,,c000 1 2,9\n"))


def test_a_breakfast_directory_is_labelled_by_file_name_and_split_by_person(create_files):
    stereo = [f"P47/stereo/P47_milk_ch{channel}.avi" for channel in (0, 1)]
    root = create_files("P03/cam01/P03_tea.avi", *stereo)
    assert summarize_clips(read_manifest(root)) == [
        ("P03/cam01/P03_tea.avi", "tea", "P03", "train"),
        (stereo[0], "milk", "P47", "test"),
    ]
    assert [clip.split for clip in read_manifest(root, split="1").clips] == ["test", "train"]
    with pytest.raises(VidriftError, match="pic, 1, 2, 3, 4"):
        read_manifest(root, split="5")


@pytest.mark.parametrize(
    "video",
    ["P03/stereo/P03_tea_ch0.avi", "P03/stereo/P03_tea_ch1.avi", "P03_stereo01_P03_tea.mp4"],
)
def test_a_breakfast_list_resolves_video_aliases(create_files, write_label_file, video):
    path = write_label_file(
        "#bundle\n./data/groundTruth/P03_stereo01_P03_tea.txt\n", "test.split1.bundle"
    )
    manifest = read_manifest(path, videos=create_files(f"v/{video}") / "v")
    assert summarize_clips(manifest) == [(video, "tea", "P03", "test")]


def test_split_selects_the_ucf101_list_files(write_label_file):
    write_label_file("Run/v_Run_g08_c01.avi 1\n", "trainlist01.txt")
    write_label_file("Run/v_Run_g01_c01.avi 1\n", "trainlist02.txt")
    directory = write_label_file("Run/v_Run_g08_c01.avi\r\n", "testlist02.txt").parent
    assert summarize_clips(read_unchecked(directory, split="2")) == [
        ("Run/v_Run_g08_c01.avi", "Run", "Run_g08", "test"),
        ("Run/v_Run_g01_c01.avi", "Run", "Run_g01", "train"),
    ]
    with pytest.raises(VidriftError, match="has split 1, 2"):
        read_unchecked(directory, split="3")


def test_custom_labels_of_ucf101_clips_are_preserved(write_label_file):
    path = write_label_file("Run/v_Run_g01_c01.avi 0\nSki/v_Ski_g01_c01.avi 0\n", "mine.txt")
    assert read_unchecked(path).classes == ["0"]


def test_hmdb51_skips_unused_clips_and_requires_the_published_file_name(write_label_file):
    lines = "".join(f"#2_Gum_chew_h_nm_np1_fr_med_{tag}.avi {tag} \n" for tag in (0, 2))
    assert summarize_clips(read_unchecked(write_label_file(lines, "chew_test_split1.txt"))) == [
        ("chew/#2_Gum_chew_h_nm_np1_fr_med_2.avi", "chew", "#2_Gum_chew", "test")
    ]
    with pytest.raises(VidriftError, match="name gives its class"):
        read_unchecked(write_label_file(lines, "renamed.txt"))


def test_a_multithumos_video_has_every_class_that_occurs_in_it(write_label_file):
    write_label_file(
        "video_validation_0000266 72.80 76.40\nvideo_validation_0000266 80 81\n", "a/Run.txt"
    )
    write_label_file("video_validation_0000266 1 2\nvideo_test_0000004 1 2\n", "a/Jump.txt")
    assert summarize_clips(
        read_unchecked(write_label_file("1 Jump\n2 Run\n", "class_list.txt").parent)
    ) == [
        ("video_test_0000004.mp4", "Jump", None, "test"),
        ("video_validation_0000266.mp4", "Jump", "Run", None, "train"),
    ]


@pytest.mark.parametrize("video", ["ski/-ab_000007_000017.mp4", "-ab.mkv"])
def test_kinetics_clips_resolve_with_or_without_the_interval_suffix(
    create_files, write_label_file, video
):
    path = write_label_file("label,youtube_id,time_start,time_end,split\nski,-ab,7,17,validate\n")
    create_files(video)
    assert summarize_clips(read_manifest(path)) == [(video, "ski", "-ab", "val")]


def test_mmaction2_class_names_are_read_from_the_label_map(write_label_file):
    write_label_file("sit down\nwalk\n", "label_map.txt")
    manifest = read_unchecked(write_label_file("my clip 2.mp4 1\nb.mp4 0 1\n", "list.txt"))
    assert [(c.id, *c.labels) for c in manifest.clips] == [
        ("my clip 2.mp4", "walk"),
        ("b.mp4", "sit down", "walk"),
    ]


def test_an_mmaction2_frame_count_is_not_parsed_as_a_label(write_label_file):
    manifest = read_unchecked(write_label_file("run/a 163 1\nski/b 122 2\n", "list.txt"))
    assert [(c.id, *c.labels) for c in manifest.clips] == [("run/a", "1"), ("ski/b", "2")]


def test_an_invalid_list_line_is_reported_with_its_row(write_label_file):
    with pytest.raises(VidriftError, match=r'row 3: "c\.mp4 cat" is not'):
        read_unchecked(write_label_file("a.mp4 0\nb.mp4 1\nc.mp4 cat\n", "list.txt"))


def test_an_unknown_kinetics_split_is_rejected(write_label_file):
    path = write_label_file("label,youtube_id,time_start,time_end,split\nski,ab,7,17,tarin\n")
    with pytest.raises(VidriftError, match=r'row 2: "tarin" in column "split"'):
        read_unchecked(path)


@pytest.mark.parametrize("lines", ["a 10 120 1\nb 30 150 2\n", "a 10 4 1\na 30 5 2\n"])
def test_an_mmaction2_list_with_frame_offsets_is_rejected(write_label_file, lines):
    with pytest.raises(VidriftError, match="with_offset"):
        read_unchecked(write_label_file(lines, "list.txt"))


def test_an_mmaction2_frame_directory_may_have_several_labels(write_label_file):
    manifest = read_unchecked(write_label_file("a 120 1 3\nb 150 0 2\n", "list.txt"))
    assert [clip.labels for clip in manifest.clips] == [("1", "3"), ("0", "2")]


def test_kinetics_times_may_have_thousands_separators(write_label_file):
    path = write_label_file('label,youtube_id,time_start,time_end\nski,ab,"1,007",1.017\n')
    assert read_unchecked(path).clips[0].id == "ab_001007_001017.mp4"
