"""What the driver prepares from the real dataset for the workers, which never open that dataset themselves."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from dreamreel.run.entries import Entry, new_scene_of, start_of
from dreamreel.run.jobs import Job, LabelVideo
from dreamreel.run.media import dump_episode_videos, dump_npz, dump_scene
from dreamreel.run.plan import Plan
from dreamreel.simulators.scene import scene_of
from gen.progress import reference_frames
from reelkit.lerobot.reader import Dataset
from reelkit.storage.store import Store


class Inputs:
    """Files that are uploaded when a job first needs them, and again if they turn out to be damaged."""

    def __init__(
        self, store: Store, folder: str, makers: Mapping[str, Callable[[], bytes]], real: Dataset | None = None
    ) -> None:
        """`makers` has a function for each key. All keys are in `folder`. `real` has the start states of rollouts."""
        self.store = store
        self.makers = dict(makers)
        self.real = real
        self._uploaded = self.makers.keys() & store.sizes(folder).keys()

    def upload(self, keys: Iterable[str]) -> None:
        """Upload those of these keys that are the driver's to make, unless they are in the store."""
        for key in keys:
            if key in self.makers and key not in self._uploaded:
                self.store.write(key, self.makers[key]())
                self._uploaded.add(key)

    def invalidate(self, key: str) -> None:
        self._uploaded.discard(key)

    def prepare(self, job: Job[Any]) -> Job[Any]:
        """Upload what a job reads, and return it with the known start state of its real episode, if it has one."""
        self.upload(job.inputs)
        if isinstance(job, LabelVideo) and job.real_start:
            assert self.real
            episode, frame = job.real_start
            return replace(job, start_state=tuple(self.real.episode(episode).state[frame].tolist()))
        return job


def start_file(plan: Plan, entry: Entry) -> bytes:
    return dump_npz(start_of(entry, plan.dataset, plan.card, plan.config.context))


def _real_scene_file(plan: Plan, number: int) -> bytes:
    episode = plan.dataset.episode(number)
    return dump_scene(scene_of(number, episode, plan.dataset), episode.action)


def _new_scene_file(plan: Plan, entry: Entry) -> bytes:
    return dump_scene(new_scene_of(entry), true_actions=plan.dataset.action[:0])


def run_inputs(plan: Plan) -> Inputs:
    """Return a run's inputs: each entry's start, the episodes that calibrate the gates, reference frames and scenes."""
    manifest = plan.manifest
    dataset = plan.dataset
    makers: dict[str, Callable[[], bytes]] = {
        manifest.references_key: lambda: dump_npz(reference_frames(dataset.episodes, plan.card.tiling))
    }
    for entry in manifest.entries:
        makers[manifest.start_key(entry)] = partial(start_file, plan, entry)
    for number in manifest.calibration_episodes:
        makers[manifest.real_key(number)] = partial(dump_episode_videos, dataset.episode(number), dataset.template)
    for number, scene_id in plan.real_scene_ids.items():
        makers[manifest.scene_key(scene_id)] = partial(_real_scene_file, plan, number)
    for entry in manifest.entries:
        if entry.scene and entry.scene_id:
            makers[manifest.scene_key(entry.scene_id)] = partial(_new_scene_file, plan, entry)
    return Inputs(plan.store, manifest.rollouts, makers, dataset)
