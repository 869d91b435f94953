"""`dreamreel videos` gives a run's rollouts to an IDM elsewhere, and `idm label` takes them back."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.locations import find_card, find_dataset
from dreamreel.run import videos
from dreamreel.run.driver import run
from dreamreel.run.videos import write_videos
from reelkit.errors import InputError, WorkError
from reelkit.video.clips import VideoFile
from reelkit.video.images import encode_image
from tests.factories import files


def test_the_videos_of_a_run_without_an_idm_are_labelled_as_the_run_would_label_them(config, tmp_path, cli):
    real = find_dataset(config.dataset)
    start_image = find_card("sandbox").tiling.join(real.episode(3).views([0]))[0]
    (tmp_path / "start.png").write_bytes(encode_image(start_image))
    items = [
        {"heldout_ep_idx": 1, "init_frame": 14, "seed": 5, "kitchen": "k1"},
        {"input_video": "start.png", "prompt": real.episode(3).task, "start_state": real.episode(3).state[0].tolist()},
    ]
    (tmp_path / "entries.json").write_text(json.dumps(items))
    config = replace(config, entries=str(tmp_path / "entries.json"), chunks=2, force=True)
    run(replace(config, until="generate"))
    code, _, message = cli("videos", config.out, "--out", tmp_path / "my clips")
    assert code == 0 and sorted(files(tmp_path / "my clips")) == [*(f"00000{n}.mp4" for n in range(2)), "batch.json"]

    advised = shlex.split(message.rpartition(": dreamreel ")[2])
    code, _, message = cli(*({"IDM": "sandbox", "NEW": tmp_path / "b1"}.get(word, word) for word in advised))
    assert code == 0, message
    exported = find_dataset(run(config).dataset)
    for ours, theirs in zip(exported.episodes, find_dataset(tmp_path / "b1").episodes, strict=True):
        assert theirs.task == ours.task and replace(theirs.origin, batch=None) == replace(ours.origin, batch=None)
        assert theirs.origin.batch.items() >= (ours.origin.batch or {}).items()
        assert np.array_equal(theirs.state[0], ours.state[0]) and np.abs(theirs.state - ours.state).mean() < 0.01
        for key, frames in ours.views().items():
            assert np.abs(theirs.videos[key].read() - frames.astype(int)).mean() < 3


def test_videos_have_one_frame_for_each_control_step(small, tmp_path):
    card = find_card("sandbox")
    (tmp_path / "model.yaml").write_bytes(replace(card, steps_per_frame=0.5).to_yaml())
    run(replace(small, model=str(tmp_path), until="generate"))
    write_videos(small.out, tmp_path / "clips")
    index = VideoFile("clip", (tmp_path / "clips/000000.mp4").read_bytes()).index
    assert (len(index.pts), index.fps) == ((card.frames - small.context) // 2 + 1, 20)


def test_writing_videos_resumes_and_overwrites_nothing(small, tmp_path, monkeypatch):
    run(replace(small, entries=2, until="generate"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(videos, "to_json", lambda *_, **__: 1 / 0)
        write_videos(small.out, tmp_path / "clips")
    with monkeypatch.context() as patch:
        patch.setattr(videos, "encode", None)
        write_videos(small.out, tmp_path / "clips")
    assert len(files(tmp_path / "clips")) == 3
    with pytest.raises(InputError, match="already holds files"):
        write_videos(small.out, tmp_path / "clips")


def test_damaged_and_missing_rollouts_are_named_and_the_advice_works(small, tmp_path, cli):
    config = replace(small, until="generate")
    run(config)
    (chunk,) = (tmp_path / "run/media").glob("*.mp4")
    chunk.write_bytes(b"damaged")
    with pytest.raises(WorkError, match="the run's own command") as error:
        write_videos(small.out, tmp_path / "clips")
    for path in shlex.split(str(error.value).rpartition("these files: ")[2]):
        Path(path).unlink()
    run(config)
    assert write_videos(small.out, tmp_path / "clips")

    for record in (tmp_path / "run/rollouts").rglob("*.json"):
        record.unlink()
    code, _, message = cli("videos", small.out, "--out", tmp_path / "none")
    assert code == 2 and "1 waiting" in message and not (tmp_path / "none").exists()
    assert cli(*shlex.split(message.rpartition(": dreamreel ")[2]))[1]
