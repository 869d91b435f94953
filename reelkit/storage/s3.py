"""The store over S3 and compatible servers. Credentials and the endpoint come from each machine's own AWS settings."""

import atexit
import io
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.storage.cache import cache_folder, temporary_folder
from reelkit.storage.s3_client import CHECK_SETTINGS, Client, RefusedError, shared_client
from reelkit.storage.s3_download import RetryingReader, download
from reelkit.storage.store import PARTIAL, Store, StoreError

MAX_PUT_BYTES = 2**30  # anything larger goes in parts: one PUT holds at most 5 GB
DOWNLOAD_THREADS = 8

_copies = ExitStack()


@cache
def _copies_folder() -> Path:
    return _copies.enter_context(temporary_folder())


@atexit.register
def remove_copies() -> None:
    """Remove the files that `Bucket.path` has fetched in this process."""
    _copies.close()
    _copies_folder.cache_clear()


class Bucket(Store):
    """A store whose keys are the objects under `s3://bucket/prefix`."""

    def __init__(self, client: Client, location: str) -> None:
        self.client = client
        self.location = location.rstrip("/")
        self.bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self.prefix = prefix + "/" if prefix else ""
        self._fetched: dict[str, Path] = {}

    @classmethod
    def open(cls, location: str) -> "Bucket":
        """Return the store at an `s3://` location. Raises InputError if its bucket cannot be listed."""
        if "@" in location.split("/")[2]:
            raise InputError("an s3:// location cannot hold credentials: set AWS_ACCESS_KEY_ID and its secret instead")
        store = cls(shared_client(), location)
        if store.bucket not in store.client.known_buckets:
            store._require_bucket()
            store.client.known_buckets.add(store.bucket)
        return store

    def _require_bucket(self) -> None:
        try:
            self._first_key("")
        except StoreError as error:
            if self.client.has_answered and not isinstance(error, RefusedError):
                raise
            has_advice = "\n" in str(error)
            raise InputError(str(error) if has_advice else f"{error}\n  {CHECK_SETTINGS}") from None

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    def _first_key(self, start: str) -> str | None:
        """Return the first key that begins with `start`, if there is one."""
        options = {"Bucket": self.bucket, "Prefix": self.prefix + start, "MaxKeys": 1}
        page = self.client.call(lambda s3: s3.list_objects_v2(**options), self.where(start))
        return next((item["Key"].removeprefix(self.prefix) for item in page.get("Contents", ())), None)

    def _get(self, key: str, **options: str) -> dict[str, Any]:
        """Return the response to a GET, with its body as bytes. A body that breaks off is requested again."""

        def get(s3: Any) -> dict[str, Any]:
            response = s3.get_object(**self._object(key), **options)
            return {**response, "Body": response["Body"].read()}

        try:
            return self.client.call(get, self.where(key))
        except RefusedError as error:
            if error.status != 403:
                raise
            if self._first_key(key) != key:  # under some policies, a missing key is refused and not reported as missing
                raise FileNotFoundError(self.where(key)) from None
            raise StoreError(f"{error}\n  these credentials need s3:GetObject for it") from None

    def read(self, key: str) -> bytes:
        return bytes(self._get(key)["Body"])

    def read_part(self, key: str, start: int, max_bytes: int) -> bytes:
        return bytes(self._get(key, Range=f"bytes={start}-{start + max_bytes - 1}")["Body"])

    def _size_and_etag(self, key: str) -> tuple[int, str]:
        """Return both from a GET of one byte, because the response to a HEAD has no body that could name an error."""
        try:
            response = self._get(key, Range="bytes=0-0")
        except RefusedError as error:
            if error.status != 416:
                raise
            return 0, ""  # an empty object has no first byte
        size = response["ContentRange"].rpartition("/")[2] if "ContentRange" in response else response["ContentLength"]
        return int(size), response["ETag"]

    def size(self, key: str) -> int:
        return self._size_and_etag(key)[0]

    def write(self, key: str, data: bytes) -> None:
        if len(data) > MAX_PUT_BYTES:
            self.client.call(lambda s3: s3.upload_fileobj(io.BytesIO(data), **self._object(key)), self.where(key))
        else:
            self.client.call(lambda s3: s3.put_object(**self._object(key), Body=data), self.where(key))

    def create(self, key: str, data: bytes) -> bytes:
        try:
            self.client.call(lambda s3: s3.put_object(**self._object(key), Body=data, IfNoneMatch="*"), self.where(key))
        except RefusedError as error:
            if error.status == 412:  # another writer's, or our own if its reply was lost
                return self.read(key)
            if error.status == 501:
                raise InputError(
                    f"{self.location} does not support If-None-Match, so two writers could corrupt a run there\n"
                    "  use a store that does, such as AWS S3 or MinIO, or a folder that every machine shares"
                ) from None
            raise
        return data

    def delete(self, key: str) -> None:
        self.client.call(lambda s3: s3.delete_object(**self._object(key)), self.where(key))

    def _listing(self, folder: str) -> list[dict[str, Any]]:
        def list_all(s3: Any) -> list[dict[str, Any]]:
            prefix = self.prefix + (folder + "/" if folder else "")
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
            return [item for page in pages for item in page.get("Contents", ())]

        items = self.client.call(list_all, self.where(folder))
        return [item for item in items if not item["Key"].endswith("/") and PARTIAL not in item["Key"]]

    def sizes(self, folder: str = "") -> dict[str, int]:
        return {item["Key"].removeprefix(self.prefix): item["Size"] for item in self._listing(folder)}

    def stamps(self, keys: Sequence[str]) -> dict[str, str | None]:
        listing = self._listing(posixpath.commonpath([posixpath.dirname(key) for key in keys])) if keys else []
        listed = {item["Key"]: f"{item['Size']}-{item['ETag']}-{item['LastModified']}" for item in listing}
        return {key: listed.get(self.prefix + key) for key in keys}

    def path(self, key: str) -> Path:
        if key not in self._fetched or not self._fetched[key].exists():
            with self._copying(key, "TMPDIR"):
                local = self._local(_copies_folder(), key)
                # One thread, because callers fetch many files side by side.
                self._download(key, local, local.with_name(PARTIAL + uuid.uuid4().hex), threads=1)
            self._fetched[key] = local
        return self._fetched[key]

    def cached(self, key: str) -> Path:
        size, etag = self._size_and_etag(key)
        with self._copying(key, "XDG_CACHE_HOME"):
            local = self._local(cache_folder() / "weights", key)
            etag_file = local.with_name(f".{local.name}.etag")
            with FileLock(local.with_name(f".{local.name}.lock")):  # the machine's other workers wait here
                is_whole = local.exists() and local.stat().st_size == size
                is_current = etag_file.exists() and etag_file.read_text() == etag
                if not (is_whole and is_current):
                    etag_file.unlink(missing_ok=True)
                    staged = local.with_name(PARTIAL + local.name)  # a fixed name: killed downloads do not pile up
                    self._download(key, local, staged, DOWNLOAD_THREADS, etag)
                    etag_file.write_text(etag)
        return local

    def _download(self, key: str, local: Path, staged: Path, threads: int, etag: str = "") -> None:
        """Download an object to `local`. It must not change meanwhile, and must have `etag` if that is given."""
        conditions = {"IfMatch": etag} if etag else {}
        reader = RetryingReader(self.client.boto.meta, partial(self._get, key, **conditions))
        try:
            download(reader, self.bucket, self.prefix + key, local, staged, threads)
        except RefusedError as error:
            if error.status != 412:
                raise
            raise StoreError(
                f"{self.where(key)} changed while it was being downloaded\n  run the same command again"
            ) from None

    def _local(self, root: Path, key: str) -> Path:
        """Return where a copy goes under `root`. Keys of one folder stay side by side."""
        if ".." in Path(key).parts or Path(key).is_absolute():
            raise InputError(f"{self.where(key)} points outside {self.location}")
        local = root / digest(self.client.boto.meta.endpoint_url, self.location) / key
        local.parent.mkdir(parents=True, exist_ok=True)
        return local

    @contextmanager
    def _copying(self, key: str, variable: str) -> Iterator[None]:
        """Explain a full or unwritable disk. `variable` is the environment variable that chooses the folder."""
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StoreError(
                f"cannot keep a copy of {self.where(key)} on this machine: {error.strerror}\n"
                f"  set {variable} to a folder with more room"
            ) from None

    def child(self, folder: str) -> "Bucket":
        return Bucket(self.client, self.where(folder))
