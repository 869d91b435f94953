"""A result is named by the content that made it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dreamreel.run.driver import run
from dreamreel.run.jobs import MakeChunk, MeasureChunk
from dreamreel.run.status import status
from dreamreel.sandbox import WEIGHTS
from gen.gates import CHUNK_GATES
from gen.load import load_model
from idm.card import idm_fingerprint
from reelkit.errors import InputError
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.folder import Folder
from tests.factories import edit_json, files
from tests.support.mishaps import flip_bit, swap_cameras


def count(jobs, kind):
    return sum(isinstance(job, kind) for job in jobs)


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(WEIGHTS / "model", tmp_path / "model")


def test_one_changed_bit_of_the_weights_makes_a_new_result_and_moving_them_does_not(small, model, inline):
    first = run(small)
    assert run(replace(small, model=str(model))).dataset == first.dataset
    flip_bit(model / "model.safetensors")
    second = run(replace(small, model=str(model)))
    assert second.model != first.model and second.dataset != first.dataset and count(inline, MakeChunk) == 2


def test_an_idms_card_is_part_of_its_fingerprint(tmp_path):
    idm = shutil.copytree(WEIGHTS / "idm", tmp_path / "idm")
    before = idm_fingerprint(Folder(idm))
    edit_json(idm / "idm.json", lambda card: card["schema"].update(fps=10))
    assert idm_fingerprint(Folder(idm)) != before


def test_corrected_cameras_are_generated_from_again(small, own, inline):
    first = run(small)
    swap_cameras(own)
    assert run(small).dataset != first.dataset and count(inline, MakeChunk) == 2


def test_a_side_file_that_is_added_reaches_the_export(small, own, inline):
    run(small)
    modality = {"state": {"arm": {"start": 0, "end": 7}}, "action": {"all": {"start": 0, "end": 7}}}
    (own / "meta/modality.json").write_text(json.dumps(modality))
    exported = json.loads(Path(run(small).dataset, "meta/modality.json").read_text())
    assert exported["state"] == modality["state"] and count(inline, MakeChunk) == 1


@pytest.mark.parametrize("name", ["model", "idm"])
def test_weights_that_are_replaced_during_a_run_make_nothing(small, tmp_path, name):
    folder = shutil.copytree(WEIGHTS / name, tmp_path / name)
    config = replace(small, **{name: str(folder)})
    weights = folder / f"{name}.safetensors"
    original = weights.read_bytes()

    def load_after_a_change(*settings):
        if weights.read_bytes() == original:
            flip_bit(weights)
        return load_model(*settings)

    with pytest.raises(InputError, match="began with"):
        run(config, load_after_a_change)
    assert not list(Path(config.out).glob("rollouts/*/*.json" if name == "model" else "labels/*/*.json"))
    weights.write_bytes(original)
    assert files(run(config).dataset) == files(run(replace(config, out=str(tmp_path / "undisturbed"))).dataset)


def test_a_changed_gate_measures_the_stored_chunks_again_and_generates_nothing(small, inline, monkeypatch, tmp_path):
    config = replace(small, chunks=2, gates=True, retries=0)
    first = run(config)
    (tmp_path / "changed_gates.py").write_text("# the gates of a release that has no gate `noise`\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("dreamreel.run.plan.CHUNK_METRICS", ("changed_gates",))
    monkeypatch.setattr("dreamreel.run.extra_gates.CHUNK_GATES", [gate for gate in CHUNK_GATES if gate.name != "noise"])
    shutil.rmtree(Path(config.out, "summaries"))
    assert status(config.out).entries.done == 1
    inline.clear()
    assert run(config).dataset == first.dataset
    assert (count(inline, MeasureChunk), count(inline, MakeChunk)) == (2, 0)


def test_a_file_is_hashed_once_for_as_long_as_it_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr("reelkit.storage.folder.CLOCK_TICK_SECONDS", 0)
    store, read = Folder(tmp_path), []

    def hasher(path):
        read.append(path)
        return path.read_text()

    store.write("weights", b"one")
    assert file_hashes(store, ["weights"], hasher) == file_hashes(store, ["weights"], hasher) == {"weights": "one"}
    assert len(read) == 1
    store.write("weights", b"two")
    assert file_hashes(store, ["weights"], hasher) == {"weights": "two"}
