"""A world model from a user's own Python file."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from dreamreel.locations import find_card
from gen.families.user import card_of_file
from gen.load import load_autoencoder, load_model, machine_checks
from gen.sources import fingerprint
from reelkit.errors import InputError
from tests.conftest import ROOT

# Neither its length nor its size would suit Cosmos.
STILL = """
import numpy as np

CARD = {"width": 30, "height": 10, "frames": 10, "tiles": "row", "steps_per_frame": 1}
WEIGHTS = ["weights.txt"]

class Still:
    def generate(self, context, prompt, seed):
        return np.repeat(context[-1:], 10, axis=0)

def load(device):
    return Still()
"""
STILL_CHUNK = "np.repeat(context[-1:], 10, axis=0)"
CONTEXT = np.full((1, 10, 30, 3), 7, np.uint8)


@pytest.fixture
def card_of(tmp_path):
    """Returns the card of STILL, with one piece of its text replaced."""
    (tmp_path / "weights.txt").write_text("1")

    def card(old="", new=""):
        (tmp_path / "model.py").write_text(STILL.replace(old, new))
        return card_of_file(tmp_path / "model.py")

    return card


def test_the_example_gives_the_frames_of_the_miniature_that_it_wraps():
    example = ROOT / "examples/my_model.py"
    assert len(example.read_text().splitlines()) < 40
    task = "open the drawer"
    context = np.full((1, 64, 192, 3), 100, np.uint8)
    miniature = load_model(find_card("sandbox"), "exact", [task], "cpu")
    expected = miniature.generate(context, task, 3)

    card = card_of_file(example)
    assert np.array_equal(load_model(card, "exact", [task], "cpu").generate(context, task, 3), expected)
    assert np.array_equal(load_autoencoder(card, "cpu")(expected), miniature.reconstruct(expected))


def test_another_process_runs_the_text_that_the_card_carries(card_of, tmp_path):
    card = card_of()
    (tmp_path / "model.py").unlink()
    worker = (
        "import pickle, sys, numpy; from gen import load, sources; card = pickle.load(sys.stdin.buffer);"
        "[check() for check in load.machine_checks(card, with_guardrail=True)];"
        "chunk = load.load_model(card, 'exact', [], 'cpu').generate(numpy.ones((1, 10, 30, 3), 'uint8'), '', 0);"
        "print(len(load.load_autoencoder(card, 'cpu')(chunk)), sources.fingerprint(card), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(card))
    assert printed.decode().split() == ["10", fingerprint(card), "False"]


def test_the_fingerprint_covers_the_code_and_its_weights(card_of, tmp_path):
    first = fingerprint(card_of())
    assert fingerprint(card_of("[-1:]", "[:1]")) != first
    assert fingerprint(card_of()) == first
    (tmp_path / "weights.txt").write_text("22")
    assert fingerprint(card_of()) != first


def test_a_machine_without_the_weights_fails_its_checks(card_of, tmp_path):
    card = card_of()
    (tmp_path / "weights.txt").unlink()
    with pytest.raises(InputError, match=r"weights\.txt, where there is no file"):
        for check in machine_checks(card, with_guardrail=True):
            check()


def test_a_model_may_change_its_input_and_reuse_its_output(card_of):
    body = "context += seed; self.out = getattr(self, 'out', np.zeros((10, 10, 30, 3), 'uint8')); self.out[:] = context"
    model = load_model(card_of(f"return {STILL_CHUNK}", f"{body}; return self.out"), "exact", [], "cpu")
    first = model.generate(CONTEXT, "", 1)
    second = model.generate(CONTEXT, "", 2)
    assert (CONTEXT.max(), first.max(), second.max()) == (7, 8, 9)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("CARD =", "MY_CARD =", "must define CARD"),
        ('"frames"', '"frame"', "did you mean frames"),
        ('"tiles": "row"', '"checkpoint": "x.pt"', "unknown key checkpoint"),
        ('"width": 30', '"width": 31', "must divide by 2"),
        ('"width": 30, ', "", "width: Field required"),
        ("def load", "def make", "must define load"),
        ("return Still()", "Still()", "returned NoneType"),
        (STILL_CHUNK, f"{STILL_CHUNK}[1:]", r"returned uint8 \[9, 10, 30, 3\]\n.* uint8 \[10, 10, 30, 3\]"),
        (STILL_CHUNK, f"{STILL_CHUNK} / 255", "returned float64"),
        (STILL_CHUNK, f"list({STILL_CHUNK})", "returned list"),
        ("class Still:", "class Still:\n    def reconstruct(self, frames): return frames[0]", "reconstruct in"),
    ],
)
def test_a_mistake_in_the_file_is_named(card_of, old, new, cause):
    with pytest.raises(InputError, match=cause):
        model = load_model(card_of(old, new), "exact", [], "cpu")
        model.reconstruct(model.generate(CONTEXT, "", 0))


def test_a_yaml_card_cannot_make_code_run(tmp_path):
    (tmp_path / "model.py").write_text("raise SystemExit('the code ran')")
    card = "family: user\nweights: model.py\nwidth: 32\nheight: 32\nframes: 9\nfps: 8\n"
    for extra, cause in ("", "cannot name code"), ("code: {location: model.py, source: ''}", "unknown key code"):
        (tmp_path / "model.yaml").write_text(card + extra)
        with pytest.raises(InputError, match=cause):
            find_card(tmp_path)
