"""Whole runs with the shipped weights on layouts that no model saw, judged by replay."""

import numpy as np

from benchmarks import CACHE
from benchmarks.replays import layouts, rate, replayed
from dreamreel.config import RunConfig
from dreamreel.run.driver import run
from reelkit.lerobot.reader import open_dataset
from reelkit.text import text_table


def exported(real, count, **settings):
    """Rows that differ only in their rules share one run's chunks."""
    out = CACHE / f"rollouts-{real.fingerprint}"
    config = {"dataset": real.location, "out": str(out), "entries": count, "chunks": 5, "until": "export"} | settings
    status = run(RunConfig(**config))
    return status, open_dataset(status.dataset).episodes


def success(episodes):
    return rate(replayed([episode.action for episode in episodes], episodes))


def seams(episodes, every=32):
    """The change from frame to frame at joins, over that of the frames on either side."""
    at, beside = [], []
    for episode in episodes[:40]:
        frames = np.concatenate(list(episode.views().values()), axis=2).astype(np.float32)
        steps = np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))
        for join in range(every, len(steps) - 2, every):
            at.append(steps[join])
            beside.append(steps[[join - 2, join - 1, join + 1, join + 2]].mean())
    return f"{np.mean(at) / np.mean(beside):.2f}"


def main():
    options, real = layouts(
        __doc__, lambda parser: parser.add_argument("--spread", action="store_true", help="also stop=done")
    )
    count = options.layouts
    _, plain = exported(real, count, gates=False)
    sources = [real.episode(episode.origin.episode) for episode in plain]
    rows = [
        ("true actions", success(sources)),
        (
            "another episode's actions, same task",
            rate(replayed([e.action for e in sources[2:] + sources[:2]], sources)),
        ),
        ("one chunk only", rate(replayed([episode.action[:33] for episode in plain], plain))),
        ("five chunks, no gates", success(plain)),
    ]
    status, gated = exported(real, count)
    rows += [
        ("five chunks, gates on", success(gated)),
        ("  entries exported; chunks made", f"{len(gated)} of {count}; {status.chunks}"),
        ("  attempts thrown away", str(status.retries)),
        ("change at seams over neighbours", seams(plain)),
    ]
    for stop in ("never", "done") if options.spread else ():
        status, episodes = exported(real, count, start="spread", stop=stop)
        rows.append((f"spread starts, stop={stop}", f"{success(episodes)}; {status.chunks} chunks"))
    print(text_table(("", "replay (95% interval)"), rows))


if __name__ == "__main__":
    main()
