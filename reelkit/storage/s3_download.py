"""Downloading one object with boto3's transfer manager, under the retry rules of `s3_client`."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig, create_transfer_manager

from reelkit.storage.s3_client import RefusedError

PART_BYTES = 2**24


@dataclass(frozen=True)
class RetryingReader:
    """What the transfer manager uses of a boto3 client, with each GET retried on its own.

    To retry the whole transfer instead would discard all finished parts at each fault, and would count the time spent
    on them as part of the outage.
    """

    meta: Any  # the boto3 client's
    get: Callable[..., dict[str, Any]]  # takes `Range` and `IfMatch`, and returns the response with its body as bytes

    def get_object(self, Bucket: str, Key: str, **options: str) -> dict[str, Any]:
        """Answer as `get_object` of a boto3 client does. `get` already knows the bucket and the key."""
        try:
            response = self.get(**options)
        except RefusedError as error:
            if error.status != 416:
                raise
            response = {"ContentLength": 0, "Body": b""}  # an empty object has no first part
        return response | {"Body": io.BytesIO(response["Body"])}


def download(reader: RetryingReader, bucket: str, key: str, path: Path, staged: Path, threads: int) -> None:
    """Download an object into `staged`, and rename that to `path` once it is whole.

    The transfer manager asks for each later part with the ETag of the first, so two versions are never mixed.
    """
    config = TransferConfig(
        multipart_chunksize=PART_BYTES,
        max_concurrency=threads,
        num_download_attempts=1,
        preferred_transfer_client="classic",  # the CRT client would make its own connections, and bypass `reader`
    )
    try:
        with staged.open("wb") as file, create_transfer_manager(reader, config) as manager:
            manager.download(bucket, key, file).result()
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
