"""The command that copies a dataset, or makes one from other files."""

from typing import Annotated

from typer import Option

from dreamreel.cli.shared import Dataset, Out


def convert(
    dataset: Dataset,
    out: Out,
    format: Annotated[str, Option(help="v3.0 or v2.1.")] = "v3.0",
    split: Annotated[str | None, Option(metavar="NAME", help="Copy only this split, such as train.")] = None,
    episodes: Annotated[str | None, Option(metavar="0-99,120", help="Copy only these episodes.")] = None,
    task: Annotated[list[str] | None, Option(metavar="TEXT", help="Copy only this task. May be repeated.")] = None,
    drop: Annotated[
        str | None, Option(metavar="FILE", help="Episode numbers to leave out: a JSON list, or one on each line.")
    ] = None,
) -> None:
    """Write a clean copy of all or some episodes, with new statistics."""
    from dreamreel.curate.convert import convert

    print(convert(dataset, out, format, split, episodes, task or (), drop))
