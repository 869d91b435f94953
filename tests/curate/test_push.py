import base64
import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pytest
from huggingface_hub import constants

from dreamreel.config import RunConfig
from dreamreel.curate.convert import convert
from dreamreel.curate.mix import mix
from dreamreel.curate.push import push
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from gen.load import load_model
from reelkit.episode import Origin
from reelkit.errors import InputError, WorkError
from reelkit.hashing import seed_from
from tests.factories import CAMERAS, advised, contents, continuations, dataset, edit_json, episode, files, write
from tests.support.advice import follows
from tests.support.decoded import Decoded
from tests.support.hub_server import serving_as_hub
from tests.support.mishaps import zero_middle
from tests.support.raw_datasets import TOP, RawCamera, write_raw


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """One dataset repository, behind as much of the Hub's API as pushing and downloading use."""
    repo = SimpleNamespace(commits=[{".gitattributes": b""}], tags={}, private=None, changes=[], sizes=[], fail_at=None)

    def sha(number):
        return f"{number:040x}"

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body, path = (
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
                unquote(self.path).partition("?")[0],
            )
            action, _, rest = path.partition("/lab/x")[2].strip("/").partition("/")
            head = len(repo.commits) - 1
            reply = {}
            headers = {}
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
            elif action == "commit" and head + 1 == repo.fail_at:
                return self.send_error(400)
            elif action == "commit":
                lines = [json.loads(line) for line in body.splitlines()]
                repo.sizes.append(sum(line["key"] != "header" for line in lines))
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
            elif action == "tag":
                del repo.tags[rest]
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

    with serving_as_hub(Handler, monkeypatch, tmp_path / "cache"):
        monkeypatch.setenv("HF_TOKEN", "dummy")
        yield repo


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


@pytest.mark.parametrize("source", ["/home/ada/real", "s3://ada-private/real"])
def test_the_real_datasets_location_is_not_published(hub, tmp_path, source):
    push(write(tmp_path / "local", [episode(0, 9, origin=Origin(True, source, "abc"))]), "lab/x")
    assert b"ada" not in hub.commits[-1]["meta/dreamreel.json"] + hub.commits[-1]["README.md"]


def test_no_path_and_no_bucket_name_is_published(hub, tmp_path, capsys):
    batch = {
        "kitchen": "k4",
        "tries": [1, 2],
        "output_video": "/home/ada/out/0.mp4",
        "more": {"from": ["see C:\\ada\\x"]},
        "storage": "ada-private",
        "bucket": "ada-other",
    }
    origins = [
        Origin(True, "/home/ada/real", "abc", start_image="/home/ada/starts/0.png", batch=batch),
        Origin(True, "s3://ada-private/real", "abc", start_image="ada\\1.png"),
    ]
    local = write(tmp_path / "local", [episode(n, 9, origin=origin) for n, origin in enumerate(origins)])
    before = files(local)
    push(local, "lab/x", public=True)
    assert not [name for name, data in hub.commits[-1].items() if name.endswith((".json", ".md")) and b"ada" in data]
    published = json.loads(hub.commits[-1]["meta/dreamreel.json"])["origins"]
    assert [(one["source_id"], one["start_image"]) for one in published] == [("abc", "0.png"), ("abc", "1.png")]
    assert published[0]["batch"] == {"kitchen": "k4", "tries": [1, 2]} and "output_video" in capsys.readouterr().err
    assert files(local) == before


def test_a_readme_follows_the_data_until_someone_edits_it(hub, tmp_path):
    for count in 2, 3:
        push(generated(tmp_path / str(count), count), "lab/x")
        assert f"{count} episodes".encode() in hub.commits[-1]["README.md"]
    edited = hub.commits[-1]["README.md"] + b"\nLicence: CC-BY. Please cite us.\n"
    hub.commits.append(hub.commits[-1] | {"README.md": edited})
    for count in 4, 5:
        push(generated(tmp_path / str(count), count), "lab/x")
        assert hub.commits[-1]["README.md"] == edited and len(contents("hf://lab/x")) == count


