"""The least memory that a Cosmos model needs, worked out from its small configuration files alone."""

from typing import Any

from gen.card import Card
from gen.files import Files
from reelkit.hardware import GB
from reelkit.serialization import from_json

PROCESS_BYTES = 1 * GB  # torch's libraries on the host, or CUDA's context on a GPU
# These three are in units of one stored number, and come from tracing the 2B and 14B models on fake tensors.
ACTIVATIONS_PER_TOKEN_AND_CHANNEL = 29
GRADIENTS_PER_TOKEN_AND_CHANNEL = 41  # besides the input of each block, which gradient checkpointing keeps
VAE_ACTIVATIONS_PER_PIXEL = 5000
TOKEN_SIDE = 16  # pixels


def generation_bytes(card: Card, device: str, sampler: str) -> int:
    """On the device that computes. Only `sampler=stock` keeps the text encoder beside the transformer."""
    transformer, text_encoder = _configs(card)
    decoding = VAE_ACTIVATIONS_PER_PIXEL * card.width * card.height
    denoising = ACTIVATIONS_PER_TOKEN_AND_CHANNEL * _tokens(card) * _width(transformer)
    working = transformer_parameters(transformer) + max(decoding, denoising)
    text = text_encoder_parameters(text_encoder)
    return _in_bytes(working + text if sampler == "stock" else max(working, text), card, device)


def tuning_bytes(card: Card, device: str, batch: int) -> int:
    """For a LoRA step on `batch` clips."""
    transformer, text_encoder = _configs(card)
    per_token = (GRADIENTS_PER_TOKEN_AND_CHANNEL + transformer["num_layers"]) * _width(transformer)
    working = transformer_parameters(transformer) + batch * _tokens(card) * per_token
    return _in_bytes(max(working, text_encoder_parameters(text_encoder)), card, device)


def _in_bytes(numbers: int, card: Card, device: str) -> int:
    return int(PROCESS_BYTES + numbers * (4 if card.dtype_on(device) == "float32" else 2))


def _configs(card: Card) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the transformer and of the text encoder. Cosmos 3 has no text encoder."""
    keys = ["transformer/config.json", "text_encoder/config.json"]
    folder = Files(card.weights, card.revision, keys).fetch()

    def read(key: str) -> dict[str, Any]:
        return dict(from_json((folder / key).read_bytes(), key)) if (folder / key).exists() else {}

    return read(keys[0]), read(keys[1])


def _tokens(card: Card) -> int:
    side = 2 * TOKEN_SIDE if card.family == "cosmos3" else TOKEN_SIDE
    return (1 + card.frames // 4) * (card.height // side) * (card.width // side)


def _width(config: dict[str, Any]) -> int:
    return int(config.get("hidden_size") or config["num_attention_heads"] * config["attention_head_dim"])


def transformer_parameters(config: dict[str, Any]) -> int:
    """Those in its blocks, which are nearly all."""
    if "hidden_size" in config:  # Cosmos 3 is a language model with a second set of weights for video
        return 2 * _language_model_parameters(config)
    width = _width(config)
    attention = 6 * width**2 + 2 * width * config["text_embed_dim"]
    mlp = 2 * config["mlp_ratio"] * width**2
    modulation = 12 * width * config["adaln_lora_dim"]
    return int(config["num_layers"] * (attention + mlp + modulation))


def text_encoder_parameters(config: dict[str, Any]) -> int:
    if "d_model" in config:  # T5
        attention = 4 * config["num_heads"] * config["d_kv"]
        return int(config["num_layers"] * config["d_model"] * (attention + 2 * config["d_ff"]))
    return _language_model_parameters(config.get("text_config", config)) if config else 0


def _language_model_parameters(config: dict[str, Any]) -> int:
    width = config["hidden_size"]
    key_share = config["num_key_value_heads"] / config["num_attention_heads"]
    block = 2 * width**2 * (1 + key_share) + 3 * width * config["intermediate_size"]
    return int(config["num_hidden_layers"] * block + config["vocab_size"] * width)
