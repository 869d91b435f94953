"""HDF5 files in a bucket convert as they do from a folder."""

import pytest

from dreamreel.curate.convert import convert
from reelkit.errors import InputError
from reelkit.storage.locations import open_store
from tests.factories import files
from tests.support.robomimic_files import HELDOUT_STATE, demo, write_robomimic


def test_files_in_a_bucket_give_the_same_dataset_as_in_a_folder(minio, tmp_path):
    bucket = open_store("s3://lab/kitchens")
    for number, key in enumerate(["Open Drawer/demo.hdf5", "Pour/demo.hdf5"]):
        bucket.write(key, write_robomimic(tmp_path / "kitchens" / key, [demo(number), demo(number + 2)]).read_bytes())

    for name, source in ("folder", "kitchens"), ("file", "kitchens/Pour/demo.hdf5"):
        local = convert(tmp_path / source, tmp_path / name, state=HELDOUT_STATE)
        remote = open_store(convert(f"s3://lab/{source}", f"s3://lab/converted/{name}", state=HELDOUT_STATE))
        assert {key: remote.read(key) for key in remote.sizes()} == files(local)


def test_a_file_that_the_bucket_lacks_is_named(minio, tmp_path):
    with pytest.raises(InputError, match=r"s3://lab/nowhere/demo\.hdf5"):
        convert("s3://lab/nowhere/demo.hdf5", tmp_path / "out")
