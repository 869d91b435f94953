"""The command that copies a dataset, or makes one from other files."""

from typing import Annotated

from typer import Argument, Option

from dreamreel.cli.shared import Out


def convert(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="A dataset (a path, s3://bucket/prefix, hf://owner/name, a run, or `sandbox`), or any number of "
            "robomimic HDF5 files and folders of them.",
        ),
    ],
    out: Out,
    format: Annotated[str, Option(help="v3.0 or v2.1.")] = "v3.0",
    split: Annotated[
        str | None, Option(metavar="NAME", help="Copy only this split, such as train, or this mask of HDF5 files.")
    ] = None,
    episodes: Annotated[str | None, Option(metavar="0-99,120", help="Copy only these episodes.")] = None,
    task: Annotated[list[str] | None, Option(metavar="TEXT", help="Copy only this task. May be repeated.")] = None,
    drop: Annotated[
        str | None, Option(metavar="FILE", help="Episode numbers to leave out: a JSON list, or one on each line.")
    ] = None,
    state: Annotated[
        str | None,
        Option(metavar="COLUMN,...", help="The parts of the state, such as 'joint_pos,gripper_qpos[0],zeros[8]'."),
    ] = None,
    action: Annotated[
        str | None, Option(metavar="COLUMN,...", help="The parts of the action, such as 'actions[0:7]'.")
    ] = None,
    camera: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename a camera, or drop it with OLD=. May be repeated.")
    ] = None,
    size: Annotated[str | None, Option(metavar="HxW", help="Resize all colour cameras, such as to 128x128.")] = None,
    fps: Annotated[float | None, Option(help="The rate of HDF5 files that do not state one.")] = None,
    instruction: Annotated[str | None, Option(metavar="TEXT", help="The instruction of all HDF5 demos.")] = None,
    declare: Annotated[
        list[str] | None,
        Option(metavar="DIMENSIONS=WORD", help="What dimensions are, such as action=delta. May be repeated."),
    ] = None,
) -> None:
    """Write a LeRobot dataset from another, or from robomimic HDF5 files."""
    from dreamreel.curate.convert import convert

    location = convert(
        sources,
        out,
        format=format,
        split=split,
        episodes=episodes,
        tasks=task or (),
        drop=drop,
        state=state,
        action=action,
        cameras=camera or (),
        size=size,
        fps=fps,
        instruction=instruction,
        declare=declare or (),
    )
    print(location)