FIRST_README = b"""---
task_categories: [robotics]
tags: [LeRobot, dreamreel]
configs:
- config_name: default
  data_files: data/*/*.parquet
---

LeRobot v3.0: 2 episodes and 18 frames at 20 fps.

| episodes | video | real dataset | world model | IDM |
| --- | --- | --- | --- | --- |
| 2 | generated | - | predict2-abc | def |

Where an IDM is named, state and action are model-labelled: an inverse dynamics model read them from the video.
`meta/dreamreel.json` gives each episode's origin, and marks the 0 that repeat another. \
Audit against the real data: none.

Built on NVIDIA Cosmos.
"""


def push_as_the_first_release_did(hub, folder, readme=FIRST_README):
    stored = files(folder)
    sizes = {name: len(data) for name, data in stored.items()}
    receipt = json.dumps({"format": 1, "dataset": "0123", "synthetic": True, "files": sizes}).encode()
    hub.commits.append(stored | {"README.md": readme, "meta/pushed.json": receipt})


@pytest.mark.parametrize("addition", [b"", b"Please cite us.\n"])
def test_a_repository_of_the_first_release_is_updated_and_keeps_an_edited_readme(hub, tmp_path, addition):
    push_as_the_first_release_did(hub, generated(tmp_path / "two", 2), FIRST_README + addition)
    push(generated(tmp_path / "three", 3), "lab/x")
    assert len(contents("hf://lab/x")) == 3
    assert (addition or b"3 episodes") in hub.commits[-1]["README.md"]


@pytest.mark.parametrize("by_first_release", [False, True])
def test_real_episodes_are_replaced_only_by_the_same_rows_with_the_same_video(hub, tmp_path, by_first_release):
    real = [episode(n, 9) for n in range(2)]
    synthetic = episode(5, 9, origin=Origin(synthetic=True))
    mixed = write(tmp_path / "mixed", [*real, synthetic])
    if by_first_release:
        push_as_the_first_release_did(hub, mixed)
    else:
        push(mixed, "lab/x")
    black = dict.fromkeys(CAMERAS, Decoded(np.zeros((9, 64, 64, 3), np.uint8)))
    blackened = write(tmp_path / "black", [replace(real[0], videos=black), real[1], synthetic])
    for other in blackened, generated(tmp_path / "unrelated", 2):
        with pytest.raises(InputError, match="real dataset"):
            push(other, "lab/x", force=True)
    assert len(hub.commits) == 2
    push(convert(write(tmp_path / "real", real), tmp_path / "v21", "v2.1"), "lab/x")
    assert contents("hf://lab/x") == contents(tmp_path / "real")


def test_public_is_refused_where_the_repository_would_stay_private(hub, tmp_path):
    push(generated(tmp_path / "two", 2), "lab/x")
    with pytest.raises(InputError, match="exists and is private"):
        push(tmp_path / "two", "lab/x", public=True)
    assert len(hub.commits) == 2


def test_no_tag_of_another_version_serves_the_old_data(hub, tmp_path):
    push(generated(tmp_path / "two", 2), "lab/x")
    hub.tags["paper"] = 1
    push(generated(tmp_path / "three", 3, "v2.1"), "lab/x")
    assert hub.tags == {"paper": 1, "v2.1": 2}


def test_many_files_go_in_small_commits_and_an_interrupted_push_is_finished(hub, tmp_path):
    push(generated(tmp_path / "two", 2), "lab/x")
    many = write(tmp_path / "many", [episode(n % 32, 2, origin=Origin(True)) for n in range(40)], "v2.1")
    hub.fail_at = 4
    with pytest.raises(WorkError, match="tries again"):
        push(many, "lab/x")
    assert hub.tags == {"v3.0": 1} and "meta/info.json" not in hub.commits[-1]
    hub.fail_at = None
    push(many, "lab/x")
    tagged = hub.commits[hub.tags["v2.1"]]
    assert max(hub.sizes) < 100 < len(tagged) and b"40 episodes" in tagged["README.md"]
    assert tagged.keys() - files(many).keys() == {".gitattributes", "README.md", "meta/pushed.json"}
    assert files(many).items() <= tagged.items()


