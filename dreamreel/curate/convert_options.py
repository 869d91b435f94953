"""What the user asked `convert` for, kept together so that a message can advise the same command with one change."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

SINGULAR = {"tasks": "task", "cameras": "camera"}  # the options whose arguments in Python have another name
DEFAULT_FORMAT = "v3.0"


@dataclass(frozen=True)
class ConvertOptions:
    """The arguments of `convert`, as text."""

    sources: Sequence[str]
    out: str
    format: str
    split: str | None
    episodes: str | None
    tasks: Sequence[str]
    drop: str | None
    state: str | None
    action: str | None
    cameras: Sequence[str]
    size: str | None
    fps: float | None
    instruction: str | None
    declare: Sequence[str]

    def command(self, **changes: Any) -> str:
        """Return the shell command with these arguments, after the changes."""
        arguments = asdict(replace(self, **changes))
        words = ["dreamreel", "convert", *arguments.pop("sources")]
        if arguments["format"] == DEFAULT_FORMAT:
            del arguments["format"]
        for name, argument in arguments.items():
            for value in argument if isinstance(argument, list | tuple) else [argument]:
                if value is not None:
                    words += [f"--{SINGULAR.get(name, name)}", str(value)]
        return shlex.join(words)
