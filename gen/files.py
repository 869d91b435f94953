"""Weights as local files, from wherever a card says that they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.storage import hub
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.folder import Folder
from reelkit.storage.locations import open_file, open_store
from reelkit.storage.store import Store

HUB = "hf://"
# The files of a diffusers folder.
PIPELINE_FILES = "model_index.json", "*/*.json", "*/*.safetensors", "*/*.model", "*/*.txt", "*/*.jinja"
VAE_FILES = "vae/*.json", "vae/*.safetensors"


@dataclass(frozen=True)
class Files:
    """The files that match some patterns in a folder, under an S3 prefix or in a Hub repository."""

    location: str
    revision: str | None
    patterns: Sequence[str]  # the first must match; a model may do without the others
    skipped: Sequence[str] = ()

    @classmethod
    def one(cls, location: str) -> "Files":
        """Return a single file. On the Hub it is written `hf://owner/name@revision/path`."""
        if location.startswith(HUB):
            owner, _, rest = location.removeprefix(HUB).partition("/")
            name, _, key = rest.partition("/")
            return cls(f"{HUB}{owner}/{name}", None, [key])
        store, key = open_file(location)
        return cls(store.location, None, [key])

    @property
    def on_hub(self) -> bool:
        return self.location.startswith(HUB)

    @property
    def _repository(self) -> str:
        return self.location.removeprefix(HUB)

    def without(self, pattern: str) -> "Files":
        """Return these files, less those that match the pattern."""
        return replace(self, skipped=[*self.skipped, pattern])

    def require_access(self) -> None:
        """Raise an error unless this machine could fetch them. Nothing is downloaded."""
        if self.on_hub:
            hub.require_access(hub.HubFiles(self._repository, self.revision, self.patterns[:1]))
        else:
            self._keys(open_store(self.location))

    def fetch(self) -> Path:
        """Return a local folder that holds them. Remote files are fetched once for each machine."""
        return self._fetch()[0]

    def identity(self) -> str:
        """Return a hash of all of their bytes, or on the Hub the commit. Moving them does not change it."""
        if self.on_hub:
            return digest(hub.commit_of(self._repository, self.revision), self.patterns[0])
        folder, keys = self._fetch()
        return digest(list(file_hashes(Folder(folder), keys).values()))

    def _fetch(self) -> tuple[Path, list[str]]:
        if self.on_hub:
            return hub.download(self._repository, "model", self.revision, self.patterns, self.skipped), []
        store = open_store(self.location)
        keys = self._keys(store)
        paths = [store.cached(key) for key in keys]
        depth = keys[0].count("/")
        return paths[0].parents[depth], keys

    def _keys(self, store: Store) -> list[str]:
        required, *others = self.patterns
        if not others and store.exists(required):  # a file's neighbours may be many, and are not listed
            return [required]
        listed = list(store.sizes())
        if not any(fnmatch(key, required) for key in listed):
            raise InputError(
                f"there are no weights at {self.location}: it has no {required}\n"
                "  every machine must see that location; for a model on the Hub, write hf://owner/name"
            )
        wanted = [key for key in listed if any(fnmatch(key, pattern) for pattern in self.patterns)]
        return [key for key in wanted if not any(fnmatch(key, pattern) for pattern in self.skipped)]


def local_file(location: str) -> Path:
    """Return the path of one file on this machine, fetching it if it is remote."""
    files = Files.one(location)
    path = files.fetch() / files.patterns[0]
    if not path.is_file():
        raise InputError(f"there is no file at {location}")
    return path
