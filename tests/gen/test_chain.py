import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gen.chain import history, next_chunk, reconstructed_chunks
from gen.tiling import Tiling, arrange
from reelkit.errors import InputError
from reelkit.schema import Camera
from tests.factories import numbered, numbers


@given(latents=st.integers(2, 6), length=st.integers(1, 60))
def test_real_video_goes_through_the_autoencoder_in_whole_chunks_that_overlap_once(latents, length):
    frames = 4 * latents + 1
    chunks = list(reconstructed_chunks(np.copy, lambda wanted: numbered(0, wanted, size=8), range(length), frames))
    seen = [frame for _, frame, _ in numbers(np.concatenate([chunks[0][:1], *(chunk[1:] for chunk in chunks)]))]
    assert {len(chunk) for chunk in chunks} == {frames} and len(seen) <= length + frames - 1
    assert seen == [min(n, length - 1) for n in range(len(seen))] and seen[-1] == length - 1


def test_a_context_that_the_vae_would_cut_short_is_refused():
    with pytest.raises(InputError, match="1 or 5"):
        next_chunk(None, numbered(0, range(4)), "", 0, 1, None)


def test_real_history_is_taken_at_the_models_pace_or_not_at_all():
    assert history(10, 5, 1) == [6, 7, 8, 9, 10]
    assert history(10, 5, 1.25) == [5, 6, 8, 9, 10]
    assert history(3, 5, 1) == [3]


@pytest.mark.parametrize(("shape", "size"), [("grid", (432, 768)), ("row", (256, 768))])
def test_views_survive_tiling_in_their_order(shape, size):
    cameras = [Camera(f"observation.images.{name}", 256, 256) for name in ("eye_in_hand", "right", "left")]
    tiling = Tiling(arrange(cameras, shape), *size)
    frames = tiling.join({camera.key: numbered(n, [7], size=256) for n, camera in enumerate(cameras)})
    assert [numbers(view) for view in tiling.split(frames, cameras).values()] == [[(n, 7, 0)] for n in range(3)]
    assert [key for row in tiling.grid for key in row][:3] == [camera.key for camera in reversed(cameras)]
    assert shape == "row" or not frames[:, 216:, 384:].any()
