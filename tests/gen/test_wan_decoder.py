from functools import partial

import diffusers
import pytest
import torch

from dreamreel.locations import find_card
from gen.cosmos.memory import has_room_to_compile_decoder
from gen.diffusion.vae import FastWanVae, WanVae


def random_vae():
    """Its blocks change width, as the real one's do, and no norm has its starting weights of 1."""
    torch.manual_seed(0)
    vae = diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 2, 4, 4], num_res_blocks=1)
    for name, weight in vae.named_parameters():
        if name.endswith("gamma"):
            weight.data.uniform_(0.5, 1.5)
    return vae


@torch.no_grad()
@pytest.mark.parametrize("latent_frames", [1, 2, 5])
def test_our_decoder_gives_the_pixels_that_diffusers_gives(latent_frames):
    latents = torch.randn(1, 16, latent_frames, 2, 3, generator=torch.Generator().manual_seed(latent_frames))
    expected = WanVae(random_vae()).decode(latents)
    ours = FastWanVae(random_vae())
    ours.decode(-latents)  # nothing of one video may reach the next
    assert expected.shape == (4 * latent_frames - 3, 16, 24, 3)
    torch.testing.assert_close(ours.decode(latents), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_decoder_compiles_as_one_graph_for_chunks_of_any_length(monkeypatch):
    graphs = []
    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    vae = FastWanVae(random_vae())
    latents = torch.randn(1, 16, 5, 2, 3)
    expected = vae.decode(latents)
    vae.compile(height=16, width=24)
    assert torch.equal(vae.decode(latents), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("model", "free_gb", "is_compiled"),
    [("predict2-2b", 19, True), ("predict2-2b", 11, False), ("predict2.5-2b", 75, True), ("predict2.5-2b", 19, False)],
)
def test_the_decoder_is_compiled_only_on_a_gpu_with_room_for_it(model, free_gb, is_compiled):
    """With it, a chunk needs 10 GB besides the weights at 768x432, and 1280x704 has 2.7 times the pixels."""
    assert has_room_to_compile_decoder(find_card(model), free_gb * 10**9) == is_compiled
