"""A world model's video of new scenes, with no gates. Both designs label the same video."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import CACHE
from benchmarks.robosuite.caching import code_hash
from dreamreel.locations import find_card
from gen.chain import next_chunk
from gen.load import load_model
from gen.sources import fingerprint
from reelkit.hashing import digest, seed_from
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.progress import track
from reelkit.storage.folder import Folder
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode

CONTEXT_FRAMES = 1  # the default of a run
ENCODING = Encoding(crf=14)
GENERATING_CODE = "benchmarks/idm/generated.py", "gen/chain.py", "gen/miniature.py", "gen/diffusion/*.py"


def generated(real, model_name, chunks):
    """Return a dataset with one chain of `chunks` from the first frame of each real episode.

    Its labels only hold the first real row, which gives the start state.
    """
    card = find_card(model_name)
    name = digest(code_hash(*GENERATING_CODE), real.fingerprint, fingerprint(card), chunks)
    folder = CACHE / "idm" / f"video-{name}"
    if not folder.exists():
        model = load_model(card, "exact", sorted({card.prompt(episode.task) for episode in real.episodes}), "cpu")
        rollouts = (_rollout(model, card, real, number, chunks) for number in track(real.numbers, "generating"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            write_dataset(Folder(f"{scratch}/video"), real.template, rollouts)
            Path(scratch, "video").rename(folder)
    return open_dataset(folder)


def _rollout(model, card, real, number, chunks):
    episode = real.episode(number)
    tail = card.tiling.join(episode.views([0]))
    parts = [tail]
    for position in range(chunks):
        chunk = next_chunk(model, tail, card.prompt(episode.task), seed_from(number, position), CONTEXT_FRAMES, None)
        parts.append(chunk.frames)
        tail = chunk.tail
    frames = np.concatenate(parts)
    views = card.tiling.split(frames, real.schema.cameras)
    videos = {key: Clip.of(encode(view, real.schema.fps, ENCODING), len(view)) for key, view in views.items()}
    first_rows = [0] * len(frames)
    return replace(
        episode, state=episode.state[first_rows], action=episode.action[first_rows], videos=videos, extras={}
    )
