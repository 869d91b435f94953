"""Requests to S3 and compatible servers: which failures are waited out, and what each of the others means."""

import os
import ssl
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import boto3
import urllib3
from botocore import exceptions as errors
from botocore.config import Config
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from reelkit.errors import InputError
from reelkit.progress import duration, log
from reelkit.storage.store import StoreError, is_known_to_work

T = TypeVar("T")
OUTAGE_SECONDS = 600.0  # how long a store that does not answer is waited for
FIRST_CONTACT_SECONDS = 45.0  # an address that has never answered is more likely wrong than away
QUIET_SECONDS = 30.0  # a shorter outage is not mentioned

_CONNECTION_ERRORS = (
    errors.ConnectionError,
    errors.HTTPClientError,
    errors.IncompleteReadError,
    errors.FlexibleChecksumError,
    urllib3.exceptions.HTTPError,  # botocore does not wrap a TLS error in the middle of a body
    ssl.SSLError,
)
# A bare "404" comes from a gateway that has lost the store: the store itself says NoSuchKey.
_TRANSIENT = "SlowDown", "RequestTimeout", "ConditionalRequestConflict", "404", 408, 429, 500, 502, 503, 504
_PROXY_ERRORS = range(520, 531)
_EXPIRED = "ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"
_CONFIG = Config(
    retries={"total_max_attempts": 1},  # tenacity is the only retry layer
    connect_timeout=10,
    max_pool_connections=32,
    request_checksum_calculation="when_required",  # the default breaks many S3-compatible stores
    response_checksum_validation="when_required",
)
CHECK_SETTINGS = (
    "check the bucket's name, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL on every machine"
)


class RefusedError(StoreError):
    """The store answered with an error that waiting does not cure."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def _has_code(error: BaseException, *codes: object) -> bool:
    """Tell whether the error has one of these S3 error names or HTTP statuses."""
    if not isinstance(error, errors.ClientError):
        return False
    return _code(error) in codes or error.response["ResponseMetadata"]["HTTPStatusCode"] in codes


def _code(error: errors.ClientError) -> str:
    """Return S3's name for the error, or the HTTP status if it has none, as on a gateway's page."""
    return str(error.response.get("Error", {}).get("Code") or error.response["ResponseMetadata"]["HTTPStatusCode"])


def _is_expired(error: BaseException) -> bool:
    # botocore raises a plain RuntimeError when it has fetched credentials that are expired too.
    return _has_code(error, *_EXPIRED) or (type(error) is RuntimeError and "expired" in str(error))


class Client:
    """A boto3 client that waits out outages, and reads its credentials again when they expire."""

    def __init__(self) -> None:
        self.known_buckets: set[str] = set()
        self.has_answered = is_known_to_work()
        self._connect()

    def _connect(self) -> None:
        try:
            self.session = boto3.Session()
            self.boto = self.session.client("s3", config=_CONFIG)
        except (ValueError, errors.BotoCoreError) as error:
            raise InputError(
                f"the AWS settings cannot be used: {error}\n  AWS_ENDPOINT_URL must start with http:// or https://"
            ) from None

    def call(self, request: Callable[[Any], T], where: str) -> T:
        """Return `request(boto3 client)`. Raises FileNotFoundError for a missing key, and otherwise StoreError."""
        retrying = Retrying(
            retry=retry_if_exception(self._is_transient),
            wait=wait_random_exponential(multiplier=0.2, max=5),
            stop=self._should_give_up,
            before_sleep=lambda state: self._before_retry(state, where),
            reraise=True,
        )
        try:
            result = retrying(lambda: request(self.boto))
        except (errors.ClientError, errors.BotoCoreError, RuntimeError, *_CONNECTION_ERRORS) as error:
            raise self._explained(error, where) from None
        self.has_answered = True
        return result

    def _is_transient(self, error: BaseException) -> bool:
        if _is_expired(error):
            return bool(self.session.get_credentials().method != "env")  # variables never change; files and roles do
        return isinstance(error, _CONNECTION_ERRORS) or _has_code(error, *_TRANSIENT, *_PROXY_ERRORS)

    def _should_give_up(self, state: RetryCallState) -> bool:
        error = state.outcome.exception() if state.outcome else None
        is_right_address = self.has_answered or (error is not None and _has_code(error, "SlowDown", 429, 503))
        return (state.seconds_since_start or 0) > (OUTAGE_SECONDS if is_right_address else FIRST_CONTACT_SECONDS)

    def _before_retry(self, state: RetryCallState, where: str) -> None:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        if _is_expired(error):
            self._connect()
        waited_before = state.idle_for - state.upcoming_sleep
        if waited_before < QUIET_SECONDS <= state.idle_for:  # once for each outage
            cause = str(self._explained(error, where)).splitlines()[0]
            log.warning(f"{cause}; trying again for up to {duration(OUTAGE_SECONDS)}")

    def _explained(self, error: BaseException, where: str) -> Exception:
        if _is_expired(error):
            return StoreError(
                f"cannot use {where}: the AWS credentials have expired\n"
                "  renew them, and run the same command again. Ray keeps the variables that it was started with, so "
                "on a cluster\n  use ~/.aws/credentials, a credential_process or an instance role, which are read again"
            )
        if not isinstance(error, errors.ClientError):
            return StoreError(f"cannot use {where}: {error}")
        if _has_code(error, "NoSuchKey"):
            return FileNotFoundError(where)
        # The code alone: a server's own message can quote the access key.
        code = _code(error)
        if self._is_transient(error):
            return StoreError(f"cannot use {where}: the store keeps answering {code}")
        return RefusedError(f"cannot use {where}: {code}", error.response["ResponseMetadata"]["HTTPStatusCode"])


def shared_client() -> Client:
    """Return this process's client for the current AWS settings. Making one takes half a second."""
    return _client_for(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))


@cache
def _client_for(settings: frozenset[tuple[str, str]]) -> Client:
    return Client()
