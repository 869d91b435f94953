import io
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from dreamreel.config import FinetuneConfig, RunConfig
from dreamreel.locations import find_card, find_dataset
from dreamreel.run.driver import run
from dreamreel.training import finetune
from gen import lora
from gen.checkpoint import read_adapter, read_checkpoint
from gen.cosmos.pipeline import load_pipeline, place_weights
from gen.load import load_model
from gen.sources import fingerprint
from reelkit.errors import InputError
from reelkit.storage.folder import Folder
from reelkit.training import loop as training
from tests.factories import edit_json, files
from tests.support import random_cosmos

pytestmark = pytest.mark.usefixtures("guardrail_weights")
CPU = torch.device("cpu")


@pytest.fixture(scope="module", params=["predict2", "predict2.5"])
def base(request, tmp_path_factory):
    return random_cosmos.save(random_cosmos.pipeline(request.param), tmp_path_factory.mktemp("base"))


def post_trained(family, alpha=8, rank=4):
    """A file as NVIDIA's trainer saves it, and the pipeline that its moving average should amount to."""
    merged = random_cosmos.pipeline(family)
    tensors = {"net.pos_embedder.seq": torch.arange(4)}
    for name, weight in merged.transformer.state_dict().items():
        weight += 0.05 * torch.randn_like(weight)
        parts = random_cosmos.with_native_lora(name, weight.clone(), rank)
        if len(parts) == 3:
            _, down, up = parts.values()
            weight += alpha / rank * (up @ down)
        for key, value in parts.items():
            tensors |= {f"net_ema.{key}": value, f"net.{key}": torch.randn_like(value)}
    return tensors, merged


def loaded(card):
    pipeline, patches = load_pipeline(card, torch.float32)
    place_weights(pipeline.transformer, patches, CPU, list(pipeline.transformer.state_dict()))
    return pipeline


def frames_of(model, real, out):
    status = run(
        RunConfig(
            dataset=real,
            model=str(model),
            out=str(out),
            entries=1,
            chunks=2,
            gates=False,
            until="generate",
            device="cpu",
        )
    )
    assert status.chunks == 2
    return {name: data for name, data in files(out).items() if name.startswith("media")}


def test_a_native_file_with_ema_and_lora_gives_the_merged_models_frames(base, real, tmp_path, cli, inline):
    family = find_card(base).family
    tensors, merged = post_trained(family)
    torch.save(tensors, tmp_path / "iter_2000.pt")
    command = (
        "card",
        tmp_path / "iter_2000.pt",
        "--base",
        base,
        "--dataset",
        real,
        "--steps-per-frame",
        1,
        "--out",
        tmp_path / "card",
    )
    code, _, message = cli(*command)
    assert code == 2 and "--lora-alpha" in message
    assert cli(*command, "--lora-alpha", 8)[0] == 0 and (tmp_path / "card/tiling.png").exists()
    adopted = frames_of(tmp_path / "card", real, tmp_path / "a")
    assert adopted == frames_of(random_cosmos.save(merged, tmp_path / "merged"), real, tmp_path / "b")
    assert adopted != frames_of(base, real, tmp_path / "c")


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("pickled code ran",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: {f"model.{name}": value for name, value in t.items()}, "matches no layer"),
        (lambda t: {n: v for n, v in t.items() if "final_layer.linear" not in n}, "proj_out.weight is missing"),
        (lambda t: {n: v for n, v in t.items() if "0.mlp.layer1.lora_B" not in n}, "half of the LoRA"),
        (lambda t: t | {"net_ema.t_embedding_norm.weight": torch.zeros(7)}, r"is \(7,\)"),
        (lambda t: t | {"hook": Bomb()}, "pickled code"),
    ],
)
def test_a_checkpoint_applies_whole_or_not_at_all(tmp_path, change, cause):
    tensors, pipeline = post_trained("predict2")
    torch.save(change(tensors), tmp_path / "bad.pt")
    with pytest.raises(InputError, match=cause):
        read_checkpoint(str(tmp_path / "bad.pt"), 8).check(pipeline.transformer)


