"""The shipped IDM on layouts that it never saw, beside a two-frame baseline; and a new one on real footage."""

import time

import numpy as np
import torch

from benchmarks import CACHE, two_frames
from benchmarks.replays import layouts, rate, replayed
from dreamreel.config import IdmConfig
from dreamreel.locations import find_card, find_idm
from dreamreel.training import train_idm
from gen.load import load_model
from idm.model import Idm
from reelkit.episode import in_parts
from reelkit.parallel import cores
from reelkit.progress import track
from reelkit.text import text_table

MOVES = 0.05  # a dimension moves if holding the start state misses it by this much: radians, or of a hand's travel


def reconstruct_frames(model, views):
    frames = model.card.tiling.join(views)
    padded = np.pad(frames, ((0, -(len(frames) - 1) % 4), (0, 0), (0, 0), (0, 0)), mode="edge")
    return model.card.tiling.tiles(model.reconstruct(padded)[: len(frames)])


def accuracy(labels, episodes):
    """Joint MAE, and the spread of each translation, predicted over true."""
    state, action = (np.concatenate([getattr(one, name) for one in labels]) for name in ("state", "action"))
    true_state, true_action = (np.concatenate([getattr(e, name) for e in episodes]) for name in ("state", "action"))
    spread = action[:, :3].std(axis=0) / true_action[:, :3].std(axis=0)
    return f"{np.abs(state - true_state)[:, :7].mean():.4f} rad", ", ".join(f"{ratio:.3f}" for ratio in spread)


def speed(idm, episodes):
    """Frames a second, decode included: ours, and the same backbone in windows that start at every frame."""

    def sliding(episode, decode_once):
        whole = episode.views() if decode_once else None
        for t in range(len(episode)):
            pair = [t, min(t + two_frames.GAP, len(episode) - 1)]
            idm.read([{key: frames[pair] for key, frames in whole.items()} if whole else episode.views(pair)])

    rates = []
    torch.set_num_threads(1)  # a second would spin through the small batches, and count against the windows
    for work in lambda e: idm.label(in_parts(e.videos)), lambda e: sliding(e, False), lambda e: sliding(e, True):
        started = time.process_time()
        for episode in episodes:
            work(episode)
        rates.append(sum(map(len, episodes)) / (time.process_time() - started))
    return rates


def real_footage(dataset):
    scores = train_idm(IdmConfig(dataset=dataset, out=str(CACHE / "real-idm"), steps=1500))
    for vector in "state", "action":
        moving = [s for s in scores.continuous if s.vector == vector and s.mae_of_holding > MOVES]
        mine, held = np.mean([s.mae for s in moving]), np.mean([s.mae_of_holding for s in moving])
        yield (
            f"real footage, {vector} MAE on {len(moving)} moving dimensions",
            f"{mine:.3f}, {mine / held:.2f} of holding",
        )


def main():
    options, real = layouts(__doc__, lambda parser: parser.add_argument("--real", help="a dataset of real footage"))
    episodes = real.episodes[: options.layouts]
    idm, model = (
        Idm.load(find_idm("sandbox")[0], torch.device("cpu")),
        load_model(find_card("sandbox"), "exact", [], "cpu"),
    )
    baseline, seconds = two_frames.trained()
    filmed, coded, paired = [], [], []
    for episode in track(episodes, "labelling"):
        views = episode.views()
        # With no start state, so that the figures are the network's own.
        filmed.append(idm.label([views]))
        coded.append(idm.label([reconstruct_frames(model, views)]))
        paired.append(two_frames.label(baseline, views))

    actions = {
        "true actions": [episode.action for episode in episodes],
        "our IDM": [one.action for one in filmed],
        f"two frames, trained for {seconds:.0f} CPU s": paired,
    }
    rows = [(f"replay, {name}", rate(replayed(some, episodes))) for name, some in actions.items()]
    for name, labels in ("real video", filmed), ("through the codec", coded):
        rows += zip((f"joint MAE, {name}", f"action spread, {name}"), accuracy(labels, episodes), strict=True)
    ours, seeking, once = speed(idm, episodes[:8])
    rows.append(("frames a CPU second", f"{ours:.0f}"))
    rows.append(("  a window at every frame, decoded as needed", f"{seeking:.0f}, so ours is {ours / seeking:.1f}x"))
    rows.append(("  the same, with the video decoded once", f"{once:.0f}, so ours is {ours / once:.1f}x"))
    torch.set_num_threads(cores())
    rows += real_footage(options.real) if options.real else [("real footage", "not run: give --real DATASET")]
    print(text_table(("", ""), rows))


if __name__ == "__main__":
    main()
