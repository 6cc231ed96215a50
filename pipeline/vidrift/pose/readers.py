"""Reads track files: DeepLabCut's tables with pandas, and SLEAP's files with sleap-io."""

import io
import pickle
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from vidrift.errors import VidriftError
from vidrift.pose.file_names import detect_format
from vidrift.pose.tracks import PoseTracks

MAX_FRAMES = 10**8
INSTALL_REMEDY = 'Reading pose tracks needs an extra: pip install "vidrift[pose]".'


def read_tracks(path: str) -> PoseTracks:
    """Return the tracks in a file, with a row for every frame from frame 0.

    Raises:
        VidriftError: If the file has another format, is corrupt, or contains no point.
    """
    if (format_name := detect_format(path)) is None:
        raise VidriftError(
            f"{path} is not a readable DeepLabCut or SLEAP file. Pass the tracker's .csv, .h5 or "
            ".slp output."
        )
    try:
        tracks = _READERS[format_name](path)
    except ImportError as error:
        raise VidriftError(INSTALL_REMEDY) from error
    except (OSError, ValueError, LookupError, TypeError, pickle.UnpicklingError) as error:
        reason = str(error).strip().rstrip(".")
        raise VidriftError(f"Cannot read {path}: {reason}. Export its tracks again.") from error
    if not tracks.is_reliable.any():
        raise VidriftError(f"{path} contains no tracked point. Track its video again.")
    return tracks


def _read_deeplabcut_csv(path: str) -> PoseTracks:
    import pandas as pd

    first_column = pd.read_csv(path, header=None, usecols=[0], nrows=4, dtype=str)[0].tolist()
    if "coords" not in first_column:
        raise ValueError('expected comma-separated header rows "scorer", "bodyparts" and "coords"')
    header = list(range(first_column.index("coords") + 1))
    return _convert_table(path, pd.read_csv(path, header=header, index_col=0))


class _PlainUnpickler(pickle.Unpickler):
    """Loads strings, numbers and containers only, so that a file cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its header refers to the code {module}.{name}")


def _read_deeplabcut_hdf5(path: str) -> PoseTracks:
    """`pandas.read_hdf` would unpickle the file's attributes without restriction."""
    import h5py
    import pandas as pd

    with h5py.File(path) as file:
        group = next(group for group in file.values() if "pandas_type" in group.attrs)
        if "table" in group:
            table = group["table"]
            columns = _PlainUnpickler(io.BytesIO(table.attrs["values_block_0_kind"])).load()
            frames, values = table["index"], table["values_block_0"]
        else:
            levels = [
                group[f"block0_items_level{level}"][:][group[f"block0_items_label{level}"][:]]
                for level in range(group.attrs["block0_items_nlevels"])
            ]
            columns = [tuple(map(bytes.decode, names)) for names in zip(*levels, strict=True)]
            frames, values = group["axis1"][:], group["block0_values"][:]
    return _convert_table(path, pd.DataFrame(values, frames, pd.MultiIndex.from_tuples(columns)))


def _convert_table(path: str, table: Any) -> PoseTracks:
    """Convert a table with the column levels scorer, [individuals,] bodyparts and coords."""
    table = table.droplevel(0, axis=1)
    frames = table.index.to_numpy()
    is_numeric = frames.dtype.kind in "iuf"
    if len(frames) and not (is_numeric and ((frames >= 0) & (frames < MAX_FRAMES)).all()):
        raise ValueError("the first column must contain frame numbers")
    if "z" in table.columns.get_level_values(-1):
        raise ValueError("it has 3D coordinates, and only 2D tracks are supported")
    points = list(dict.fromkeys(column[:-1] for column in table.columns))
    values = np.ones((len(frames), len(points), 3), np.float32)
    for index, point in enumerate(points):
        for axis, name in enumerate(("x", "y", "likelihood")):
            if name != "likelihood" or (*point, name) in table:
                values[:, index, axis] = table[*point, name]
    dense = np.full((int(frames.max(initial=-1)) + 1, *values.shape[1:]), np.nan, np.float32)
    dense[frames.astype(int)] = values
    return _make_tracks(path, [("", *point)[-2:] for point in points], dense)


def _read_sleap(path: str, loader_name: str, **options: Any) -> PoseTracks:
    import sleap_io

    labels = getattr(sleap_io, loader_name)(path, **options)
    if len(labels.videos) != 1:
        raise ValueError(f"it has {len(labels.videos)} videos, but a file must have one")
    if max((frame.frame_idx for frame in labels), default=0) >= MAX_FRAMES:
        raise ValueError(f"it has more than {MAX_FRAMES:,} frames")
    # One animal is often untracked, or is split into several tracks.
    animal_count = max(
        (len(frame.user_instances) + len(frame.unused_predictions) for frame in labels), default=0
    )
    if animal_count > 1 and not labels.tracks:
        raise ValueError("it has several animals but no tracks, so run SLEAP's tracker")
    values = labels.numpy(untracked=animal_count <= 1, return_confidence=True)
    names = [track.name for track in labels.tracks] if animal_count > 1 else [""]
    keys = [(name, node) for name in names for node in labels.skeleton.node_names]
    return _make_tracks(path, keys, values.reshape(len(values), len(keys), 3))


def _make_tracks(path: str, keys: list[Any], values: np.ndarray) -> PoseTracks:
    """`values` is (frames, points, 3). A point without a confidence was placed by hand."""
    coordinates = values[..., :2].astype(np.float32)
    is_present = np.isfinite(coordinates).all(2)
    confidences = np.nan_to_num(values[..., 2], nan=1).clip(0, 1) * is_present
    return PoseTracks(path, keys, coordinates, confidences.astype(np.float32))


_READERS: dict[str, Callable[[str], PoseTracks]] = {
    "deeplabcut-csv": _read_deeplabcut_csv,
    "deeplabcut-hdf5": _read_deeplabcut_hdf5,
    "sleap-csv": lambda path: _read_sleap(path, "load_csv", video="video"),
    "sleap-hdf5": lambda path: _read_sleap(path, "load_analysis_h5"),
    "slp": lambda path: _read_sleap(path, "load_slp", open_videos=False),
}
