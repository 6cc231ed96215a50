import numpy as np
import pytest
from PIL import Image

from tests.video.helpers import (
    EVERY_FRAME,
    SQUASH_48,
    collect_start_indices,
    make_job,
)
from tests.video.make_videos import decode_frame_index, render_frame
from vidrift.errors import VideoError
from vidrift.video import read_frames


def test_image_directory_is_read_in_natural_sort_order(tmp_path, pool):
    for index in range(12):
        Image.fromarray(render_frame(index)).save(tmp_path / f"frame{index + 1}.PNG")
    Image.fromarray(render_frame(99)).save(tmp_path / "cover.jpg")
    (tmp_path / "._frame1.PNG").write_bytes(b"resource fork")
    (tmp_path / "notes1.txt").write_text("take 1")
    assert [(t, decode_frame_index(rgb)) for t, rgb in read_frames(tmp_path)] == [
        (index / 25, index) for index in range(12)
    ]
    events = list(pool.decode([make_job(tmp_path)], EVERY_FRAME, SQUASH_48))
    assert (collect_start_indices(events), events[-1].decoder) == (list(range(12)), "images")
    (tmp_path / "frame3.PNG").write_bytes(b"broken")
    with pytest.raises(VideoError, match=r"frame3\.PNG"):
        list(read_frames(tmp_path))


def test_exif_orientation_is_applied_and_16_bit_images_are_scaled(tmp_path):
    rotated = Image.fromarray(np.rot90(render_frame(1)))
    exif = rotated.getexif()
    exif[0x0112] = 6
    rotated.save(tmp_path / "1.jpg", exif=exif)
    Image.fromarray(np.full((144, 192), 0x8000, np.uint16)).save(tmp_path / "2.png")
    first, second = (rgb for _, rgb in read_frames(tmp_path))
    assert decode_frame_index(first) == 1
    assert (second == 128).all()
