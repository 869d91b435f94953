from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.attention import SDPBackend

from gen.chain import next_chunk
from gen.cosmos.model import from_pipeline
from gen.cosmos.stock import StockOmni, StockPredict
from gen.diffusion.latent_model import seeded_noise, to_frames, to_pixels
from gen.diffusion.solvers import EdmSolver, fast_solver, sample
from gen.diffusion.transformer import Network
from gen.diffusion.vae import WanVae
from gen.load import enough_memory
from gen.lora import compile_for_training, flow_matching_loss, with_lora
from gen.world_model import NotFiniteError
from reelkit.errors import HardwareError, InputError
from reelkit.storage.folder import Folder
from reelkit.training.loop import Stage, fit
from tests.support import random_cosmos
from tests.support.solver_forwards import forwards

CPU = torch.device("cpu")
PROMPT = "close the drawer"
START = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)


def made(family, dtype=torch.float32, device=CPU):
    return random_cosmos.cast(random_cosmos.pipeline(family), device, dtype)


def ours(family, dtype=torch.float32, sampler="exact"):
    card = random_cosmos.card(family, negative_prompt="ugly")
    return from_pipeline(card, made(family, dtype), sampler, [PROMPT, "forbidden"], CPU)


def stock_latents(pipeline, card, context, seed, **stated):
    """A plain call of the pipeline, with none of our code."""
    options = {"fps": None} if card.family == "predict2" else {"num_latent_conditional_frames": 1 + len(context) // 4}
    return pipeline(
        video=[Image.fromarray(frame) for frame in context],
        prompt=PROMPT,
        negative_prompt="ugly",
        height=32,
        width=32,
        num_frames=card.frames,
        num_inference_steps=card.steps,
        latents=seeded_noise(card, 16, (4, 4), seed, CPU)(),
        output_type="latent",
        **options | stated,
    ).frames


@pytest.mark.parametrize("family", ["predict2", "predict2.5"])
@pytest.mark.parametrize("context", [1, 5])
def test_three_chained_chunks_equal_the_stock_pipelines(family, context):
    model = ours(family)
    bf16_model = ours(family, torch.bfloat16)
    pipeline = made(family)
    bf16_pipeline = made(family, torch.bfloat16)
    stock = StockPredict(model.card, made(family), CPU)
    tail = START[-context:]
    our_errors = []
    stock_errors = []
    for seed in range(3):
        exact = stock_latents(pipeline, model.card, tail, seed)
        assert (model.latents(tail, PROMPT, seed) - exact).norm() / exact.norm() < 2e-5
        our_errors.append((bf16_model.latents(tail, PROMPT, seed) - exact).norm())
        stock_errors.append((stock_latents(bf16_pipeline, model.card, tail, seed) - exact).norm())
        chunk = next_chunk(model, tail, PROMPT, seed, context, None)
        assert np.abs(chunk.frames.astype(int) - next_chunk(stock, tail, PROMPT, seed, context, None).frames).max() <= 1
        tail = chunk.tail
    assert sum(our_errors) <= sum(stock_errors), "in bf16 we must be no further from fp32 than stock is"


@pytest.mark.parametrize("context", [1, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cosmos_3_is_its_stock_pipeline_conditioned_on_the_tail(context, dtype):
    card = random_cosmos.card("cosmos3", steps=2, fps=16)
    pipeline = made("cosmos3", dtype)
    tail = START[-context:]
    model = StockOmni(card, made("cosmos3", dtype), CPU)
    for seed in range(3):
        expected = pipeline(
            PROMPT,
            video=[Image.fromarray(frame) for frame in tail],
            condition_frame_indexes_vision=[0] if context == 1 else [0, 1],
            num_frames=13,
            height=32,
            width=32,
            fps=16,
            num_inference_steps=2,
            guidance_scale=card.guidance,
            generator=torch.Generator().manual_seed(seed),
        ).video
        chunk = next_chunk(model, tail, PROMPT, seed, context, None)
        assert np.abs(chunk.frames.astype(int) - np.stack(expected)[context:]).max() <= 1
        tail = chunk.tail


def test_positions_are_nvidias_and_not_those_of_the_default_fps():
    transformer = made("predict2").transformer
    latents = torch.randn(1, 16, 4, 4, 4)
    text = torch.randn(1, 5, 32)
    cond_mask = torch.tensor([[True, False, False, False]])
    masks = {
        "condition_mask": cond_mask.view(1, 1, 4, 1, 1).expand(1, 1, 4, 4, 4).float(),
        "padding_mask": torch.zeros(1, 1, 4, 4),
    }
    network = Network(transformer)
    velocity = network(latents, torch.full((1, 4), 0.5), cond_mask, network.cache_text_kv(text))
    at = {fps: transformer(latents, torch.tensor([0.5]), text, fps=fps, **masks).sample for fps in (24, 16)}
    assert torch.allclose(velocity, at[24], atol=1e-5) and not torch.allclose(velocity, at[16], atol=1e-4)


def test_the_block_compiles_as_one_graph_for_all_blocks():
    torch.compiler.reset()
    model = ours("predict2")
    graphs = []
    expected = model.generate(START[-1:], PROMPT, 0)
    model.network.block = torch.compile(
        model.network.block.eager, fullgraph=True, dynamic=False, backend=lambda g, _: graphs.append(g) or g
    )
    assert np.array_equal(model.generate(START[-1:], PROMPT, 0), expected)
    assert len(graphs) == 2  # the first block, which both branches share, and the rest


@pytest.mark.parametrize("family", ["predict2", "predict2.5"])
def test_every_tensor_follows_the_models_device_and_precision(family):
    model = ours(family, torch.bfloat16)
    meta = torch.device("meta")
    pipeline = made(family, torch.bfloat16, meta)
    network = Network(pipeline.transformer)
    vae = WanVae(pipeline.vae)
    text_kv = network.cache_text_kv(torch.cat([model.prompt_embeds[PROMPT], model.negative_embeds]))
    cond_latents = vae.encode(to_pixels(START, meta))
    noise = seeded_noise(model.card, 16, (4, 4), 0, meta)
    pixels = vae.decode(sample(network, fast_solver(9), cond_latents, noise, text_kv, 7))
    assert (pixels.device, pixels.dtype, pixels.shape) == (meta, torch.bfloat16, (13, 32, 32, 3))


def test_every_level_survives_the_trip_to_pixels_and_back():
    levels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1).repeat(3, 3)
    pixels = to_pixels(levels, CPU)
    assert (pixels.min(), pixels.max()) == (-1, 1) and np.array_equal(to_frames(pixels), levels)
    assert to_pixels(levels[:, 8:], CPU).min() > 0  # a bright picture is not normalised twice
    with pytest.raises(NotFiniteError):
        to_frames(pixels / 0)


def test_a_seed_alone_decides_the_frames():
    model = ours("predict2", sampler="fast")
    first, other, again = (model.generate(START[-1:], PROMPT, seed) for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_little_guidance_is_a_little_and_not_a_jump():
    model = ours("predict2")
    none, little, full = (
        replace(model, card=replace(model.card, guidance=g)).latents(START, PROMPT, 0) for g in (0, 0.01, 1)
    )
    assert 0 < (little - none).norm() < (full - none).norm() / 20


@pytest.mark.parametrize("frames", [16, 92])
def test_a_chunk_that_is_not_4k_plus_1_is_refused(frames):
    with pytest.raises(InputError, match="4k"):
        random_cosmos.card("predict2", frames=frames)


@pytest.mark.parametrize("context_time", ["current", 0.1])
def test_context_frames_carry_the_timestep_that_the_card_states(context_time):
    card = random_cosmos.card("predict2.5", negative_prompt="ugly", context_time=context_time)
    model = from_pipeline(card, made("predict2.5"), "exact", [PROMPT], CPU)
    stock = made("predict2.5")
    stated = {"conditional_frame_timestep": -1 if context_time == "current" else context_time}
    expected = stock_latents(stock, card, START, 0, **stated)
    usual = stock_latents(stock, card, START, 0)
    assert (model.latents(START, PROMPT, 0) - expected).norm() < (usual - expected).norm() / 50
    through_stock = StockPredict(card, stock, CPU).generate(START, PROMPT, 0)
    assert np.abs(model.generate(START, PROMPT, 0).astype(int) - through_stock).max() <= 1


@pytest.fixture
def graphs(monkeypatch):
    """Each graph that `torch.compile` captures."""
    seen = []
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda graph, _: seen.append(graph) or graph))
    return seen


def test_compiling_happens_before_lora_training_and_leaves_nothing_for_it(graphs, tmp_path):
    def loss(*_):
        return flow_matching_loss(card)(network, torch.randn(1, 16, 4, 4, 4), torch.randn(1, 5, 32))

    card = random_cosmos.card("predict2")
    network = with_lora(made("predict2").transformer.eval(), card, lora_rank=2)  # as diffusers loads it
    compile_for_training(network, loss, loss)
    before_training = len(graphs)
    fit(network.transformer, loss, Stage("lora", 1, 1e-4, 0, network.transformer), Folder(tmp_path))
    with torch.no_grad():
        loss()
    assert before_training == len(graphs) == 3


def test_compiling_happens_at_load_and_leaves_nothing_for_a_chunk(graphs):
    model = ours("predict2", torch.bfloat16, sampler="fast")
    model.compile(unguided_too=True)
    at_load = len(graphs)
    model.generate(START[-1:], PROMPT, 0)
    assert at_load == len(graphs) == 3


def test_without_a_compiler_the_model_runs_eagerly_and_says_so_in_one_line(monkeypatch, capsys):
    def no_compiler(graph, inputs):
        raise RuntimeError("Failed to find C compiler")

    model = ours("predict2")
    expected = model.generate(START[-1:], PROMPT, 0)
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=no_compiler))
    capsys.readouterr()
    model.compile(unguided_too=False)
    assert np.array_equal(model.generate(START[-1:], PROMPT, 0), expected)
    (line,) = capsys.readouterr().err.splitlines()
    assert "without torch.compile" in line and "gcc" in line


