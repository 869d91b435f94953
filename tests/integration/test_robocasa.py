"""The commands of docs/robocasa.md take HDF5 files and tiled clips to B0 to B4."""

import subprocess

from reelkit.lerobot.reader import open_dataset
from tests.support.robocasa_page import commands, expected_spans, shown_frames, write_inputs, write_oracle


def test_the_pages_commands_give_five_datasets_whose_rows_images_and_labels_line_up(real, tmp_path):
    episodes = write_inputs(tmp_path, real)
    for words in commands():
        if words[1:3] == ["idm", "train"]:
            words += ["steps=4", "batch=4", "size=32"]
        if words[1:3] == ["idm", "label"]:
            # The page's IDM is accepted, but four steps teach it nothing. Exact labels come from one that reads images.
            barely_trained = subprocess.run([*words[:-1], "data/untrained"], cwd=tmp_path, capture_output=True)
            assert barely_trained.returncode == 1 and b"fail the audit" in barely_trained.stderr, barely_trained.stderr
            words[3] = write_oracle(tmp_path / "oracle.py", tmp_path / "data/real")
        subprocess.run(words, cwd=tmp_path, check=True)

    for name, expected in expected_spans(episodes).items():
        dataset = open_dataset(tmp_path / "data" / name)
        assert dataset.faults == [] and dataset.schema.fps == 20 and (name == "b0" or dataset.audit["passed"])
        spans = set()
        for episode in dataset.episodes:
            shown = shown_frames(episode.views(), episode.state, episode.action, episode.tasks, episodes)
            number, first = shown[0]
            assert shown == [(number, frame) for frame in range(first, first + len(episode))]
            origin = episode.origin
            assert not origin.synthetic or shown[origin.real_frames] == (origin.episode, origin.start_frame)
            spans.add((number, first, first + len(episode)))
        assert spans == expected, name
