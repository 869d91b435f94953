"""Where an IDM comes from: a folder that `dreamreel idm train` wrote, or a user's Python file.

A source is small and can be pickled, so a command checks it and then sends it to the workers, which load the model.
This module does not import torch.

A user's file defines:

- `OUTPUTS`, a list of what the model predicts: "action", and optionally "state" and "uncertainty".
- `load(schema, device)`, which returns a function from each camera's frames to a dict of those arrays.
- Optionally `SCHEMA`, the `Schema` that the model was trained for, and `WEIGHTS`, the files that it reads.
"""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from idm.card import idm_fingerprint, read_idm_card
from idm.protocol import InverseDynamicsModel
from idm.user_model import UserIdm
from reelkit.errors import InputError
from reelkit.progress import log
from reelkit.schema import MAX_LISTED_DIFFERENCES, Schema
from reelkit.storage.locations import open_store
from reelkit.user_code import UserCode, is_python

KNOWN_OUTPUTS = "action", "state", "uncertainty"


class IdmSource(Protocol):
    """An IDM that has been found and not yet loaded."""

    @property
    def location(self) -> str:
        """The absolute location of its folder or file."""
        ...

    @property
    def schema(self) -> Schema | None:
        """The schema that it was trained for, or None if a user's file states none."""
        ...

    def fingerprint(self) -> str:
        """Return a hash of all that its labels depend on, as it is stored now."""
        ...

    def require_readable(self) -> None:
        """Raise an error unless this machine can read the whole IDM."""
        ...

    def require_fits(self, schema: Schema, dataset: str) -> None:
        """Raise InputError unless it can give labels in `schema`, that of the named dataset. This loads no model."""
        ...

    def load(self, schema: Schema, device: str) -> InverseDynamicsModel:
        """Load the model on a torch device such as "cpu" or "cuda", to give labels in a schema that it fits."""
        ...


def find_idm_source(location: str | Path, name: str | None = None, exact_robots: Collection[str] = ()) -> IdmSource:
    """Return the IDM in a folder or a `.py` file, or raise InputError. Messages call it `name`, or its location.

    An IDM that was trained on one of `exact_robots` fits only datasets that name that same robot type.
    """
    name = name or str(location)
    if is_python(location):
        return PythonIdmSource.read(location, name)
    store = open_store(location)
    schema = read_idm_card(store).schema
    return TrainedIdmSource(store.location, name, schema, same_robot=schema.robot in exact_robots)


@dataclass(frozen=True)
class TrainedIdmSource:
    """The `IdmSource` of a folder that `dreamreel idm train` wrote."""

    location: str
    name: str
    schema: Schema
    same_robot: bool

    def fingerprint(self) -> str:
        return idm_fingerprint(open_store(self.location))

    def require_readable(self) -> None:
        read_idm_card(open_store(self.location))
        self.fingerprint()

    def require_fits(self, schema: Schema, dataset: str) -> None:
        self.schema.require(schema, f"the IDM {self.name}", dataset, _advice_to_train(dataset), self.same_robot)
        if unknown := self.schema.unknown_meanings(schema):
            headline = f"the IDM {self.name} labels as it was trained, which was without knowing this of {dataset}:"
            log.warning("\n  ".join([headline, *unknown[:MAX_LISTED_DIFFERENCES], _advice_to_train(dataset)]))

    def load(self, schema: Schema, device: str) -> InverseDynamicsModel:
        import torch

        from idm.model import Idm

        return Idm.load(open_store(self.location), torch.device(device))


@dataclass(frozen=True)
class PythonIdmSource:
    """The `IdmSource` of a user's Python file."""

    code: UserCode
    name: str
    outputs: tuple[str, ...]
    schema: Schema | None

    @classmethod
    def read(cls, location: str | Path, name: str) -> "PythonIdmSource":
        """Run the file and check what it defines, without calling its `load`."""
        code = UserCode.read(location)
        if not callable(code.require("load", "def load(schema, device): ...")):
            raise InputError(f"load in {code.location} must be a function: def load(schema, device): ...")
        outputs = code.require("OUTPUTS", 'OUTPUTS = ["action", "state"]')
        is_known = isinstance(outputs, list | tuple) and all(output in KNOWN_OUTPUTS for output in outputs)
        if not is_known or "action" not in outputs:
            raise InputError(
                f"OUTPUTS in {code.location} is {outputs!r}\n"
                '  it must be a list that holds "action", and may hold "state" and "uncertainty"'
            )
        schema = code.get("SCHEMA")
        if schema is not None and not isinstance(schema, Schema):
            raise InputError(f"SCHEMA in {code.location} must be a reelkit.schema.Schema, not {type(schema).__name__}")
        return cls(code, name, tuple(outputs), schema)

    @property
    def location(self) -> str:
        return self.code.location

    def fingerprint(self) -> str:
        return self.code.fingerprint()

    def require_readable(self) -> None:
        self.fingerprint()  # runs the file, and finds each of its WEIGHTS

    def require_fits(self, schema: Schema, dataset: str) -> None:
        if self.schema:
            self.schema.require(schema, f"the IDM {self.name}", dataset, _advice_to_train(dataset))
        if not schema.cameras:
            raise InputError(f"{dataset} has no camera, and an IDM labels video")
        if schema.state and "state" not in self.outputs:
            raise InputError(
                f"the IDM {self.name} gives no state, and {dataset} has a state of {len(schema.state)} dimensions\n"
                f'  predict "state" as well and add it to OUTPUTS, or {_advice_to_train(dataset)}'
            )
        if not schema.state and "state" in self.outputs:
            raise InputError(
                f"the IDM {self.name} gives a state, and {dataset} has none\n"
                '  remove "state" from its OUTPUTS and from what it returns'
            )

    def load(self, schema: Schema, device: str) -> InverseDynamicsModel:
        self.require_fits(schema, "the dataset")
        predict = self.code.get("load")(schema, device)
        if not callable(predict):
            raise InputError(
                f"load in {self.location} returned {type(predict).__name__}\n"
                "  return a function that takes each camera's frames: see docs/extending.md"
            )
        return UserIdm(predict, self.outputs, schema, self.location)


def _advice_to_train(dataset: str) -> str:
    return f"train one for this dataset: dreamreel idm train dataset={shlex.quote(dataset)} out=NEW"
