"""The command that compares policies."""

from typing import Annotated

from typer import Argument, Option

from dreamreel.cli.shared import Json, Out, show


def compare(
    trials: Annotated[str, Argument(help="CSV or JSON Lines: one row a trial, or counts.")],
    out: Out,
    baseline: Annotated[str | None, Option(help="The policy to compare with. By default, the first.")] = None,
    contrast: Annotated[
        list[str] | None, Option(help="A difference to report, such as B4-B2. May be repeated.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare policies' success rates, with intervals and tests."""
    from dreamreel.report.compare import compare

    result = compare(trials, out, baseline, contrast or ())
    show(result.rows, json, str(result))
