"""Models that were distilled to a few steps: their cards, their solver, and their zipped checkpoints."""

import pickle
import shutil
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

from dreamreel.locations import find_card
from gen.checkpoint import read_checkpoint
from gen.cosmos.model import from_pipeline
from gen.diffusion.solvers import FewStepSolver
from gen.load import check_context, check_sampler, load_model
from reelkit.errors import InputError
from tests.support import random_cosmos

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
CPU = torch.device("cpu")
PROMPT = "close the drawer"
START = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
DFD = find_card("predict2.5-2b-dfd")


def student(**settings):
    card = replace(DFD, weights="random", checkpoint=None, width=32, height=32, frames=9, **settings)
    return from_pipeline(card, random_cosmos.pipeline("predict2.5"), "exact", [PROMPT], CPU)


@pytest.mark.parametrize(("guidance", "prompts"), [(0, 1), (2, 2)])
def test_four_steps_are_four_forwards_at_the_cards_times_with_clean_context(guidance, prompts):
    model = student(guidance=guidance)
    transformer = model.network.transformer
    times = []
    batches = []
    transformer.time_embed.register_forward_pre_hook(lambda _, inputs: times.append(inputs[1].tolist()))
    transformer.proj_out.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    model.generate(START, PROMPT, 0)
    np.testing.assert_allclose(times, [[0, time, time] for time in (0.999, 0.937, 0.833, 0.624)], rtol=1e-6)
    assert batches == [prompts] * 4


def test_euler_takes_the_steps_of_diffusers_flow_scheduler():
    def velocity(x, t):
        return torch.sin(3 * x) + t

    noise = torch.randn(50, generator=torch.Generator().manual_seed(0))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    scheduler.set_timesteps(sigmas=list(DFD.times))
    x = DFD.times[0] * noise
    for timestep, t in zip(scheduler.timesteps, DFD.times, strict=True):
        x = scheduler.step(velocity(x, t), timestep, x).prev_sample
    found = FewStepSolver(DFD.times, fresh_noise=False)(lambda x, t, _: x - t * velocity(x, t), lambda: noise)
    torch.testing.assert_close(found, x)


def test_fresh_noise_is_new_at_each_step_and_follows_the_seed():
    seen = []
    draws = iter(torch.eye(3))
    FewStepSolver((1, 0.75, 0.5), fresh_noise=True)(lambda x, *_: seen.append(x.tolist()) or x * 0 + 4, draws.__next__)
    assert seen == [[1, 0, 0], [1, 1.75, 1], [2, 2, 2.5]]

    model = student(solver="fresh_noise")
    first, other, again = (model.generate(START, PROMPT, seed) for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert not np.array_equal(first, student().generate(START, PROMPT, 1))


def test_without_times_the_steps_are_even_and_shifted():
    assert replace(DFD, times=None, shift=1).step_times() == (1, 0.75, 0.5, 0.25)
    assert replace(DFD, times=None, shift=5).step_times() == pytest.approx(DFD.times, abs=2e-3)
    assert replace(DFD, times=None, steps=1).step_times() == (1,)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 8}, "steps must be that"),
        ({"times": (999, 937, 833, 624)}, "at most 1"),
        ({"times": (0.999, 0.937, 0.833, 0)}, "above 0"),
        ({"times": (0.6, 0.7, 0.8, 0.9)}, "must fall"),
        ({"solver": None}, "needs a solver"),
        ({"schedule": "karras"}, "remove `schedule`"),
        ({"family": "cosmos3"}, "not for the family cosmos3"),
    ],
)
def test_a_card_that_contradicts_itself_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        replace(DFD, **settings)


def test_a_student_is_refused_other_samplers_and_a_longer_context_than_it_knows():
    for sampler in "fast", "stock":
        with pytest.raises(InputError, match="use exact"):
            check_sampler(DFD, sampler)
    with pytest.raises(InputError, match="use context=1"):
        check_context(DFD, 5)


def zipped(tensors, folder):
    dcp.save(tensors, checkpoint_id=folder / "0000040.net_model", no_dist=True)
    return shutil.make_archive(folder / "student", "zip", folder, "0000040.net_model")


def test_a_lora_on_a_zipped_student_gives_the_frames_of_the_merged_weights(real, tmp_path, cli):
    teacher = random_cosmos.save(random_cosmos.pipeline("predict2.5"), tmp_path / "teacher")
    merged = random_cosmos.pipeline("predict2.5")
    weights = merged.transformer.state_dict()
    for weight in weights.values():
        weight += 0.05 * torch.randn_like(weight)
    stored = {f"transformer.{random_cosmos.native_name(name)}": weight for name, weight in weights.items()}
    besides = {"transformer.logvar_linear.weight": torch.ones(1, 4), "transformer.blocks.0._extra_state": "a pickle"}
    few_steps = replace(DFD, weights=str(teacher), revision=None, width=64, height=64, frames=9)
    base = replace(few_steps, checkpoint=zipped(stored | besides, tmp_path))
    (tmp_path / "student.yaml").write_bytes(base.to_yaml())

    layer = "transformer_blocks.0.attn1.to_v"
    down, up = torch.randn(2, 32), torch.randn(32, 2)
    lora = tmp_path / "lora.safetensors"
    safetensors.torch.save_file({f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}, lora)
    weights[f"{layer}.weight"] += up @ down
    expected = replace(few_steps, weights=str(random_cosmos.save(merged, tmp_path / "merged")), checkpoint=None)

    command = "card", lora, "--base", tmp_path / "student.yaml", "--dataset", real, "--steps-per-frame", 1
    command += "--lora-alpha", 2, "--out", tmp_path / "card"
    code, _, message = cli(*command, "--lora-onto", "diffusers")
    assert code == 2 and "leave out --lora-onto" in message
    assert cli(*command)[0] == 0

    start = np.tile(START, (1, 2, 2, 1))
    found, wanted, untuned = (
        load_model(card, "exact", [PROMPT], "cpu").latents(start, PROMPT, 0)
        for card in (find_card(tmp_path / "card"), expected, base)
    )
    assert (found - wanted).norm() < (untuned - wanted).norm() / 1000


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("pickled code ran",)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / ".metadata").write_bytes(pickle.dumps(Bomb())), "pickled code"),
        (lambda folder: (folder / ".metadata").unlink(), "its hidden file .metadata"),
        (lambda folder: next(folder.glob("*.distcp")).unlink(), "not a whole checkpoint"),
    ],
)
def test_a_damaged_zip_is_refused_and_its_code_is_never_run(tmp_path, damage, cause):
    dcp.save({"weight": torch.ones(3)}, checkpoint_id=tmp_path / "model", no_dist=True)
    damage(tmp_path / "model")
    with pytest.raises(InputError, match=cause):
        read_checkpoint(shutil.make_archive(tmp_path / "model", "zip", tmp_path / "model"), alpha=None)
