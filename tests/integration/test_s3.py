"""Each way in which a store misbehaves is waited out, or named with what to do."""

import errno
import json
import os
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from itertools import count

import pytest

from dreamreel.locations import find_card
from dreamreel.run.driver import plan
from dreamreel.run.status import status
from dreamreel.sandbox import WEIGHTS
from gen.files import local_file
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.storage.folder import Folder
from reelkit.storage.locations import open_store
from reelkit.storage.store import StoreError
from reelkit.video.images import encode_image
from tests.integration.results import command, config, result
from tests.integration.s3_proxy import Answer, Proxy, refusal
from tests.support.servers import running, wait_for

OUTAGE_SECONDS = 60


@pytest.fixture
def proxy(minio, monkeypatch):
    server = Proxy(minio.port)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def store(proxy):
    made = open_store(f"s3://lab/{uuid.uuid4().hex}")
    made.write("key", b"value")
    return made


def at_first(answer, times=2):
    calls = count()
    return lambda request: answer(request) if next(calls) < times else None


def upload(folder, store):
    for key in Folder(folder).sizes():
        store.write(key, Folder(folder).read(key))
    return store.location


def test_a_minute_of_503_while_a_worker_starts_loses_nothing(real, proxy, undisturbed):
    out = "s3://lab/outage"
    first_contacts = []
    outage = []

    def away(request):
        if "max-keys=1" in request.path and not outage:  # each process begins by checking the bucket
            first_contacts.append(request.path)
            if len(first_contacts) == 2:  # the first is the driver's
                outage.append(time.monotonic() + OUTAGE_SECONDS)
        return refusal(503, "ServiceUnavailable") if outage and time.monotonic() < outage[0] else None

    proxy.fault = away
    subprocess.run(command(real, out, "workers=1"), check=True)
    assert outage and result(out) == undisturbed and status(out).worker_errors == 0


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: refusal(520),
        lambda request: refusal(404),
        lambda request: refusal(429, "SlowDown"),
        lambda request: replace(request.forward(), is_cut_short=True),
    ],
    ids=["520", "a gateway's 404", "429", "a body that is cut short"],
)
def test_a_passing_fault_is_waited_out(store, proxy, fault):
    for use in store.get, lambda key: store.path(key).read_bytes(), lambda key: store.cached(key).read_bytes():
        proxy.fault = at_first(fault)
        assert use("key") == b"value"


def test_403_means_missing_only_if_the_key_is_not_listed(store, proxy):
    proxy.fault = lambda request: None if "list-type" in request.path else refusal(403, "AccessDenied")
    assert not store.exists("ke") and store.get("other") is None
    with pytest.raises(StoreError, match="need s3:GetObject"):
        store.exists("key")


@pytest.mark.parametrize("answer", [Answer(200), refusal(501, "NotImplemented")], ids=["ignored", "refused"])
@pytest.mark.parametrize("words", [("idm", "train", "idm_heldout"), ("finetune", "finetune"), ("plan", "pilot")])
def test_a_store_without_conditional_writes_is_refused_by_every_command(real, proxy, cli, answer, words):
    proxy.fault = lambda request: answer if "If-None-Match" in request.headers else None
    code, _, message = cli(*words, f"dataset={real}", "out=s3://lab/unconditional")
    assert code == 2 and "If-None-Match" in message and not open_store("s3://lab/unconditional").sizes()


def test_expired_variables_are_named(store, proxy):
    proxy.fault = lambda request: refusal(400, "ExpiredToken")
    with pytest.raises(StoreError, match="credentials have expired"):
        store.exists("key")


