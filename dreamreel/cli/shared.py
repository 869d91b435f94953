"""The arguments that several commands take, and how a command prints its result."""

import json
from typing import Annotated

from typer import Argument, Exit, Option

EXIT_FAILED = 1  # the work or an audit failed

Config = Annotated[str, Argument(help="A preset, `pilot` or `full`, or a YAML file of settings.")]
Words = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the file's.")]
ConfigAndWords = Annotated[
    list[str] | None,
    Argument(metavar="[CONFIG] [KEY=VALUE]...", help="An optional YAML file, and settings that replace the file's."),
]
Dataset = Annotated[str, Argument(help="A path, s3://bucket/prefix, hf://owner/name, a run, or `sandbox`.")]
Run = Annotated[str, Argument(help="The run's `out`.")]
Idm = Annotated[str, Argument(help="A trained IDM's folder, `sandbox`, or a .py file of your own.")]
Out = Annotated[str, Option(help="A new or empty location.")]
Real = Annotated[str, Option(help="The real dataset.")]
Batch = Annotated[str | None, Option(help="A batch JSON file that says where each episode began.")]
Force = Annotated[bool, Option("--force", help="Use data that fails the audit.")]
Waive = Annotated[
    list[str] | None, Option(metavar="CHECK", help="A check of the audit that may fail. May be repeated.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def show(result: object, as_json: bool, text: str | None = None, ok: bool = True) -> None:
    """Print a result as JSON, or else as `text` or its own text. Exit with 1 unless it is `ok`."""
    from reelkit.serialization import to_json

    if as_json:
        print(json.dumps(json.loads(to_json(result)), indent=2))  # in ASCII, so that it is JSON on any terminal
    else:
        print(text or result)
    if not ok:
        raise Exit(EXIT_FAILED)
