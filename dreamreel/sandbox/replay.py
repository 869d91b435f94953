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
    episodes: int
    successes: int
    failed: list[int]  # episode numbers


def succeeds(actions: Floats, origin: Origin) -> bool:
    """Whether the task is solved once the last action has been played."""
    assert origin.scene is not None
    simulator = Simulator(Scene.numbered(origin.scene))
    # The expert does again what it did in the real episode, up to where these actions take over.
    for action in islice(Expert(simulator, origin.scene), origin.start_frame - origin.real_frames):
        simulator.step(action)
    for action in actions:
        simulator.step(action)
    return simulator.solved


def replay(dataset: Dataset) -> Replayed:
    if dataset.template.robot != ROBOT or any(episode.origin.scene is None for episode in dataset.episodes):
        raise InputError(
            f"{dataset.location} does not say which sandbox scenes it came from\n"
            "  replay takes a dataset from `dreamreel sandbox record`, or one that dreamreel made from such a dataset"
        )
    numbered = list(zip(dataset.numbers, dataset.episodes, strict=True))
    failed = [
        number for number, episode in track(numbered, "replaying") if not succeeds(episode.action, episode.origin)
    ]
    return Replayed(len(numbered), len(numbered) - len(failed), failed)
