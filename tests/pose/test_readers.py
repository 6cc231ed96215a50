import pickle

import h5py
import numpy as np
import pytest

from tests.pose.helpers import BODY, CORNERS, make_table, simulate_animal
from vidrift.errors import VidriftError
from vidrift.pose.file_names import get_recording_name, select_track_files
from vidrift.pose.readers import read_tracks

VALUES = simulate_animal(0, 20)[0]
TWO_ANIMALS = [(animal, name) for animal in ("ann", "bob") for name in BODY]


def assert_same_values(tracks, values):
    np.testing.assert_allclose(tracks.coordinates, values[..., :2], rtol=1e-5)
    np.testing.assert_allclose(tracks.confidences, values[..., 2], rtol=1e-5)


@pytest.mark.parametrize("keys", [None, [*TWO_ANIMALS, ("single", "feeder")]])
@pytest.mark.parametrize("file_format", ["csv", "table", "fixed"])
def test_deeplabcut_files_give_their_coordinates_and_confidences(tmp_path, file_format, keys):
    table = make_table(VALUES, keys)
    if file_format == "csv":
        table.to_csv(path := tmp_path / "a.csv", encoding="utf-8-sig", lineterminator="\r\n")
    else:
        pytest.importorskip("tables")
        table.to_hdf(path := tmp_path / "a.h5", key="df_with_missing", format=file_format)
    tracks = read_tracks(str(path))
    assert tracks.keys == (keys or [("", name) for name in BODY + CORNERS])
    assert_same_values(tracks, VALUES)


def test_frames_without_coordinates_keep_their_position(tmp_path):
    values = VALUES.copy()
    values[0] = np.nan
    make_table(values).drop(index=5).to_csv(tmp_path / "a.csv")
    tracks = read_tracks(str(tmp_path / "a.csv"))
    assert np.flatnonzero(~tracks.is_reliable[:, 0]).tolist() == [0, 5]
    np.testing.assert_allclose(tracks.coordinates[6:], VALUES[6:, :, :2], rtol=1e-5)


@pytest.mark.parametrize("track_count", [0, 2])
@pytest.mark.parametrize("name", ["a.slp", "a.analysis.h5", "a.analysis.csv"])
def test_sleap_files_give_their_coordinates_and_confidences(tmp_path, name, track_count):
    sio = pytest.importorskip("sleap_io")
    skeleton, video = sio.Skeleton(list(BODY)), sio.Video("absent.mp4", open_backend=False)
    tracks = [sio.Track(animal) for animal in ("ann", "bob")[:track_count]] or [None]
    values = VALUES[:, : 3 * len(tracks)]
    frames = [
        sio.LabeledFrame(video, index, [
            sio.PredictedInstance.from_numpy(p[:, :2], skeleton, p[:, 2], score=1, track=track)
            for p, track in zip(row.reshape(-1, 3, 3), tracks, strict=True)
        ])
        for index, row in enumerate(values)
    ]  # fmt: skip
    save = {"slp": sio.save_slp, "h5": sio.save_analysis_h5, "csv": sio.save_csv}
    save[name.rpartition(".")[2]](sio.Labels(frames), str(tmp_path / name))
    result = read_tracks(str(tmp_path / name))
    assert result.keys == (TWO_ANIMALS if track_count else [("", point) for point in BODY])
    assert_same_values(result, values)


def test_reading_an_hdf5_table_runs_no_code(tmp_path):
    class DirectoryCreation:
        def __reduce__(self):
            return (tmp_path / "created").mkdir, ()

    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_group("df").attrs["pandas_type"] = "frame_table"
        table = file["df"].create_dataset("table", data=[0])
        table.attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(DirectoryCreation(), 0))
    with pytest.raises(VidriftError, match="refers to the code"):
        read_tracks(str(tmp_path / "a.h5"))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace(",", ";"), "comma-separated"),
        (lambda text: text.replace("\n3,", "\nimg003.png,"), "frame numbers"),
        (lambda text: text.replace(",likelihood", ",z"), "3D"),
        (lambda text: "\n".join(text.splitlines()[:3]), "no tracked point"),
        (lambda text: "path,label", "not a readable DeepLabCut or SLEAP"),
    ],
)
def test_an_invalid_table_is_reported_with_its_path(tmp_path, edit, message):
    (tmp_path / "a.csv").write_text(edit(make_table(VALUES).to_csv()))
    with pytest.raises(VidriftError, match=rf"a\.csv.*{message}"):
        read_tracks(str(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    "name",
    [
        "day.1.mp4",
        "day.1.csv",
        "day.1DLC_resnet50_cageJan9shuffle1_5000_el_filtered.h5",
        "day.1.mp4.predictions.slp",
        "day.1.mp4.240101_120000.predictions.slp",
        "labels.v001.003_day.1.analysis.h5",
    ],
)
def test_a_track_file_has_the_name_of_its_video(name):
    assert get_recording_name(f"cage/{name}") == "cage/day.1"


def test_one_file_is_selected_for_each_video(tmp_path):
    names = ["aDLC_x.csv", "aDLC_x_filtered.csv", "bDLC_x.csv"]
    for name in names:
        make_table(VALUES).to_csv(tmp_path / name)
    (tmp_path / "labels.csv").write_text("path,label\n")
    assert select_track_files(tmp_path, [*names, "labels.csv"]) == names[1:]
