"""Playing actions, open loop, in the recorded scenes."""

import atexit
import json
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import h5py
import numpy as np

from benchmarks.robosuite.caching import cached, code_hash
from benchmarks.robosuite.environment import start_script
from benchmarks.robosuite.recordings import hdf5_files, recordings_key
from reelkit.hashing import digest
from reelkit.progress import track

REPLAY_CODE = "benchmarks/robosuite/scripts/simulator.py", "benchmarks/robosuite/replay.py"


@dataclass(frozen=True, eq=False)
class Demo:
    """What a robomimic file holds for playing one demonstration again."""

    env_args: dict
    model_file: str
    ep_meta: dict
    states: np.ndarray  # [T, MuJoCo's flattened state]; row t is from before action t
    actions: np.ndarray  # [T, 7]


def read_demos(path):
    """Return the demonstrations of a robomimic file, in the order of their numbers."""
    with h5py.File(path) as file:
        data = file["data"]
        env_args = json.loads(data.attrs["env_args"])
        groups = [data[f"demo_{number}"] for number in range(len(data))]
        return [
            Demo(
                env_args,
                group.attrs["model_file"],
                json.loads(group.attrs["ep_meta"]),
                group["states"][:],
                group["actions"][:],
            )
            for group in groups
        ]


class Simulator:
    """A process that runs scripts/simulator.py."""

    def __init__(self):
        self._process = start_script("simulator.py", stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def play(self, demo, actions):
        """Play actions, [T, 7], from the start of a demonstration. Return `solved`, and the `state` at the end."""
        scene = {"env_args": demo.env_args, "model_file": demo.model_file, "ep_meta": demo.ep_meta}
        request = scene | {"state": demo.states[0].tolist(), "actions": np.asarray(actions).tolist()}
        with suppress(BrokenPipeError):  # a process that has ended gives no answer either
            print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise SystemExit(f"the simulator ended with the status {self._process.wait()}: see its messages above")
        return json.loads(answer)

    def close(self):
        """End the process."""
        self._process.communicate()


@cache
def demos(part):
    """Return the part's demonstrations, in the order of the episodes of its dataset."""
    return [demo for path in hdf5_files(part) for demo in read_demos(path)]


def replayed(part, actions):
    """Return whether the task is solved after each array of actions, [T, 7], in the scene of the episode in its place.

    A scene whose actions are None is left out. Each of the others takes about half a second, once.
    """
    pairs = [(demo, rows) for demo, rows in zip(demos(part), actions, strict=True) if rows is not None]

    def play_all(path):
        outcomes = [_simulator().play(demo, rows)["solved"] for demo, rows in track(pairs, "replaying")]
        path.write_text(json.dumps(outcomes))

    played = digest([None if rows is None else np.asarray(rows).tolist() for rows in actions])
    key = digest(recordings_key(part), code_hash(*REPLAY_CODE))
    return json.loads(cached(f"replayed-{played}.json", key, play_all).read_text())


def reference_rows(part):
    """Return the outcomes to compare any labels with, by name: those of the true actions, and of a null row."""
    true = [demo.actions for demo in demos(part)]
    others = []
    for path in hdf5_files(part):
        same_task = [demo.actions for demo in read_demos(path)]
        others += same_task[1:] + same_task[:1]
    return {"true actions": replayed(part, true), "another scene's actions": replayed(part, others)}


@cache
def _simulator():
    simulator = Simulator()
    atexit.register(simulator.close)
    return simulator
