"""Playing labelled actions, open loop, in the scene that their video came from."""

from dataclasses import dataclass
from itertools import islice

from dreamreel.sandbox import ROBOT
from dreamreel.sandbox.expert import Expert
from dreamreel.sandbox.scene import Scene
from dreamreel.sandbox.simulator import Simulator
from reelkit.episode import Floats, Origin
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.progress import track


@dataclass(frozen=True)
class Replayed:
    """How many of a dataset's episodes solve their task when their actions are played."""

    episodes: int
    successes: int
    failed: list[int]  # episode numbers


def succeeds(actions: Floats, origin: Origin) -> bool:
    """Tell whether the task is solved after these actions, [T, 7], are played from where the episode began."""
    assert origin.scene is not None
    simulator = Simulator(Scene.numbered(origin.scene))
    # The expert does again what it did in the real episode, up to where these actions take over.
    expert_steps = origin.start_frame - origin.real_frames
    for action in islice(Expert(simulator, seed=origin.scene), expert_steps):
        simulator.step(action)
    for action in actions:
        simulator.step(action)
    return simulator.solved


def replay(dataset: Dataset) -> Replayed:
    """Play each episode's actions in its own scene. Raises InputError for a dataset that is not from the sandbox."""
    if dataset.template.robot != ROBOT or any(episode.origin.scene is None for episode in dataset.episodes):
        raise InputError(
            f"{dataset.location} does not say which sandbox scenes it came from\n"
            "  replay takes a dataset from `dreamreel sandbox record`, or one that dreamreel made from such a dataset"
        )
    failed = []
    for number, episode in track(dataset.numbered.items(), "replaying"):
        if not succeeds(episode.action, episode.origin):
            failed.append(number)
    return Replayed(episodes=len(dataset.episodes), successes=len(dataset.episodes) - len(failed), failed=failed)
