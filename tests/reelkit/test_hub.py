"""Fetching from a stand-in Hub on 127.0.0.1."""

import json
from dataclasses import replace
from hashlib import sha1
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from dreamreel.locations import find_card
from gen.sources import fingerprint, pinned
from reelkit.errors import InputError, WorkError
from reelkit.storage import hub as client
from reelkit.storage.hub import HubFiles, download, require_access
from tests.support.hub_server import serving_as_hub

OLD = "a" * 40
NEW = "b" * 40


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Every repository has the same two commits. `faults` are used up, one for each request that they match."""
    info = {"meta/info.json": b'{"codebase_version": "v3.0"}', ".gitattributes": b""}
    commits = {OLD: info | {"weights": b"old"}, NEW: info | {"weights": b"new"}}
    state = SimpleNamespace(refs={"main": OLD}, faults=[], downloads=[])

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            action, revision, name = [
                *unquote(self.path).partition("?")[0].split("/x", 1)[1].split("/", 3),
                "",
                "",
                "",
            ][1:4]
            commit = state.refs.get(revision or "main", revision)
            if state.faults and state.faults[0][0] == action:
                return self.send(*state.faults.pop(0)[1:])
            if commit not in commits:
                return self.send(404, {"X-Error-Code": "RevisionNotFound"})
            files = commits[commit]
            if action == "resolve":
                state.downloads += [name] * (self.command == "GET")
                return self.send(200, {"X-Repo-Commit": commit, "ETag": sha1(files[name]).hexdigest()}, files[name])
            listing = [
                {"type": "file", "path": key, "size": len(data), "oid": sha1(data).hexdigest()}
                for key, data in files.items()
            ]
            about = {"id": "lab/x", "sha": commit, "siblings": [{"rfilename": key} for key in files]}
            return self.send(200, {}, json.dumps(listing if action == "tree" else about).encode())

        def send(self, status, headers, data=b""):
            self.send_response(status)
            for header in (headers | {"Content-Length": len(data)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = answer

        def log_message(self, *_):
            pass

    with serving_as_hub(Handler, monkeypatch, tmp_path / "cache"):
        monkeypatch.setattr("tenacity.nap.time.sleep", lambda _: None)
        yield state


def test_a_model_on_the_hub_is_known_by_its_commit(hub):
    card = replace(find_card("predict2-2b"), weights="hf://lab/x", revision=None, checkpoint="hf://lab/x/weights.pt")
    first = pinned(card)
    hub.refs["main"] = NEW
    assert (first.revision, first.checkpoint) == (OLD, f"hf://lab/x@{OLD}/weights.pt")
    assert fingerprint(pinned(card)) != fingerprint(first) and "weights" not in hub.downloads


def test_a_dataset_is_read_at_the_tag_of_its_version_if_it_has_one(hub):
    hub.refs["main"] = NEW
    assert (download("lab/x", "dataset") / "weights").read_bytes() == b"new"
    hub.refs["v3.0"] = OLD
    assert (download("lab/x", "dataset") / "weights").read_bytes() == b"old"
    assert (download("lab/x@main", "dataset") / "weights").read_bytes() == b"new"


def test_access_is_checked_without_downloading(hub):
    require_access(HubFiles("lab/x", None, ["weights"]))
    with pytest.raises(InputError, match="has no other"):
        require_access(HubFiles("lab/x", None, ["other"]))
    hub.faults = [("auth-check", 403, {"X-Error-Code": "GatedRepo"})]
    with pytest.raises(InputError, match="it is gated: accept its licence"):
        require_access(HubFiles("lab/x", None, ["weights"]))
    assert hub.downloads == []


def test_a_rate_limit_is_waited_out_and_a_lasting_one_is_not_the_users_fault(hub, monkeypatch):
    hub.faults = [("revision", 429, {})] * 8
    assert (download("lab/x", "model") / "weights").read_bytes() == b"old" and not hub.faults
    monkeypatch.setattr(client, "RATE_LIMIT_SECONDS", 0)
    hub.faults = [("revision", 429, {})] * 100
    with pytest.raises(WorkError, match=r"did not answer \(429\)"):
        download("other/x", "model")


def test_a_download_error_that_is_no_oserror_is_tried_again_and_then_explained(monkeypatch):
    calls = []

    def broken(*_, **__):
        calls.append(1)
        raise RuntimeError("Data processing error: CAS service error")

    monkeypatch.setattr("huggingface_hub.snapshot_download", broken)
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda _: None)
    with pytest.raises(WorkError, match="cannot fetch the model lab/x"):
        download("lab/x", "model")
    assert len(calls) == client.MAX_CONNECTION_ATTEMPTS
