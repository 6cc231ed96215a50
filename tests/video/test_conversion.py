import struct
from pathlib import Path

import numpy as np
import pytest

from tests.video.helpers import (
    EVERY_FRAME,
    SQUASH_48,
    collect_start_indices,
    encode_video,
    make_job,
    read_frame_indices,
)
from tests.video.make_videos import decode_frame_index, render_frame, run_ffmpeg
from vidrift.video import read_frames

X264 = "-c:v libx264 -crf 4 -pix_fmt yuv420p"
COLORS = np.array([[200, 30, 30], [30, 180, 60], [40, 60, 190], [20, 20, 20], [128, 128, 128]])


def render_color_bars(colors):
    return np.asarray(colors)[None].repeat(32, axis=0).repeat(32, axis=1)


def read_bar_colors(path):
    return next(read_frames(path))[1][16, 16::32].astype(int)


@pytest.mark.parametrize("color_range", ["tv", "pc"])
@pytest.mark.parametrize("matrix", ["smpte170m", "bt709"])
@pytest.mark.parametrize("codec", [X264, "-c:v libvpx-vp9 -lossless 1 -pix_fmt yuv420p"])
def test_conversion_uses_the_tagged_color_matrix_and_range(tmp_path, codec, matrix, color_range):
    options = (
        f"-vf scale=out_color_matrix={matrix}:out_range={color_range} {codec} "
        f"-colorspace {matrix} -color_range {color_range}"
    )
    path = encode_video(
        tmp_path / "bars.mkv", [render_color_bars(COLORS).astype(np.uint8)] * 3, options
    )
    assert np.abs(read_bar_colors(path) - COLORS).max() <= 4


def encode_pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(nits):
    luminance = nits @ [0.2627, 0.6780, 0.0593] / 1000
    scene = nits / 1000 * luminance[:, None] ** (-0.2 / 1.2)
    log_segment = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), log_segment)


@pytest.mark.parametrize(
    ("transfer", "encode_signal"), [("smpte2084", encode_pq), ("arib-std-b67", encode_hlg)]
)
def test_tone_mapping_preserves_sdr_colors_and_highlight_contrast(
    tmp_path, transfer, encode_signal
):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    colors = np.array([[190, 90, 80], [90, 170, 100], [90, 100, 190], [20] * 3, [128] * 3])
    nits = np.vstack([203 * (colors / 255) ** 2.4 @ np.transpose(to_bt2020), [203] * 3, [900] * 3])
    options = (
        "-vf scale=out_color_matrix=bt2020 -c:v libx264 -crf 1 -pix_fmt yuv420p10le "
        f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}"
    )
    frame = render_color_bars(np.round(255 * encode_signal(nits))).astype(np.uint8)
    actual = read_bar_colors(encode_video(tmp_path / "hdr.mp4", [frame] * 3, options))
    assert np.abs(actual[:5] - colors).max() <= 9
    assert 220 < actual[5].mean() < actual[6].mean() - 8


MATRICES = [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)]
MATRICES += [(0, b, c, 0) for b in (1, -1) for c in (1, -1)]


@pytest.mark.parametrize("matrix", MATRICES, ids=str)
def test_display_matrix_rotations_and_flips_are_applied(counter_video, tmp_path, pool, matrix):
    a, b, c, d = matrix
    data = bytearray(Path(counter_video).read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *(v << 16 for v in (a, b, 0, c, d)))
    path = tmp_path / "rotated.mp4"
    path.write_bytes(data)
    original = next(read_frames(counter_video))[1]
    y, x = np.indices(original.shape[:2])
    output_x, output_y = a * x + c * y, b * x + d * y  # ISO/IEC 14496-12, 6.2.2
    expected = np.zeros((np.ptp(output_y) + 1, np.ptp(output_x) + 1, 3), np.uint8)
    expected[output_y - output_y.min(), output_x - output_x.min()] = original
    assert np.array_equal(next(read_frames(path))[1], expected)
    info = pool.probe([path])[0]
    assert (info.height, info.width) == expected.shape[:2]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("top.MTS", f"-vf interlace=tff:lowpass=0 {X264} -flags +ildct+ilme -f mpegts"),
        ("bottom.mp4", f"-vf interlace=bff:lowpass=0 {X264} -flags +ildct+ilme"),
        ("dvd.mpg", "-vf interlace=tff:lowpass=0 -c:v mpeg2video -q:v 2 -flags +ildct+ilme"),
    ],
)
def test_deinterlacing_returns_the_first_field(tmp_path, name, options):
    fields = [render_frame(index * 7) for index in range(20)]
    frames = [rgb for _, rgb in read_frames(encode_video(tmp_path / name, fields, options, fps=50))]
    assert [decode_frame_index(rgb) for rgb in frames] == list(range(0, 140, 14))
    assert np.abs(np.diff(frames[3][76:116].astype(int), axis=0)).max() < 40


@pytest.mark.parametrize("container", ["ts", "mp4", "mkv"])
def test_resolution_change_preserves_the_output_size_and_crop(tmp_path, pool, container):
    sizes = ["192:144", "384:288", "96:144,setsar=2"]
    segment_paths = [
        encode_video(
            tmp_path / f"{k}.ts",
            map(render_frame, range(80 * k, 80 * k + 80)),
            f"-vf scale={size} {X264} -preset ultrafast -g 20",
        )
        for k, size in enumerate(sizes)
    ]
    (tmp_path / "joined.ts").write_bytes(
        b"".join(segment_path.read_bytes() for segment_path in segment_paths)
    )
    path = tmp_path / f"changing.{container}"
    run_ffmpeg("-i", tmp_path / "joined.ts", "-c", "copy", path)
    assert {rgb.shape for _, rgb in read_frames(path)} == {(144, 192, 3)}
    assert read_frame_indices(path, every=110, crop=(0, 0, 192, 144)) == [0, 110, 220]
    events = list(pool.decode([make_job(path)], EVERY_FRAME, SQUASH_48))
    assert (collect_start_indices(events), events[-1].decoder) == (list(range(240)), "pyav")
