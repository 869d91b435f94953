"""A clean copy of any dataset that we can read, or of HDF5 files: v3.0 for lerobot, or v2.1 for openpi and GR00T."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dreamreel.curate import carry
from dreamreel.curate.change_cameras import choose_cameras, parse_size, rename_cameras, resize_cameras
from dreamreel.curate.change_columns import change_columns, choose_columns, moved_columns
from dreamreel.curate.convert_checks import require_undamaged, require_usable
from dreamreel.curate.convert_options import DEFAULT_FORMAT, ConvertOptions
from dreamreel.curate.drop_list import dropped
from dreamreel.curate.hdf5 import hdf5_files, log_reading, name_of, open_demos
from dreamreel.curate.repeats import linking_repeats, original_number
from dreamreel.curate.selection import (
    ALL_SPLITS,
    format_numbers,
    leave_out,
    not_selected,
    require_matching_origins,
)
from dreamreel.curate.verdict import as_lines, stored_findings
from dreamreel.locations import find_dataset, open_out
from reelkit.errors import InputError
from reelkit.lerobot import declarations
from reelkit.lerobot.labels import unclear_columns
from reelkit.lerobot.layout import UNFINISHED
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.splits import TRAIN, Splits, held_out, renumber_splits
from reelkit.lerobot.writer import require_free, write_dataset
from reelkit.progress import log, track
from reelkit.robomimic.masks import subsets_of
from reelkit.storage.store import Store


def convert(
    dataset: str | Path | Sequence[str | Path],
    out: str | Path,
    format: str = DEFAULT_FORMAT,
    split: str | None = None,
    episodes: str | None = None,
    tasks: Sequence[str] = (),
    drop: str | Path | None = None,
    state: str | None = None,
    action: str | None = None,
    cameras: Sequence[str] = (),
    size: str | None = None,
    fps: float | None = None,
    instruction: str | None = None,
    declare: Sequence[str] = (),
) -> str:
    """Copy the chosen episodes, all by default, each into the split that it was in. Returns the copy's location.

    `dataset` is a LeRobot dataset, or any number of robomimic HDF5 files and folders of them. `episodes` is like
    "0-99,120". `drop` is a file of episode numbers to leave out: a JSON list, or one on each line. `state` and `action`
    are like "joint_pos,gripper_qpos[0],zeros[8]". Each of `cameras` is "OLD=NEW", or "OLD=" to drop one. `size` is like
    "240x320". `fps` and `instruction` are only for HDF5 files.
    """
    options = ConvertOptions(
        sources=_as_list(dataset),
        out=str(out),
        format=format,
        split=split,
        episodes=episodes,
        tasks=_as_list(tasks),
        drop=None if drop is None else str(drop),
        state=state,
        action=action,
        cameras=_as_list(cameras),
        size=size,
        fps=fps,
        instruction=instruction,
        declare=_as_list(declare),
    )
    files = {source: hdf5_files(source) for source in options.sources}
    if not files:
        raise InputError("there is nothing to convert\n  give a dataset, or HDF5 files")
    if all(files.values()):
        return _convert_hdf5(files, options)
    if len(files) > 1:
        other = next(source for source, found in files.items() if not found)
        raise InputError(
            f"{other} is not an HDF5 file or a folder of them, and only those can be converted together\n"
            "  convert each LeRobot dataset by itself; `dreamreel mix` joins two"
        )
    return _convert_lerobot(options)


def _as_list(one_or_many: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(one_or_many)] if isinstance(one_or_many, str | Path) else list(map(str, one_or_many))


def _convert_hdf5(files: Mapping[str, Sequence[str]], options: ConvertOptions) -> str:
    store = open_out(options.out)
    require_free(store)  # before the files are listed, which can take minutes
    reader = open_demos(files, options)
    whole = reader.dataset(location=name_of(options.sources))
    new_keys = choose_cameras(whole.template, options.cameras)

    chosen = _select(whole, options, subsets_of(reader.demos))
    copy = resize_cameras(rename_cameras(chosen, new_keys), parse_size(options.size))
    _write(store, copy, options)

    log_reading(reader)
    carry.log_left_out(chosen, copy.template, renamed=[key for key, new_key in new_keys.items() if new_key])
    return store.location


def _convert_lerobot(options: ConvertOptions) -> str:
    whole = find_dataset(options.sources[0], allow_unreadable=True)
    for name, value in ("fps", options.fps), ("instruction", options.instruction):
        if value is not None:
            raise InputError(
                f"--{name} is for HDF5 files, and {whole.location} is a LeRobot dataset, which has its own\n"
                f"  leave that option out: {options.command(fps=None, instruction=None)}"
            )
    require_matching_origins(whole)
    store = open_out(options.out, whole)
    require_free(store)
    new_keys = choose_cameras(whole.template, options.cameras)
    choice = choose_columns(whole.template, options.state, options.action)
    size = parse_size(options.size)

    chosen = _select(whole, options, subsets={})
    copy = resize_cameras(rename_cameras(chosen, new_keys), size)
    copy = change_columns(copy, choice)
    if not (new_keys or size or choice):  # files that we do not know may describe the columns and cameras
        copy = replace(copy, template=carry.copied_template(chosen))
    if choice:
        copy = _without_stale_audit(copy)
    _write(store, copy, options)

    renamed = [*moved_columns(whole.template, choice), *(key for key, new_key in new_keys.items() if new_key)]
    carry.log_left_out(chosen, copy.template, renamed)
    if question := unclear_columns(copy):
        log.info(f"the columns are copied as they are, but {question}")
    carry.log_faults(whole)
    _log_verdict(whole)
    return store.location


def _select(whole: Dataset, options: ConvertOptions, subsets: Splits) -> Dataset:
    """Return the episodes that meet every option. `--split` may also name one of the `subsets`, which may overlap."""
    listed = {} if options.drop is None else dropped(whole, options.drop)
    split = options.split or ALL_SPLITS
    choosable = whole if split == TRAIN else replace(whole, splits={**whole.splits, **subsets})
    return leave_out(whole, listed | not_selected(choosable, split, options.episodes, options.tasks))


def _without_stale_audit(dataset: Dataset) -> Dataset:
    """Return a dataset whose columns were changed without its audit, unless that found a fault, which may remain."""
    if not dataset.audit or stored_findings(dataset.audit, "FAIL") or stored_findings(dataset.audit, "waived"):
        return dataset
    log.info("the audit that the original passed was of other columns, so the copy has none")
    return replace(dataset, audit=None)


def _write(store: Store, chosen: Dataset, options: ConvertOptions) -> None:
    template = declarations.declare(chosen.template, options.declare)
    require_usable(chosen, options)
    originals = [original_number(number, episode) for number, episode in chosen.numbered.items()]
    copies = linking_repeats(chosen.episodes, originals)
    splits = renumber_splits(chosen.splits, chosen.numbers)
    try:
        write_dataset(store, template, track(copies, "converting"), options.format, chosen.audit, splits)
    except InputError:
        if store.exists(UNFINISHED):  # an episode is to blame, and there may be more like it
            require_undamaged(chosen, options)
        raise

    reserved = held_out(splits, range(len(copies)))
    if 0 < len(reserved) < len(copies):
        log.info(
            f"episodes {format_numbers(reserved)} of the copy are outside its train split, and lerobot-train ignores "
            "splits\n  for a training set, convert with --split train"
        )


def _log_verdict(original: Dataset) -> None:
    if failed := stored_findings(original.audit, "FAIL"):
        log.info(
            f"warning: {original.location} failed its audit:{as_lines(failed)}\n"
            "  the copy keeps that verdict, so `stitch`, `mix` and `push` refuse it too"
        )
    if waived := stored_findings(original.audit, "waived"):
        log.info(f"{original.location} failed checks of its audit that were waived:{as_lines(waived)}")
