"""`dreamreel card`: the card for a checkpoint that was tuned elsewhere."""

from dataclasses import replace
from pathlib import Path

from dreamreel.locations import find_card, find_dataset, open_out
from gen.card import CARD, FILES, Card
from gen.checkpoint import ADAPTER_CONFIG, fine_tunes
from gen.cosmos import empty_transformer
from reelkit.errors import InputError
from reelkit.hub import download
from reelkit.pictures import write_picture
from reelkit.progress import say
from reelkit.store import open_file, open_store

PICTURE = "tiling.png"


def adopt(
    checkpoint: str | Path,
    base: str | Path,
    dataset: str | Path,
    steps_per_frame: float,
    out: str | Path,
    lora_alpha: float | None = None,
) -> str:
    """Returns the folder that `model=` takes. It points at the checkpoint, which stays where it is."""
    card = start = find_card(base)
    real = find_dataset(dataset)
    if card.family == "miniature":
        raise InputError("a miniature has its card already: --base must be a Cosmos model, such as predict2-2b")
    store = open_out(out, real)
    store.require_empty()
    card = replace(card, steps_per_frame=steps_per_frame, fps=card.fps if card.family == "cosmos3" else None)
    card = _with_weights(replace(card.fitted(real.schema), schema=real.schema), str(checkpoint), lora_alpha)

    own = card.checkpoint if card.checkpoint != start.checkpoint else None
    if tunes := fine_tunes(own, card.lora_alpha, card.adapter):
        if own and not tunes[0].whole and start.checkpoint:  # a LoRA alone goes on top of the base's own file
            card = replace(card, checkpoint=start.checkpoint, adapter=own)
        try:
            transformer = empty_transformer(card)
        except InputError as error:
            say(f"warning: the keys will be checked only when the model loads: {error}")
        else:
            for tune in tunes:
                tune.check(transformer)
    store.write(PICTURE, write_picture(card.tiling.join(real.episodes[0].views([0]))[0]))
    store.write(CARD, card.to_yaml())
    return store.location


def _with_weights(card: Card, location: str, alpha: float | None) -> Card:
    on_hub = location.startswith("hf://")
    if location.endswith(FILES):
        if not on_hub:
            store, key = open_file(location)
            location = store.where(key)
        return replace(card, checkpoint=location, lora_alpha=alpha)
    if alpha is not None:
        raise InputError(f"--lora-alpha is for a single file, and {location} is a folder, which states its own")
    folder = open_store(download(location.removeprefix("hf://"), "model", only=["*.json"]) if on_hub else location)
    location = location if on_hub else folder.location
    if folder.exists(ADAPTER_CONFIG):
        return replace(card, adapter=location)
    if folder.exists("model_index.json"):
        return replace(card, weights=location, revision=None, checkpoint=None, adapter=None)
    raise InputError(
        f"{location} is not a .pt or .safetensors file, a PEFT folder or a diffusers folder\n"
        "  turn a distributed checkpoint into a .pt with NVIDIA's convert_distcp_to_pt.py"
    )
