"""Ways to control drift, each against the plain chain, with gates off. It chooses defaults, on tuning layouts."""

import numpy as np

from benchmarks.runs import exported, seams, success
from dreamreel import sandbox
from gen.gates import ChunkVideo, measure_chunk
from gen.load import load_model
from reelkit.lerobot.reader import open_dataset
from reelkit.text import text_table


class ColourMatched:
    """Each tile of a chunk is shifted and scaled, so that its redrawn context has the colours of the given one."""

    def __init__(self, card, *settings):
        self.model, self.tiling = load_model(card, *settings), card.tiling

    def generate(self, context, prompt, seed):
        given, matched = self.tiling.tiles(context[-1:]), {}
        for camera, tile in self.tiling.tiles(self.model.generate(context, prompt, seed)).items():
            wanted, drawn = given[camera].reshape(-1, 3), tile[len(context) - 1].reshape(-1, 3)
            moved = (tile - drawn.mean(axis=0)) * wanted.std(axis=0) / drawn.std(axis=0) + wanted.mean(axis=0)
            matched[camera] = moved.round().clip(0, 255).astype(np.uint8)
        return self.tiling.join(matched)


class BestOfTwo:
    """Of two chunks, the one with less of a jump and less blur."""

    def __init__(self, card, *settings):
        self.model, self.tiling = load_model(card, *settings), card.tiling

    def generate(self, context, prompt, seed):
        def badness(frames):
            metrics = measure_chunk(ChunkVideo(self.tiling.tiles(frames), self.tiling.tiles(context)))
            return sum(value for name, value in metrics.items() if name.startswith(("jump", "blur")))

        return min((self.model.generate(context, prompt, seed + n) for n in range(2)), key=badness)


def main():
    real, rows = open_dataset(sandbox.recorded(200, sandbox.TUNING_LAYOUTS)), []
    methods = {
        "the last frame": {},
        "the last 5 frames": {"context": 5},
        "colour matching": {"load": ColourMatched},
        "best of 2": {"load": BestOfTwo},
    }
    for name, settings in methods.items():
        status, episodes = exported(real, 200, gates=False, **settings)
        stride = 33 - settings.get("context", 1)
        rows.append((name, success(episodes), seams(episodes, stride), 1000 * status.seconds_per_chunk / stride))
    print(text_table(("", "replay (95% interval)", "seams", "ms a frame"), rows))


if __name__ == "__main__":
    main()