def test_a_peft_adapter_folds_as_peft_merges_it(tmp_path):
    import peft

    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=lora.LORA_LAYERS, init_lora_weights=False)
    tuned = peft.get_peft_model(random_cosmos.pipeline("predict2").transformer, config)
    tuned.save_pretrained(tmp_path)
    plain = random_cosmos.pipeline("predict2").transformer
    place_weights(plain, [read_adapter(str(tmp_path))], CPU, list(plain.state_dict()))
    torch.testing.assert_close(plain.state_dict(), tuned.merge_and_unload().state_dict())


def test_lora_lowers_held_out_loss_resumes_and_its_card_runs(base, real, tmp_path, monkeypatch, capsys, inline):
    config = FinetuneConfig(
        dataset=real, base=str(base), out=str(tmp_path / "whole"), steps=12, rate=5e-3, tiles="tight", device="cpu"
    )
    card = find_card(finetune(config))
    before, after = map(float, re.search(r"loss: (\S+) before, (\S+) after", capsys.readouterr().err).groups())
    assert after < before and (card.steps_per_frame, card.width, card.height) == (1, 192, 64)

    calls = []
    step = training._Optimisers.step

    def step_or_crash(*arguments):
        calls.append(arguments)
        if len(calls) == 7:
            raise ZeroDivisionError
        step(*arguments)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training._Optimisers, "step", step_or_crash)
    with pytest.raises(ZeroDivisionError):
        finetune(replace(config, out=str(tmp_path / "resumed")))
    finetune(replace(config, out=str(tmp_path / "resumed")))
    whole, resumed = (
        safetensors.torch.load_file(tmp_path / n / "adapter/adapter_model.safetensors") for n in ("whole", "resumed")
    )
    torch.testing.assert_close(whole, resumed)
    assert len(calls) == 13

    start = card.tiling.join(find_dataset(real).episodes[0].views([0]))
    tuned, plain = (
        load_model(c, "exact", ["go"], "cpu").generate(start, "go", 0) for c in (card, replace(card, adapter=None))
    )
    assert not np.array_equal(tuned, plain)
    pilot = RunConfig(
        dataset=real, model=config.out, out=str(tmp_path / "pilot"), chunks=1, gates=False, force=True, device="cpu"
    )
    assert run(pilot).complete


@pytest.fixture
def adopt(cli, real, tmp_path):
    def command(checkpoint, base, *options):
        out = tmp_path / f"card-{len(list(tmp_path.iterdir()))}"
        code, _, message = cli(
            "card", checkpoint, "--base", base, "--dataset", real, "--steps-per-frame", 1, "--out", out, *options
        )
        return (None if code else find_card(out)), message

    return command


def test_the_weights_without_ema_are_taken_where_the_card_or_the_user_says_so(base, adopt, tmp_path):
    tensors, _ = post_trained(find_card(base).family)
    torch.save(tensors, tmp_path / "iter.pt")
    (tmp_path / "plain.yaml").write_bytes(replace(find_card(base), ema=False).to_yaml())
    for start, options, prefix in (
        (base, ["--no-ema"], "net"),
        (tmp_path / "plain.yaml", [], "net"),
        (tmp_path / "plain.yaml", ["--ema"], "net_ema"),
    ):
        card, message = adopt(tmp_path / "iter.pt", start, "--lora-alpha", 8, *options)
        assert torch.equal(loaded(card).transformer.proj_out.weight, tensors[f"{prefix}.final_layer.linear.weight"])
        assert f"{prefix}, " in message


def test_a_lora_alone_goes_onto_the_file_that_the_user_names(base, adopt, tmp_path):
    tensors, merged = post_trained(find_card(base).family)
    whole = {name: value for name, value in tensors.items() if "lora_" not in name}
    torch.save(whole, tmp_path / "720p.pt")
    torch.save({name: value + 1 for name, value in whole.items()}, tmp_path / "480p.pt")
    torch.save({name: value for name, value in tensors.items() if "lora_" in name}, tmp_path / "lora.pt")
    (tmp_path / "480p.yaml").write_bytes(replace(find_card(base), checkpoint="480p.pt").to_yaml())
    words = tmp_path / "lora.pt", tmp_path / "480p.yaml", "--lora-alpha", 8

    card, message = adopt(*words)
    assert card is None and "--lora-onto checkpoint" in message and "480p.pt" in message
    assert adopt(*words, "--lora-onto", "checkpoint")[0].checkpoint == str(tmp_path / "480p.pt")
    assert adopt(*words, "--lora-onto", "diffusers")[0].checkpoint is None
    card, message = adopt(*words, "--lora-onto", tmp_path / "720p.pt")
    assert str(tmp_path / "720p.pt") in message
    torch.testing.assert_close(loaded(card).transformer.state_dict(), merged.transformer.state_dict())


