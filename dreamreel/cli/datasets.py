"""The commands that check, combine and publish datasets."""

from typing import Annotated

from typer import Argument, Option

from dreamreel.cli.shared import Batch, Dataset, Force, Json, Out, Real, Waive, show


def inspect(dataset: Dataset, json: Json = False) -> None:
    """Show a dataset's schema, counts and defects."""
    from dreamreel.curate.inspect import inspect

    result = inspect(dataset)
    show(result, json, ok=not result.unreadable)


def audit(dataset: Dataset, real: Real, batch: Batch = None, waive: Waive = None, json: Json = False) -> None:
    """Compare synthetic data with the real data. Exits 1 if it fails."""
    from dreamreel.curate.audit import audit

    result = audit(dataset, real, batch, waive or ())
    show(result, json, ok=result.passed)


def stitch(
    dataset: Dataset,
    real: Real,
    out: Out,
    batch: Batch = None,
    force: Force = False,
    waive: Waive = None,
    json: Json = False,
) -> None:
    """Put each episode's real beginning in front of it."""
    from dreamreel.curate.stitch import stitch

    show(stitch(dataset, real, out, batch, force, waive or ()), json)


def mix(
    real: Dataset,
    other: Dataset,
    out: Out,
    share: Annotated[float, Option(help="The share of the rows that comes from OTHER.")] = 0.5,
    force: Force = False,
    waive: Waive = None,
    json: Json = False,
) -> None:
    """Make one dataset from two, at a chosen ratio."""
    from dreamreel.curate.mix import mix

    show(mix(real, other, out, share, force, waive or ()), json)


def push(
    dataset: Dataset,
    repo_id: Annotated[str, Argument(help="owner/name")],
    force: Force = False,
    public: Annotated[bool, Option("--public", help="Let everyone read it.")] = False,
    waive: Waive = None,
) -> None:
    """Upload a dataset to the Hugging Face Hub, privately."""
    from dreamreel.curate.push import push

    print(push(dataset, repo_id, force, public, waive or ()))
