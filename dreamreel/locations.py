"""What the names that users type stand for."""

import shlex
from pathlib import Path

from dreamreel import sandbox
from dreamreel.config import PRESETS
from dreamreel.exports import dataset_of_run
from dreamreel.job_copy import is_in_job_copy
from gen.card import CARD, WEIGHT_SUFFIXES, Card, read_card
from gen.families.user import card_of_file
from idm.source import IdmSource, find_idm_source
from reelkit.errors import InputError, choices
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.serialization import is_yaml
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store
from reelkit.user_code import is_python


def find_dataset(name: str | Path, allow_unreadable: bool = False) -> Dataset:
    """Open the dataset that a name stands for: `sandbox`, a location, or a run, which stands for its last export.

    With `allow_unreadable`, an episode whose rows or files cannot be found is there without rows.
    """
    if name == "sandbox":
        return open_dataset(sandbox.recorded())
    if not str(name).startswith("hf://") and (run := open_store(name)).exists("run.json"):
        return open_dataset(dataset_of_run(run), allow_unreadable)
    return open_dataset(name, allow_unreadable)


def find_card(name: str | Path) -> Card:
    """Return the card that a name stands for: `sandbox`, a published model, a card or its folder, or a Python file."""
    if is_python(name):
        return card_of_file(name)
    published = {path.stem: path for path in sorted((PRESETS / "models").glob("*.yaml"))}
    known = {"sandbox": sandbox.WEIGHTS / "model", **published}
    location = str(known.get(str(name), name))
    if not is_yaml(location) and (
        location.startswith("hf://") or location.endswith(WEIGHT_SUFFIXES) or not open_store(location).exists(CARD)
    ):
        raise InputError(
            f"there is no model card at {name}: {choices(str(name), known)}\n"
            "  weights tuned elsewhere get a card from `dreamreel card`"
        )
    return read_card(location)


def find_idm(name: str | Path) -> IdmSource:
    """Return the IDM that a name stands for: `sandbox`, a trained IDM's folder, or a Python file."""
    location = sandbox.WEIGHTS / "idm" if name == "sandbox" else name
    return find_idm_source(location, str(name), exact_robots=[sandbox.ROBOT])


def fit_card(name: str, dataset: Dataset) -> Card:
    """Return the model's card, checked against a dataset and fitted to it."""
    card = find_card(name)
    if card.schema:
        remedy = f"tune one for this dataset: dreamreel finetune dataset={shlex.quote(dataset.location)} out=NEW"
        is_sandbox = card.schema.robot == sandbox.ROBOT
        card.schema.require(dataset.schema, f"the model {name}", dataset.location, remedy, same_robot=is_sandbox)
    return card.fitted(dataset.schema)


def open_out(location: str | Path, *inputs: Dataset) -> Store:
    """Return the store that a command will write to. Raises InputError if it lies in an input, or would vanish."""
    store = open_store(location)
    if is_in_job_copy(store.location):
        raise InputError(
            f"{location} lies in Ray's temporary copy of the working directory, and would vanish with it\n"
            "  give an absolute path that every machine shares, or s3://bucket/prefix"
        )
    for dataset in inputs:
        if store.lies_in(dataset.store):
            raise InputError(f"{location} lies inside the dataset {dataset.location}, which is never changed")
    return store