def test_a_template_and_a_size_are_stated_on_the_command_line(base, adopt):
    card, _ = adopt(base, base, "--prompt-template", "{task}: ${x} {other} {task}", "--size", "32x48")
    assert (card.prompt("go"), card.height, card.width) == ("go: ${x} {other} go", 32, 48)
    assert "must hold {task}" in adopt(base, base, "--prompt-template", "A robot. ")[1]


def test_counters_and_empty_extra_state_are_not_taken_for_code(tmp_path):
    tensors, pipeline = post_trained("predict2")
    state = {"net_ema.blocks.0.self_attn.attn_op._extra_state": io.BytesIO(), "net_ema.blocks.1.mlp._extra_state": b""}
    torch.save(tensors | state | {"net_ema.accum_iteration": np.int64(2000)}, tmp_path / "iter.pt")
    assert read_checkpoint(str(tmp_path / "iter.pt"), 8).whole.keys() == pipeline.transformer.state_dict().keys()


def test_weights_that_a_checkpoint_replaces_are_neither_needed_nor_hashed(base, tmp_path, monkeypatch):
    tensors, merged = post_trained(find_card(base).family)
    torch.save(tensors, tmp_path / "iter.pt")
    folder = shutil.copytree(base, tmp_path / "base")
    card = replace(find_card(folder), checkpoint=str(tmp_path / "iter.pt"), lora_alpha=8)
    fetched = []
    monkeypatch.setattr(Folder, "cached", lambda store, key: fetched.append(key) or store.path(key))
    monkeypatch.setattr("gen.cosmos.pipeline.MIN_BYTES_PER_MAPPING", 1)
    fingerprint(card)
    torch.testing.assert_close(loaded(card).transformer.state_dict(), merged.transformer.state_dict())
    assert "vae/diffusion_pytorch_model.safetensors" in fetched
    assert "transformer/diffusion_pytorch_model.safetensors" not in fetched


@pytest.mark.parametrize("family", ["predict2", "predict2.5", "cosmos3"])
def test_an_index_that_names_the_checker_or_switches_it_off_loads(family, tmp_path):
    folder = random_cosmos.save(random_cosmos.pipeline(family), tmp_path)
    named = {"safety_checker": ["cosmos_guardrail", "CosmosSafetyChecker"], "enable_safety_checker": False}
    edit_json(folder / "model_index.json", lambda index: index.update(named))
    model = load_model(find_card(folder), "stock", ["go"], "cpu")
    assert model.generate(np.zeros((1, 64, 64, 3), np.uint8), "go", 0).shape == (9, 64, 64, 3)


def test_the_schedule_is_the_cards_and_the_norms_epsilon_is_nvidias(tmp_path):
    shipped = find_card(random_cosmos.save(random_cosmos.pipeline("predict2.5"), tmp_path))

    def times(**settings):
        scheduler = loaded(replace(shipped, **settings)).scheduler
        scheduler.set_timesteps(4)
        return scheduler.sigmas[:-1].tolist()

    assert times(schedule="shift") == pytest.approx([5 * t / (1 + 4 * t) for t in (1, 0.75, 0.5, 0.25)], abs=1e-3)
    assert times(schedule="karras") == times() and times()[::3] == pytest.approx([200 / 201, 0.01 / 1.01])
    assert loaded(shipped).transformer.transformer_blocks[0].attn1.norm_q.eps == 1e-6


def test_checkpoints_that_differ_only_in_their_lora_have_different_fingerprints(base, tmp_path):
    tensors, _ = post_trained(find_card(base).family)
    frozen = {"net_ema.pos_embedder.seq": torch.zeros(2**21)}  # most of a real file is frozen, its middle included
    changed = {name: value + ("lora_B" in name) for name, value in tensors.items() if name.startswith("net_ema")}

    def of(name, tensors):
        (tmp_path / name).mkdir()
        torch.save(tensors | frozen, tmp_path / name / "iter.pt")
        return fingerprint(replace(find_card(base), checkpoint=str(tmp_path / name / "iter.pt"), lora_alpha=8))

    assert of("first", tensors) == of("moved", tensors) != of("second", tensors | changed)
