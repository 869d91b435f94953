"""Whether a run may go on with the chunks that it stored in format 1, whose folders had other names."""

from dataclasses import asdict

import numpy as np

from dreamreel.cluster.actor import DamagedError
from dreamreel.locations import fit_card
from dreamreel.run.media import load_npz
from gen.card import Card
from gen.sources import fingerprint, pinned
from reelkit import migrations
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset
from reelkit.storage.store import Store

MAX_COMPARED_STARTS = 8
MAX_DECODER_DIFFERENCE = 1.0  # grey levels, on average


def inherited_folder(
    store: Store, chunks_id: str, dataset: Dataset, card: Card, sampler: str, context: int
) -> str | None:
    """Return the folder in which format 1 kept these same chunks, if the run has one.

    That format named folders by samples of the files. So the folder is taken only if nothing shows that it was made
    from other content, and then belongs to `chunks_id` alone.
    """
    first_manifest = migrations.manifest_of_format_1(store)
    if first_manifest is None:
        return None
    folder = migrations.rollouts_of_format_1(dataset, asdict(card), sampler, context)
    if folder is None or not store.exists(f"{folder}/{migrations.REFERENCES_OF_FORMAT_1}"):
        return None
    if (heir := store.get(f"{folder}/{migrations.HEIR}")) is not None:
        return folder if heir.decode() == chunks_id else None
    if first_manifest["rollouts"] != folder:
        return folder
    is_same = _same_model(first_manifest["config"]["model"], card, dataset) and _same_starts(
        store, first_manifest, dataset
    )
    return folder if is_same else None


def _same_model(name: str, card: Card, dataset: Dataset) -> bool:
    try:
        return fingerprint(pinned(fit_card(name, dataset))) == fingerprint(pinned(card))
    except InputError:  # it has been moved, so the folder's name is all that is known
        return True


def _same_starts(store: Store, manifest: migrations.Plain, dataset: Dataset) -> bool:
    """Whether the start frames that the run stored are still those of the dataset, camera by camera."""
    in_episodes = [entry for entry in manifest["entries"] if entry["episode"] is not None]
    for entry in in_episodes[:MAX_COMPARED_STARTS]:
        try:
            stored = load_npz(store, migrations.start_of_format_1(manifest, entry))
        except DamagedError:
            continue
        views = (dataset.whole or dataset).episode(entry["episode"]).views([entry["start_frame"]])
        if any(np.abs(stored[key] - frame.astype(int)).mean() > MAX_DECODER_DIFFERENCE for key, frame in views.items()):
            return False
    return True
