"""An IDM of your own: dreamreel run pilot idm=examples/my_idm.py

So that it works with no download, it calls the sandbox's small network. Call your model in its place.
"""

import torch

from dreamreel import sandbox
from idm.model import Idm
from reelkit.storage.folder import Folder

OUTPUTS = ["action", "state"]  # add "uncertainty" if your model gives one, as an array [T]
WEIGHTS = [sandbox.WEIGHTS / "idm"]  # when these files change, a run labels its rollouts again


def load(schema, device):
    """Called once in each worker. `schema` holds the dataset's fps, cameras, state and action."""
    network = Idm.load(Folder(WEIGHTS[0]), torch.device(device))

    def predict(views):
        """`views` maps each camera's key to the frames of one whole video, as uint8 [T, H, W, 3]."""
        prediction = network.label([views])
        return {
            "action": prediction.action,  # [T, len(schema.action)]; action[t] leads from frame t to frame t + 1
            "state": prediction.state,  # [T, len(schema.state)]
        }

    return predict
