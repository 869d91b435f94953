"""`simulator=robosuite`, with real robosuite in its own environment: from HDF5 files to verified episodes."""

import json
import os
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmarks.robosuite.environment import start_script
from benchmarks.robosuite.recordings import STATE
from dreamreel.curate.convert import convert
from dreamreel.curate.verify import verify
from dreamreel.locations import find_dataset
from reelkit.lerobot.layout import ACTION
from tests.factories import write

PYTHON = os.environ.get("ROBOSUITE_PYTHON", "")
# The world model holds its start frame still, and writes the seed's parity into it. The IDM knows the real starts, and
# gives the true actions from the nearest, or for an odd seed only a tenth of them.
MODEL = """
import numpy as np

CARD = {"width": 192, "height": 64, "frames": 121, "tiles": "row", "steps_per_frame": 1}

class Model:
    def generate(self, context, prompt, seed):
        frames = np.repeat(context[-1:], CARD["frames"], axis=0)
        frames[1:, :16] = 255 * (seed % 2)
        return frames

def load(device):
    return Model()
"""
IDM = """
import numpy as np
from dreamreel.locations import find_dataset

OUTPUTS = ["action", "state"]

def load(schema, device):
    episodes = find_dataset({real!r}).episodes
    starts = [(episode, frame) for episode in episodes for frame in range(len(episode))]
    real = {{key: np.concatenate([one.videos[key].read() for one in episodes]) for key in episodes[0].videos}}

    def predict(views):
        distances = sum(np.abs(real[key].astype(int) - frames[0]).sum(axis=(1, 2, 3)) for key, frames in views.items())
        episode, start = starts[distances.argmin()]
        frames = next(iter(views.values()))
        rows = start + np.arange(len(frames))
        action = episode.action.take(rows, axis=0, mode="clip")
        action[rows >= len(episode), :6] = 0
        action[:, :6] *= 0.1 if frames[-1, :8].mean() > 128 else 1
        return {{"action": action, "state": episode.state.take(rows, axis=0, mode="clip")}}

    return predict
"""


@pytest.fixture(scope="module")
def real(tmp_path_factory, lacking):
    """Two demonstrations of each of two tasks."""
    if not os.path.exists(PYTHON):
        lacking("needs robosuite's Python in ROBOSUITE_PYTHON: `make integration` sets it up")
    folder = tmp_path_factory.mktemp("robosuite")
    files = [folder / f"{task}.hdf5" for task in ("Lift", "Door")]
    recorders = [start_script("record.py", path.stem, path, "--episodes", 2) for path in files]
    assert [recorder.wait() for recorder in recorders] == [0, 0]
    return convert(files, folder / "real", state=STATE)


@pytest.fixture(autouse=True)
def software_drawing(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")


@pytest.fixture
def run_words(real, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "idm.py").write_text(IDM.format(real=real))
    own = f"model={tmp_path / 'model.py'}", f"idm={tmp_path / 'idm.py'}", f"out={tmp_path / 'run'}"
    simulator = "simulator=robosuite", f"simulator_python={PYTHON}"
    return "run", "pilot", f"dataset={real}", *own, *simulator, "chunks=1", "gates=false", "force=true", "--json"


def kill_a_simulator(run_folder, killed, has_ended):
    """Kill one of this test's own simulator processes, once the run has a verdict."""
    while not killed and not has_ended.wait(0.05):
        if any(run_folder.glob("labels/*/verdict-*")):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if not killed and process.cmdline()[-1:] and process.cmdline()[-1].endswith("dreamreel_serve.py"):
                        process.kill()
                        killed.append(process.pid)


def test_a_run_exports_only_successes_from_mid_episode_starts_although_a_simulator_is_killed(
    real, run_words, tmp_path, cli
):
    killed = []
    has_ended = threading.Event()
    killer = threading.Thread(target=kill_a_simulator, args=(tmp_path / "run", killed, has_ended))
    killer.start()
    try:
        code, printed, message = cli(*run_words, "entries=6", "start=spread", "retries=12")
    finally:
        has_ended.set()
        killer.join()
    result = json.loads(printed)
    assert code == 0 and killed, message
    assert result["verified"] == 6 and result["retries"]["task failed"] == result["chunks"] - 6 > 0

    made = find_dataset(tmp_path / "run")
    assert sum(one.origin.start_frame > 5 for one in made.episodes) >= 4
    for episode in made.episodes:
        assert next(iter(episode.views([1]).values()))[0, :8].mean() < 128, "only an even seed has the true actions"
    assert verify(tmp_path / "run", real, "robosuite", PYTHON).successes == 6


def test_new_scenes_show_what_their_files_hold_and_a_run_is_judged_in_them(real, run_words, tmp_path, cli):
    scenes = tmp_path / "scenes"
    code, _, message = cli(
        "scenes", real, "--simulator", "robosuite", "--python", PYTHON, "--count", 4, "--out", scenes
    )
    assert code == 0, message
    items = json.loads((scenes / "batch.json").read_text())
    assert [item["prompt"] for item in items] == ["lift the cube", "open the door"] * 2
    real_starts = {one.task: one.views([0]) for one in find_dataset(real).episodes}
    for item in items:
        (state,) = np.load(scenes / item["dreamreel"]["scene"] / "states.npz")["states"]
        assert item["start_state"] == pytest.approx([*state[1:9], *[0] * 8], abs=1e-6)  # it begins with the time
        for camera, name in item["input_video"].items():
            picture = np.array(Image.open(scenes / name)).astype(int)
            (frame,) = real_starts[item["prompt"]][camera]
            assert 0 < np.abs(picture - frame).mean() < np.abs(picture[::-1] - frame).mean()

    cli(*run_words, f"entries={scenes / 'batch.json'}", "retries=1")
    result = json.loads(cli("status", tmp_path / "run", "--json")[1])
    assert result["entries"]["failed"] == 0 and result["rejections"].get("task failed", 0) + result["verified"] == 4


def test_robocasas_lerobot_layout_and_action_order_are_played_rightly(real, tmp_path):
    """There, `env_args` stand once for the dataset, and GR00T's gripper is 0 or 1. This robot has no base."""
    dataset = find_dataset(real)
    lifts = dataset.episodes[:2]
    parts = {"gripper_close": (0, 1), "end_effector_rotation": (1, 4), "end_effector_position": (4, 7)}
    parts |= {"base_motion": (7, 7), "control_mode": (7, 7)}
    modality = {name: {"start": start, "end": end} for name, (start, end) in parts.items()}
    modality["gripper_close"]["range"] = [0, 1]
    template = replace(
        dataset.template,
        features=dataset.template.features | {ACTION: {"dtype": "float32", "shape": [7], "names": None}},
        side_files={"extras/dataset_meta.json": lifts[0].side_files["dataset_meta.json"]()},
    )
    episodes = [
        replace(
            one,
            action=np.column_stack([one.action[:, 6] > 0, one.action[:, 3:6], one.action[:, :3]]),
            side_files={name: one.side_files[name] for name in ("model.xml.gz", "states.npz", "ep_meta.json")},
        )
        for one in lifts
    ]
    folder = write(tmp_path / "robocasa", episodes, like=template)
    assert verify(folder, folder, "robosuite", PYTHON).successes == 0
    (folder / "meta/modality.json").write_text(json.dumps({"action": modality}))
    assert verify(folder, folder, "robosuite", PYTHON).successes == 2
