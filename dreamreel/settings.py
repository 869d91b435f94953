"""What all classes of settings share: how their values are checked, and how they are described to a user."""

import re
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

import pydantic.dataclasses
from pydantic import ConfigDict, TypeAdapter, ValidationError

from reelkit.errors import InputError, choices

T = TypeVar("T")

_MARKDOWN_LINK = re.compile(r"\[([^\]]+)\]\([^)]+\)")


@dataclass(frozen=True)
class Setting:
    """One field of a class of settings. `bounds` are the lowest and highest numbers that it accepts."""

    name: str
    default: object
    markdown: str
    bounds: tuple[float, float] | None

    @property
    def plain_text(self) -> str:
        """The description, without the targets of its links."""
        return _MARKDOWN_LINK.sub(r"\1", self.markdown)


def setting(default: object, description: str, **bounds: float) -> Any:
    """Declare a field of a class of settings. `description` is Markdown, and `bounds` are pydantic's `ge` and `le`."""
    return field(default=default, metadata={"description": description, **bounds})


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings_class(cls: type[T]) -> type[T]:
    """Make `cls` a frozen pydantic dataclass whose constructor raises InputError for a bad key or value."""
    checked: Any = pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))
    pydantic_init = checked.__init__

    def init(self: T, /, **values: object) -> None:
        try:
            pydantic_init(self, **values)
        except ValidationError as error:
            raise InputError(_explain(error, describe(checked))) from None

    checked.__init__ = init
    return checked  # type: ignore[no-any-return]


def describe(cls: type) -> dict[str, Setting]:
    """Return the settings of a class by name, in the order in which they are declared."""
    settings = {}
    for name, schema in TypeAdapter(cls).json_schema()["properties"].items():
        alternatives = schema.get("anyOf", [schema])
        bounds = [(option["minimum"], option["maximum"]) for option in alternatives if "minimum" in option]
        settings[name] = Setting(name, schema["default"], schema["description"], bounds[0] if bounds else None)
    return settings


def format_number(number: float) -> str:
    """Write a bound as people do: `1,000` and not `1000.0`."""
    return f"{int(number):,}" if number == int(number) else f"{number:g}"


def _explain(error: ValidationError, settings: dict[str, Setting]) -> str:
    """Return one line for each setting that is wrong."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        name = str(problem["loc"][0])
        value = problem["input"]
        if name not in settings:
            line = f"there is no setting called {name}: {choices(name, settings)}"
        elif problem["type"] in ("greater_than_equal", "less_than_equal") and (bounds := settings[name].bounds):
            line = f"{name}={value} must be from {format_number(bounds[0])} to {format_number(bounds[1])}"
        elif problem["type"] == "value_error":
            line = str(problem["ctx"]["error"])
        else:
            line = f"{name}: {problem['msg']}, not {value!r}"
        lines.setdefault(name, line)  # a union of types reports each of its members
    return "\n  ".join(lines.values())
