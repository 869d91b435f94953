"""Dataclasses to and from plain JSON, and the stable hashes that name results."""

import json
from dataclasses import asdict, is_dataclass
from functools import cache
from typing import Any, TypeVar, cast

from reelkit.errors import InputError

T = TypeVar("T")


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value.tolist()


def to_json(value: object, indent: int | None = None) -> bytes:
    """Dataclasses and numpy values included."""
    return json.dumps(value, default=_plain, indent=indent, ensure_ascii=False).encode() + b"\n"


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def from_json(data: bytes | str, where: str) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def parse_as(kind: type[T], plain: object, where: str) -> T:
    """A dataclass from nested dicts and lists, with every field's type checked."""
    from pydantic import ValidationError

    try:
        built: T = _adapter(cast(Any, kind)).validate_python(plain)
    except ValidationError as error:
        if isinstance(ours := error.errors()[0].get("ctx", {}).get("error"), InputError):
            raise InputError(f"{ours} (in {where})") from None
        problems = (
            f"\n  {'.'.join(map(str, e['loc'])) or 'content'}: {e['msg']}{_got(e['input'])}" for e in error.errors()[:5]
        )
        raise InputError(f"{where} is not as expected:{''.join(problems)}") from None
    return built


def _got(value: object) -> str:
    return "" if isinstance(value, dict | list) else f", not {value!r}"


def require_format(found: object, newest: int, where: str) -> None:
    if not isinstance(found, int) or found > newest:
        raise InputError(f"{where} has format {found}, and this dreamreel reads up to {newest}\n  upgrade dreamreel")
