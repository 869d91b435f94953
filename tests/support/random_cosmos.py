"""Cosmos pipelines with random weights, from tiny to real size. Nothing is downloaded."""

import re
from types import SimpleNamespace
from typing import Any

import diffusers
import torch
import transformers
from diffusers.models.transformers import transformer_cosmos
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from gen.card import Card
from gen.cosmos.family import CosmosFamily
from gen.cosmos.pipeline import KARRAS_SIGMAS, GuardedByTheChain
from gen.families import all_families

TINY = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2, "text_embed_dim": 32, "adaln_lora_dim": 4}
SMALL = TINY | {"num_attention_heads": 4, "attention_head_dim": 32, "num_layers": 4, "adaln_lora_dim": 16}
REAL_2B = {
    "num_attention_heads": 16,
    "attention_head_dim": 128,
    "num_layers": 28,
    "text_embed_dim": 1024,
    "adaln_lora_dim": 256,
}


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


def native_name(name):
    """NVIDIA's name for one of diffusers' weights."""
    for pattern, word in TO_NATIVE.items():
        name = re.sub(pattern, word, name)
    return name


def with_native_lora(name, weight, rank):
    """A weight as NVIDIA's LoRA recipe saves it: with a random LoRA beside it, if it is in a layer that is tuned."""
    native = native_name(name)
    if not re.fullmatch(r"blocks.*(_proj|layer[12])\.weight", native):
        return {native: weight}
    stem = native.removesuffix(".weight")
    return {
        f"{stem}.base_layer.weight": weight,
        f"{stem}.lora_A.default.weight": torch.randn(rank, weight.shape[1]) / weight.shape[1] ** 0.5,
        f"{stem}.lora_B.default.weight": torch.randn(len(weight), rank) / 8,
    }


