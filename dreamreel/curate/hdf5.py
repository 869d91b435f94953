"""robomimic HDF5 files as a source of `convert`: finding them, and choosing how they are read."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from dreamreel.curate.change_cameras import parse_size
from dreamreel.curate.convert_options import ConvertOptions
from reelkit.columns import Part, describe_columns, parse_parts, short_name
from reelkit.errors import InputError
from reelkit.lerobot.layout import INFO
from reelkit.progress import log, track
from reelkit.robomimic.columns import column_widths
from reelkit.robomimic.demos import ACTIONS, OBSERVATIONS, STATES, Demo, Recording, in_number_order, list_demos
from reelkit.robomimic.hdf5 import Hdf5File
from reelkit.robomimic.masks import in_split_order, subsets_of
from reelkit.robomimic.reader import DemoReader, stand_in_instruction
from reelkit.storage.locations import open_file, open_store

T = TypeVar("T")
SUFFIXES = ".hdf5", ".h5", ".hdf"
# The joints and the fingers, as robosuite and as LIBERO name them.
USUAL_STATES = ("obs/robot0_joint_pos", "obs/robot0_gripper_qpos"), ("obs/joint_states", "obs/gripper_states")


def hdf5_files(source: str) -> list[str]:
    """Return the HDF5 files that a source stands for: itself, those in a folder, or none if it is a dataset or run."""
    if source == "sandbox" or source.startswith("hf://"):
        return []
    path = os.path.expanduser(source)
    if os.path.isfile(path) or (source.lower().endswith(SUFFIXES) and not os.path.isdir(path)):
        return [source]
    store = open_store(source)
    if store.exists(INFO) or store.exists("run.json"):
        return []
    keys = [key for key in store.sizes() if key.lower().endswith(SUFFIXES) and not Path(key).name.startswith(".")]
    return [store.where(key) for key in sorted(keys, key=in_number_order)]


def open_demos(files: Mapping[str, Sequence[str]], options: ConvertOptions) -> DemoReader:
    """Return a reader of the demos in each source's files. Raises InputError if they cannot make one dataset."""
    size = parse_size(options.size)
    if options.instruction is not None and not options.instruction.strip():
        raise InputError("--instruction is empty\n  give the text, or leave the option out")
    demos = _find_demos(files)
    action = _choose_action(demos, options)
    return DemoReader(
        demos, _choose_state(demos, options), action, _choose_fps(demos, options), size, options.instruction
    )


def _find_demos(files: Mapping[str, Sequence[str]]) -> list[Demo]:
    """Return the demos in the files of each source, in the order that they take as episodes.

    Raises one InputError that names every file which cannot be used.
    """
    demos: list[Demo] = []
    errors = []
    seen = set()
    for source, locations in files.items():
        found: list[Demo] = []
        without_pictures = []
        for location in track(locations, "listing demos"):
            try:
                file = _open(location)
                listed = [] if file.path.resolve() in seen else list_demos(file)
            except InputError as error:
                errors.append(str(error))
                continue
            seen.add(file.path.resolve())
            if any(demo.pictures or demo.damage for demo in listed):
                found += listed
            elif listed:
                without_pictures.append(listed[0])
        if found and without_pictures:  # RoboCasa keeps the raw demos beside those with pictures
            skipped = ", ".join(demo.recording.file.location for demo in without_pictures)
            log.info(f"left out are the files in {source} that have no pictures: {skipped}")
        else:
            errors += map(_no_pictures, without_pictures)
        demos += found
    if errors:
        raise InputError("\n".join(errors))
    return in_split_order(demos)


def _open(location: str) -> Hdf5File:
    store, key = open_file(location)
    return Hdf5File(location, store.path(key))


def _no_pictures(demo: Demo) -> str:
    """Return the message for a file with no pictures, of which this is a demo."""
    location = demo.recording.file.location
    others = {path: array for path, array in demo.arrays.items() if len(array.shape) == 4}
    if others:
        listed = ", ".join(f"{path} is {array.dtype} {list(array.shape)}" for path, array in others.items())
        return f"{location} has no RGB pictures: {listed}\n  store them under {OBSERVATIONS} as uint8 [T, H, W, 3]"
    if STATES not in demo.arrays:
        return f"{location} has no pictures, and no simulator states to draw them from\n  record it again with cameras"
    arguments = f"--dataset {shlex.quote(location)} --output_name demo_im128.hdf5"
    return (
        f"{location} has no pictures. Its simulator can draw them from the states, into a new file to convert\n"
        f"  in RoboCasa's environment: python -m robocasa.scripts.dataset_states_to_obs {arguments}\n"
        "    (from RoboCasa 1.0 on, that module is in robocasa.scripts.dataset_scripts)\n"
        f"  in robomimic's or MimicGen's: python -m robomimic.scripts.dataset_states_to_obs {arguments} --done_mode 2 "
        "--camera_names agentview robot0_eye_in_hand --camera_height 128 --camera_width 128"
    )


