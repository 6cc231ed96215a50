import struct

import numpy as np
import pytest
import tifffile

from vidrift import read_frames
from vidrift.labels import read_manifest

FRAMES = np.stack([np.full((32, 48), 10 * index + 10, np.uint8) for index in range(12)])


def write_truncated_tiff(path):
    tifffile.imwrite(path, FRAMES, truncate=True)


def write_ser(path):
    header = b"LUCAM-RECORDER" + struct.pack("<7i", 0, 0, 0, 48, 32, 8, 12) + bytes(136)
    path.write_bytes(header + FRAMES.tobytes())


@pytest.mark.parametrize(
    ("extension", "write"), [("tif", write_truncated_tiff), ("ser", write_ser)]
)
def test_each_file_is_a_clip_with_all_its_frames(create_files, extension, write):
    names = [f"{label}/trial{number}.{extension}" for label in "ab" for number in (1, 2)]
    root = create_files(*names)
    for name in names:
        write(root / name)
    clips = read_manifest(root).clips
    assert [(clip.id, *clip.labels) for clip in clips] == [(name, name[0]) for name in names]
    frames = np.stack([frame for _, frame in read_frames(clips[0].path)])
    np.testing.assert_array_equal(frames[..., 0], FRAMES)
