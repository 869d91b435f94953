"""An IDM's card, `idm.json`: what it was trained on. Reading one loads no weights."""

import shlex
from dataclasses import dataclass
from typing import Any

import safetensors

from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.schema import Schema
from reelkit.serialization import from_json, parse_as, require_format
from reelkit.storage.store import Store

CARD = "idm.json"  # written last
WEIGHTS = "idm.safetensors"
APPEARANCE_ONLY_FORMAT = 1  # such an IDM has other networks: see `idm.appearance_only`
METHOD = 2  # raise it when the same weights come to give other labels, so that a run never mixes old and new


@dataclass(frozen=True, kw_only=True)
class IdmCard:
    """The names and the order of these fields are those of `idm.json`, and go into the IDM's fingerprint."""

    format: int = 2
    schema: Schema
    size: int  # pixels; each view is stretched to this square
    backbone: dict[str, Any] | None  # a pretrained backbone's configuration; None for the small net
    # The indices and lengths of these tuples are those of the continuous form: see `reelkit.rotations`.
    absolute: tuple[bool, ...]  # for each action dimension: whether it says where to be, rather than how far to move
    means: tuple[float, ...]  # of the training labels, state first
    seen: tuple[str, ...]  # fingerprints of the episodes that trained or calibrated it
    steady: tuple[int, ...] = ()  # the binary dimensions, state first, that are debounced


def read_idm_card(store: Store) -> IdmCard:
    """Return the card of the IDM in this folder. Raises InputError if there is no complete IDM."""
    data = store.get(CARD)
    if data is None or not store.exists(WEIGHTS):
        raise InputError(
            f"there is no trained IDM at {store.location}\n"
            "  if its training was stopped, run that command again\n"
            f"  or train one: dreamreel idm train dataset=REAL out={shlex.quote(store.location)}"
        )
    plain = from_json(data, store.where(CARD))
    require_format(plain.get("format"), IdmCard.format, store.where(CARD))
    return parse_as(IdmCard, plain, store.where(CARD))


def idm_fingerprint(store: Store) -> str:
    """Return a hash of the card and all of the weights. Raises InputError if the weights have been cut short."""
    weights = store.cached(WEIGHTS)
    try:
        safetensors.safe_open(weights, "numpy")
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{store.where(WEIGHTS)} is damaged: {error}\n  copy it again, or train the IDM again"
        ) from None
    return digest(weights.read_bytes(), read_idm_card(store), METHOD)
