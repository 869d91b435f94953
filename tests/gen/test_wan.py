"""Wan 2.2 TI2V, on tiny random weights."""

from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from dreamreel.config import RunConfig
from dreamreel.locations import find_card
from dreamreel.run.driver import run
from gen.families import credit_of
from gen.load import load_autoencoder, load_model
from reelkit.errors import InputError
from tests.support import random_cosmos

PROMPT = "close the drawer"
LATENT_CHANNELS = 8


def random_pipeline(expand_timesteps=True):
    """The published folder's index names the text-to-video pipeline, and so does this one's."""
    torch.manual_seed(0)
    vae = diffusers.AutoencoderKLWan(
        base_dim=4, z_dim=LATENT_CHANNELS, dim_mult=[1, 1, 1, 1], num_res_blocks=1,
        is_residual=True, patch_size=2, in_channels=12, out_channels=12, scale_factor_spatial=16,
        latents_mean=[0.1] * LATENT_CHANNELS, latents_std=[0.5] * LATENT_CHANNELS,
    )  # fmt: skip
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, num_layers=1, ffn_dim=16, text_dim=16, freq_dim=16,
        in_channels=LATENT_CHANNELS, out_channels=LATENT_CHANNELS, rope_max_seq_len=32,
    )  # fmt: skip
    umt5 = transformers.UMT5Config(vocab_size=259, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    return diffusers.WanPipeline(
        tokenizer=random_cosmos.tokenizer(),
        text_encoder=transformers.UMT5EncoderModel(umt5).eval(),
        vae=vae,
        transformer=transformer,
        scheduler=diffusers.UniPCMultistepScheduler(
            use_flow_sigmas=True, prediction_type="flow_prediction", flow_shift=5.0
        ),
        expand_timesteps=expand_timesteps,
    )


def saved(pipeline, folder):
    pipeline.save_pretrained(folder)
    small = {"width": 64, "height": 64, "frames": 9, "steps": 3, "fps": 20}
    return replace(find_card("wan2.2-5b"), weights=str(folder), revision=None, **small)


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return saved(random_pipeline(), tmp_path_factory.mktemp("wan"))


def test_a_chunk_is_what_a_plain_call_of_the_pipeline_gives(card):
    start = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    stock = diffusers.WanImageToVideoPipeline(**random_pipeline().components, expand_timesteps=True)
    (expected,) = stock(
        Image.fromarray(start[0]),
        PROMPT,
        card.negative_prompt,
        height=64,
        width=64,
        num_frames=9,
        num_inference_steps=3,
        guidance_scale=5,
        generator=torch.Generator().manual_seed(7),
    ).frames
    model = load_model(card, "exact", [PROMPT], "cpu")
    frames = model.generate(start, PROMPT, 7)
    assert np.abs(frames - 255 * expected).max() < 0.51
    assert np.array_equal(model.reconstruct(frames), load_autoencoder(card, "cpu")(frames))
    other_shift = load_model(replace(card, shift=2), "exact", [PROMPT], "cpu")
    assert not np.array_equal(other_shift.generate(start, PROMPT, 7), frames)


def test_a_run_chains_it_with_no_guardrail_and_no_credit_to_nvidia(card, real, tmp_path, inline):
    (tmp_path / "wan.yaml").write_bytes(card.to_yaml())
    settings = {"entries": 1, "chunks": 2, "gates": False, "until": "generate", "device": "cpu"}
    assert (
        run(RunConfig(dataset=real, model=str(tmp_path / "wan.yaml"), out=str(tmp_path / "run"), **settings)).chunks
        == 2
    )
    assert credit_of("wan2.2-0123456789abcdef") is None


def test_what_it_cannot_run_is_refused(card, tmp_path):
    for settings, cause in (
        ({"adapter": "lora"}, "LoRA fused"),
        ({"max_context": 5}, "one frame"),
        ({"height": 432}, "32"),
    ):
        with pytest.raises(InputError, match=cause):
            replace(card, **settings)
    with pytest.raises(InputError, match="another Wan model"):
        load_model(saved(random_pipeline(expand_timesteps=False), tmp_path), "exact", [PROMPT], "cpu")
