import av

from tests.video.make_videos import decode_frame_index


def test_write_video_encodes_h264_at_the_given_frame_rate(counter_video):
    with av.open(counter_video) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.average_rate) == ("h264", 25)
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
    assert [decode_frame_index(rgb) for rgb in frames] == list(range(250))
