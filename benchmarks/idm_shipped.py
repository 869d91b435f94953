"""The shipped IDM on layouts that it never saw, beside a two-frame baseline."""

import time
from functools import partial

import numpy as np
import torch

from benchmarks import two_frames
from benchmarks.replays import layouts, rate, replayed
from dreamreel.locations import find_card, find_idm
from gen.load import load_model
from idm.model import Idm
from reelkit.episode import in_parts
from reelkit.parallel import cores
from reelkit.progress import track
from reelkit.storage.locations import open_store
from reelkit.text import text_table

TIMED_EPISODES = 8
JOINTS = slice(0, 7)  # of the sandbox's state
TRANSLATIONS = slice(0, 3)  # of its action


def reconstruct_frames(model, views):
    """Return the views after the model's autoencoder, which takes 1 + 4k frames."""
    frames = model.card.tiling.join(views)
    num_missing = (1 - len(frames)) % 4
    padded = np.pad(frames, ((0, num_missing), (0, 0), (0, 0), (0, 0)), mode="edge")
    return model.card.tiling.tiles(model.reconstruct(padded)[: len(frames)])


def accuracy_rows(name, labels, episodes):
    """Return table rows of the joints' MAE, and of each translation's standard deviation, predicted over true."""
    state = np.concatenate([each.state[:, JOINTS] for each in labels])
    action = np.concatenate([each.action[:, TRANSLATIONS] for each in labels])
    true_state = np.concatenate([episode.state[:, JOINTS] for episode in episodes])
    true_action = np.concatenate([episode.action[:, TRANSLATIONS] for episode in episodes])
    std_ratios = action.std(axis=0) / true_action.std(axis=0)
    return [
        (f"joint MAE, {name}", f"{np.abs(state - true_state).mean():.4f} rad"),
        (f"action spread, {name}", ", ".join(f"{ratio:.3f}" for ratio in std_ratios)),
    ]


@torch.no_grad()
def encode_sliding_windows(idm, episode, decode_once):
    """Run our frame encoder as a two-frame IDM would be run: on a pair of frames that starts at every frame."""
    whole = episode.views() if decode_once else None
    for frame in range(len(episode)):
        pair = [frame, min(frame + two_frames.GAP_FRAMES, len(episode) - 1)]
        views = {camera: frames[pair] for camera, frames in whole.items()} if decode_once else episode.views(pair)
        idm.frame_encoder(idm.pixels(idm.images(views)))


def frames_per_cpu_second(label, episodes):
    started = time.process_time()
    for episode in episodes:
        label(episode)
    return sum(map(len, episodes)) / (time.process_time() - started)


def speed_rows(idm, episodes):
    """Return table rows of labelling speed, decoding included: ours, and that of sliding windows."""
    torch.set_num_threads(1)  # a second thread would spin through the small batches, and count against the windows
    ours = frames_per_cpu_second(lambda episode: idm.label(in_parts(episode.videos)), episodes)
    seeking = frames_per_cpu_second(partial(encode_sliding_windows, idm, decode_once=False), episodes)
    once = frames_per_cpu_second(partial(encode_sliding_windows, idm, decode_once=True), episodes)
    torch.set_num_threads(cores())
    return [
        ("frames a CPU second", f"{ours:.0f}"),
        ("  a window at every frame, decoded as needed", f"{seeking:.0f}, so ours is {ours / seeking:.1f}x"),
        ("  the same, with the video decoded once", f"{once:.0f}, so ours is {ours / once:.1f}x"),
    ]


def main():
    options, real = layouts(__doc__)
    episodes = real.episodes[: options.layouts]
    idm = Idm.load(open_store(find_idm("sandbox").location), torch.device("cpu"))
    model = load_model(find_card("sandbox"), "exact", [], "cpu")
    baseline, baseline_seconds = two_frames.trained()

    real_labels = []
    reconstructed_labels = []
    baseline_actions = []
    for episode in track(episodes, "labelling"):
        views = episode.views()
        # With no start state, so that the figures are the network's own.
        real_labels.append(idm.label([views]))
        reconstructed_labels.append(idm.label([reconstruct_frames(model, views)]))
        baseline_actions.append(two_frames.label(baseline, views))

    actions_by_name = {
        "true actions": [episode.action for episode in episodes],
        "our IDM": [labels.action for labels in real_labels],
        f"two frames, trained for {baseline_seconds:.0f} CPU s": baseline_actions,
    }
    rows = [(f"replay, {name}", rate(replayed(actions, episodes))) for name, actions in actions_by_name.items()]
    rows += accuracy_rows("real video", real_labels, episodes)
    rows += accuracy_rows("through the autoencoder", reconstructed_labels, episodes)
    rows += speed_rows(idm, episodes[:TIMED_EPISODES])
    print(text_table(("", ""), rows))


if __name__ == "__main__":
    main()
