"""Gates of your own: dreamreel run pilot extra_gates=examples/my_gates.py

Each returns a metric, where higher is worse. Its threshold comes from the real episodes.
"""

import numpy as np

from gen.gates import chunk_gate
from idm.gates import label_gate


@chunk_gate("The brightness flickers from frame to frame.")
def flicker(chunk):
    # chunk.views holds each camera's frames, as uint8 [T, H, W, 3].
    brightness = {camera: frames.mean(axis=(1, 2, 3)) for camera, frames in chunk.views.items()}
    return {camera: np.abs(np.diff(values, n=2)).mean() for camera, values in brightness.items()}


@label_gate("The gripper opens and closes more often than in the real episodes.")
def gripper_switches(labels, real):
    # labels.state and labels.action are [T, dimensions], in the dataset's own units.
    return np.count_nonzero(np.diff(labels.action[:, -1]))
