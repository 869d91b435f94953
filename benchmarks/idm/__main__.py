"""The IDM beside one that reads appearance only, on the same data, in scenes that neither has seen.

Each training and its figures are cached under the code that made them, so the table can be finished in several goes.
"""

import argparse
import json
from functools import partial

import numpy as np
import torch

from benchmarks.idm import beds
from benchmarks.idm.designs import IDM_CODE, appearance_only, fused, trained
from benchmarks.idm.generated import GENERATING_CODE
from benchmarks.robosuite.caching import code_hash
from reelkit.text import text_table

SEEDS = 3
TABLE = {"varied": beds.varied, "few": beds.few, "robosuite": beds.in_robosuite, "g1": beds.g1}
CURVE = {f"varied-{count}": partial(beds.varied, episodes=count) for count in beds.CURVE_EPISODES}
MEASURING_CODE = *IDM_CODE, *GENERATING_CODE, "idm/appearance_only.py", "idm/evaluate.py", "benchmarks/idm/beds.py"


def figures(design, training, seed, part, may_train):
    """Return the figures of one IDM by name, or None if it is not trained yet and may not be."""
    result = trained(design, training.dataset, may_train, seed=seed, **training.settings)
    if result is None:
        return None
    path = result.folder / f"figures-{part}-{code_hash(*MEASURING_CODE)}.json"
    if not path.exists():
        path.write_text(json.dumps(training.measure(result.load(training.dataset.schema))))
    return json.loads(path.read_text()) | {"CPU seconds to train": result.cpu_seconds}


def by_measure(design, folds, seeds, part, may_train):
    """Return each measure's values: one for each seed whose folds are all trained, as the mean over those folds."""
    values = {}
    for seed in range(seeds):
        by_fold = [figures(design, training, seed, part, may_train) for training in folds]
        if all(by_fold):
            for name in by_fold[0]:
                values.setdefault(name, []).append(np.mean([each[name] for each in by_fold]))
    return values


def summary(values):
    """Return the mean over training seeds as text, with the lowest and the highest."""
    if not values:
        return "not measured"
    if len(values) == 1:
        return f"{values[0]:.4g} (1 seed)"
    return f"{np.mean(values):.4g} ({min(values):.4g} to {max(values):.4g}, {len(values)} seeds)"


def bed_rows(name, designs, options):
    """Return the table's rows for one test bed."""
    bed = (TABLE | CURVE)[name]
    part = "tuning" if options.tuning else "test"
    folds = bed(part)
    old, new = (by_measure(design, folds, options.seeds, part, not options.cached) for design in designs)
    rows = []
    for measure in new | old:
        ratio = np.mean(new[measure]) / np.mean(old[measure]) if measure in new and any(old.get(measure, ())) else None
        rows.append((name, measure, summary(old.get(measure)), summary(new.get(measure)), ratio))
    if name in TABLE and "replay, %" in new:
        for actions, outcomes in beds.reference_rows(bed, part).items():
            rows.append((name, f"replay of {actions}", *[f"{sum(outcomes)}/{len(outcomes)}"] * 2, None))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=TABLE | CURVE, default=list(TABLE), help="only these test beds")
    parser.add_argument("--seeds", type=int, default=SEEDS, help="how many training seeds")
    parser.add_argument("--tuning", action="store_true", help="the tuning scenes; choose settings with this only")
    parser.add_argument("--cached", action="store_true", help="train no IDM, and show those that are trained")
    options = parser.parse_args()

    torch.set_num_threads(1)
    designs = appearance_only(), fused()
    rows = [row for name in options.beds for row in bed_rows(name, designs, options)]
    print(text_table(("test bed", "measure", *(design.name for design in designs), "ratio"), rows))


if __name__ == "__main__":
    main()
