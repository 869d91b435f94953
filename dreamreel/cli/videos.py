"""The commands that take or give video without labels."""

from typing import Annotated, Literal

from typer import Option

from dreamreel.cli.shared import (
    Batch,
    Dataset,
    Idm,
    Out,
    Waive,
)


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
