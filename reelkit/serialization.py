"""Dataclasses to and from JSON, with errors that name the file and the key."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, cast

from reelkit.errors import InputError

T = TypeVar("T")
MAX_LISTED_PROBLEMS = 5
OMIT_DEFAULT = {"omit_default": True}


class InvalidJsonError(InputError):
    """A file that should hold JSON holds something else, or was cut short."""


def to_json(value: object, indent: int | None = None) -> bytes:
    """Return one value as UTF-8 JSON that ends with a newline. It may hold dataclasses and numpy values.

    A dataclass field that is declared with `metadata={"alias": KEY}` is stored under KEY, and `parse_as` reads it from
    there. So a field can be renamed without changing any stored file or digest. One that is declared with
    `metadata=OMIT_DEFAULT` is left out while it has its default, so it can be added without changing them either.
    """
    return json.dumps(value, default=_as_json_value, indent=indent, ensure_ascii=False).encode() + b"\n"


def _as_json_value(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return {
            field.metadata.get("alias", field.name): getattr(value, field.name)
            for field in fields(value)
            if not (field.metadata.get("omit_default") and getattr(value, field.name) == field.default)
        }
    return cast(Any, value).tolist()


def from_json(data: bytes | str, where: str) -> Any:
    """Return the dicts, lists and scalars in a JSON text. `where` names its source in the error."""
    try:
        return json.loads(data)
    except ValueError as error:
        raise InvalidJsonError(f"{where} is not valid JSON: {error}") from None


def is_yaml(name: str) -> bool:
    """Tell whether a file's name has a YAML extension."""
    return name.lower().endswith((".yaml", ".yml"))


def load_versioned(
    kind: type[T], data: bytes, where: str, upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None
) -> T:
    """Read a stored JSON object into the dataclass `kind`, and refuse one that a newer release wrote.

    `kind` has a field `format`, whose default is the newest format that can be read. `upgrade` takes the stored object
    of any older or equal format, and returns it with the keys that `kind` has now.
    """
    stored = from_json(data, where)
    stored_format = stored.get("format") if isinstance(stored, dict) else None
    require_format(stored_format, cast(Any, kind).format, where)
    return parse_as(kind, upgrade(stored) if upgrade else stored, where)


def require_format(stored_format: object, newest: int, where: str) -> None:
    """Raise InputError unless a file's format is a whole number no higher than `newest`."""
    if not isinstance(stored_format, int) or stored_format > newest:
        raise InputError(
            f"{where} has format {stored_format}, and this dreamreel reads up to {newest}\n  upgrade dreamreel"
        )


def parse_as(kind: type[T], plain: object, where: str) -> T:
    """Build the dataclass `kind` from nested dicts and lists. Raises InputError for a field of the wrong type."""
    from pydantic import ValidationError

    try:
        parsed: T = _adapter(cast(Any, kind)).validate_python(plain)
    except ValidationError as error:
        problems = error.errors()
        cause = problems[0].get("ctx", {}).get("error")
        if isinstance(cause, InputError):  # from the dataclass's own checks
            raise InputError(f"{cause} (in {where})") from None
        lines = [f"{where} is not as expected:", *map(_describe_problem, problems[:MAX_LISTED_PROBLEMS])]
        raise InputError("\n  ".join(lines)) from None
    return parsed


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _describe_problem(problem: Any) -> str:
    """Return one of pydantic's errors as "key: message", with the value if it is a scalar."""
    key = ".".join(map(str, problem["loc"])) or "content"
    if isinstance(problem["input"], dict | list):
        return f"{key}: {problem['msg']}"
    return f"{key}: {problem['msg']}, not {problem['input']!r}"