def test_a_credentials_file_that_is_renewed_is_read_again(store, proxy, tmp_path, monkeypatch):
    file = tmp_path / "credentials"
    renewed = f"[default]\naws_access_key_id=test-key\naws_secret_access_key={os.environ['AWS_SECRET_ACCESS_KEY']}\n"
    file.write_text(renewed.replace("test-key", "old-key"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def expire(request):
        if "old-key" in request.headers["Authorization"]:
            file.write_text(renewed)
            return refusal(400, "ExpiredToken")

    proxy.fault = expire
    assert open_store(store.location).read("key") == b"value" and file.read_text() == renewed


def test_a_large_object_goes_in_parts(store, proxy, monkeypatch):
    monkeypatch.setattr("reelkit.storage.s3.MAX_PUT_BYTES", 2**20)
    data = os.urandom(20 * 2**20)
    store.write("large", data)
    assert any("partNumber=2" in request for request in proxy.seen) and store.cached("large").read_bytes() == data


@pytest.mark.parametrize("method", ["path", "cached"])
def test_a_fault_in_one_part_does_not_fetch_the_others_again(store, proxy, monkeypatch, method):
    monkeypatch.setattr("reelkit.storage.s3_download.PART_BYTES", 2)
    ranges = []

    def fail_last_part_once(request):
        ranges.append(request.headers["Range"])
        return refusal(503) if ranges[-1] == "bytes=4-" and ranges.count("bytes=4-") == 1 else None

    proxy.fault = fail_last_part_once
    assert getattr(store, method)("key").read_bytes() == b"value"
    assert [ranges.count(part) for part in ("bytes=0-1", "bytes=2-3", "bytes=4-")] == [1, 1, 2]


@pytest.mark.parametrize(("method", "after"), [("path", "bytes=0-1"), ("cached", "bytes=0-1"), ("cached", "bytes=0-0")])
def test_an_object_that_changes_during_its_download_is_refused(store, proxy, monkeypatch, method, after):
    monkeypatch.setattr("reelkit.storage.s3_download.PART_BYTES", 2)

    def replace_object(request):
        if request.headers["Range"] == after:
            answer = request.forward()
            proxy.fault = lambda request: None
            store.write("key", b"other")
            return answer

    proxy.fault = replace_object
    with pytest.raises(StoreError, match="changed while it was being downloaded"):
        getattr(store, method)("key")
    assert getattr(store, method)("key").read_bytes() == b"other"


@pytest.mark.parametrize("method", ["path", "cached"])
def test_an_empty_object_downloads_and_a_missing_one_is_named(store, method):
    store.write("empty", b"")
    assert getattr(store, method)("empty").read_bytes() == b""
    with pytest.raises(FileNotFoundError, match="missing"):
        getattr(store, method)("missing")


def test_a_start_picture_costs_a_few_requests_and_no_new_client(real, store, proxy, tmp_path, monkeypatch):
    episode = open_dataset(real).episodes[0]
    picture = encode_image(find_card("sandbox").tiling.join(episode.views([0]))[0])
    items = [{"input_video": f"{number}.png", "prompt": episode.task} for number in range(10)]
    for item in items:
        store.write(item["input_video"], picture)
    store.write("batch.json", json.dumps(items).encode())
    monkeypatch.setattr("boto3.Session", None)
    proxy.seen.clear()
    assert plan(config(real, tmp_path, entries=store.where("batch.json"))).entries == len(items)
    assert sum(".png" in request for request in proxy.seen) <= 2 * len(items)


def test_weights_are_fetched_once_for_a_machine_and_nothing_stays_in_tmpdir(real, store, proxy, tmp_path_factory):
    model = upload(WEIGHTS / "model", store.child("model"))
    idm = upload(WEIGHTS / "idm", store.child("idm"))
    dataset = upload(real, store.child("real"))
    tmpdir = tmp_path_factory.mktemp("t")
    env = os.environ | {"TMPDIR": str(tmpdir), "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    ranges = []

    def note(request):
        if request.path.endswith(".safetensors") and request.headers["Range"] != "bytes=0-0":
            ranges.append((request.path, request.headers["Range"]))

    proxy.fault = note
    for out in "first", "second":
        words = f"model={model}", f"idm={idm}", "workers=2", "entries=2", "chunks=3"
        subprocess.run(command(dataset, store.where(out), *words), env=env, check=True)
    assert len(ranges) == len(set(ranges)) == 2
    assert os.listdir(tmpdir) == []


def test_weights_that_are_replaced_are_fetched_again(store):
    assert local_file(store.where("key")).read_bytes() == b"value"
    store.write("key", b"other")
    assert local_file(store.where("key")).read_bytes() == b"other"


@pytest.mark.parametrize("blow", ["terminate", "kill"])
def test_a_stopped_command_leaves_no_copy_behind(real, store, proxy, tmp_path, blow):
    dataset = upload(real, store.child("real"))
    tmpdir = tmp_path / "tmp"
    tmpdir.mkdir()
    env = os.environ | {"TMPDIR": str(tmpdir)}
    proxy.fault = lambda request: time.sleep(1) if request.command == "PUT" else None
    with running("dreamreel", "convert", dataset, "--out", store.where("copy"), env=env) as process:
        wait_for(lambda: list(tmpdir.rglob("*.mp4")))
        getattr(process, blow)()
        process.wait(60)
    if blow == "kill":  # nothing can clean up then, so the next command does
        subprocess.run([sys.executable, "-m", "dreamreel", "inspect", dataset], env=env, check=True)
    assert os.listdir(tmpdir) == []


def test_a_full_tmpdir_is_named(store, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.open", full)
    with pytest.raises(StoreError, match=r"No space left on device\n  set TMPDIR"):
        store.path("key")


def test_an_endpoint_without_a_scheme_is_named(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(InputError, match="must start with http"):
        open_store("s3://lab/x")
