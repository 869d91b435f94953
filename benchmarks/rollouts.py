"""Whole runs on layouts that no model saw, judged by replay; and the gates, on real clips and planted faults."""

import torch

from benchmarks import CACHE, gates
from benchmarks.replays import layouts, rate, replayed
from benchmarks.runs import exported, seams, success
from dreamreel import sandbox
from dreamreel.locations import find_card
from gen.card import CARD
from gen.families.miniature import MINIATURE_WEIGHTS
from gen.miniature import Miniature, read_miniature, train_transformer
from reelkit.lerobot.reader import open_dataset
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.training.loop import Stage
from reelkit.training.weights import to_safetensors


def undertrained(episodes=100, steps=300):
    """The shipped codec, under a new transformer that has had a sixteenth of the episodes and of the steps."""
    out, card = Folder(CACHE / f"undertrained-{episodes}-{steps}"), find_card("sandbox")
    if not out.exists(CARD):
        torch.manual_seed(0)
        miniature, seen = Miniature(card), open_dataset(sandbox.recorded(episodes, sandbox.TRAINING_LAYOUTS))
        miniature.codec = read_miniature(card, torch.device("cpu")).codec
        train_transformer(miniature, card, seen.episodes, Stage("transformer", steps, 3e-3, 0), 64, out)
        out.write(MINIATURE_WEIGHTS, to_safetensors(miniature))
        out.write(CARD, (sandbox.WEIGHTS / "model" / CARD).read_bytes())
    return out.location


def with_and_without_gates(real, count, model, name):
    yield f"{name}, no gates", success(exported(real, count, model=model, gates=False)[1])
    status, episodes = exported(real, count, model=model)
    yield f"{name}, gates on", success(episodes)
    yield "  entries exported; chunks made", f"{len(episodes)} of {count}; {status.chunks}"
    yield "  attempts thrown away", str(status.retries)


def rows(real, count):
    plain = exported(real, count, gates=False)[1]
    sources = [real.episode(episode.origin.episode) for episode in plain]
    yield "true actions", success(sources)
    yield "another episode's actions, same task", rate(replayed([e.action for e in sources[2:] + sources[:2]], sources))
    yield "one chunk only", rate(replayed([episode.action[:33] for episode in plain], plain))
    yield from with_and_without_gates(real, count, "sandbox", "five chunks")
    yield from with_and_without_gates(real, count, undertrained(), "undertrained")
    for stop in "never", "done":
        status, episodes = exported(real, count, start="spread", stop=stop)
        yield f"spread starts, stop={stop}", f"{success(episodes)}; {status.chunks} chunks"
    yield "change at seams over neighbours", seams(plain)


def main():
    options, real = layouts(__doc__, gates.add_options)
    print(text_table(("", "replay (95% interval)"), rows(real, options.layouts)), end="\n\n", flush=True)
    print(gates.table(real, options.real))


if __name__ == "__main__":
    main()
