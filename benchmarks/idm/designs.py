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

import yaml

from benchmarks import CACHE
from benchmarks.robosuite.caching import ROOT, code_hash
from dreamreel.locations import find_card, find_idm
from dreamreel.run.identity import video_id
from gen.card import CARD
from gen.sources import fingerprint
from reelkit.hashing import digest

APPEARANCE_ONLY_COMMIT = "cf61f3d"  # its IDM reads each frame alone, and already trains on reconstructed clips
# The files that decide what the present IDM learns, and which labels it gives.
IDM_CODE = (
    *(f"idm/{name}.py" for name in ("augment", "calibrate", "fit", "flow", "fus*", "losses", "model", "postprocess")),
    *(f"idm/{name}.py" for name in ("frame_*", "motion_*", "reconstructed", "split", "stored_flow", "train")),
    "reelkit/training/frame_sampler.py",
    "reelkit/training/loop.py",
    "reelkit/motion.py",
)


@dataclass(frozen=True)
class Design:
    name: str
    root: Path  # the folder that holds its packages
    code_id: str


@dataclass(frozen=True)
class Trained:
    folder: Path
    cpu_seconds: float  # of the whole command

    def load(self, schema):
        return find_idm(str(self.folder)).load(schema, "cpu")


def fused():
    """Return the design of the present code."""
    return Design("motion and appearance", ROOT, code_hash(*IDM_CODE))


def appearance_only():
    """Return the baseline, which is taken out of the repository's history the first time that it is needed."""
    root = CACHE / "idm" / APPEARANCE_ONLY_COMMIT
    if not root.exists():
        archive = subprocess.check_output(["git", "archive", APPEARANCE_ONLY_COMMIT], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(root.with_suffix(".part"), filter="data")
        root.with_suffix(".part").rename(root)
    return Design("appearance only", root, APPEARANCE_ONLY_COMMIT)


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
        if model and design.root != ROOT and Path(model).is_dir():
            settings["model"] = _miniature_for(design, Path(model), folder.with_suffix(".model"))
        words = [f"{key}={value}" for key, value in settings.items()]
        seconds = _run_on_one_thread(design, f"dataset={dataset.location}", f"out={folder}", "device=cpu", *words)
        timing.write_text(json.dumps(seconds))
    return Trained(folder, json.loads(timing.read_text()))


def _miniature_for(design, miniature, folder):
    """Return a copy of a miniature whose card has only the keys that an older design's own miniature has."""
    shutil.copytree(miniature, folder, ignore=shutil.ignore_patterns("checkpoints"), dirs_exist_ok=True)
    known = yaml.safe_load((design.root / "dreamreel/sandbox/weights/model" / CARD).read_text())
    card = yaml.safe_load((miniature / CARD).read_text())
    (folder / CARD).write_text(yaml.safe_dump({key: value for key, value in card.items() if key in known}))
    return folder


def _run_on_one_thread(design, *words):
    """Run `idm train`, and return the CPU seconds that it took."""
    environment = os.environ | {"PYTHONPATH": str(design.root), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "dreamreel", "idm", "train", *words]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=design.root, env=environment, stdout=sys.stderr, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
