"""Stand-in weights for NVIDIA's real guardrail package, laid out as a Hub cache so that nothing is downloaded."""

import base64
import json
from pathlib import Path

from gen.guardrail import BLOCKLIST, FACE_FILTER, TEXT_MODEL

BLOCKED_WORD = "forbidden"
SPECIAL_TOKENS = 100
WORDNET_FILES = (
    "cntlist.rev", "lexnames", "index.sense",
    *(name for part in ("adj", "adv", "noun", "verb") for name in (f"index.{part}", f"data.{part}", f"{part}.exc")),
)  # fmt: skip


def write_guardrail(cache, sees_faces=False):
    """Fill a folder for HF_HUB_CACHE. The text model allows everything, and the blocklist has one word."""
    _write_blocklist(_snapshot(cache, BLOCKLIST) / "blocklist")
    _write_text_model(_snapshot(cache, TEXT_MODEL))
    write_face_filter(cache, sees_faces)


def _snapshot(cache, files):
    repository = Path(cache, f"models--{files.repository.replace('/', '--')}")
    commit = files.revision or "0" * 40
    _write(repository / "refs/main", commit)
    (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
    return repository / "snapshots" / commit


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _write_blocklist(folder):
    _write(folder / "custom/words", f"{BLOCKED_WORD}\ninside out\n")
    _write(folder / "whitelist/words", "")
    _write(folder / "exact_match/words", "")
    for name in WORDNET_FILES:
        _write(folder / "nltk_data/corpora/wordnet" / name, "")


def _write_text_model(folder):
    import torch
    import transformers

    words = [bytes([byte]) for byte in range(256)] + [b"ye", b"yes", b"no"]
    vocabulary = [
        {"rank": rank, "token_bytes": base64.b64encode(word).decode(), "token_str": None}
        for rank, word in enumerate(words)
    ]
    size = SPECIAL_TOKENS + len(words)
    sizes = {"default_vocab_size": size, "default_num_special_tokens": SPECIAL_TOKENS, "num_vocab_tokens": len(words)}
    _write(
        folder / "tekken.json",
        json.dumps({"config": {"version": "v7", "pattern": r"\S+|\s+", **sizes}, "vocab": vocabulary}),
    )
    tiny = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
    config = transformers.Mistral3Config(
        text_config={"model_type": "mistral", "vocab_size": size, "num_key_value_heads": 2, **tiny},
        vision_config={"model_type": "pixtral", **tiny},
    )
    torch.manual_seed(0)  # with small random weights, "yes" and "no" are about equally likely, which counts as safe
    transformers.Mistral3ForConditionalGeneration(config).save_pretrained(folder)


def write_face_filter(cache, sees_faces):
    """Only the last layers are given, so that it finds a face everywhere or nowhere. It is the real ResNet-50."""
    import torch

    tensors = {}
    for level in range(3):
        face_logit = 10.0 if sees_faces and level == 0 else -10.0
        tensors[f"ClassHead.{level}.conv1x1.weight"] = torch.zeros(4, 256, 1, 1)
        tensors[f"ClassHead.{level}.conv1x1.bias"] = torch.tensor([0, -10, 0, face_logit])  # of two sizes of box
        tensors[f"BboxHead.{level}.conv1x1.weight"] = torch.zeros(8, 256, 1, 1)
        tensors[f"BboxHead.{level}.conv1x1.bias"] = torch.zeros(8)
    path = _snapshot(cache, FACE_FILTER) / FACE_FILTER.patterns[0]
    path.parent.mkdir(exist_ok=True)
    torch.save(tensors, path)