def test_gradient_checkpointing_recomputes_with_the_attention_kernel_of_the_forward_pass(monkeypatch):
    def gradients(gradient_checkpointing):
        network = with_lora(made("predict2").transformer, card, lora_rank=2)
        network.gradient_checkpointing = gradient_checkpointing
        with torch.enable_grad():
            flow_matching_loss(card)(network, torch.randn(1, 16, 4, 4, 4), torch.randn(1, 5, 32)).backward()
        return torch.cat([weight.grad.flatten() for weight in network.transformer.parameters() if weight.requires_grad])

    card = random_cosmos.card("predict2")
    # This is not torch's own choice, as cuDNN may not be.
    monkeypatch.setattr("gen.diffusion.transformer._KERNELS", [SDPBackend.MATH])
    expected = gradients(gradient_checkpointing=False)
    assert expected.any() and torch.allclose(gradients(gradient_checkpointing=True), expected)


def test_fast_makes_under_half_the_forwards_and_second_order_earns_its_place():
    def error(solver):
        """On unit Gaussian data, whose exact denoiser is known and whose flow only scales the noise."""
        end = solver(lambda x, t, _: x * (1 - t) / ((1 - t) ** 2 + t**2), lambda: torch.ones(1))
        return abs(end.item() - 1)

    assert forwards(EdmSolver(35)) == 68 and forwards(fast_solver(35)) <= 24
    assert error(fast_solver(35)) < error(replace(fast_solver(35), second_order=False)) / 2


def test_running_out_of_memory_says_what_to_do():
    with pytest.raises(HardwareError, match="larger GPU"), enough_memory(random_cosmos.card("predict2")):
        raise torch.OutOfMemoryError