def _choose_state(demos: Sequence[Demo], options: ConvertOptions) -> list[Part]:
    """Return the parts of the state. Without `--state`, that is the only observation, if there are not several."""
    widths = column_widths(demos)
    if options.state is not None:
        return parse_parts("--state", options.state, widths)
    observations = {path: width for path, width in widths.items() if path.startswith(OBSERVATIONS)}
    if len(observations) <= 1:
        return [Part(path, range(width), width) for path, width in observations.items()]
    usual = next((paths for paths in USUAL_STATES if observations.keys() >= set(paths)), None)
    example = ",".join(map(short_name, usual) if usual else observations)
    raise InputError(
        "the demos have several observations, so choose those that make the state with --state\n"
        f"  they have {describe_columns(observations)}\n"
        f"  for example: {options.command(state=example)}"
    )


def _choose_action(demos: Sequence[Demo], options: ConvertOptions) -> list[Part]:
    """Return the parts of the action, which by default is all of `actions`."""
    spaces = _files_by(demos, lambda recording: recording.environment.action_space)
    if len(spaces) > 1:
        listed = ", ".join(f"{space} in {location}" for space, location in spaces.items())
        raise InputError(f"the actions mean different things: {listed}\n  convert each kind into a dataset of its own")
    widths = column_widths(demos)
    if ACTIONS not in widths:
        cause = demos[0].damage or f"it has {', '.join(demos[0].arrays)}"
        raise InputError(f"{demos[0]} has no {ACTIONS}, nor has any other demo: {cause}")
    return parse_parts("--action", ACTIONS if options.action is None else options.action, widths)


def _choose_fps(demos: Sequence[Demo], options: ConvertOptions) -> float:
    """Return the rate on which the files and `--fps` agree."""
    given = options.fps
    rates = _files_by(demos, lambda recording: recording.environment.fps)
    if given is None and (silent := [demo.recording for demo in demos if demo.recording.environment.fps is None]):
        raise InputError(
            f"{silent[0].file.location} does not say how many steps it has in a second\n"
            f"  give that with --fps. robosuite, RoboCasa and LIBERO take 20: {options.command(fps=20)}"
        )
    if given is not None:
        if not 0 < given < float("inf"):
            raise InputError(f"--fps {given:g} is no rate")
        rates.setdefault(given, "--fps")
    if len(rates) > 1:
        listed = ", ".join(f"{rate:g} fps in {location}" for rate, location in rates.items())
        raise InputError(f"the rates differ: {listed}\n  a dataset has one rate, and convert does not change it")
    (fps,) = rates
    return int(fps) if fps == int(fps) else fps


def _files_by(demos: Sequence[Demo], read: Callable[[Recording], T | None]) -> dict[T, str]:
    """Return each value that the files state, with the first file that states it."""
    stated: dict[T, str] = {}
    for demo in demos:
        if (value := read(demo.recording)) is not None:
            stated.setdefault(value, demo.recording.file.location)
    return stated


def log_reading(reader: DemoReader) -> None:
    """Say what was changed or assumed in reading the demos, and what was left out."""
    recordings = reader.recordings
    if turned := [recording for recording in recordings if recording.is_upside_down]:
        log.info(f"the pictures are stored upside down, and were turned upright: {_locations(turned)}")
    if late := [recording for recording in recordings if recording.is_from_libero]:
        log.info(f"LIBERO records each observation after its action, and the rows keep that order: {_locations(late)}")
    unnamed = [demo.recording for demo in reader.demos if not demo.instruction and not demo.damage]
    if unnamed and not reader.instruction:
        stand_ins = ", ".join(dict.fromkeys(f'"{stand_in_instruction(recording)}"' for recording in unnamed))
        log.info(
            f"demos in {_locations(unnamed)} have no instruction, and got {stand_ins}; --instruction gives another"
        )
    if not reader.state:
        log.info("the demos have no observation but pictures, so the dataset has no state")
    if subsets := subsets_of(reader.demos):
        log.info(f"these masks are not splits of the dataset, but --split chooses one: {', '.join(subsets)}")
    if left_out := reader.left_out():
        log.info(f"left out of each demo: {', '.join(left_out)}")


def _locations(recordings: Sequence[Recording]) -> str:
    return name_of(list(dict.fromkeys(recording.file.location for recording in recordings)))


def name_of(locations: Sequence[str]) -> str:
    """Return a short name for several files or folders, for messages."""
    return locations[0] if len(locations) == 1 else f"{locations[0]} and {len(locations) - 1} more"
