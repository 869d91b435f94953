"""The commands that use a simulator."""

from typing import Annotated

from typer import Argument, Option

from dreamreel.cli.shared import Dataset, Json, Out, Real, show

Simulator = Annotated[str, Option(metavar="NAME|FILE.py", help="`sandbox`, `robosuite`, or a .py file of your own.")]
Python = Annotated[str | None, Option(metavar="PATH", help="The Python of the simulator's own environment.")]


def verify(
    dataset: Dataset,
    real: Real,
    simulator: Simulator,
    python: Python = None,
    out: Annotated[str | None, Option(help="A new location for the episodes that succeed.")] = None,
    json: Json = False,
) -> None:
    """Play a dataset's actions in a simulator, and count successes."""
    from dreamreel.curate.verify import verify

    result = verify(dataset, real, simulator, python, out)
    show(result, json, ok=result.has_verdicts)


def scenes(
    real: Annotated[str, Argument(help="The real dataset, whose tasks the scenes are for.")],
    simulator: Simulator,
    count: Annotated[int, Option(help="How many scenes to make.")],
    out: Out,
    python: Python = None,
    seed: Annotated[int, Option(help="The first scene's seed; the others follow it.")] = 0,
) -> None:
    """Make new scenes in a simulator, as a batch file for a run."""
    from dreamreel.curate.new_scenes import make_scenes

    print(make_scenes(real, simulator, count, out, python, seed))
