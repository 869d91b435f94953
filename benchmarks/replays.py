"""What the benchmarks that judge by replay share."""

import argparse

from joblib import Parallel, delayed

from dreamreel import sandbox
from dreamreel.report.statistics import wilson
from dreamreel.sandbox.replay import succeeds
from reelkit.lerobot.reader import open_dataset

TUNING_SCENES = 200
TEST_SCENES = 500


def layouts(description, more=lambda parser: None):
    """Return the command line's options, and the sandbox dataset that they ask for. `more(parser)` adds options.

    Choose settings with --tuning, never without.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tuning", action="store_true", help="200 tuning layouts in place of the 500 test layouts")
    parser.add_argument("--layouts", type=int, help="only the first few")
    more(parser)
    options = parser.parse_args()
    count = TUNING_SCENES if options.tuning else TEST_SCENES
    seed = sandbox.TUNING_LAYOUTS if options.tuning else sandbox.TEST_LAYOUTS
    options.layouts = options.layouts or count
    return options, open_dataset(sandbox.recorded(count, seed))


def replayed(actions, episodes):
    """Return whether each array of actions solves the task in the scene of its episode."""
    pairs = zip(actions, episodes, strict=True)
    return Parallel(n_jobs=-1)(delayed(succeeds)(labels, episode.origin) for labels, episode in pairs)


def rate(outcomes):
    """Return the share of successes as text, with its 95% Wilson interval."""
    if not len(outcomes):
        return "none"
    low, high = wilson((sum(outcomes), len(outcomes)))
    return f"{sum(outcomes)}/{len(outcomes)} = {sum(outcomes) / len(outcomes):.1%} ({low:.1%} to {high:.1%})"
