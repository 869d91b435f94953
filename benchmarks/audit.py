"""How often the audit passes right data, and how often it fails wrong data, for pilots of several sizes.

Each trial continues real episodes with their own true rows, from start frames spread as a run spreads them, and then
spoils the rows in one way. Choose settings with --tuning, never without.
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks import PUBLIC_DATA
from dreamreel import sandbox
from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.batch import origin_in
from reelkit.episode import Episode
from reelkit.lerobot.reader import open_dataset
from reelkit.schema import names_of
from reelkit.text import text_table

ENTRIES = 2, 12, 48
LATEST_START = 0.75  # of an episode
SHORT_SECONDS = 3.25  # two chunks of the sandbox's model
FIRST_TUNING_SEED = 1000


class Robot:
    """A real dataset, and which of its action dimensions move the arm, work the gripper or only tremble."""

    def __init__(self, real, arm, gripper, tremor):
        self.real = real
        names = names_of(real.schema.action)
        self.arm = [dim for dim, name in enumerate(names) if name.startswith(arm)]
        self.gripper = [dim for dim, name in enumerate(names) if name.startswith(gripper)]
        self.tremor = [dim for dim, name in enumerate(names) if name.startswith(tremor)]


def part_of(dataset, positions):
    """Return those episodes as a dataset of their own."""
    return replace(
        dataset,
        episodes=[dataset.episodes[position] for position in positions],
        numbers=[dataset.numbers[position] for position in positions],
    )


def robots(tuning):
    """Return the robots to test on, by name."""
    episodes = sandbox.recorded(60, sandbox.TUNING_LAYOUTS) if tuning else sandbox.recorded(100, sandbox.TEST_LAYOUTS)
    g1 = open_dataset(PUBLIC_DATA / "g1-real-v21-small")
    right_arm = "kRightShoulder", "kRightElbow", "kRightWrist"
    return {
        "sandbox": Robot(open_dataset(episodes), ("dx", "dy", "dz"), "gripper", ("drx", "dry")),
        "G1": Robot(part_of(g1, range(0, 37, 2)) if tuning else g1, right_arm, "kRightHand", "kLeft"),
    }


def continuations(real, count, rng):
    """Return the ends of `count` real episodes from random start frames, marked as synthetic and without video."""
    order = rng.permutation(real.numbers)
    episodes = []
    for entry in range(count):
        number = int(order[entry % len(order)])
        source = real.episode(number)
        start = int(rng.uniform(0, LATEST_START) * len(source))
        origin = origin_in(real, number, start, entry)
        episodes.append(Episode(source.task, source.state[start:], source.action[start:], {}, origin))
    return episodes


def with_action(episode, dimensions, change):
    """Return the episode with `change` applied to these action dimensions."""
    action = episode.action.copy()
    action[:, dimensions] = change(action[:, dimensions])
    return replace(episode, action=action)


def changes(robot, rng):
    """Return each way to change an episode, by name: first those that must pass, then those that must fail."""
    gripper = robot.real.action[:, robot.gripper]
    both_ends = gripper.min(axis=0) + gripper.max(axis=0)
    short = round(SHORT_SECONDS * robot.real.schema.fps)

    def unseen(values):
        return values.mean(axis=0) + 0.2 * values.std(axis=0) * rng.normal(size=values.shape)

    def scaled(gain):
        return lambda episode: with_action(episode, robot.arm, lambda values: gain * values)

    return {
        "true": lambda episode: episode,
        "true, short": lambda episode: replace(episode, state=episode.state[:short], action=episode.action[:short]),
        "tremor unseen": lambda episode: with_action(episode, robot.tremor, unseen),
        "0.8x": scaled(0.8),
        "1.25x": scaled(1.25),
        "0.2x": scaled(0.2),
        "zero state": lambda episode: replace(episode, state=np.zeros_like(episode.state)),
        "inverted gripper": lambda episode: with_action(episode, robot.gripper, lambda values: both_ends - values),
    }


def trial(robot, count, seed):
    """Return whether the audit passed, for each change."""
    rng = np.random.default_rng([seed, count])
    real = robot.real
    episodes = continuations(real, count, rng)
    passed = {
        name: audit_episodes([change(episode) for episode in episodes], real.schema, real).passed
        for name, change in changes(robot, rng).items()
    }
    # As from start pictures: the audit sees neither the episodes that are continued nor where they began.
    known, new = np.array_split(rng.permutation(len(real.episodes)), 2)
    reference = part_of(real, sorted(known))
    origin = origin_in(reference, None, 0, seed)
    fresh = [replace(episode, origin=origin) for episode in continuations(part_of(real, sorted(new)), count, rng)]
    return passed | {"true, new scenes": audit_episodes(fresh, reference.schema, reference).passed}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="other seeds, other sandbox layouts, half of the G1 data")
    parser.add_argument("--seeds", type=int, default=50)
    options = parser.parse_args()
    first_seed = FIRST_TUNING_SEED if options.tuning else 0
    columns = {}
    for name, robot in robots(options.tuning).items():
        for count in ENTRIES:
            trials = [trial(robot, count, first_seed + seed) for seed in range(options.seeds)]
            columns[f"{name}, {count}"] = {change: sum(passed[change] for passed in trials) for change in trials[0]}
    rows = [(change, *(column[change] for column in columns.values())) for change in next(iter(columns.values()))]
    print(text_table((f"audits passed, of {options.seeds}", *columns), rows))


if __name__ == "__main__":
    main()
