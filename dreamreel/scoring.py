"""`dreamreel idm eval`: an IDM's scores, as a table and as plots."""

from collections.abc import Sequence
from pathlib import Path

from dreamreel.curate.selection import leave_out, not_real
from dreamreel.locations import find_dataset, find_idm, open_out
from dreamreel.report.plots import predicted_against_true
from idm.evaluate import Scores, dimension_names, label_all, score, true_and_predicted
from idm.protocol import InverseDynamicsModel, Labels
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log
from reelkit.schema import Schema, of_kind
from reelkit.serialization import to_json
from reelkit.storage.store import Store
from reelkit.training.weights import default_device

SCORES = "scores.json"
PLOTS = "predictions.png"


def evaluate_idm(idm: str | Path, dataset: str | Path, out: str | Path | None = None) -> Scores:
    """Score an IDM on every real episode of a dataset. With `out`, the scores and plots are kept there.

    `idm` is `sandbox`, the folder of a trained IDM, or a user's Python file.
    """
    source = find_idm(idm)
    whole = find_dataset(dataset)
    source.require_fits(whole.schema, whole.location)
    real = _real_episodes(whole)
    require_labels(real)
    store = open_out(out, real) if out else None
    if store:
        store.require_empty()
    scores = assess(source.load(real.schema, str(default_device())), real.episodes, store)
    if scores.seen:
        log.warning(f"the IDM was trained on {scores.seen} of these {scores.episodes} episodes, which flatters it")
    return scores


def assess(idm: InverseDynamicsModel, episodes: Sequence[Episode], out: Store | None) -> Scores:
    """Label these episodes and score the labels. With `out`, the scores and plots are written there."""
    labels = label_all(idm, episodes)
    scores = score(idm, episodes, labels)
    if out:
        out.write(PLOTS, _plots(idm.schema, episodes, labels))
        out.write(SCORES, to_json(scores, indent=2))
    return scores


def _real_episodes(dataset: Dataset) -> Dataset:
    reasons = not_real(dataset)
    if len(reasons) == len(dataset.episodes):
        reason = next(iter(reasons.values()))
        raise InputError(
            f"{dataset.location} has no true labels to score against: its episodes are {reason}\n"
            "  give real episodes that the IDM was not trained on"
        )
    return leave_out(dataset, reasons)


def _plots(schema: Schema, episodes: Sequence[Episode], labels: Sequence[Labels]) -> bytes:
    varying = of_kind(schema.state + schema.action, "continuous", "binary")
    titles = [f"{vector} {name}" for vector, name in dimension_names(schema)]
    true, predicted = true_and_predicted(schema, episodes, labels)
    varying_titles = [titles[dim] for dim in varying]
    return predicted_against_true(varying_titles, true[:, varying], predicted[:, varying], len(episodes[0]))
