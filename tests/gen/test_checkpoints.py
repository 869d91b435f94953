import json
import re
from dataclasses import replace

import httpx2
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks import random_cosmos
from dreamreel.config import PRESETS, FinetuneConfig, RunConfig
from dreamreel.locations import find_card, find_dataset
from dreamreel.run.driver import run
from dreamreel.training import finetune
from gen import load, lora
from gen.checkpoint import read_adapter, read_checkpoint
from gen.load import load_model
from reelkit import training
from reelkit.errors import InputError
from tests.factories import files

TO_NATIVE = {
    "transformer_blocks": "blocks",
    r"norm1\.linear_": "adaln_modulation_self_attn.",
    r"norm2\.linear_": "adaln_modulation_cross_attn.",
    r"norm3\.linear_": "adaln_modulation_mlp.",
    r"norm_out\.linear_": "final_layer.adaln_modulation.",
    "proj_out": "final_layer.linear",
    "attn1": "self_attn",
    "attn2": "cross_attn",
    r"to_out\.0": "output_proj",
    r"to_([qkv])": r"\1_proj",
    r"norm_([qk])": r"\1_norm",
    r"ff\.net\.0\.proj": "mlp.layer1",
    r"ff\.net\.2": "mlp.layer2",
    r"patch_embed\.proj": "x_embedder.proj.1",
    r"time_embed\.t_embedder": "t_embedder.1",
    r"time_embed\.norm": "t_embedding_norm",
}


def saved(pipeline, folder, family):
    pipeline.save_pretrained(folder)
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"safety_checker": [None, None]}))
    card = random_cosmos.card(family, weights=".", width=64, height=64, frames=9, steps=2, negative_prompt="ugly")
    (folder / "model.yaml").write_bytes(card.to_yaml())
    return folder


@pytest.fixture(scope="module", params=["predict2", "predict2.5"])
def base(request, tmp_path_factory):
    return saved(random_cosmos.pipeline(request.param), tmp_path_factory.mktemp("base"), request.param)


def post_trained(family, alpha=8, rank=4):
    """A file as NVIDIA's trainer saves it, and the pipeline that it should amount to."""
    merged, tensors = random_cosmos.pipeline(family), {"net.pos_embedder.seq": torch.arange(4)}
    for name, weight in merged.transformer.state_dict().items():
        native = name
        for pattern, word in TO_NATIVE.items():
            native = re.sub(pattern, word, native)
        weight += 0.05 * torch.randn_like(weight)
        parts = {native: weight.clone()}
        if re.search(r"(_proj|layer[12])\.weight", native) and native.startswith("blocks"):
            down, up, stem = torch.randn(rank, weight.shape[1]) / 8, torch.randn(len(weight), rank) / 8, native[:-7]
            parts = {
                f"{stem}.base_layer.weight": weight.clone(),
                f"{stem}.lora_A.default.weight": down,
                f"{stem}.lora_B.default.weight": up,
            }
            weight += alpha / rank * (up @ down)
        for key, value in parts.items():
            tensors |= {f"net_ema.{key}": value, f"net.{key}": torch.randn_like(value)}
    return tensors, merged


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
    assert adopted == frames_of(saved(merged, tmp_path / "merged", family), real, tmp_path / "b")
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
        read_checkpoint(str(tmp_path / "bad.pt"), 8).apply(pipeline.transformer)


def test_a_peft_adapter_folds_as_peft_merges_it(tmp_path):
    import peft

    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=lora.LAYERS, init_lora_weights=False)
    tuned = peft.get_peft_model(random_cosmos.pipeline("predict2").transformer, config)
    tuned.save_pretrained(tmp_path)
    plain = random_cosmos.pipeline("predict2").transformer
    read_adapter(str(tmp_path)).apply(plain)
    torch.testing.assert_close(plain.state_dict(), tuned.merge_and_unload().state_dict())


def test_lora_lowers_held_out_loss_resumes_and_its_card_runs(base, real, tmp_path, monkeypatch, capsys, inline):
    config = FinetuneConfig(
        dataset=real, base=str(base), out=str(tmp_path / "whole"), steps=12, rate=5e-3, tiles="tight"
    )
    card = find_card(finetune(config))
    before, after = map(float, re.search(r"loss: (\S+) before, (\S+) after", capsys.readouterr().err).groups())
    assert after < before and (card.steps_per_frame, card.width, card.height) == (1, 192, 64)

    calls, step = [], training._Optimisers.step
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        training._Optimisers, "step", lambda *a: calls.append(1) or (1 / 0 if len(calls) == 7 else step(*a))
    )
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
        dataset=real, model=config.out, out=str(tmp_path / "pilot"), gates=False, force=True, device="cpu"
    )
    assert run(pilot).complete


def test_a_blocked_prompt_rejects_its_entry_and_the_run_goes_on(base, real, tmp_path, inline):
    batch = [{"heldout_ep_idx": 0, "init_frame": 0, "prompt": prompt} for prompt in ("one", "forbidden", "two")]
    (tmp_path / "batch.json").write_text(json.dumps(batch))
    settings = {"entries": str(tmp_path / "batch.json"), "chunks": 1, "gates": False, "force": True, "device": "cpu"}
    status = run(RunConfig(dataset=real, model=str(base), out=str(tmp_path / "run"), **settings))
    assert (status.entries.done, status.rejections) == (2, {"the guardrail blocked the prompt": 1})


@pytest.mark.parametrize("path", sorted((PRESETS / "models").iterdir()), ids=lambda path: path.stem)
def test_published_cards_fit_a_dataset_and_add_their_prefix_once(path, real):
    card = find_card(path.stem).fitted(find_dataset(real).schema)
    assert card.steps_per_frame == 1.25 and card.tiles[1] == ("observation.images.wrist", None) and card.revision
    assert card.prompt(card.prompt("go")) == "The robot arm is performing a task. go"


def test_gated_weights_a_missing_extra_and_no_gpu_each_say_what_to_do(real, tmp_path, cli, monkeypatch, inline):
    def gated(*_, **__):
        response = httpx2.Response(403, request=httpx2.Request("GET", "http://127.0.0.1"))
        raise huggingface_hub.errors.GatedRepoError("no", response=response)

    command = "run", "pilot", f"dataset={real}", "model=predict2-2b", f"out={tmp_path / 'run'}"
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path)
    assert "needs a GPU" in cli(*command)[2]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", gated)
    assert "accept its licence" in cli(*command)[2]
    monkeypatch.setattr(load, "find_spec", lambda name: name != "cosmos_guardrail")
    code, _, message = cli(*command)
    assert code == 2 and "[cosmos]" in message
    (tmp_path / "model.yaml").write_bytes(random_cosmos.card("predict2", weights="nowhere").to_yaml())
    monkeypatch.undo()
    assert "no weights at" in cli(*command, f"model={tmp_path}")[2]
