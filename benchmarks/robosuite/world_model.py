"""The miniature that is trained on the training episodes, and its video of the other scenes."""

import numpy as np

from benchmarks.robosuite.caching import cached, code_hash
from benchmarks.robosuite.recordings import dataset, recordings_key
from dreamreel.config import FinetuneConfig
from dreamreel.locations import find_card
from dreamreel.training import finetune
from gen.load import load_model
from gen.samples import generate_video
from gen.sources import fingerprint
from reelkit.hashing import digest, seed_from
from reelkit.progress import track

SETTINGS = {"codec_steps": 3500, "steps": 2500, "batch": 96}
TRAINING_CODE = (
    "gen/autoencoder_training.py",
    "gen/miniature.py",
    "gen/diffusion/loss.py",
    "gen/diffusion/tile_autoencoder.py",
    "reelkit/training/batch_norm.py",
    "reelkit/training/frame_sampler.py",
    "reelkit/training/loop.py",
)

CHUNKS = 3  # 97 frames; a demonstration has 50 to 90
GENERATING_CODE = (
    "benchmarks/robosuite/world_model.py",
    "gen/chain.py",
    "gen/diffusion/latent_model.py",
    "gen/diffusion/solvers.py",
    "gen/diffusion/tile_autoencoder.py",
    "gen/diffusion/transformer.py",
    "gen/samples.py",
)


def miniature():
    """Return the miniature's folder, which `model=` takes. It is trained the first time, and that resumes."""

    def train(out):
        finetune(FinetuneConfig(dataset=dataset("training").location, out=str(out), **SETTINGS))

    key = digest(recordings_key("training"), code_hash(*TRAINING_CODE), SETTINGS)
    return str(cached("miniature", key, train, resumes=True))


def generated(part):
    """Return the miniature's video for each episode of the part, as uint8 [T, 64, 64, 3] for each camera.

    Each is a chain from the episode's real frame 0, with which it begins. There are no gates and no stop rule, and no
    video codec is applied.
    """
    real = dataset(part)
    card = find_card(miniature())

    def generate(path):
        model = load_model(card, "exact", card.prompts, "cpu")
        videos = []
        for number, episode in enumerate(track(real.episodes, "generating")):
            start = card.tiling.join(episode.views([0]))
            videos.append(generate_video(model, start, episode.task, CHUNKS, seed_from(part, number)))
        np.save(path, np.stack(videos))

    key = digest(recordings_key(part), fingerprint(card), code_hash(*GENERATING_CODE))
    videos = np.load(cached(f"{part}-generated.npy", key, generate))
    return [card.tiling.split(frames, real.schema.cameras) for frames in videos]
