"""Fetching from the Hugging Face Hub, with errors that say what to do."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import Path
from typing import TypeVar

from reelkit.errors import InputError, WorkError
from reelkit.serialization import from_json

T = TypeVar("T")
RATE_LIMIT_SECONDS = 360.0  # the Hub counts requests in windows of five minutes
MAX_CONNECTION_ATTEMPTS = 3


@dataclass(frozen=True)
class HubFiles:
    """Some files of a model's repository."""

    repository: str
    revision: str | None
    patterns: Sequence[str]  # each must match a file


def download(
    name: str, kind: str, revision: str | None = None, only: Sequence[str] = (), skipped: Sequence[str] = ()
) -> Path:
    """Fetch the "model" or "dataset" `owner/name` or `owner/name@revision`, and return its local folder.

    `only` and `skipped` are patterns of file names. Files that are in the cache already are not fetched again.
    """
    from huggingface_hub import snapshot_download

    name, _, pinned = name.partition("@")
    revision = pinned or revision
    if kind == "dataset" and revision is None:
        revision = _version_tag(name)

    def fetch() -> Path:
        allowed = list(only) or None
        return Path(
            snapshot_download(
                name, repo_type=kind, revision=revision, allow_patterns=allowed, ignore_patterns=list(skipped)
            )
        )

    return _request(fetch, name, kind, revision)


def commit_of(name: str, revision: str | None = None) -> str:
    """Return the commit that a model's branch or tag stands for now. With no network, it is the one in the cache."""
    name, _, pinned = name.partition("@")
    revision = pinned or revision
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    return download(name, "model", revision, only=[".gitattributes"]).name  # a snapshot's folder is named by its commit


def _version_tag(name: str) -> str | None:
    """Return the tag of a LeRobot dataset's own version, which is what lerobot reads; None if it has no such tag."""
    with suppress(InputError, FileNotFoundError):
        info = download(name, "dataset", "main", ["meta/info.json"]) / "meta/info.json"
        tag = str(from_json(info.read_bytes(), name).get("codebase_version"))
        download(name, "dataset", tag, ["meta/info.json"])
        return tag
    return None


def require_access(files: HubFiles) -> None:
    """Raise an error unless this machine has the files in its cache or may download them. Nothing is downloaded."""
    from huggingface_hub import HfApi, snapshot_download

    name, _, pinned = files.repository.partition("@")
    revision = pinned or files.revision
    with suppress(OSError, ValueError):
        folder = snapshot_download(name, revision=revision, allow_patterns=list(files.patterns), local_files_only=True)
        if all(any(Path(folder).glob(pattern)) for pattern in files.patterns):
            return

    def list_files() -> list[str]:
        HfApi().auth_check(name)  # anyone may list a gated repository
        return HfApi().list_repo_files(name, revision=revision)

    listed = _request(list_files, name, "model", revision)
    if missing := [pattern for pattern in files.patterns if not matching(listed, pattern)]:
        raise InputError(f"the model {name} has no {missing[0]} at revision {revision or 'main'}\n  check the card")


def _status(error: BaseException | None) -> int | None:
    """Return the HTTP status behind an error, which the Hub's client may have wrapped in another."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(error.__cause__)


def _is_overloaded(error: BaseException) -> bool:
    return _status(error) in (429, 500, 502, 503, 504)


def _is_broken_connection(error: BaseException) -> bool:
    """httpx has errors of its own, and Xet raises RuntimeError. The Hub's answers are OSErrors and ValueErrors."""
    return isinstance(error, Exception) and not isinstance(error, OSError | ValueError)


def _request(request: Callable[[], T], name: str, kind: str, revision: str | None) -> T:
    """Return `request()`, with retries. Raises InputError for what the user must change, and else WorkError."""
    from huggingface_hub import errors
    from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_random_exponential

    while_overloaded = Retrying(
        retry=retry_if_exception(_is_overloaded),
        stop=stop_after_delay(RATE_LIMIT_SECONDS),
        wait=wait_random_exponential(max=30),
        reraise=True,
    )
    while_disconnected = Retrying(
        retry=retry_if_exception(_is_broken_connection),
        stop=stop_after_attempt(MAX_CONNECTION_ATTEMPTS),
        wait=wait_random_exponential(multiplier=0.5),
        reraise=True,
    )
    what = f"cannot fetch the {kind} {name}"
    try:
        return while_disconnected(lambda: while_overloaded(request))
    except errors.GatedRepoError:
        page = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{name}"
        why = f"it is gated: accept its licence at {page}, then set HF_TOKEN or run `hf auth login` on every machine"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        why = "there is no such repository or folder: check the name, and HF_TOKEN if it is private"
    except errors.RevisionNotFoundError:
        why = f"it has no revision {revision}"
    except Exception as error:
        if _is_overloaded(error) or _is_broken_connection(error):
            cause = _status(error) or type(error).__name__
            raise WorkError(f"{what}\n  the Hub did not answer ({cause}): check the network, or try later") from None
        cause = getattr(error, "strerror", None) or type(error).__name__
        why = (
            f"the Hub did not serve it ({cause}): check the network, HF_TOKEN and the "
            f"room in HF_HOME\n  for a machine with no network, run `hf download {name}` elsewhere and copy HF_HOME"
        )
    raise InputError(f"{what}\n  {why}")