def test_a_failed_check_may_be_waived_and_is_published_as_waived(hub, toy, tmp_path, cli):
    small = write(tmp_path / "small", [replace(e, action=e.action * [0.8, 0.8, 1]) for e in continuations(toy)])
    forced = mix(toy.location, small, tmp_path / "forced", force=True).dataset
    before = files(forced)
    code, _, message = cli("push", forced, "lab/x", "--waive", "pace")
    assert code == 1 and '--waive "action size"' in message and not hub.changes
    assert cli("push", forced, "lab/x", "--waive", "action size")[0] == 0
    published = json.loads(hub.commits[-1]["meta/dreamreel.json"])["audit"]
    assert published["passed"] and published["waived"] == ["action size"] and published["dimensions"]
    assert b"failed checks waived: action size" in hub.commits[-1]["README.md"] and files(forced) == before


def test_damaged_video_is_not_published(hub, tmp_path):
    noise = Decoded(np.random.default_rng(0).integers(0, 255, (9, 64, 64, 3), np.uint8))
    folder = write(tmp_path / "in", [replace(episode(0, 9, origin=Origin(True)), videos=dict.fromkeys(CAMERAS, noise))])
    zero_middle(next(folder.rglob("*.mp4")))
    with pytest.raises(InputError, match="zeroed bytes"):
        push(folder, "lab/x", force=True)
    assert not hub.changes


@pytest.mark.parametrize("command", ["convert", "mix", "push"])
def test_synthetic_episodes_whose_origins_no_longer_line_up_are_not_passed_on_as_real(hub, toy, tmp_path, cli, command):
    edited = write(tmp_path / "edited", continuations(toy, 3))
    edit_json(edited / "meta/dreamreel.json", lambda notes: notes["origins"].pop())
    out = "--out", tmp_path / "out"
    words = {"convert": [edited, *out], "mix": [toy.location, edited, *out], "push": [edited, "lab/x"]}[command]
    code, _, message = cli(command, *words)
    assert code == 2 and "cannot be told apart" in message


def test_a_run_with_failed_entries_is_taken_only_by_its_exports_name(hub, real, tmp_path, inline, cli):
    class FailingOneEntry:
        def __init__(self, *settings):
            self.model = load_model(*settings)
            self.reconstruct = self.model.reconstruct

        def generate(self, context, prompt, seed):
            if seed == seed_from(seed_from(0, 1), 0, 0, 0):
                raise RuntimeError("this entry always fails")
            return self.model.generate(context, prompt, seed)

    settings = {"entries": 3, "chunks": 1, "stop": "never", "gates": False, "force": True, "until": "export"}
    result = run(RunConfig(dataset=real, out=str(tmp_path / "run"), **settings), FailingOneEntry)
    for words in ("convert", "--out", tmp_path / "out"), ("push", "lab/x", "--force"):
        code, _, message = cli(words[0], tmp_path / "run", *words[1:])
        assert code == 2 and "not complete: 1 entries failed" in message and not hub.changes
    assert message.split()[-1] == result.dataset
    assert len(find_dataset(convert(result.dataset, tmp_path / "out")).episodes) == 2


@follows("dreamreel.curate.push._require_embedded_images")
def test_images_beside_the_rows_are_pushed_by_way_of_the_advised_copy(hub, tmp_path, cli):
    source = write_raw(tmp_path / "my data", cameras={TOP: RawCamera("paths")}, keys=("state", "actions"))
    code, _, refusal = cli("push", source, "lab/x")
    assert code == 2 and not hub.changes
    assert cli(*advised(refusal, NEW=tmp_path / "copy"))[0] == cli("push", tmp_path / "copy", "lab/x")[0] == 0
    assert contents("hf://lab/x") == contents(source)


def test_scenes_stay_private_and_the_push_says_so(hub, tmp_path, capsys):
    side_files = dict.fromkeys(["extras/episode_000000/model.xml", "extras/dataset_meta.json"], "/home/kim/assets")
    push(write_raw(tmp_path / "in", files=side_files), "lab/x")
    assert not any(b"/home/kim" in data for data in hub.commits[-1].values())
    assert "files: extras/episode_*, extras/dataset_meta.json" in capsys.readouterr().err
