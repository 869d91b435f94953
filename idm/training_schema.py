"""The schema with which a training began. Its checkpoints fit no other, so a resumed training keeps it."""

from dataclasses import replace

from reelkit.progress import log
from reelkit.schema import Dimension, Schema
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.store import Store
from reelkit.training.distributed import rank

CHECKPOINTS = "checkpoints"
SCHEMA = f"{CHECKPOINTS}/schema.json"
PLAIN_BINARY_VALUES = (-1, 1), (0, 1)


def training_schema(schema: Schema, out: Store) -> Schema:
    """Return the schema to train with in `out`: the dataset's own, unless a training there began with another."""
    if not any(key.endswith(".pt") for key in out.sizes(CHECKPOINTS)):
        if rank() == 0:
            out.write(SCHEMA, to_json(schema))
        return schema
    if stored := out.get(SCHEMA):
        begun = parse_as(Schema, from_json(stored, out.where(SCHEMA)), out.where(SCHEMA))
    else:
        begun = replace(schema, state=tuple(map(_plain, schema.state)), action=tuple(map(_plain, schema.action)))
    if begun != schema and rank() == 0:
        log.warning(
            f"the training in {out.location} began before the dataset's dimensions had their present meaning, and "
            "goes on as it began\n  to use the meaning that `dreamreel inspect` shows, train into a new folder"
        )
    return begun


def _plain(dimension: Dimension) -> Dimension:
    """Return a dimension as a training took it that stored no schema: without rotations, noise or declarations."""
    if dimension.low == dimension.high:
        return Dimension(dimension.name, "constant", dimension.low, dimension.high)
    is_binary = dimension.kind == "binary" and (dimension.low, dimension.high) in PLAIN_BINARY_VALUES
    return Dimension(dimension.name, "binary" if is_binary else "continuous", dimension.low, dimension.high)
