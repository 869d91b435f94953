"""Reading a zipped PyTorch distributed checkpoint (DCP) without running the code that its pickles could hold."""

import pickle
import warnings
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from reelkit.errors import InputError
from reelkit.storage.cache import cache_folder, temporary_folder
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.folder import Folder

METADATA = ".metadata"
_METADATA_CLASSES = (
    "Metadata", "MetadataIndex", "StorageMeta", "TensorProperties", "_MEM_FORMAT_ENCODING",
    "BytesStorageMetadata", "ChunkStorageMetadata", "TensorStorageMetadata",
)  # fmt: skip
_HARMLESS_GLOBALS = {
    *(("torch.distributed.checkpoint.metadata", name) for name in _METADATA_CLASSES),
    *(("torch", name) for name, value in vars(torch).items() if isinstance(value, torch.dtype)),
    ("torch", "Size"),
    ("torch.serialization", "_get_layout"),
    ("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
}


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "PosixPath":  # where it was saved; the module that has this class depends on Python's version
            return PurePosixPath
        if (module, name) not in _HARMLESS_GLOBALS:
            raise pickle.UnpicklingError(f"it holds pickled code, which is never run: {module}.{name}")
        return super().find_class(module, name)


def as_safetensors(location: str, path: Path) -> Path:
    """Return a safetensors file with the tensors of the zip file at `path`. It is made once for each machine."""
    (sha256,) = file_hashes(Folder(path.parent), [path.name]).values()
    converted = cache_folder() / "checkpoints" / f"{sha256}.safetensors"
    converted.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(converted.with_suffix(".lock")):
        if not converted.exists():
            with temporary_folder(str(converted.parent)) as scratch:
                safetensors.torch.save_file(_tensors(location, path, scratch / "unzipped"), scratch / converted.name)
                (scratch / converted.name).rename(converted)
    return converted


def _tensors(location: str, path: Path, scratch: Path) -> dict[str, Tensor]:
    from torch.distributed.checkpoint.api import CheckpointException

    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(scratch)
        found = list(scratch.rglob(METADATA))
        if len(found) != 1:
            raise InputError(
                f"{location} holds {len(found)} distributed checkpoints\n"
                f"  zip only the folder of the model's weights, with its hidden file {METADATA}"
            )
        return _read_folder(found[0].parent)
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError) as error:
        raise InputError(f"{location} is not a zipped distributed checkpoint: {error}") from None
    except CheckpointException as error:
        ((cause, _),) = error.failures.values()
        raise InputError(f"{location} is not a whole checkpoint: {cause}") from None


def _read_folder(folder: Path) -> dict[str, Tensor]:
    """Return the tensors, each joined from its shards. Other values are pickles, and are not read."""
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata
    from torch.distributed.checkpoint.state_dict_loader import load

    with (folder / METADATA).open("rb") as file:
        metadata = _MetadataUnpickler(file).load()

    class Reader(FileSystemReader):
        def read_metadata(self, *_: Any, **__: Any) -> Any:
            return metadata

    tensors = {
        name: torch.empty(stored.size, dtype=stored.properties.dtype)
        for name, stored in metadata.state_dict_metadata.items()
        if isinstance(stored, TensorStorageMetadata)
    }
    with warnings.catch_warnings(action="ignore"):  # that this is only one process
        load(tensors, storage_reader=Reader(folder), no_dist=True)
    return tensors
