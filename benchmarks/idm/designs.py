"""The two designs that are compared. Each is trained by its own `dreamreel idm train`, once, and then cached."""

import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import CACHE
from dreamreel.locations import find_card, find_idm
from dreamreel.run.identity import video_id
from gen.sources import fingerprint
from reelkit.hashing import digest

REPOSITORY = Path(__file__).parents[2]
APPEARANCE_ONLY_COMMIT = "cf61f3d"  # its IDM reads each frame alone, and already trains on reconstructed clips
TRAINING_CODE = "idm/*.py", "reelkit/training/*.py", "reelkit/motion.py", "dreamreel/training.py"


@dataclass(frozen=True)
class Design:
    name: str
    root: Path  # the folder that holds its packages

    @property
    def code_id(self):
        return code_id(self.root, TRAINING_CODE)


@dataclass(frozen=True)
class Trained:
    folder: Path
    cpu_seconds: float  # of the whole command

    def load(self, schema):
        torch.set_num_threads(1)
        return find_idm(str(self.folder)).load(schema, "cpu")


FUSED = Design("motion and appearance", REPOSITORY)


def code_id(root, patterns):
    """Return a hash of the files under `root` that match any of the patterns."""
    return digest(*(path.read_bytes() for pattern in patterns for path in sorted(root.glob(pattern))))


def appearance_only():
    """Return the baseline, which is taken out of the repository's history the first time that it is needed."""
    root = CACHE / "idm" / APPEARANCE_ONLY_COMMIT
    if not root.exists():
        archive = subprocess.check_output(["git", "archive", APPEARANCE_ONLY_COMMIT], cwd=REPOSITORY)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(root.with_suffix(".part"), filter="data")
        root.with_suffix(".part").rename(root)
    return Design("appearance only", root)


def trained(design, dataset, may_train=True, **settings):
    """Return the design's IDM for these settings of `idm train`, or None if it is not cached and may not be trained."""
    model = settings.get("model")
    inputs = dataset.fingerprint, video_id(dataset), model and fingerprint(find_card(model))
    folder = CACHE / "idm" / digest(design.code_id, inputs, sorted(settings.items()))
    timing = folder / "cpu_seconds.json"
    if not timing.exists():
        if not may_train:
            return None
        shutil.rmtree(folder, ignore_errors=True)  # a resumed training would be timed in part
        words = [f"{key}={value}" for key, value in settings.items()]
        seconds = _run_on_one_thread(design, f"dataset={dataset.location}", f"out={folder}", "device=cpu", *words)
        timing.write_text(json.dumps(seconds))
    return Trained(folder, json.loads(timing.read_text()))


def _run_on_one_thread(design, *words):
    """Run `idm train`, and return the CPU seconds that it took."""
    environment = os.environ | {"PYTHONPATH": str(design.root), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "dreamreel", "idm", "train", *words]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=design.root, env=environment, stdout=sys.stderr, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
