"""What a new dataset takes over from an old one besides its episodes, and saying what it leaves out."""

import shlex
from collections.abc import Collection
from dataclasses import replace

from dreamreel.curate.faults import bookkeeping_faults, each_kind_first
from reelkit.lerobot.layout import EXTRAS, INFO, MODALITY, DatasetSpec
from reelkit.lerobot.reader import Dataset
from reelkit.progress import log
from reelkit.text import cell

MAX_OTHER_FILES_MB = 100  # together; they are held in memory
MAX_LISTED_NAMES = 30
MAX_LISTED_FAULTS = 20
README = "README.md"  # it describes the original's format and files


def copied_template(dataset: Dataset) -> DatasetSpec:
    """Return the template for a copy of a dataset or of a selection.

    Files and keys whose meaning we do not know may refer to episodes or rows by number. So they are taken over only
    if every episode keeps its number.
    """
    spec = dataset.template
    if dataset.left_out or dataset.numbers != list(range(len(dataset.numbers))):
        return spec
    files = dict(spec.side_files)
    room = MAX_OTHER_FILES_MB * 2**20  # bytes
    for key in sorted(dataset.other_files, key=dataset.files.__getitem__):
        room -= dataset.files[key]
        if key != README and room >= 0:
            files[key] = dataset.store.read(key)
    return replace(spec, side_files=files, other_info={**spec.other_info, **dataset.other_info})


def log_faults(source: Dataset) -> None:
    """Say what was wrong with a dataset that has been copied from, such as a camera without files."""
    faults = each_kind_first([*source.faults, *bookkeeping_faults(source)])
    for fault in faults[:MAX_LISTED_FAULTS]:
        log.info(f"in {source.location}, {cell(fault)}")
    if len(faults) > MAX_LISTED_FAULTS:
        num_others = len(faults) - MAX_LISTED_FAULTS
        log.info(f"to see its {num_others} other faults: dreamreel inspect {shlex.quote(source.location)} --json")


def log_left_out(source: Dataset, written: DatasetSpec, renamed: Collection[str] = (), why: str = "") -> None:
    """Say which columns, cameras and files of `source` a dataset with the template `written` lacks.

    `renamed` are keys that it holds under other names. `why` follows the headline.
    """
    _log(f"left out of {source.location}{why}", _lacking(source, written, renamed))


def log_not_generated(real: Dataset, written: DatasetSpec, kind: str = "synthetic") -> None:
    """Say what the real dataset has and episodes of this kind do not. `written` is their template."""
    if real.template.depth:
        log.info(
            f"depth is neither generated nor given to the IDM, so {kind} episodes have no "
            f"{cell(', '.join(real.template.depth))}\n  a mix with them has none either, not even in its real episodes"
        )
    lacking = _lacking(real, written, renamed=real.template.depth)
    if any(episode.side_files for episode in real.episodes):
        lacking["files"].append(f"{EXTRAS}/episode_*")
    lacking["values of each episode"] = sorted({key for episode in real.episodes for key in episode.attributes})
    _log(f"{kind} episodes do not get these parts of {real.location}", lacking)


def log_unpublished(dataset: Dataset, published: Collection[str]) -> None:
    """Say which side files are not among those that `push` uploads."""
    files = [key for key in (*dataset.template.files, *dataset.other_files) if key not in published and key != README]
    if any(episode.side_files for episode in dataset.episodes):
        files.insert(0, f"{EXTRAS}/episode_*")
    _log("not uploaded, since they may hold local paths", {"files": files})


def _lacking(source: Dataset, written: DatasetSpec, renamed: Collection[str]) -> dict[str, list[str]]:
    """Return the names of what `written` lacks, by kind."""
    spec = source.template
    kept = {*written.features, *renamed}
    files = [key for key in (*spec.files, *source.other_files) if key not in written.files]
    if spec.modality and not written.modality:
        files.append(MODALITY)
    return {
        "columns": [key for key in spec.extras if key not in kept],
        "cameras": [camera.key for camera in spec.cameras if camera.key not in kept],
        "depth cameras": [key for key in spec.depth if key not in kept],
        "files": files,
        f"keys of {INFO}": [key for key in (*spec.other_info, *source.other_info) if key not in written.other_info],
    }


def _listed(names: list[str]) -> str:
    num_unlisted = len(names) - MAX_LISTED_NAMES
    return cell(", ".join(names[:MAX_LISTED_NAMES])) + (f", and {num_unlisted} more" if num_unlisted > 0 else "")


def _log(headline: str, lacking: dict[str, list[str]]) -> None:
    lines = [f"\n  {kind}: {_listed(names)}" for kind, names in lacking.items() if names]
    if lines:
        log.info(f"{headline}:{''.join(lines)}")
