"""Training an IDM on 208,080 frames from 3 cameras at 256 px: peak memory, and the decoder's time beside the model's.

It decodes two whole shuffle buffers, the most that training ever holds, and then takes a few real steps.
"""

import resource
import tempfile
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from dreamreel.sandbox.record import TEMPLATE, demonstrate
from idm import frame_stage
from idm.fit import DEFAULT_LR, TrainConfig, untrained_idm
from reelkit.lerobot.layout import camera_feature
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.training.frame_sampler import MAX_BUFFER_BYTES, USES_PER_FRAME
from reelkit.training.loop import Stage, fit
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

EPISODES = 720
EPISODE_FRAMES = 289
FPS = 20
CAMERA_SIDE = 256  # pixels
NETWORK_SIDE = 96  # pixels
BATCH = 64  # frames
NUM_BUFFERS = 2
TIMED_STEPS = 20
LEROBOT_ENCODING = Encoding("av1", crf=30)
POLL_SECONDS = 2
IDLE_CPU_SECONDS = 0.1  # in one poll


def reference_set(folder):
    """Write a dataset of full size, whose episodes are all one sandbox demonstration, and open it."""
    demonstration = demonstrate(0)
    numbers = np.linspace(0, len(demonstration) - 1, EPISODE_FRAMES).astype(int)
    features = dict(TEMPLATE.features)
    videos = {}
    views = demonstration.views(numbers.tolist())
    for camera in TEMPLATE.cameras:
        enlarged = replace(camera, height=CAMERA_SIDE, width=CAMERA_SIDE)
        features[camera.key] = camera_feature(enlarged, FPS, LEROBOT_ENCODING)
        mp4 = encode(resize(views[camera.key], CAMERA_SIDE, CAMERA_SIDE), FPS, LEROBOT_ENCODING)
        videos[camera.key] = Clip.of(mp4, EPISODE_FRAMES)
    state = demonstration.state[numbers]
    action = demonstration.action[numbers]
    episode = replace(demonstration, state=state, action=action, videos=videos)
    write_dataset(Folder(folder), replace(TEMPLATE, features=features), [episode] * EPISODES)
    return open_dataset(folder)


def wait_until_idle():
    before = 0
    while time.process_time() - before > IDLE_CPU_SECONDS:
        before = time.process_time()
        time.sleep(POLL_SECONDS)


def time_stage(module, loss, stage, out, score):
    """Stands in for `fit`, and returns the CPU seconds to decode one buffer and to train on it."""
    started = time.process_time()
    loss(0, np.random.default_rng(0))
    wait_until_idle()  # for the next buffer, which is decoded beside this one
    decode_seconds = (time.process_time() - started) / NUM_BUFFERS

    started = time.process_time()
    fit(module, lambda _, rng: loss(stage.steps - 1, rng), replace(stage, steps=TIMED_STEPS), out)
    step_seconds = (time.process_time() - started) / TIMED_STEPS
    return decode_seconds, step_seconds * stage.steps / NUM_BUFFERS


def main():
    frame_bytes = len(TEMPLATE.cameras) * NETWORK_SIDE**2 * 3
    steps = NUM_BUFFERS * USES_PER_FRAME * (MAX_BUFFER_BYTES // frame_bytes) // BATCH
    train_config = TrainConfig(backbone="small", size=NETWORK_SIDE, steps=steps, batch=BATCH, seed=0)
    stage = Stage(frame_stage.STAGE_NAME, steps, DEFAULT_LR, seed=0)
    with tempfile.TemporaryDirectory() as folder, patch.object(frame_stage, "fit", time_stage):
        dataset = reference_set(f"{folder}/data")
        idm = untrained_idm(dataset.episodes, dataset.schema, train_config, None, seen=(), device=torch.device("cpu"))
        decode_seconds, train_seconds = frame_stage.train_frame_encoder(
            idm, dataset.episodes, dataset.episodes[:1], stage, BATCH, Folder(f"{folder}/idm")
        )
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    header = "frames", "peak GB", "CPU s to decode a buffer", "CPU s to train on it"
    print(text_table(header, [(dataset.frames, peak_gb, round(decode_seconds), round(train_seconds))]))


if __name__ == "__main__":
    main()
