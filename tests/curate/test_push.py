import base64
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

from dreamreel.curate.push import push
from reelkit.episode import Origin
from reelkit.errors import InputError, WorkError
from tests.factories import contents, dataset, episode, write


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """One dataset repository, behind as much of the Hub's API as pushing and downloading use."""
    repo = SimpleNamespace(commits=[{".gitattributes": b""}], tags={}, private=None, changes=[])

    def sha(number):
        return f"{number:040x}"

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body, path = (
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
                unquote(self.path).partition("?")[0],
            )
            action, _, rest = path.partition("/lab/x")[2].strip("/").partition("/")
            head, reply, headers = len(repo.commits) - 1, {}, {}
            files = repo.commits[head]
            if path.endswith("repos/create"):
                asked = json.loads(body)
                repo.private = (
                    asked.get("private", asked.get("visibility") == "private") if repo.private is None else repo.private
                )
                reply = {"url": f"{constants.ENDPOINT}/datasets/lab/x"}
            elif action in ("", "revision"):
                reply = {
                    "id": "lab/x",
                    "sha": sha(head),
                    "private": repo.private,
                    "siblings": [{"rfilename": n} for n in files],
                }
            elif action == "tree":
                reply = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
            elif action == "preupload":
                reply = {
                    "files": [
                        {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False}
                        for f in json.loads(body)["files"]
                    ]
                }
            elif action == "commit":
                lines = [json.loads(line) for line in body.splitlines()]
                gone = {line["value"]["path"] for line in lines if line["key"] == "deletedFile"}
                new = {
                    line["value"]["path"]: base64.b64decode(line["value"]["content"])
                    for line in lines
                    if line["key"] == "file"
                }
                repo.commits.append({name: data for name, data in (files | new).items() if name not in gone})
                repo.changes.append("commit")
                reply = {
                    "commitOid": sha(head + 1),
                    "commitUrl": f"{constants.ENDPOINT}/datasets/lab/x/commit/{sha(head + 1)}",
                }
            elif action == "refs":
                reply = {
                    "branches": [],
                    "converts": [],
                    "tags": [{"name": t, "ref": t, "targetCommit": ""} for t in repo.tags],
                }
            elif action == "tag" and self.command == "POST":
                repo.tags[json.loads(body)["tag"]] = int(rest, 16)
                repo.changes.append("tag")
            elif action == "resolve":
                reply = files[rest.partition("/")[2]]
                headers = {"X-Repo-Commit": sha(head), "ETag": f'"{abs(hash(reply))}"'}
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(200)
            for name, value in (headers | {"Content-Length": str(len(data))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_POST = do_HEAD = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_DISABLE_XET": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "dummy")
        yield repo
        server.shutdown()


def generated(folder, count, version="v3.0"):
    origin = Origin(synthetic=True, model="predict2-abc", idm="def")
    return write(folder, [episode(n, 9, origin=origin) for n in range(count)], version)


def test_a_push_is_private_replaces_the_last_one_exactly_and_moves_the_tag_last(hub, tmp_path):
    push(generated(tmp_path / "three", 3, "v2.1"), "lab/x")
    two = generated(tmp_path / "two", 2)
    (two / ".env").write_text("a secret")
    push(two, "lab/x")
    tagged = hub.commits[hub.tags["v3.0"]]
    assert hub.private and hub.changes == ["commit", "tag"] * 2
    assert not [name for name in tagged if "episode_0" in name or name == ".env"]
    assert b"Built on NVIDIA Cosmos" in tagged["README.md"] and b"predict2-abc" in tagged["README.md"]
    assert contents("hf://lab/x") == contents(two)


def test_a_mistyped_name_wipes_nothing(hub, tmp_path):
    mine = generated(tmp_path / "mine", 2)
    hub.commits[0]["data/chunk-000/file-000.parquet"] = b"the lab's real data"
    with pytest.raises(InputError, match="did not push"):
        push(mine, "lab/x", force=True)
    hub.commits[0].popitem()
    push(dataset(tmp_path / "real"), "lab/x")
    with pytest.raises(InputError, match="real dataset"):
        push(mine, "lab/x", force=True)
    assert len(hub.commits) == 2


def test_a_public_repository_and_unsound_data_each_need_saying_so(hub, tmp_path):
    dead = write(tmp_path / "dead", [replace(one := episode(0, 9), state=0 * one.state)])
    with pytest.raises(WorkError, match="never varies"):
        push(dead, "lab/x")
    hub.private = False
    with pytest.raises(InputError, match="--public"):
        push(dead, "lab/x", force=True)
    assert not hub.changes and push(dead, "lab/x", force=True, public=True)
