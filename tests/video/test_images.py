"""TIFF stacks and directories with several image series."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from vidrift import read_manifest
from vidrift.errors import VideoError
from vidrift.video import read_frame_times, read_frames
from vidrift.video.image_series import select_frames

PAGES = np.random.default_rng(0).integers(0, 256, (6, 16, 24), np.uint8)
PAGES[:, 0, :4], PAGES[:, 1, :4] = 0, 255
COLOR_PAGES = np.stack([PAGES, PAGES[::-1], 255 - PAGES], axis=-1)


def read_pixels(path, **options):
    return np.array([rgb for _, rgb in read_frames(path, **options)])


def write_pillow_stack(path, pages=PAGES, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *others = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=others, **options)
    return path


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_every_page_of_a_stack_is_a_frame(tmp_path, compression):
    path = write_pillow_stack(tmp_path / "a.TIFF", COLOR_PAGES, compression=compression)
    assert np.array_equal(read_pixels(path), COLOR_PAGES)
    assert np.array_equal(read_pixels(path, every=4), COLOR_PAGES[::4])
    assert read_frame_times(path, frame_rate=2).tolist() == [0, 0.5, 1, 1.5, 2, 2.5, 3]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PAGES, {"bigtiff": True}),
        (PAGES, {"imagej": True, "metadata": {"axes": "TYX"}}),
        (PAGES, {"ome": True, "tile": (16, 16)}),
        (PAGES + np.uint16(7700), {"imagej": True, "truncate": True, "byteorder": ">"}),
        (PAGES - np.int16(100), {"compression": "zstd"}),
        (PAGES / 1000 + 293.15, {}),
        (255 - PAGES, {"photometric": "miniswhite"}),
    ],
    ids=["bigtiff", "imagej", "ome", "one-header", "signed", "float64", "inverted"],
)
def test_scientific_stack_layouts_give_the_same_frames(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.array_equal(read_pixels(tmp_path / "a.tif")[..., 1], PAGES)
    assert [clip.id for clip in read_manifest(tmp_path).clips] == ["a.tif"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_page_orientation_matches_pillow(tmp_path, orientation):
    path = write_pillow_stack(tmp_path / "a.tif", tiffinfo={274: orientation})
    (image := Image.fromarray(PAGES[0])).getexif()[274] = orientation
    assert np.array_equal(read_pixels(path)[0, ..., 0], ImageOps.exif_transpose(image))


def test_hyperstack_is_rejected_with_its_axes(tmp_path):
    values = PAGES.reshape(3, 2, 16, 24)
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(VideoError, match=r"axes TCYX of shape \(3, 2, 16, 24\); export one"):
        read_pixels(tmp_path / "a.tif")


def test_truncated_stack_yields_its_complete_pages_and_warns(tmp_path):
    path = write_pillow_stack(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.warns(UserWarning, match="truncated"):
        assert np.array_equal(read_pixels(path)[..., 0], PAGES[:3])


def test_stacks_are_clips_and_images_with_a_thumbnail_are_frames(tmp_path):
    stacks = [write_pillow_stack(tmp_path / f"a/trial{index}.tif") for index in (1, 2)]
    (tmp_path / "b/take").mkdir(parents=True)
    for index, page in enumerate(PAGES):
        with tifffile.TiffWriter(tmp_path / f"b/take/{index}.tif") as writer:
            writer.write(page)
            writer.write(page[::4, ::4], subfiletype=1)
    clip_ids = [clip.id for clip in read_manifest(tmp_path).clips]
    assert clip_ids == ["a/trial1.tif", "a/trial2.tif", "b/take"]
    assert read_manifest(stacks[0]).clips[0].path == str(stacks[0])
    assert np.array_equal(read_pixels(tmp_path / "b/take")[..., 0], PAGES)
    with pytest.raises(VideoError, match=r"trial1\.tif is a multi-page TIFF"):
        read_pixels(tmp_path / "a")


@pytest.mark.parametrize("extension", ["png", "webp"])
def test_animation_in_an_image_directory_is_rejected(tmp_path, extension):
    write_pillow_stack(tmp_path / f"1.{extension}")
    with pytest.raises(VideoError, match="is an animation"):
        read_pixels(tmp_path)


def make_names(*templates):
    return [template.format(index) for template in templates for index in range(1, 13)]


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        (make_names("img_{:05}.jpg"), make_names("flow_x_{:05}.jpg", "flow_y_{:05}.jpg")),
        (make_names("img_{:05}.jpg"), make_names("x_{:05}.jpg", "y_{:05}.jpg")),
        (make_names("{}.png"), make_names("{}_mask.png")),
        (make_names("{}.png"), ["3_mask.png", "cover.jpg"]),
        (make_names("mask_off_{}.png"), make_names("mask_off_{}Depth.png")),
        (make_names("frame{}.jpg"), ["background_01.png"]),
        (make_names("day1_{:02}.jpg", "day2_1{:02}.jpg"), []),
        (make_names("2024-05-01T12-00-{:02}.jpg", "2024-05-01T12-01-{:02}.jpg"), []),
        (["1_sit.jpg", "2_sit.jpg", "3_walk.jpg", "4_walk.jpg", "5_sit.png"], []),
        (["f1.rf.ab.jpg", "f2.rf.c7d.jpg", "f3.rf.9e.jpg"], []),
    ],
)
@given(st.randoms())
def test_frames_are_the_series_that_is_not_auxiliary(frames, others, random):
    names = frames + others
    random.shuffle(names)
    selected, ignored = select_frames("clip", names)
    assert selected == frames
    assert bool(ignored) == bool(others)


@pytest.mark.parametrize(
    ("templates", "pattern"),
    [
        (("left_{}.jpg", "right_{}.jpg"), "left_*.jpg"),
        (("flow_x_{}.jpg", "flow_y_{}.jpg"), "flow_x_*.jpg"),
        (("cam1_{}.jpg", "cam2_{}.jpg"), "cam1_*.jpg"),
        (("t{}_c1.tif", "t{}_c2.tif"), "t*_c1.tif"),
        (("clip_1_{}.jpg", "clip_2_{}.jpg"), "clip_1_*.jpg"),
        (("{}_0.png", "{}_1.png"), "*_0.png"),
        (("{}.jpg", "{}.png"), "*.jpg"),
    ],
)
def test_ambiguous_series_are_an_error_whose_pattern_resolves_it(templates, pattern):
    with pytest.raises(VideoError, match="2 image series") as error_info:
        select_frames("clip", make_names(*templates))
    assert f"`image_pattern={pattern!r}`" in error_info.value.reason
    assert select_frames("clip", make_names(*templates), pattern)[0] == make_names(templates[0])
