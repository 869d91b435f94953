"""The commands. Each calls one typed function, and imports it only when it is needed, so that --help is instant."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand

from dreamreel import __version__
from dreamreel.cli import conversion, datasets, models, runs, sandbox, simulation, trials, videos
from dreamreel.cli.shared import EXIT_FAILED
from dreamreel.job_copy import JOB_COPY_ADVICE, is_in_job_copy
from reelkit.errors import InputError, WorkError
from reelkit.storage.cache import keep_compiled_kernels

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
app.command(cls=_WithSettings)(runs.run)
app.command(cls=_WithSettings)(runs.plan)
app.command()(runs.status)
app.command()(runs.report)
app.command(cls=_WithSettings)(models.finetune)
app.command()(models.card)
app.command()(datasets.inspect)
app.command()(conversion.convert)
app.command()(videos.videos)
app.command()(datasets.audit)
app.command()(simulation.verify)
app.command()(simulation.scenes)
app.command()(datasets.stitch)
app.command()(datasets.mix)
app.command()(datasets.push)
app.command()(trials.compare)

idm_app = _command_group("Train, score and use an inverse dynamics model.")
idm_app.command("train", cls=_WithSettings)(models.idm_train)
idm_app.command("eval")(models.idm_eval)
idm_app.command("label")(videos.idm_label)
app.add_typer(idm_app, name="idm")

sandbox_app = _command_group("A simulated Panda and a drawer.")
sandbox_app.command()(sandbox.record)
sandbox_app.command()(sandbox.replay)
app.add_typer(sandbox_app, name="sandbox")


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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a character that the terminal lacks is escaped, as on stderr
        sys.stdout.reconfigure(errors="backslashreplace")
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
