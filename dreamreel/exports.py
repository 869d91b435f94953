"""A run's exports. Each has a record of its settings and of its files' hashes, so it stays findable and checkable."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from reelkit.errors import InputError
from reelkit.lerobot.layout import INFO
from reelkit.migrations import exports_of_format_1
from reelkit.progress import log
from reelkit.serialization import from_json, parse_as, to_json
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.store import Store
from reelkit.text import text_table

EXPORTS = "exports"


@dataclass(frozen=True)
class StoredFile:
    sha256: str
    stamp: str | None  # the store's own mark of this version: while it is unchanged, the file need not be read


@dataclass(frozen=True, kw_only=True)
class Export:
    folder: str  # in the run
    manifest: str  # the key of the manifest that last ended with it
    episodes: int
    failed_entries: int  # these are missing from it, until a later run makes them
    finished: float  # Unix time at which a run last ended with it
    settings: dict[str, Any] | None  # None where an earlier release did not keep them
    files: dict[str, StoredFile] = field(default_factory=dict)


def _key(folder: str) -> str:
    return f"{EXPORTS}/{folder.rpartition('/')[2]}.json"


def write_export(run: Store, export: Export) -> None:
    run.write(_key(export.folder), to_json(export, indent=2))


def read_export(run: Store, folder: str) -> Export | None:
    """None if the export was never finished, or its record is damaged."""
    try:
        return parse_as(Export, from_json(run.read(_key(folder)), folder), folder)
    except (FileNotFoundError, InputError):
        return None


def list_exports(run: Store) -> list[Export]:
    """Oldest first."""
    folders = [f"datasets/{key.rpartition('/')[2].removesuffix('.json')}" for key in run.sizes(EXPORTS)]
    exports = [export for folder in folders if (export := read_export(run, folder))]
    exports += [parse_as(Export, plain, run.location) for plain in exports_of_format_1(run, known=folders)]
    return sorted(exports, key=lambda export: export.finished)


def damaged_files(run: Store, export: Export) -> list[str]:
    """Those that are missing, or are not what was written."""
    dataset = run.child(export.folder)
    present = dataset.sizes()
    missing = [key for key in export.files or [INFO] if key not in present]
    stamps = dataset.stamps([key for key in export.files if key in present])
    touched = [key for key, stamp in stamps.items() if stamp is None or stamp != export.files[key].stamp]
    return missing + [
        key for key, sha256 in file_hashes(dataset, touched).items() if sha256 != export.files[key].sha256
    ]


def exports_table(exports: Sequence[Export]) -> str:
    """Each export, with the settings in which they differ."""
    known = [export.settings for export in exports if export.settings]
    keys = [key for key in known[-1] if len({str(one.get(key)) for one in known if key in one}) > 1] if known else []

    def row(export: Export) -> tuple[object, ...]:
        settings = " ".join(f"{key}={export.settings.get(key)}" for key in keys) if export.settings else None
        return export.folder, export.episodes, settings

    return text_table(("export", "episodes", "settings that differ"), map(row, exports))


def dataset_of_run(run: Store) -> str:
    """The location of the export that a run stands for, which is its last one. It must be complete and undamaged."""
    exports = list_exports(run)
    quoted = shlex.quote(run.location)
    if not exports:
        raise InputError(f"the run at {run.location} has exported no dataset yet: see `dreamreel status {quoted}`")
    export = exports[-1]
    location = run.where(export.folder)
    if damaged := damaged_files(run, export):
        raise InputError(f"{location}/{damaged[0]} is damaged\n  run the run's own command again to repair it")
    if export.failed_entries:
        raise InputError(
            f"the run at {run.location} is not complete: {export.failed_entries} entries failed\n"
            f"  run its command again to make them; or, to take its {export.episodes} episodes, name {location}"
        )
    manifest = from_json(run.read("run.json"), run.where("run.json"))
    is_meant_to_export = manifest["config"]["until"] in ("export", "report")
    if is_meant_to_export and export.manifest != manifest["key"]:
        raise InputError(
            f"the last command of the run at {run.location} has exported nothing: see `dreamreel status {quoted}`\n"
            f"  to take the earlier export of {export.episodes} episodes, name {location}"
        )
    if len(exports) > 1 or not is_meant_to_export:
        log.info(
            f"using the run's last export, of {export.episodes} episodes: {location}\n"
            f"  to list them all: dreamreel status {quoted}"
        )
    return location
