"""`dreamreel idm eval`: scores, as a table and as plots."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dreamreel.curate.selection import leave_out, not_real
from dreamreel.locations import find_dataset, find_idm, open_out, require_idm_fits
from dreamreel.report.plots import predicted_against_true
from idm.evaluate import Scores, label_all, score
from idm.model import Idm
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.labels import require_labels
from reelkit.progress import log
from reelkit.schema import names_of
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.training.weights import default_device

SCORES, PLOTS = "scores.json", "predictions.png"


def evaluate_idm(idm: str | Path, dataset: str | Path, out: str | Path | None = None) -> Scores:
    """Score an IDM on every real episode of a dataset. With `out`, the scores and plots are kept there."""
    (store, card), found = find_idm(idm), find_dataset(dataset)
    require_idm_fits(idm, card, found.schema, found.location)
    if len(others := not_real(found)) == len(found.episodes):
        raise InputError(
            f"{found.location} has no true labels to score against: its episodes are {next(iter(others.values()))}\n"
            "  give real episodes that the IDM was not trained on"
        )
    found = leave_out(found, others)
    require_labels(found)
    kept = open_out(out, found) if out else None
    if kept:
        kept.require_empty()
    scores = assess(Idm.load(store, default_device()), found.episodes, kept)
    if scores.seen:
        log.warning(f"the IDM was trained on {scores.seen} of these {scores.episodes} episodes, which flatters it")
    return scores


def assess(idm: Idm, episodes: Sequence[Episode], out: Store | None) -> Scores:
    labels = label_all(idm, episodes)
    scores = score(idm, episodes, labels)
    if out:
        schema = idm.card.schema
        names = [f"state {n}" for n in names_of(schema.state)] + [f"action {n}" for n in names_of(schema.action)]
        true = np.concatenate([np.hstack([episode.state, episode.action]) for episode in episodes])[:, idm.live]
        predicted = np.concatenate([np.hstack([one.state, one.action]) for one in labels])[:, idm.live]
        out.write(PLOTS, predicted_against_true([names[d] for d in idm.live], true, predicted, len(episodes[0])))
        out.write(SCORES, to_json(scores, indent=2))
    return scores
