"""The commands of the sandbox."""

from typing import Annotated

from typer import Argument, Option

from dreamreel.cli.shared import Dataset, Json, show
from dreamreel.sandbox import Look


def record(
    out: Annotated[str, Argument(help="A new or empty location.")],
    episodes: Annotated[int, Option(help="How many episodes to record.")] = 24,
    seed: Annotated[int, Option(help="The first layout's number; the others follow it.")] = 0,
    look: Annotated[Look, Option(help="varied gives each scene its own patterns, light and camera poses.")] = "plain",
) -> None:
    """Record the scripted expert as a LeRobot dataset."""
    from dreamreel.sandbox.record import record

    print(record(out, episodes, seed, look))


def replay(dataset: Dataset, json: Json = False) -> None:
    """Play a dataset's actions in the scenes that they came from, and count successes."""
    from dreamreel.locations import find_dataset
    from dreamreel.sandbox.replay import replay

    result = replay(find_dataset(dataset))
    show(result, json, f"{result.successes} of {result.episodes} episodes succeed")
