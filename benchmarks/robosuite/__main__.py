"""Fill the cache of the robosuite test bed, print its reference rows, and draw what its miniature makes."""

import argparse

import numpy as np

from benchmarks import CACHE
from benchmarks.replays import rate
from benchmarks.robosuite import dataset, generated, miniature, reference_rows
from dreamreel.locations import find_card
from gen.load import load_autoencoder
from gen.samples import contact_sheet, reconstruct_video
from reelkit.text import text_table
from reelkit.video.images import encode_image

SHOWN_EPISODES = 6


def samples(part):
    """Yield the tiled frames of some scenes: real, through the autoencoder, and generated."""
    card = find_card(miniature())
    reconstruct = load_autoencoder(card, "cpu")
    scenes = list(zip(dataset(part).episodes, generated(part), strict=True))
    for episode, views in scenes[:: len(scenes) // SHOWN_EPISODES][:SHOWN_EPISODES]:
        real = card.tiling.join(episode.views())
        yield {
            "real": real,
            "autoencoder": reconstruct_video(card, reconstruct, real),
            "rollout": card.tiling.join(views),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the tuning scenes in place of the test scenes")
    part = "tuning" if parser.parse_args().tuning else "test"

    tasks = np.array([episode.task for episode in dataset(part).episodes])
    names = list(dict.fromkeys(tasks))
    rows = [
        (name, rate(outcomes), *(rate(np.array(outcomes)[tasks == task]) for task in names))
        for name, outcomes in reference_rows(part).items()
    ]
    print(text_table(("replay", "all", *names), rows), flush=True)

    sheet = CACHE / "robosuite" / f"{part}.png"
    sheet.write_bytes(encode_image(contact_sheet(list(samples(part)))))
    print(f"\ndataset={dataset('training').location}\nmodel={miniature()}\npictures: {sheet}")


if __name__ == "__main__":
    main()
