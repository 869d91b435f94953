"""The chain loop itself, in one process."""

from dataclasses import replace

import numpy as np
import pytest

from dreamreel.config import RunConfig
from dreamreel.locations import find_card, find_dataset
from dreamreel.run.driver import run
from dreamreel.run.local import LocalRun
from reelkit.errors import WorkError
from tests.factories import numbered, numbers

LEFT = "observation.images.left"


def counting(contexts):
    """A model that draws each frame's number, counted on from its context. The real start frame is number 0."""

    class Counter:
        def __init__(self, card, *_):
            self.frames = card.frames

        def generate(self, context, prompt, seed):
            contexts.append([frame for _, frame, _ in numbers(context[:, :, :64])] if contexts else [0])
            return np.tile(numbered(0, contexts[-1][0] + np.arange(self.frames)), (1, 1, 3, 1))

    return Counter


@pytest.mark.parametrize(
    ("frames", "context", "length", "later_contexts"),
    [
        (9, 1, 25, [[8], [16]]),
        (9, 5, 17, [[4, 5, 6, 7, 8], [8, 9, 10, 11, 12]]),
        (93, 1, 277, [[92], [184]]),
        (93, 5, 269, [[88, 89, 90, 91, 92], [176, 177, 178, 179, 180]]),
    ],
)
def test_each_chunk_sees_only_the_last_frames_and_the_overlap_appears_once(
    real, tmp_path, frames, context, length, later_contexts
):
    (tmp_path / "model.yaml").write_bytes(replace(find_card("sandbox"), frames=frames).to_yaml())
    contexts = []
    config = RunConfig(dataset=real, model=str(tmp_path), chunks=3, context=context, gates=False)
    video = LocalRun(config, counting(contexts)).rollout(episode=0).views()[LEFT]
    assert [frame for _, frame, _ in numbers(video[1:])] == list(range(1, length))
    assert contexts[1:] == later_contexts


def test_a_notebook_gets_the_episode_that_a_run_exports_with_no_ray_and_no_files(config, tmp_path, monkeypatch):
    config = replace(config, entries=1, chunks=6, stop="done", gates=True, force=True)
    (exported,) = find_dataset(run(config).dataset).episodes
    monkeypatch.setattr("dreamreel.cluster.pool.ray", None)
    local = LocalRun(replace(config, out=str(tmp_path / "unused")))
    episode = local.rollout(exported.origin.episode, exported.origin.start_frame, exported.origin.seed)
    assert np.array_equal(episode.action.astype(np.float32), exported.action)
    assert np.array_equal(episode.views()[LEFT], exported.views()[LEFT])
    assert episode.origin == replace(exported.origin, entry=None) and not (tmp_path / "unused").exists()


def test_a_rejection_gives_the_gates_sentence_and_tolerance_lifts_it(real):
    class Darker:
        def __init__(self, card, *_):
            self.frames = card.frames

        def reconstruct(self, frames):
            return frames

        def generate(self, context, prompt, seed):
            return (context.repeat(self.frames, 0) * np.linspace(1, 0.5, self.frames)[:, None, None, None]).astype("u1")

    config = RunConfig(dataset=real, chunks=1, retries=0)
    with pytest.raises(WorkError, match=r"the gate `colour`.*\n  The colours have drifted"):
        LocalRun(config, Darker).rollout(episode=0)
    assert len(LocalRun(replace(config, tolerance=1000), Darker).rollout(episode=0)) == 33
