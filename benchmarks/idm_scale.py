"""Training an IDM on 208,080 frames from 3 cameras at 256 px: peak memory, and the decoder's time beside the model's.

It decodes two whole pools, the most that training ever holds, and then takes a few real steps.
"""

import resource
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch

from dreamreel.sandbox.record import TEMPLATE, demonstrate
from idm import fit as fitting
from idm import train
from reelkit.lerobot.layout import camera_feature
from reelkit.lerobot.reader import open_dataset
from reelkit.lerobot.writer import write_dataset
from reelkit.storage.folder import Folder
from reelkit.text import text_table
from reelkit.training import frame_sampler
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

EPISODES, LENGTH, SIZE, BATCH = 720, 289, 256, 64
LEROBOTS = Encoding("av1", crf=30)


def reference_set(folder):
    one = demonstrate(0)
    frames = np.linspace(0, len(one) - 1, LENGTH).astype(int)
    cameras = [replace(camera, height=SIZE, width=SIZE) for camera in TEMPLATE.cameras]
    template = replace(TEMPLATE, features=TEMPLATE.features | {c.key: camera_feature(c, 20, LEROBOTS) for c in cameras})
    views = one.views(frames.tolist())
    videos = {key: Clip.of(encode(resize(views[key], SIZE, SIZE), 20, LEROBOTS), LENGTH) for key in views}
    episode = replace(one, state=one.state[frames], action=one.action[frames], videos=videos)
    write_dataset(Folder(folder), template, [episode] * EPISODES)
    return open_dataset(folder)


class MeasuredError(Exception):
    """Ends training once its figures are in."""


def wait_until_idle():
    before = 0
    while time.process_time() - before > 0.1:
        before = time.process_time()
        time.sleep(2)


def main():
    def measure(module, loss, stage, out):
        started = time.process_time()
        loss(0, np.random.default_rng(0))
        wait_until_idle()  # for the next pool, which is decoded beside this one
        decoding, started = (time.process_time() - started) / 2, time.process_time()
        fit(module, lambda _, rng: loss(stage.steps - 1, rng), replace(stage, steps=20), out)
        raise MeasuredError(decoding, (time.process_time() - started) / 20 * stage.steps / 2)

    fit, fitting.fit = fitting.fit, measure
    steps = 2 * frame_sampler.USES_PER_FRAME * (frame_sampler.MAX_BUFFER_BYTES // (3 * 96 * 96 * 3)) // BATCH
    with tempfile.TemporaryDirectory() as folder:
        dataset = reference_set(f"{folder}/data")
        recipe = train.Recipe(backbone="small", size=96, steps=steps, batch=BATCH, seed=0)
        try:
            split = train.Split(dataset.episodes, [], [])
            train.train_idm(split, dataset.schema, recipe, Folder(f"{folder}/idm"), torch.device("cpu"))
        except MeasuredError as result:
            decoding, learning = result.args
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    header = "frames", "peak GB", "CPU s to decode a pool", "CPU s to train on it"
    print(text_table(header, [(dataset.frames, peak, round(decoding), round(learning))]))


if __name__ == "__main__":
    main()
