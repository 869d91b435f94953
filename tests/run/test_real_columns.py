"""An export has the real dataset's keys, sizes and instruction columns, and no depth."""

import json
from dataclasses import replace

import pyarrow as pa
import pytest

from dreamreel.config import RunConfig
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from tests.support.raw_datasets import (
    ANNOTATION,
    DEPTH,
    RawCamera,
    barcodes,
    depth_camera,
    raw_episodes,
    stored_json,
    stored_rows,
    stored_tasks,
    write_raw,
)

STILL_MODEL = """
CARD = {"width": 32, "height": 32, "frames": 9, "tiles": "row", "steps_per_frame": 1}

class Still:
    def generate(self, context, prompt, seed):
        return context[-1:].repeat(9, axis=0)

def load(device):
    return Still()
"""
COLOUR_ONLY_IDM = """
import numpy as np

OUTPUTS = ["action", "state"]

def load(schema, device):
    def predict(views):
        assert {key: frames.shape[1:] for key, frames in views.items()} == {"image": (31, 29, 3)}
        ramp = np.linspace(0, 0.5, len(views["image"]))[:, None]
        return {"action": ramp * [1, 1, 0] + [0, 0, 1], "state": ramp * [1, 1, 0.01, 0]}
    return predict
"""


@pytest.fixture
def odd(tmp_path, inline):
    """The settings of a run on a dataset with openpi's keys, GR00T's annotation, depth and images of an odd size."""
    tasks = "open it", "shut it"
    episodes = raw_episodes([20, 20], tasks=tasks, columns=lambda n, length: {ANNOTATION: pa.array([n] * length)})
    cameras = {"image": RawCamera("struct", lambda *which: barcodes(*which)[:, :31, :29]), DEPTH: depth_camera()}
    modality = {"video": {"depth": {}, "top": {"original_key": "image"}}, "annotation": {"human.task_description": {}}}
    files = {"meta/modality.json": json.dumps(modality)}
    real = write_raw(tmp_path / "real", episodes, "v2.1", cameras, keys=("state", "actions"), files=files)
    (tmp_path / "model.py").write_text(STILL_MODEL)
    (tmp_path / "idm.py").write_text(COLOUR_ONLY_IDM)
    paths = {"dataset": real, "model": tmp_path / "model.py", "idm": tmp_path / "idm.py", "out": tmp_path / "run"}
    return RunConfig(**{key: str(path) for key, path in paths.items()}, chunks=1, gates=False, force=True)


def test_an_export_is_in_the_real_datasets_terms(odd, tmp_path, capsys):
    batch = [{"heldout_ep_idx": 1, "init_frame": 3}, {"heldout_ep_idx": 0, "init_frame": 0, "prompt": "wave"}]
    (tmp_path / "batch.json").write_text(json.dumps(batch))
    export = run(replace(odd, entries=str(tmp_path / "batch.json"))).dataset
    assert f"depth is neither generated nor given to the IDM, so synthetic episodes have no {DEPTH}" in (
        capsys.readouterr().err
    )
    rows, tasks = stored_rows(export), stored_tasks(export)
    assert {"state", "actions"} <= set(rows.column_names) and DEPTH not in stored_json(export, "info")["features"]
    assert [tasks[number] for number in rows[ANNOTATION].to_pylist()] == ["shut it"] * 9 + ["wave"] * 9
    assert stored_json(export, "modality")["video"] == {"top": {"original_key": "image"}}
    made = find_dataset(export)
    assert made.episodes[0].views()["image"].shape == (9, 31, 29, 3) and made.faults == []
