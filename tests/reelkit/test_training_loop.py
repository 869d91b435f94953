"""The training loop can be followed and continued. Its events are read back with TensorBoard's own reader."""

import socket

import numpy as np
import pytest
import torch
from torch import nn

from reelkit.errors import InputError, WorkError
from reelkit.storage.folder import Folder
from reelkit.storage.memory import MemoryStore
from reelkit.training import loop
from reelkit.training.loop import Stage, fit
from tests.support.events import read_curves
from tests.support.mishaps import truncate

LR = 0.05
SLOPE = 3.0


class Line:
    """Fits y = 3x, and notes the steps that it takes. It is interrupted at the step `stop_at`."""

    def __init__(self, stop_at=None):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Dropout(0.1), nn.Linear(1, 1))
        self.stop_at = stop_at
        self.steps = []

    def loss(self, step, rng):
        if step == self.stop_at:
            raise KeyboardInterrupt
        self.steps.append(step)
        x = torch.randn(8, 1) + rng.normal()
        return (self.network(x) - SLOPE * x).square().mean()

    def score(self):
        assert not self.network.training and not torch.is_grad_enabled()
        x = torch.randn(8, 1)
        return {"error": (self.network(x) - SLOPE * x).abs().mean().item(), "draw": x[0].item()}

    def fit(self, out, steps, name="line", scored=True, **more):
        return fit(self.network, self.loss, Stage(name, steps, LR, 0, **more), out, self.score if scored else None)

    @property
    def weights(self):
        return [parameter.item() for parameter in self.network.parameters()]


@pytest.fixture
def saves_every_step(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)


def interrupted(out, steps, stop_at):
    with pytest.raises(KeyboardInterrupt):
        Line(stop_at).fit(out, steps)


def test_more_steps_go_on_from_an_ended_stage_with_a_new_warm_up_and_decay():
    out = MemoryStore()
    first = Line().fit(out, 40)
    longer = Line()
    losses = longer.fit(out, 240)
    assert longer.steps == list(range(40, 240)) and losses[:40] == first
    assert np.mean(losses[-40:]) < np.mean(first[-10:]) / 2

    rates = np.array(list(read_curves(out, "line")["learning_rate"].values())) / LR
    assert rates[39] == pytest.approx(1 / 40)
    assert rates[40:44] == pytest.approx([1 / 6, 2 / 6, 3 / 6, 4 / 6]), "3% of the 200 added steps"
    assert rates[45:] == pytest.approx(1 - np.arange(45, 240) / 240)


def test_an_interruption_of_the_added_steps_changes_nothing(saves_every_step):
    whole, broken = MemoryStore(), MemoryStore()
    lines = Line(), Line()
    for out in whole, broken:
        Line().fit(out, 10)
    interrupted(broken, 120, stop_at=11)
    interrupted(broken, 120, stop_at=70)
    for line, out in zip(lines, (whole, broken), strict=True):
        line.fit(out, 120)
    assert lines[0].weights == lines[1].weights
    assert read_curves(whole, "line") == read_curves(broken, "line")


def test_steps_may_be_lowered_only_as_far_as_the_checkpoint(saves_every_step):
    out = MemoryStore()
    interrupted(out, 1000, stop_at=20)
    with pytest.raises(InputError, match="trained for 20 steps, and cannot go back to 19"):
        Line().fit(out, 19)
    shorter = Line()
    shorter.fit(out, 25)
    assert shorter.steps == [20, 21, 22, 23, 24]


def test_scores_come_at_intervals_and_at_the_end_and_leave_the_training_as_it_was(capsys):
    out = MemoryStore()
    scored, plain = Line(), Line()
    losses = scored.fit(out, 120)
    plain.fit(MemoryStore(), 120, scored=False)
    assert scored.weights == plain.weights

    curves = read_curves(out, "line")
    assert curves["loss"] == pytest.approx(dict(enumerate(losses, start=1)))
    errors = curves["held_out/error"]
    assert list(errors) == [50, 100, 120] and errors[120] < errors[50]
    assert len(set(curves["held_out/draw"].values())) == 1, "each scoring gets the same random numbers"
    assert f"line, step 100/120, held out: error {errors[100]:.4g}" in capsys.readouterr().err


def test_events_are_few_and_name_no_host_and_no_path(tmp_path, saves_every_step, monkeypatch):
    monkeypatch.setattr(loop, "MAX_EVENT_FILES", 5)
    out = Folder(tmp_path)
    Line().fit(out, 22)
    keys = out.sizes("tensorboard")
    assert len(keys) == 5 and list(read_curves(out, "line")["loss"]) == list(range(1, 23))
    for key in keys:
        stored = key.encode() + out.read(key)
        assert socket.gethostname().encode() not in stored and tmp_path.name.encode() not in stored


def test_a_stage_that_starts_again_replaces_its_events(tmp_path):
    out = Folder(tmp_path)
    Line().fit(out, 8)
    truncate(tmp_path / "checkpoints/line.pt")
    Line().fit(out, 5)
    assert list(read_curves(out, "line")["loss"]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("steps", "taken_later"), [(3, []), (4, [0, 1])])
def test_a_later_stage_starts_again_only_if_what_it_learned_from_has_changed(steps, taken_later):
    out = MemoryStore()
    for first_steps in 3, steps:
        Line().fit(out, first_steps, feeds=("later",))
        later = Line()
        later.fit(out, 2, "later")
    assert later.steps == taken_later


def test_training_that_diverged_goes_on_with_a_lower_rate():
    out = MemoryStore()

    def train(lr):
        network = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(network.weight)
        # The first step is sound. The second overshoots, to where the root has no value.
        return fit(network, lambda *_: (3 - network.weight).sqrt().sum(), Stage("root", 10, lr, 0), out)

    with pytest.raises(WorkError, match="lower `rate`"):
        train(lr=2)
    assert len(train(lr=0.1)) == 10


def test_a_batch_norm_standardises_after_a_short_training():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2, affine=False, momentum=0.02))

    def faint(rows):
        return 5 + 0.1 * torch.randn(rows, 4)

    fit(network, lambda *_: network(faint(64))[0].sum(), Stage("faint", 5, 1e-3, 0), MemoryStore())
    outputs = network(faint(2000)).detach()
    assert outputs.mean(dim=0) == pytest.approx([0, 0], abs=0.15)
    assert outputs.std(dim=0) == pytest.approx([1, 1], abs=0.15)
    assert network[1].momentum == 0.02
