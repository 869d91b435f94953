import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from reelkit.errors import InputError
from reelkit.store import Folder, StoreError, open_store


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
