"""`dreamreel card`: the card for a checkpoint that was tuned elsewhere."""

import re
from dataclasses import replace
from pathlib import Path

from dreamreel.locations import find_card, find_dataset, open_out
from gen.card import CARD, WEIGHT_SUFFIXES, Card
from gen.checkpoint import WeightPatch, weight_patches
from gen.cosmos.family import CosmosFamily, cosmos_family
from gen.cosmos.pipeline import empty_transformer
from gen.families import family_of
from gen.files import HUB
from gen.sources import ADAPTER_CONFIG
from reelkit.errors import InputError, WorkError
from reelkit.progress import log
from reelkit.storage.hub import download
from reelkit.storage.locations import open_file, open_store
from reelkit.text import text_table
from reelkit.video.images import encode_image

TILING_IMAGE = "tiling.png"


def adopt(
    checkpoint: str | Path,
    base: str | Path,
    dataset: str | Path,
    steps_per_frame: float,
    out: str | Path,
    lora_alpha: float | None = None,
    lora_onto: str | Path | None = None,
    prompt_template: str | None = None,
    ema: bool | None = None,
    size: str | None = None,
) -> str:
    """Write a card that points at the checkpoint, which stays where it is. Return the folder that `model=` takes.

    The template, the choice of EMA and the size, such as "432x768", are the base's unless they are given.
    """
    base_card = find_card(base).at_tuning_size()
    real = find_dataset(dataset)
    family = family_of(base_card)
    if not isinstance(family, CosmosFamily):
        raise InputError(f"{base} is of the family {family.name}: --base must be a Cosmos model, such as predict2-2b")
    store = open_out(out, real)
    store.require_empty()
    height, width = _parse_size(size) if size else (base_card.height, base_card.width)
    card = replace(
        base_card,
        height=height,
        width=width,
        steps_per_frame=steps_per_frame,
        fps=base_card.fps if family.is_conditioned_on_fps else None,
        prompt_template=base_card.prompt_template if prompt_template is None else prompt_template,
        ema=base_card.ema if ema is None else ema,
    )
    card = replace(card.fitted(real.schema), schema=real.schema)
    card, patch = _with_weights(card, str(checkpoint), lora_alpha)
    if patch and not patch.whole:
        card = _with_lora_base(card, base_card, patch.location, lora_onto)
    elif lora_onto:
        raise InputError(f"--lora-onto is for a LoRA alone, and {checkpoint} holds a whole model")
    if patch:
        _check_keys(card, patch)

    log.info(f"check that the checkpoint was trained like this, and edit the card if not:\n{_conditions(card, patch)}")
    first_frame = card.tiling.join(real.episodes[0].views([0]))[0]
    store.write(TILING_IMAGE, encode_image(first_frame))
    store.write(CARD, card.to_yaml())
    return store.location


def _parse_size(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)x(\d+)", size.lower())):
        raise InputError(f"--size {size} must be HEIGHTxWIDTH, such as 432x768")
    return int(match[1]), int(match[2])


def _absolute(file: str) -> str:
    if file.startswith(HUB):
        return file
    store, key = open_file(file)
    return store.where(key)


def _with_weights(card: Card, location: str, alpha: float | None) -> tuple[Card, WeightPatch | None]:
    """Return the card with the weights at `location`, and their patch unless they are a whole diffusers folder."""
    if location.endswith(WEIGHT_SUFFIXES):
        card = replace(card, checkpoint=_absolute(location), lora_alpha=alpha, adapter=None)
        return card, weight_patches(card)[0]
    if alpha is not None:
        raise InputError(f"--lora-alpha is for a single file, and {location} is a folder, which states its own")
    if location.startswith(HUB):
        folder = open_store(download(location.removeprefix(HUB), "model", only=["*.json"]))
    else:
        folder = open_store(location)
        location = folder.location
    if folder.exists(ADAPTER_CONFIG):
        card = replace(card, checkpoint=None, adapter=location)
        return card, weight_patches(card)[0]
    if folder.exists("model_index.json"):
        return replace(card, weights=location, revision=None, checkpoint=None, lora_alpha=None, adapter=None), None
    raise InputError(
        f"{location} is not a .pt, .safetensors or .zip file, a PEFT folder or a diffusers folder\n"
        "  put a distributed checkpoint's folder into a .zip, or make a .pt with NVIDIA's convert_distcp_to_pt.py"
    )


def _with_lora_base(card: Card, base_card: Card, lora: str, onto: str | Path | None) -> Card:
    """Put a LoRA onto the weights that the user names. All files of one model size have the same shapes."""
    if base_card.solver and base_card.checkpoint:  # its few steps work only with the distilled weights
        if onto not in (None, "checkpoint"):
            raise InputError(f"a LoRA for a few-step model goes onto {base_card.checkpoint}: leave out --lora-onto")
        onto = "checkpoint"
    if onto is None and base_card.checkpoint:
        raise InputError(
            f"{lora} holds a LoRA alone, and does not say which weights it was trained on. Add one of these:\n"
            f"  --lora-onto checkpoint   {base_card.checkpoint}\n"
            f"  --lora-onto diffusers    the transformer in {base_card.weights}, for a LoRA trained with diffusers\n"
            "  --lora-onto FILE         any other file\n"
            "  NVIDIA's Predict2 recipes start from the 720p file: for those, name a base such as predict2-2b-720p"
        )
    if onto == "checkpoint" or onto is None:
        return replace(card, checkpoint=base_card.checkpoint, adapter=lora)
    if onto == "diffusers":
        return replace(card, checkpoint=None, adapter=lora)
    if not str(onto).endswith(WEIGHT_SUFFIXES):
        raise InputError(f"--lora-onto {onto} must be checkpoint, diffusers, or a .pt or .safetensors file")
    return replace(card, checkpoint=_absolute(str(onto)), adapter=lora)


def _check_keys(card: Card, patch: WeightPatch) -> None:
    try:
        transformer = empty_transformer(card)
    except (InputError, WorkError) as error:
        log.warning(f"the keys will be checked only when the model loads: {error}")
    else:
        patch.check(transformer)


def _conditions(card: Card, patch: WeightPatch | None) -> str:
    """Return a table of what no checkpoint file states, with the option that changes each."""
    schedule = f"shift {card.shift:g}" if card.schedule == "shift" else card.schedule or "as shipped"
    if card.solver:
        schedule = f"{card.solver} in {card.steps} steps"
    advice = cosmos_family(card).base_advice
    other_base = f"--base; {advice}" if advice else "--base"
    rows = [
        ("prompt", "--prompt-template", card.prompt_template),
        ("size", "--size", f"{card.height}x{card.width}"),
        ("schedule, context time", other_base, f"{schedule}, {card.context_time}"),
    ]
    if patch and patch.has_ema_choice:
        rows.append(("weights", "--ema, --no-ema", "net_ema, the moving average" if card.ema else "net, without EMA"))
    if patch and not patch.whole:
        rows.append(("the LoRA goes onto", "--lora-onto", card.checkpoint or f"the transformer in {card.weights}"))
    return text_table(("", "set by", "value"), rows)
