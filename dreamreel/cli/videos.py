"""The commands that take or give video without labels."""

from typing import Annotated, Literal

from typer import Argument, Option

from dreamreel.cli.shared import (
    Batch,
    Idm,
    Out,
    Run,
    Waive,
)


def idm_label(
    idm: Idm,
    source: Annotated[str, Argument(help="A dataset, a run, or a folder of mp4 files.")],
    out: Out,
    steps_per_frame: Annotated[float | None, Option(help="Control steps for each frame of the video.")] = None,
    real: Annotated[str | None, Option(help="The real dataset, for start states and the audit.")] = None,
    batch: Batch = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="cuda waits for a cluster that adds GPUs.")] = "auto",
    waive: Waive = None,
    camera: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="The real camera that a camera or tile shows. May be repeated."),
    ] = None,
    tiles: Annotated[Literal["grid", "row"] | None, Option(help="How the cameras are tiled in each frame.")] = None,
) -> None:
    """Give a dataset or a folder of clips new state and action. The same command resumes."""
    from dreamreel.run.relabel import label_dataset

    print(label_dataset(idm, source, out, steps_per_frame, real, batch, device, waive or (), camera or (), tiles))


def videos(run: Run, out: Out) -> None:
    """Write each rollout of a run as one mp4 without labels, and their batch file."""
    from dreamreel.run.videos import write_videos

    print(write_videos(run, out))
