import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reelkit.errors import InputError
from reelkit.storage.folder import Folder
from reelkit.storage.locations import open_store
from reelkit.storage.store import StoreError
from tests.factories import dataset, files


def test_of_many_writers_one_creates_and_all_learn_its_bytes(tmp_path):
    store = Folder(tmp_path)
    with ThreadPoolExecutor(8) as threads:
        seen = set(threads.map(lambda n: store.create("a/record", bytes([n])), range(32)))
    assert seen == {store.read("a/record")} and store.sizes() == {"a/record": 1}


def test_a_full_disk_keeps_what_was_there(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = Folder(tmp_path)
    store.write("key", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space"):
        store.write("key", b"new")
    assert store.read("key") == b"old" and os.listdir(tmp_path) == ["key"]


def test_a_store_that_ignores_create_only_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Folder, "create", lambda self, key, data: data)
    with pytest.raises(InputError, match="If-None-Match"), Folder(tmp_path).probe():
        pass


@pytest.mark.parametrize("location", ["gs://bucket/x", "", "s3://key:hunter2@bucket/x"])
def test_other_locations_are_refused_without_repeating_a_secret(location):
    with pytest.raises(InputError) as refusal:
        open_store(location)
    assert "hunter2" not in str(refusal.value)


def test_a_location_that_pathlib_has_spoiled_is_not_taken_for_a_folder():
    with pytest.raises(InputError, match="lost a slash"):
        open_store(Path("s3://lab/x"))


def test_a_link_does_not_let_a_command_write_into_its_input(tmp_path, cli):
    before = files(dataset(tmp_path / "in"))
    (tmp_path / "link").symlink_to("in")
    code, _, message = cli("convert", tmp_path / "in", "--out", tmp_path / "link/data/copy")
    assert code == 2 and "lies inside" in message and files(tmp_path / "in") == before


def test_a_loop_of_links_and_a_name_that_is_too_long_are_named(tmp_path, cli):
    (dataset(tmp_path / "in") / "videos/again").symlink_to(tmp_path / "in")
    for location, cause in (tmp_path / "in", "videos/again"), (tmp_path / ("x" * 300), "name too long"):
        code, _, message = cli("inspect", location)
        assert code == 2 and cause in message


@pytest.mark.parametrize("call", ["os.scandir", "pathlib.Path.read_bytes"])
def test_what_may_not_be_read_is_named_and_never_taken_for_missing(tmp_path, cli, monkeypatch, call):
    allowed = os.scandir if call == "os.scandir" else Path.read_bytes

    def denied(path):
        if str(path).endswith(("images.wrist", "info.json")):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return allowed(path)

    dataset(tmp_path / "in")
    monkeypatch.setattr(call, denied)
    code, _, message = cli("convert", tmp_path / "in", "--out", tmp_path / "out")
    assert code == 2 and "Permission denied" in message and not (tmp_path / "out").exists()
