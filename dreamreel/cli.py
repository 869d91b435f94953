"""The commands. Each calls one typed function, and imports it only when it is needed, so that --help is instant."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer
from typer.core import TyperCommand

from dreamreel import __version__
from dreamreel.job_copy import JOB_COPY_ADVICE, is_in_job_copy
from reelkit.errors import InputError, WorkError
from reelkit.storage.cache import keep_compiled_kernels

EXIT_FAILED = 1  # the work or an audit failed
EXIT_BAD_INPUT = 2
EXIT_SIGNAL_BASE = 128  # the shell's convention: this plus the signal's number


class _WithSettings(TyperCommand):
    """A command whose help ends with its `key=value` settings."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from dreamreel.settings_help import help_rows

        command = ctx.command_path.removeprefix(f"{ctx.find_root().info_name} ")
        with formatter.section("Settings, with their defaults"):
            formatter.write_dl(help_rows(command))


def _command_group(about: str) -> Typer:
    return Typer(
        help=about, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


app = _command_group("Long synthetic robot demonstrations from a few real ones.")
idm_app = _command_group("Train, score and use an inverse dynamics model.")
sandbox_app = _command_group("A simulated Panda and a drawer.")
app.add_typer(idm_app, name="idm")
app.add_typer(sandbox_app, name="sandbox")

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


def _show(result: object, as_json: bool, text: str | None = None, ok: bool = True) -> None:
    """Print a result as JSON, or else as `text` or its own text. Exit with 1 unless it is `ok`."""
    from reelkit.serialization import to_json

    if as_json:
        print(to_json(result, indent=2).decode().rstrip())
    else:
        print(text or result)
    if not ok:
        raise Exit(EXIT_FAILED)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"dreamreel {__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command(cls=_WithSettings)
def run(config: Config, words: Words = None, json: Json = False) -> None:
    """Plan, generate, label, export and report. The same command resumes."""
    from dreamreel.config import RunConfig, load_config

    settings = load_config(RunConfig, config, words or ())
    from dreamreel.run import driver

    result = driver.run(settings)
    _show(result, json, ok=not result.entries.failed)


@app.command(cls=_WithSettings)
def plan(config: Config, words: Words = None, json: Json = False) -> None:
    """Check a run's inputs and machines, and estimate its cost."""
    from dreamreel.config import RunConfig, load_config
    from dreamreel.run import driver

    settings = load_config(RunConfig, config, words or ())
    _show(driver.plan(settings), json)


@app.command()
def status(run: Run, json: Json = False) -> None:
    """Show the progress or the result of a run."""
    from dreamreel.run.status import status

    _show(status(run), json)


@app.command()
def report(
    run: Run,
    out: Annotated[str | None, Option(help="A folder to copy the page and its videos to.")] = None,
    json: Json = False,
) -> None:
    """Write the HTML report of a run, finished or not."""
    from dreamreel.run.overview import report

    page = report(run, out)
    _show({"report": page}, json, page)


@app.command(cls=_WithSettings)
def finetune(arguments: ConfigAndWords = None) -> None:
    """Train a miniature, or tune Cosmos with LoRA. The same command resumes."""
    from dreamreel import training
    from dreamreel.config import FinetuneConfig, load_training_config

    settings = load_training_config(FinetuneConfig, arguments or ())
    print(f"model={training.finetune(settings)}")


@app.command()
def card(
    checkpoint: Annotated[str, Argument(help="A .pt or .safetensors file, a PEFT or diffusers folder, or hf://...")],
    base: Annotated[str, Option(help="The card of the model that it was tuned from, such as predict2-2b.")],
    dataset: Real,
    steps_per_frame: Annotated[float, Option(help="1 if tuned on consecutive frames; 1.25 if 20 fps became 16.")],
    out: Out,
    lora_alpha: Annotated[float | None, Option(help="The alpha used in training, if the file holds a LoRA.")] = None,
    lora_onto: Annotated[
        str | None, Option(help="For a LoRA alone, what it was trained on: checkpoint, diffusers, or a file.")
    ] = None,
    prompt_template: Annotated[
        str | None, Option(help="The training caption, with {task} in place of the task. The base's by default.")
    ] = None,
    ema: Annotated[
        bool | None, Option("--ema/--no-ema", help="Take the moving average or the plain weights, if there are both.")
    ] = None,
    size: Annotated[str | None, Option(help="The size of the training clips, as HxW, such as 432x768.")] = None,
) -> None:
    """Write the card for a checkpoint that was tuned elsewhere."""
    from dreamreel.adopt import TILING_IMAGE, adopt

    folder = adopt(checkpoint, base, dataset, steps_per_frame, out, lora_alpha, lora_onto, prompt_template, ema, size)
    print(f"model={folder}\ncheck that {folder}/{TILING_IMAGE} is laid out as your training clips were")


@app.command()
def inspect(dataset: Dataset, json: Json = False) -> None:
    """Show a dataset's schema, counts and defects."""
    from dreamreel.curate.inspect import inspect

    result = inspect(dataset)
    _show(result, json, ok=not result.unreadable)


@app.command()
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


@app.command()
def audit(dataset: Dataset, real: Real, batch: Batch = None, waive: Waive = None, json: Json = False) -> None:
    """Compare synthetic data with the real data. Exits 1 if it fails."""
    from dreamreel.curate.audit import audit

    result = audit(dataset, real, batch, waive or ())
    _show(result, json, ok=result.passed)


@app.command()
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

    _show(stitch(dataset, real, out, batch, force, waive or ()), json)


@app.command()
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

    _show(mix(real, other, out, share, force, waive or ()), json)


@app.command()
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


@app.command()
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
    _show(result.rows, json, str(result))


@idm_app.command("train", cls=_WithSettings)
def idm_train(arguments: ConfigAndWords = None, json: Json = False) -> None:
    """Train an IDM and score it on held-out episodes. The same command resumes."""
    from dreamreel.config import IdmConfig, load_training_config
    from dreamreel.training import train_idm

    settings = load_training_config(IdmConfig, arguments or ())
    scores = train_idm(settings)
    _show(scores, json, f"{scores}\n\nidm={settings.out}, which also holds these scores and their plots")


@idm_app.command("eval")
def idm_eval(
    idm: Idm,
    dataset: Dataset,
    out: Annotated[str | None, Option(help="Where to keep the scores and their plots.")] = None,
    json: Json = False,
) -> None:
    """Score an IDM against a dataset's true labels."""
    from dreamreel.scoring import evaluate_idm

    _show(evaluate_idm(idm, dataset, out), json)


@idm_app.command("label")
def idm_label(
    idm: Idm,
    dataset: Dataset,
    out: Out,
    steps_per_frame: Annotated[float | None, Option(help="Control steps for each of the dataset's frames.")] = None,
    real: Annotated[str | None, Option(help="The real dataset, for start states and the audit.")] = None,
    batch: Batch = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="cuda waits for a cluster that adds GPUs.")] = "auto",
    waive: Waive = None,
) -> None:
    """Give an existing dataset new state and action. The same command resumes."""
    from dreamreel.run.relabel import label_dataset

    print(label_dataset(idm, dataset, out, steps_per_frame, real, batch, device, waive or ()))


