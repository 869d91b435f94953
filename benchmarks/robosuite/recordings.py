"""The expert's demonstrations, in three parts that share no scene: `training`, `tuning` and `test`."""

import sys
from functools import partial

from benchmarks.robosuite.caching import cached, code_hash
from benchmarks.robosuite.environment import start_script
from dreamreel.curate.convert import convert
from reelkit.hashing import digest
from reelkit.lerobot.reader import open_dataset
from reelkit.progress import log

TASKS = "Lift", "Door"
EPISODES_PER_TASK = {"training": 85, "tuning": 20, "test": 60}
FIRST_SCENE = {"training": 0, "tuning": 1_000_000, "test": 2_000_000}
RECORDING_CODE = "benchmarks/robosuite/scripts/record.py", "benchmarks/robosuite/scripts/expert.py"

STATE = "robot0_joint_pos,robot0_gripper_qpos[0],zeros[8]"  # the heldout schema, as the sandbox has it
CONVERSION_CODE = "dreamreel/curate/convert.py", "reelkit/robomimic/*.py", "reelkit/video/encoding.py"


def recordings_key(part):
    """Return a hash of all that decides the recordings of a part."""
    return digest(code_hash(*RECORDING_CODE), TASKS, EPISODES_PER_TASK[part], FIRST_SCENE[part])


def hdf5_files(part):
    """Return the part's robomimic files, one for each task. They are recorded the first time, at 1 s an episode."""
    return [cached(f"{part}-{task}.hdf5", recordings_key(part), partial(_record, part, task)) for task in TASKS]


def dataset(part):
    """Return the part as a LeRobot dataset. Its episodes are in the order of `hdf5_files`."""
    key = digest(recordings_key(part), code_hash(*CONVERSION_CODE), STATE)
    return open_dataset(cached(part, key, lambda out: convert(hdf5_files(part), out, state=STATE)))


def _record(part, task, path):
    log.info(f"recording {EPISODES_PER_TASK[part]} {part} episodes of {task}, once")
    options = "--episodes", EPISODES_PER_TASK[part], "--first-scene", FIRST_SCENE[part]
    if status := start_script("record.py", task, path, *options, stdout=sys.stderr).wait():
        raise SystemExit(f"recording {task} ended with the status {status}: see its messages above")
