"""CPU seconds for each episode that `dreamreel verify` plays in robosuite, beside a bare loop over robosuite.

Both play the true actions of the bed's tuning scenes. The time is that of the simulators' processes and of this one.
It is a slope over two sizes, so it leaves out starting them.
"""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.robosuite import dataset
from benchmarks.robosuite.environment import robosuite_python
from benchmarks.robosuite.replay import Simulator, demos
from dreamreel.curate.convert import convert
from dreamreel.curate.verify import verify

PART = "tuning"
SIZES = 4, 24  # episodes, half of each task


def cpu_seconds():
    """Return the CPU time of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def bare_loop(numbers, _):
    simulator = Simulator()
    solved = [simulator.play(demos(PART)[number], demos(PART)[number].actions)["solved"] for number in numbers]
    simulator.close()
    return sum(solved)


def ours(_, location):
    return verify(location, location, "robosuite", robosuite_python()).successes


def main():
    os.environ["MUJOCO_GL"] = "osmesa"
    real = dataset(PART)
    second_task = len(real.episodes) // 2
    seconds = {bare_loop: [], ours: []}
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            numbers = [first + number for first in (0, second_task) for number in range(size // 2)]
            location = convert(real.location, Path(folder, str(size)), episodes=",".join(map(str, numbers)))
            for play, times in seconds.items():
                started = cpu_seconds()
                assert play(numbers, location) == size
                times.append(cpu_seconds() - started)
    slopes = {play.__name__: (large - small) / (SIZES[1] - SIZES[0]) for play, (small, large) in seconds.items()}
    print(json.dumps(slopes | {"ratio": slopes["ours"] / slopes["bare_loop"]}, indent=2))


if __name__ == "__main__":
    main()
