"""Fetching from the Hugging Face Hub, with errors that say what to do."""

from pathlib import Path

from reelkit.errors import InputError


def download(name: str, kind: str, revision: str | None = None, only: list[str] | None = None) -> Path:
    """The local folder of `owner/name` or `owner/name@revision`. Files already in the cache are not fetched again."""
    from huggingface_hub import errors, snapshot_download

    name, _, pinned = name.partition("@")
    try:
        return Path(snapshot_download(name, repo_type=kind, revision=pinned or revision, allow_patterns=only))
    except errors.GatedRepoError:
        page = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{name}"
        why = f"it is gated: accept its licence at {page}, then set HF_TOKEN or run `hf auth login` on every machine"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        why = "there is no such repository or folder: check the name, and HF_TOKEN if it is private"
    except errors.RevisionNotFoundError:
        why = f"it has no revision {pinned or revision}"
    except OSError as error:
        why = (
            f"the Hub did not serve it ({type(error).__name__}): check the network and HF_TOKEN, or give a local folder"
        )
    raise InputError(f"cannot fetch the {kind} {name}\n  {why}")