def tokenizer():
    alphabet = ["<pad>", "</s>", "<|vision_start|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    letters = Tokenizer(models.BPE({token: n for n, token in enumerate(alphabet)}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    letters.decoder = decoders.ByteLevel()
    chat = (
        "{% for m in messages %}{% if m.content is string %}{{ m.content }}"
        "{% else %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}{% endfor %}"
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, pad_token="<pad>", eos_token="</s>", chat_template=chat
    )


def vae(real=False):
    tiny = {"base_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
    model = diffusers.AutoencoderKLWan(**({} if real else tiny))
    # No variance, so that the posterior's sample, which the stock Predict2 takes, is its mean, which we take.
    model.quant_conv.weight.data[16:] = 0
    model.quant_conv.bias.data[16:] = -30
    return model


def _stand_in_for_torchvision() -> None:
    """Without torchvision, give diffusers' transformer the one function of it that it calls, on the padding mask."""

    def resize(mask: torch.Tensor, size: list[int], interpolation: str) -> torch.Tensor:
        return torch.nn.functional.interpolate(mask, size, mode=interpolation)

    if not hasattr(transformer_cosmos, "transforms"):
        transformer_cosmos.transforms = SimpleNamespace(
            functional=SimpleNamespace(resize=resize), InterpolationMode=SimpleNamespace(NEAREST="nearest")
        )


def stock_forward(
    model: Any, latents: torch.Tensor, times: torch.Tensor, cond_mask: torch.Tensor, text: torch.Tensor
) -> torch.Tensor:
    """Call diffusers' transformer with the latents, times and context mask that our `Network` takes."""
    latents = latents.to(model.dtype)
    mask = cond_mask[:, None, :, None, None].expand_as(latents[:, :1]).to(model.dtype)
    masks = {"condition_mask": mask, "padding_mask": torch.zeros_like(mask[:, :, 0])}
    return model(latents, times[:, None, :, None, None], text, **masks).sample.float()


def transformer(family, size):
    _stand_in_for_torchvision()
    narrowed = {
        "use_crossattn_projection": True,
        "crossattn_proj_in_channels": 32,
        "encoder_hidden_states_channels": size["text_embed_dim"],
    }
    return diffusers.CosmosTransformer3DModel(
        in_channels=17,
        out_channels=16,
        rope_scale=(1.0, 3.0, 3.0),
        extra_pos_embed_type=None,
        **size,
        **(narrowed if family == "predict2.5" else {}),
    )


def _unipc(**settings: object) -> Any:
    with torch.device("cpu"):  # it hands its tables to numpy, wherever the weights are built
        return diffusers.UniPCMultistepScheduler(use_flow_sigmas=True, prediction_type="flow_prediction", **settings)


def pipeline(family, size=TINY):
    """The text encoder is always tiny: it runs once for a prompt, and takes under 0.1 s at real size."""
    torch.manual_seed(0)
    is_real_width = size["attention_head_dim"] == REAL_2B["attention_head_dim"]
    parts = {"vae": vae(real=is_real_width), "safety_checker": GuardedByTheChain()}
    if family == "predict2":
        t5 = transformers.T5Config(
            vocab_size=259, d_model=size["text_embed_dim"], d_kv=8, d_ff=32, num_layers=1, num_heads=2
        )
        made = diffusers.Cosmos2VideoToWorldPipeline(
            text_encoder=transformers.T5EncoderModel(t5).eval(),
            tokenizer=tokenizer(),
            transformer=transformer(family, size),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_karras_sigmas=True),
            **parts,
        )
    elif family == "predict2.5":
        rope = {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e6}
        text = {"vocab_size": 259, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
        text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": None, "eos_token_id": 1}
        vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
        qwen = transformers.Qwen2_5_VLConfig(text_config=text | {"rope_parameters": rope}, vision_config=vision)
        made = diffusers.Cosmos2_5_PredictBasePipeline(
            text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(qwen).eval(),
            tokenizer=tokenizer(),
            transformer=transformer(family, size),
            scheduler=_unipc(use_karras_sigmas=True, **KARRAS_SIGMAS),
            **parts,
        )
    else:
        shape = {"hidden_size": 32, "head_dim": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
        shape |= {"intermediate_size": 64, "num_hidden_layers": 2, "latent_channel": 16, "latent_patch_size": 2}
        parts["vae"].register_to_config(scale_factor_spatial=8)
        made = diffusers.Cosmos3OmniPipeline(
            transformer=diffusers.Cosmos3OmniTransformer(
                **shape, patch_latent_dim=64, rope_axes_dim=[4, 2, 2], vocab_size=259
            ),
            text_tokenizer=tokenizer(),
            scheduler=_unipc(flow_shift=10.0),
            **parts,
        )
    made.set_progress_bar_config(disable=True)
    return made


def card(family: str, **settings: Any) -> Card:
    defaults: dict[str, Any] = {
        "weights": "random",
        "width": 32,
        "height": 32,
        "frames": 13,
        "steps": 6,
        "steps_per_frame": 1,
    }
    return Card(family=family, **defaults | settings)


def cast(pipeline, device, dtype):
    for name in "transformer", "vae", "text_encoder":
        if part := getattr(pipeline, name, None):
            torch.nn.Module.to(part, device, dtype)
    return pipeline


def pipeline_on(family: str, size: dict[str, int], device: torch.device, dtype: torch.dtype) -> Any:
    """Draw the weights on the device itself, which at real size is much faster than on the CPU."""
    with device:
        made = pipeline(family, size)
    made.transformer.eval()  # as diffusers loads it
    return cast(made, device, dtype)


def save(pipeline, folder, **settings):
    """A diffusers folder with a card, at the smallest size that takes three cameras."""
    checker = pipeline.safety_checker
    pipeline.safety_checker = None
    pipeline.save_pretrained(folder)
    pipeline.safety_checker = checker
    cosmos = [family for family in all_families().values() if isinstance(family, CosmosFamily)]
    family = next(family.name for family in cosmos if family.pipeline_class == type(pipeline).__name__)
    small = {"weights": ".", "width": 64, "height": 64, "frames": 9, "steps": 2, "negative_prompt": "ugly"}
    (folder / "model.yaml").write_bytes(card(family, **small | settings).to_yaml())
    return folder
