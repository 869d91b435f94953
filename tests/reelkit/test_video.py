import io

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reelkit.video.clips import Clip, Joined, VideoFile
from reelkit.video.encoding import Encoding, encode
from reelkit.video.muxer import Mp4Muxer, pack, to_mp4
from tests.factories import numbered, numbers


def foreign(frames, codec="libx264", matrix=None, full_range=False, **options):
    """As other tools write video: long groups of pictures, B-frames, any colour tags."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(codec, 30, options=options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "yuv420p"
        colour = {}
        if matrix:
            stream.codec_context.colorspace = {"ITU601": 6, "ITU709": 1}[matrix]
            stream.codec_context.color_range = 1 + full_range
            colour = {"dst_colorspace": matrix, "dst_color_range": 1 + full_range}
        for picture in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture).reformat(format="yuv420p", **colour)))
        container.mux(stream.encode())
    return Clip.of(file.getvalue(), len(frames))


FRAMES = numbered(1, range(60))
CLIPS = {
    "ours": Clip.of(encode(FRAMES, 20, Encoding()), 60),
    "av1": Clip.of(encode(FRAMES, 20, Encoding("av1", crf=30)), 60),
    "b-frames": foreign(FRAMES, g="25", bf="3", sc_threshold="0", b_strategy="0"),
    "hevc": foreign(FRAMES, "libx265", g="25", **{"x265-params": "log-level=error"}),
    "mpeg4": foreign(FRAMES, "mpeg4", g="12", bf="2"),
}


@pytest.mark.parametrize("kind", CLIPS)
@given(wanted=st.lists(st.integers(0, 59), min_size=1, max_size=8).map(sorted))
def test_seeking_gives_exactly_the_frames_asked_for(kind, wanted):
    assert numbers(CLIPS[kind].read(wanted)) == [(1, frame, 0) for frame in wanted]


@pytest.mark.parametrize("kind", CLIPS)
@pytest.mark.parametrize("cut", [0, 1, 26, 60])
def test_a_join_has_no_doubled_or_missing_frame(kind, cut):
    encoding = Encoding({"av1": "av1", "hevc": "hevc"}.get(kind, "h264"), crf=24)
    second = Clip.of(encode(numbered(2, range(7)), 20, encoding), 7)
    joined = Clip.of(to_mp4(pack(Joined(CLIPS[kind], cut, second), 20, encoding), 20), cut + 7)
    expected = [(1, frame, 0) for frame in range(cut)] + [(2, frame, 0) for frame in range(7)]
    assert numbers(joined.read()) == expected
    assert numbers(joined.read([cut + 3])) == [expected[cut + 3]]


GRAIN = np.random.default_rng(0).integers(256, size=(11, 64, 64, 3), dtype=np.uint8)


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_clips_that_can_be_copied_join_without_loss(codec):
    second = Clip.of(encode(GRAIN, 20, Encoding(codec)), 11)
    first = foreign(GRAIN, "libsvtav1", g="2", crf="30") if codec == "av1" else second
    joined = Clip.of(to_mp4(pack(Joined(first, 7, second), 20, Encoding(codec)), 20), 18)
    assert np.array_equal(joined.read(), np.concatenate([first.read()[:7], second.read()]))


def test_a_join_of_unlike_h264_does_not_spoil_its_neighbours_in_a_file():
    first, second = (Clip.of(encode(FRAMES[:8], 20, Encoding(crf=crf)), 8) for crf in (30, 18))
    joined = Clip.of(to_mp4(pack(Joined(first, 4, second), 20, Encoding(crf=30)), 20), 12)
    assert [frame for _, frame, _ in numbers(joined.read())] == [*range(4), *range(8)]
    assert pack(joined, 20, Encoding()).stream_signature != pack(first, 20, Encoding()).stream_signature


def test_copied_b_frames_keep_their_order_at_a_new_rate():
    packed = pack(CLIPS["b-frames"], 20, Encoding())
    muxer = Mp4Muxer(packed, 20)
    muxer.append(packed)
    muxer.append(packed)
    file = VideoFile("twice", muxer.finish())
    assert packed.delay and file.index.fps == 20 and file.index.pts[0] == 0
    assert np.array_equal(file.decode(range(58, 63)), CLIPS["b-frames"].read()[[58, 59, 0, 1, 2]])


COLOURS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [240, 240, 240]], np.uint8)
BARS = np.tile(COLOURS.repeat(16, axis=0), (2, 64, 1, 1))


@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
@pytest.mark.parametrize("full_range", [False, True])
def test_colour_tags_are_honoured(matrix, full_range):
    assert (
        np.abs(foreign(BARS, matrix=matrix, full_range=full_range).read()[0, 32, 8::16] - COLOURS.astype(int)).max()
        <= 4
    )


def test_encoding_again_and_again_does_not_darken():
    frames = BARS
    for _ in range(5):
        frames = Clip.of(encode(frames, 20, Encoding()), 2).read()
    assert abs((frames[0, 32, 8::16] - COLOURS.astype(int)).mean()) < 1.5


@pytest.mark.parametrize("size", [(180, 320), (360, 640)])
def test_sizes_are_never_rounded(size):
    assert Clip.of(encode(np.zeros((1, *size, 3), np.uint8), 20, Encoding()), 1).read().shape == (1, *size, 3)


@pytest.mark.parametrize("codec", ["h264", "av1", "hevc"])
def test_odd_sizes_are_kept(codec):
    frames = numbered(1, range(5))[:, :63, :61]
    decoded = Clip.of(encode(frames, 20, Encoding(codec)), 5).read()
    assert decoded.shape == frames.shape and np.abs(decoded.astype(int) - frames).mean() < 2
