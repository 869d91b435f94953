"""An IDM as a source: a trained folder, or a user's Python file."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel import sandbox
from dreamreel.scoring import evaluate_idm
from idm.source import find_idm_source
from reelkit.episode import in_parts
from reelkit.errors import InputError
from reelkit.schema import Camera, Dimension, Schema
from tests.factories import CAMERAS, dataset, episode, numbered

EXAMPLE = Path(__file__).parents[2] / "examples/my_idm.py"
FRAMES = 30
VIDEOS = episode(0, FRAMES).videos
SCHEMA = Schema(
    fps=20,
    robot="point",
    cameras=tuple(Camera(key, 64, 64) for key in CAMERAS),
    state=(Dimension("x", "continuous", 0, 12**0.5), Dimension("pad", "constant", 0, 0)),  # x has a std of 1
    action=(Dimension("dx", "continuous", -1, 1), Dimension("grip", "binary", 0, 1)),
)
ZEROS = '{"action": np.zeros((T, 2)), "state": np.zeros((T, 2))}'


def idm_file(folder, returned=ZEROS, outputs=("action", "state"), more=""):
    """Write an IDM that returns this expression, in which T counts the frames and `frames` numbers them."""
    path = folder / "mine.py"
    path.write_text(f"""
import numpy as np
from tests.factories import CAMERAS, episode, numbers

OUTPUTS = {outputs!r}

def load(schema, device):
    def predict(views):
        episodes, frames, _ = np.array(numbers(views[CAMERAS[0]])).T
        T = len(frames)
        return {returned}
    return predict
{more}
""")
    return path


def label(path, start_state=None, schema=SCHEMA):
    return find_idm_source(path).load(schema, "cpu").label(in_parts(VIDEOS, 7), start_state)


def test_the_example_is_short_and_beats_the_mean_on_the_sandbox(real, cli):
    code, printed, _ = cli("idm", "eval", EXAMPLE, real, "--json")
    scores = json.loads(printed)
    assert code == 0 and len(EXAMPLE.read_text().splitlines()) < 40
    assert all(score["mae"] < score["mae_of_mean"] for score in scores["continuous"])
    assert scores["uncertainty_rank"] is None


def test_a_model_that_is_off_by_a_known_amount_scores_that_amount(tmp_path):
    truth = "episode(episodes[0], T)"
    returned = f'{{"action": {truth}.action + [0.25, 0, 0], "state": {truth}.state}}'
    scores = evaluate_idm(idm_file(tmp_path, returned), dataset(tmp_path / "data", [40, 40]))
    assert [score.mae for score in scores.continuous] == pytest.approx([0, 0, 0, 0.25, 0], abs=1e-6)
    assert (scores.binary[0].accuracy, scores.binary[0].switches, scores.binary[0].frames_off) == (1, 6, 0)


def test_the_model_gets_the_whole_video_and_its_gripper_gets_real_values(tmp_path):
    returned = '{"action": np.stack([frames, frames / 25], 1), "state": np.zeros((T, 2)), "uncertainty": frames}'
    labels = label(idm_file(tmp_path, returned, ["action", "state", "uncertainty"]))
    assert labels.action[:, 0].tolist() == labels.uncertainty.tolist() == list(range(FRAMES))
    assert labels.action[:, 1].tolist() == [0] * 13 + [1] * 17
    assert labels.start_error is None


def test_the_state_begins_at_the_known_one_and_the_correction_fades_in_a_second(tmp_path):
    labels = label(idm_file(tmp_path), start_state=np.array([2.0, 0.0]))
    assert labels.state[[0, 5, 10, 20, 29], 0] == pytest.approx([2, 1.5, 1, 0, 0])
    assert labels.start_error == pytest.approx(2)
    assert labels.uncertainty is None and not labels.action.any()


def test_a_model_without_state_is_refused_before_it_loads_unless_the_dataset_has_none(tmp_path):
    broken = find_idm_source(idm_file(tmp_path, outputs=["action"], more="def load(*_): 1 / 0"))
    with pytest.raises(InputError, match="gives no state, and kitchen has a state of 2 dimensions"):
        broken.require_fits(SCHEMA, "kitchen")

    stateless = replace(SCHEMA, state=())
    labels = label(idm_file(tmp_path, '{"action": np.zeros((T, 2))}', ["action"]), np.empty(0), stateless)
    assert labels.state.shape == (FRAMES, 0) and labels.start_error is None
    with pytest.raises(InputError, match="gives a state, and kitchen has none"):
        find_idm_source(idm_file(tmp_path)).require_fits(stateless, "kitchen")


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("np.zeros((T, 2))", "returned ndarray"),
        ('{"action": np.zeros((T, 2))}', r"returned the keys \['action'\]"),
        (ZEROS + ' | {"action": np.zeros((T - 1, 2))}', r'"action" .* shape \[29, 2\], and must have \[30, 2\]'),
        (ZEROS + ' | {"state": np.zeros((T, 3))}', r'"state" .* shape \[30, 3\], and must have \[30, 2\]'),
        (ZEROS + ' | {"state": [[0, np.nan if t == 4 else 0] for t in frames]}', "NaN or infinity at frame 4"),
        (ZEROS + ' | {"action": "left"}', "not an array of numbers"),
    ],
)
def test_a_malformed_prediction_is_refused_with_its_cause(tmp_path, returned, cause):
    with pytest.raises(InputError, match=cause):
        label(idm_file(tmp_path, returned))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("del load", "must define load"),
        ("del OUTPUTS", "must define OUTPUTS"),
        ('OUTPUTS = ["state"]', 'must be a list that holds "action"'),
        ('OUTPUTS = ["action", "reward"]', 'must be a list that holds "action"'),
        ("SCHEMA = {}", "must be a reelkit.schema.Schema, not dict"),
        ("def load(schema, device): pass", "returned NoneType"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(tmp_path, more, cause):
    with pytest.raises(InputError, match=cause):
        label(idm_file(tmp_path, more=more))


def test_a_stated_schema_refuses_other_data(tmp_path):
    source = find_idm_source(idm_file(tmp_path, more=f"from reelkit.schema import *\nSCHEMA = {SCHEMA!r}"))
    assert source.schema == SCHEMA
    with pytest.raises(InputError, match="20 fps in training, 30 fps"):
        source.require_fits(replace(SCHEMA, fps=30), "kitchen")


def test_a_pickled_source_runs_the_text_that_was_read_and_follows_its_weights(tmp_path):
    weights = tmp_path / "weights.bin"
    weights.write_bytes(b"first")
    path = idm_file(tmp_path, more='WEIGHTS = ["weights.bin"]')
    source = pickle.loads(pickle.dumps(find_idm_source(path)))
    first = source.fingerprint()
    path.unlink()
    assert len(source.load(SCHEMA, "cpu").label([dict.fromkeys(CAMERAS, numbered(0, range(3)))]).action) == 3
    weights.write_bytes(b"the second")
    assert source.schema is None and source.fingerprint() != first
    weights.unlink()
    with pytest.raises(InputError, match="where there is no file"):
        source.require_readable()


def test_a_folder_is_found_checked_and_pickled_without_torch():
    program = (
        "import pickle, sys; from idm.source import find_idm_source;"
        "source = pickle.loads(pickle.dumps(find_idm_source(sys.argv[1]))); source.require_readable();"
        "print(source.schema.fps, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, sandbox.WEIGHTS / "idm"], text=True)
    assert printed.split() == ["20.0", "False"]
