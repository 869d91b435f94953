"""The least memory that a Cosmos model needs, worked out from its small configuration files alone."""

from typing import Any

from gen.card import Card
from gen.files import Files
from reelkit.hardware import GB
from reelkit.serialization import from_json

TRANSFORMER_CONFIG = "transformer/config.json"
TEXT_ENCODER_CONFIG = "text_encoder/config.json"
PROCESS_BYTES = 1 * GB  # torch's libraries on the host, or CUDA's context on a GPU
# These three are in units of one stored number, and come from tracing the 2B and 14B models on fake tensors.
ACTIVATIONS_PER_TOKEN_AND_CHANNEL = 29
GRADIENTS_PER_TOKEN_AND_CHANNEL = 41  # besides the input of each block, which gradient checkpointing keeps
VAE_ACTIVATIONS_PER_PIXEL = 5000
COMPILED_DECODER_ACTIVATIONS_PER_PIXEL = 15_000  # in that unit too, from the peak of a chunk on an H200
COMPILED_DECODER_MARGIN = 1.5  # for fragments, the face filter, and a labeller on the same GPU
BYTES_PER_NUMBER = {"float32": 4, "bfloat16": 2}


def generation_bytes(card: Card, token_side: int, device: str, keeps_text_encoder: bool) -> int:
    """Return the bytes that making a chunk needs on the device. `token_side` is in pixels.

    Unless the text encoder is kept, it is freed before the transformer is loaded.
    """
    transformer, text_encoder = _configs(card)
    decoding = VAE_ACTIVATIONS_PER_PIXEL * card.width * card.height
    denoising = ACTIVATIONS_PER_TOKEN_AND_CHANNEL * _tokens(card, token_side) * _width(transformer)
    working = transformer_parameters(transformer) + max(decoding, denoising)
    text = text_encoder_parameters(text_encoder)
    return _in_bytes(working + text if keeps_text_encoder else max(working, text), card, device)


def has_room_to_compile_decoder(card: Card, free_bytes: int) -> bool:
    """Tell whether a GPU can hold the compiled decoder's activations, which are three times those of the eager one."""
    numbers = COMPILED_DECODER_ACTIVATIONS_PER_PIXEL * card.width * card.height
    return COMPILED_DECODER_MARGIN * numbers * BYTES_PER_NUMBER[card.dtype_on("cuda")] < free_bytes


def tuning_bytes(card: Card, token_side: int, device: str, batch: int) -> int:
    """Return the bytes that a LoRA step on `batch` clips needs on the device. `token_side` is in pixels."""
    transformer, text_encoder = _configs(card)
    per_token = (GRADIENTS_PER_TOKEN_AND_CHANNEL + transformer["num_layers"]) * _width(transformer)
    working = transformer_parameters(transformer) + batch * _tokens(card, token_side) * per_token
    return _in_bytes(max(working, text_encoder_parameters(text_encoder)), card, device)


def _in_bytes(numbers: int, card: Card, device: str) -> int:
    return int(PROCESS_BYTES + numbers * BYTES_PER_NUMBER[card.dtype_on(device)])


def _configs(card: Card) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the configurations of the transformer and the text encoder. The second is empty if there is none."""
    folder = Files(card.weights, card.revision, [TRANSFORMER_CONFIG, TEXT_ENCODER_CONFIG]).fetch()

    def read(key: str) -> dict[str, Any]:
        return dict(from_json((folder / key).read_bytes(), key)) if (folder / key).exists() else {}

    return read(TRANSFORMER_CONFIG), read(TEXT_ENCODER_CONFIG)


def _tokens(card: Card, token_side: int) -> int:
    return card.latent_frames * (card.height // token_side) * (card.width // token_side)


def _width(config: dict[str, Any]) -> int:
    return int(config.get("hidden_size") or config["num_attention_heads"] * config["attention_head_dim"])


def transformer_parameters(config: dict[str, Any]) -> int:
    """Return the number of parameters in a transformer's blocks, which hold nearly all of them."""
    if "hidden_size" in config:  # Cosmos 3 is a language model with a second set of weights for video
        return 2 * _language_model_parameters(config)
    width = _width(config)
    attention = 6 * width**2 + 2 * width * config["text_embed_dim"]
    mlp = 2 * config["mlp_ratio"] * width**2
    modulation = 12 * width * config["adaln_lora_dim"]
    return int(config["num_layers"] * (attention + mlp + modulation))


def text_encoder_parameters(config: dict[str, Any]) -> int:
    """Return about how many parameters a T5 encoder or a language model has, and 0 for an empty configuration."""
    if "d_model" in config:  # T5
        attention = 4 * config["num_heads"] * config["d_kv"]
        return int(config["num_layers"] * config["d_model"] * (attention + 2 * config["d_ff"]))
    return _language_model_parameters(config.get("text_config", config)) if config else 0


def _language_model_parameters(config: dict[str, Any]) -> int:
    width = config["hidden_size"]
    key_share = config["num_key_value_heads"] / config["num_attention_heads"]
    mlp_matrices = 2 if config.get("hidden_act") == "relu2" else 3  # the others have a gate
    block = 2 * width**2 * (1 + key_share) + mlp_matrices * width * config["intermediate_size"]
    return int(config["num_hidden_layers"] * block + config["vocab_size"] * width)
