"""What the benchmarks that judge by replay share."""

import argparse

from joblib import Parallel, delayed

from dreamreel import sandbox
from dreamreel.report.statistics import wilson
from dreamreel.sandbox.replay import succeeds
from reelkit.lerobot.reader import open_dataset


def layouts(description, more=lambda parser: None):
    """The command line, and the real episodes that it asks for. Choose settings with --tuning, never without."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tuning", action="store_true", help="200 tuning layouts in place of the 500 test layouts")
    parser.add_argument("--layouts", type=int, help="only the first few")
    more(parser)
    options = parser.parse_args()
    count, seed = (200, sandbox.TUNING_LAYOUTS) if options.tuning else (500, sandbox.TEST_LAYOUTS)
    options.layouts = options.layouts or count
    return options, open_dataset(sandbox.recorded(count, seed))


def replayed(actions, episodes):
    return Parallel(n_jobs=-1)(delayed(succeeds)(a, e.origin) for a, e in zip(actions, episodes, strict=True))


def rate(outcomes):
    if not len(outcomes):
        return "none"
    low, high = wilson((sum(outcomes), len(outcomes)))
    return f"{sum(outcomes)}/{len(outcomes)} = {sum(outcomes) / len(outcomes):.1%} ({low:.1%} to {high:.1%})"
