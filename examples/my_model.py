"""A world model of your own: dreamreel run pilot model=examples/my_model.py

This one wraps the sandbox's miniature, so that it runs with no download. Put your own network in its place.
"""

from dreamreel import sandbox
from gen.card import read_card
from gen.load import load_model

FOLDER = sandbox.WEIGHTS / "model"

# A chunk is 33 frames of 192x64, with the cameras side by side. One frame is one control step.
CARD = {"width": 192, "height": 64, "frames": 33, "tiles": "row", "steps_per_frame": 1}
# The files that the frames depend on. If they or this file change, the chunks are made again.
WEIGHTS = [FOLDER]


class MyModel:
    def __init__(self, device):
        card = read_card(str(FOLDER))
        self.network = load_model(card, "exact", card.prompts, device)

    def generate(self, context, prompt, seed):
        """Continue 1 or 5 frames. Return uint8 [33, 64, 192, 3], beginning with those frames."""
        return self.network.generate(context, prompt, seed)

    def reconstruct(self, frames):
        """Optional: return real frames after a trip through your autoencoder, in the same shape."""
        return self.network.reconstruct(frames)


def load(device):
    """Called once in each worker, with `cpu` or `cuda`."""
    return MyModel(device)
