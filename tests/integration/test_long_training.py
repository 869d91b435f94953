"""Training that is followed and continued, by two workers and in a bucket."""

import socket
import subprocess
import sys

from dreamreel.locations import find_card
from gen.sources import fingerprint
from reelkit.storage.locations import open_store
from tests.factories import dataset
from tests.support.events import read_curves


def test_two_workers_go_on_with_a_finished_miniature_in_a_bucket(minio, tmp_path):
    data = dataset(tmp_path / "data", range(20, 30))
    out = "s3://lab/longer"

    def finetune(*words):
        settings = f"dataset={data}", f"out={out}", "batch=4", "device=cpu", *words
        subprocess.run([sys.executable, "-m", "dreamreel", "finetune", *settings], check=True)
        return fingerprint(find_card(out))

    first = finetune("steps=2")
    second = finetune("steps=4", "codec_steps=3", "workers=2")
    assert second != first == fingerprint(find_card(f"{out}/earlier/1"))

    store = open_store(out)
    codec, transformer = read_curves(store, "codec"), read_curves(store, "transformer")
    assert list(codec["loss"]) == [1, 2, 3] and list(codec["held_out/psnr"]) == [2, 3]
    assert list(transformer["loss"]) == [1, 2, 3, 4] and list(transformer["held_out/loss"]) == [4]
    for key in store.sizes("tensorboard"):
        stored = key.encode() + store.read(key)
        assert socket.gethostname().encode() not in stored and b"/tmp" not in stored
