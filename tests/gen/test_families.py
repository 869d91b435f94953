"""Each family says for itself what it needs, costs and must credit."""

import ast
import subprocess
import sys
from dataclasses import replace

import pytest

from dreamreel.locations import find_card, find_dataset
from gen import families
from gen.card import read_card
from gen.families import all_families, credit_of, family_of
from gen.load import check_sampler, load_model, machine_checks
from gen.sources import fingerprint
from gen.tuning import tuning_base
from reelkit.errors import InputError
from tests.conftest import ROOT

NEW_FAMILY = """
from gen.family import Family
from gen.files import Files

class Toy(Family):
    name = "toy-1.5"
    credit = "Made with Toy."

    def base_files(self, card):
        return Files(card.weights, None, ["toy.bin"])

    def load_model(self, card, sampler, prompts, device):
        return f"a toy on the {device}"

    def load_autoencoder(self, card, device):
        return lambda frames: frames

    def estimate(self, card):
        return 2.0, "a guess"

FAMILY = Toy()
"""


@pytest.fixture
def toy_card(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(NEW_FAMILY)
    (tmp_path / "toy.bin").write_text("weights")
    (tmp_path / "model.yaml").write_text("{family: toy-1.5, weights: ., width: 50, height: 30, frames: 16, fps: 8}")
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    all_families.cache_clear()
    yield read_card(str(tmp_path))
    all_families.cache_clear()
    del sys.modules["gen.families.toy"]


def test_a_new_family_is_one_module_and_one_card_and_is_not_taken_for_cosmos(toy_card, tmp_path):
    for check in machine_checks(toy_card, with_guardrail=True):
        check()
    assert load_model(toy_card, "exact", [], "cpu") == "a toy on the cpu"
    assert not family_of(toy_card).needs_gpu and not family_of(toy_card).has_guardrail
    assert credit_of(f"toy-1.5-{fingerprint(toy_card)}") == "Made with Toy."
    with pytest.raises(InputError, match="no sampler=fast"):
        check_sampler(toy_card, "fast")

    before = fingerprint(toy_card)
    (tmp_path / "toy.bin").write_text("other weights")
    assert fingerprint(toy_card) != before


def test_gen_compares_nothing_with_the_name_of_a_family():
    comparisons = [
        f"{path.name}, line {node.lineno}"
        for path in (ROOT / "gen").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        and any(isinstance(part, ast.Constant) and part.value in all_families() for part in ast.walk(node))
    ]
    assert comparisons == []


def test_finding_the_families_imports_no_torch():
    code = "import sys; from gen.families import all_families; all_families(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("name", "size", "seconds"),
    [
        ("predict2-2b", (93, 432, 768), 50),
        ("predict2.5-14b", (93, 432, 768), 176),
        ("cosmos3-nano", (189, 480, 832), 68),
    ],
)
def test_cosmos_is_guarded_credited_and_priced_at_nvidias_figures(name, size, seconds):
    frames, height, width = size
    card = replace(find_card(name), frames=frames, height=height, width=width)
    family = family_of(card)
    assert family.needs_gpu and family.has_guardrail
    assert credit_of(f"{card.family}-0123456789abcdef") == "Built on NVIDIA Cosmos."
    assert family.estimate(card)[0] == pytest.approx(seconds)


@pytest.mark.parametrize("model_id", ["miniature-0123456789abcdef", "user-0123456789abcdef", "unknown", None])
def test_no_other_model_is_credited_to_nvidia(model_id):
    assert credit_of(model_id) is None


def test_tuning_starts_from_nothing_or_from_a_card_that_can_be_tuned(real):
    schema = find_dataset(real).schema
    family, card = tuning_base("miniature", find_card, schema, tight_tiles=False)
    assert (family.name, card) == ("miniature", None)
    family, card = tuning_base("predict2.5-2b", find_card, schema, tight_tiles=True)
    assert (family.name, card.height, card.width, card.steps_per_frame) == ("predict2.5", 64, 192, 1)
    for name in "cosmos3-nano", "sandbox":
        with pytest.raises(InputError, match=r"must be miniature, or a predict2 or predict2\.5 card"):
            tuning_base(name, find_card, schema, tight_tiles=False)
