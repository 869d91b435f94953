"""lerobot loads the B0 to B4 of docs/robocasa.md, made from real data that has depth and language columns."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from reelkit.lerobot.reader import open_dataset
from tests.factories import write
from tests.support import robocasa_page as page

DEPTH = f"{page.LEFT}_depth"
ANNOTATION = "annotation.human.action.task_description"
EVENT = {"role": "user", "content": "more slowly", "style": "interjection"}
EVENT_FRAME = 5


def add_language_columns(folder):
    """Write a dataset again with the instruction as GR00T and DROID store it, and with lerobot's language events."""
    source = open_dataset(shutil.move(folder, folder.with_name("converted")))
    features = {
        key: {"dtype": dtype, "shape": [1], "names": None}
        for key, dtype in [(ANNOTATION, "int64"), ("language_instruction", "string"), ("language_events", "language")]
    }
    events = pa.list_(pa.struct([(name, pa.string()) for name in ("role", "content", "style", "camera")]))

    def with_columns(episode):
        columns = {
            ANNOTATION: episode.extras["task_index"],
            "language_instruction": pa.array(episode.tasks),
            "language_events": pa.array([[EVENT] * (t == EVENT_FRAME) for t in range(len(episode))], events),
        }
        return replace(episode, extras={**episode.extras, **columns})

    template = replace(source.template, features=source.template.features | features)
    write(folder, map(with_columns, source.episodes), like=template)


def test_lerobot_gives_each_row_its_own_images_labels_and_instruction(real, tmp_path, monkeypatch, cli, inline):
    episodes = page.write_inputs(tmp_path, real)
    monkeypatch.chdir(tmp_path)
    messages = ""
    for _, *words in page.commands():
        if words[:2] == ["idm", "train"]:
            continue
        if words[:2] == ["idm", "label"]:
            words[2] = page.write_oracle(tmp_path / "oracle.py", tmp_path / "data/real")
        code, _, message = cli(*words)
        assert code == 0, message
        messages += message
        if words[:2] == ["convert", "demos"]:
            add_language_columns(tmp_path / "data/real")
    assert "depth is neither generated nor given to the IDM" in messages and "language_events" in messages

    spans = page.expected_spans(episodes)
    command = [os.environ["LEROBOT_PYTHON"], Path(__file__).with_name("robocasa_judge.py")]
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    subprocess.run([*command, *(tmp_path / "data" / name for name in spans)], env=env, check=True)
    for name, expected in spans.items():
        rows = dict(np.load(tmp_path / f"data/{name}.npz"))
        images = {key: (rows[key].transpose(0, 2, 3, 1) * 255).astype(np.uint8) for key in page.CAMERAS}
        shown = page.shown_frames(images, rows["observation.state"], rows["action"], rows["task"], episodes)
        assert set(shown) == {(number, frame) for number, first, end in expected for frame in range(first, end)}
        assert list(rows["language_instruction"]) == list(rows["task_texts"][rows[ANNOTATION]]) == list(rows["task"])
        assert (DEPTH in rows) == (name == "b0")
        if name == "b0":
            assert np.allclose(rows[DEPTH].mean(axis=(1, 2, 3)), [1000 * page.depth(*row) for row in shown], atol=0.1)
            assert [EVENT["content"] in text for text in rows["language_events"]] == [
                t == EVENT_FRAME for _, t in shown
            ]
