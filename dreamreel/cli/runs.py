"""The commands that make and show a run."""

from typing import Annotated

from typer import Option

from dreamreel.cli.shared import Config, Json, Run, Words, show


def run(config: Config, words: Words = None, json: Json = False) -> None:
    """Plan, generate, label, export and report. The same command resumes."""
    from dreamreel.config import RunConfig, load_config

    settings = load_config(RunConfig, config, words or ())
    from dreamreel.run import driver

    result = driver.run(settings)
    show(result, json, ok=not result.entries.failed)


def plan(config: Config, words: Words = None, json: Json = False) -> None:
    """Check a run's inputs and machines, and estimate its cost."""
    from dreamreel.config import RunConfig, load_config
    from dreamreel.run import driver

    settings = load_config(RunConfig, config, words or ())
    show(driver.plan(settings), json)


def status(run: Run, json: Json = False) -> None:
    """Show the progress or the result of a run."""
    from dreamreel.run.status import status

    show(status(run), json)


def report(
    run: Run,
    out: Annotated[str | None, Option(help="A folder to copy the page and its videos to.")] = None,
    json: Json = False,
) -> None:
    """Write the HTML report of a run, finished or not."""
    from dreamreel.run.overview import report

    page = report(run, out)
    show({"report": page}, json, page)