@sandbox_app.command()
def record(
    out: Annotated[str, Argument(help="A new or empty location.")],
    episodes: Annotated[int, Option(help="How many episodes to record.")] = 24,
    seed: Annotated[int, Option(help="The first layout's number; the others follow it.")] = 0,
) -> None:
    """Record the scripted expert as a LeRobot dataset."""
    from dreamreel.sandbox.record import record

    print(record(out, episodes, seed))


@sandbox_app.command()
def replay(dataset: Dataset, json: Json = False) -> None:
    """Play a dataset's actions in the scenes that they came from, and count successes."""
    from dreamreel.locations import find_dataset
    from dreamreel.sandbox.replay import replay

    result = replay(find_dataset(dataset))
    _show(result, json, f"{result.successes} of {result.episodes} episodes succeed")


class _Stopped(BaseException):
    """Raised by a signal. It unwinds the command, so that its workers end and its temporary files go."""


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        raise _Stopped(number)

    previous_handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def main(words: Sequence[str] | None = None) -> None:
    """Run the command in `words`, or else in `sys.argv`, and exit. An expected error is printed with no traceback."""
    keep_compiled_kernels()
    try:
        with _stopping_on_signals():
            app(words, prog_name="dreamreel")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        if is_in_job_copy(os.getcwd()):
            print(JOB_COPY_ADVICE, file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    except WorkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_FAILED)
    except _Stopped as stopped:
        print("stopped: what was finished is kept, and the same command goes on from there", file=sys.stderr)
        sys.exit(EXIT_SIGNAL_BASE + stopped.args[0])
