"""The store over S3 and its likes. Credentials and the endpoint come from each machine's own AWS settings."""

import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import boto3
from botocore import exceptions as errors
from botocore.config import Config
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from reelkit.errors import InputError
from reelkit.plain import digest
from reelkit.store import PARTIAL, Store, StoreError

T = TypeVar("T")
OUTAGE_SECONDS = 600.0  # how long a store that has answered before may be away
FIRST_CONTACT_SECONDS = 45.0

_BROKEN_LINE = errors.ConnectionError, errors.HTTPClientError, errors.IncompleteReadError, errors.FlexibleChecksumError
_PASSING = {"SlowDown", "RequestTimeout", "ConditionalRequestConflict", 429, 500, 502, 503, 504}


def _says(error: BaseException, *meanings: object) -> bool:
    if not isinstance(error, errors.ClientError):
        return False
    answer = error.response.get("Error", {}).get("Code"), error.response["ResponseMetadata"].get("HTTPStatusCode")
    return not set(answer).isdisjoint(meanings)


def _passing(error: BaseException) -> bool:
    return isinstance(error, _BROKEN_LINE) or _says(error, *_PASSING)


@cache
def _downloads() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dreamreel-")


class Bucket(Store):
    def __init__(self, client: Any, location: str) -> None:
        self.client, self.location = client, location.rstrip("/")
        self.bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self.prefix = prefix + "/" if prefix else ""
        self._fetched: set[str] = set()

    @classmethod
    def open(cls, location: str) -> "Bucket":
        if "@" in location.split("/")[2]:
            raise InputError("an s3:// location cannot hold credentials: set AWS_ACCESS_KEY_ID and its secret instead")
        config = Config(
            retries={"total_max_attempts": 1},  # tenacity is the only retry layer
            connect_timeout=10,
            max_pool_connections=32,
            request_checksum_calculation="when_required",  # the default breaks many S3-compatible stores
            response_checksum_validation="when_required",
        )
        try:
            store = cls(boto3.Session().client("s3", config=config), location)
            # A listing tells a missing bucket from a wrong key, which a HEAD does not.
            store._try(lambda: store._page("", MaxKeys=1), "", FIRST_CONTACT_SECONDS)
        except (StoreError, errors.BotoCoreError) as error:
            raise InputError(
                f"{error}\n  check the bucket's name, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
                "AWS_ENDPOINT_URL on every machine"
            ) from None
        return store

    def _try(self, request: Callable[[], T], key: str, patience: float | None = None) -> T:
        retrying = Retrying(
            retry=retry_if_exception(_passing),
            wait=wait_random_exponential(multiplier=0.2, max=5),
            stop=stop_after_delay(patience or OUTAGE_SECONDS),
            reraise=True,
        )
        try:
            return retrying(request)
        except errors.ClientError as error:
            if _says(error, "NoSuchKey", "404"):
                raise FileNotFoundError(self.where(key)) from None
            if _says(error, 412):
                raise FileExistsError(self.where(key)) from None
            # The code alone: a server's own message can quote the access key.
            raise StoreError(f"cannot use {self.where(key)}: {error.response['Error']['Code']}") from None
        except errors.BotoCoreError as error:
            raise StoreError(f"cannot use {self.where(key)}: {error}") from None

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    def _page(self, folder: str, **options: object) -> Any:
        prefix = self.prefix + (folder + "/" if folder else "")
        return self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix, **options)

    def read(self, key: str) -> bytes:
        return self._get(key)

    def read_part(self, key: str, start: int, most: int) -> bytes:
        return self._get(key, Range=f"bytes={start}-{start + most - 1}")

    def _get(self, key: str, **options: str) -> bytes:
        return bytes(self._try(lambda: self.client.get_object(**self._object(key), **options)["Body"].read(), key))

    def write(self, key: str, data: bytes) -> None:
        self._try(lambda: self.client.put_object(**self._object(key), Body=data), key)

    def create(self, key: str, data: bytes) -> bytes:
        try:
            self._try(lambda: self.client.put_object(**self._object(key), Body=data, IfNoneMatch="*"), key)
        except FileExistsError:  # another writer's, or our own if its reply was lost
            return self.read(key)
        return data

    def delete(self, key: str) -> None:
        self._try(lambda: self.client.delete_object(**self._object(key)), key)

    def sizes(self, folder: str = "") -> dict[str, int]:
        found: dict[str, int] = {}
        after: dict[str, str] = {}
        while True:
            page = self._try(lambda: self._page(folder, **after), folder)
            objects = (o for o in page.get("Contents", ()) if not o["Key"].endswith("/") and PARTIAL not in o["Key"])
            found |= {o["Key"].removeprefix(self.prefix): o["Size"] for o in objects}
            if not page["IsTruncated"]:
                return found
            after["ContinuationToken"] = page["NextContinuationToken"]

    def size(self, key: str) -> int:
        return int(self._try(lambda: self.client.head_object(**self._object(key)), key)["ContentLength"])

    def path(self, key: str) -> Path:
        local = Path(_downloads().name, digest(self.location), key)

        def download() -> None:
            with tempfile.NamedTemporaryFile(dir=local.parent, delete=False) as file:
                file.writelines(self.client.get_object(**self._object(key))["Body"].iter_chunks(1 << 22))
            Path(file.name).replace(local)

        if key not in self._fetched:
            if ".." in Path(key).parts or Path(key).is_absolute():
                raise InputError(f"{self.where(key)} points outside {self.location}")
            local.parent.mkdir(parents=True, exist_ok=True)
            self._try(download, key)
            self._fetched.add(key)
        return local

    def child(self, folder: str) -> "Bucket":
        return Bucket(self.client, self.where(folder))
