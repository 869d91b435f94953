import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.curate.inspect import inspect
from dreamreel.locations import find_card, find_dataset, find_idm
from dreamreel.run.driver import plan, run
from dreamreel.run.entries import draw
from dreamreel.run.jobs import JoinVideos, LabelRollout, MakeChunk
from dreamreel.run.status import status
from dreamreel.sandbox.replay import replay
from gen.load import load_model
from reelkit.errors import InputError, WorkError
from reelkit.video.images import encode_image, side_by_side
from tests.factories import files


def chunks(jobs):
    return sum(isinstance(job, MakeChunk) for job in jobs)


def spoiling(spoil):
    """Loads the miniature, and passes what it generates through `spoil(frames, seed)`."""

    class Spoiled:
        def __init__(self, *settings):
            self.model = load_model(*settings)
            self.reconstruct = self.model.reconstruct

        def generate(self, context, prompt, seed):
            return spoil(self.model.generate(context, prompt, seed), seed)

    return Spoiled


def test_the_pilot_runs_on_ray_and_its_labels_fit_the_schema(real, tmp_path, cli):
    code, printed, _ = cli("run", "pilot", f"dataset={real}", f"out={tmp_path}", "workers=1")
    result = json.loads(cli("status", tmp_path, "--json")[1])
    assert code == 0 and result["complete"] and result["entries"] == {"total": 2, "done": 2, "rejected": 0, "failed": 0}
    assert result["dataset"] in printed and Path(result["report"]).exists()
    made, source = find_dataset(tmp_path), find_dataset(real)
    assert made.template == source.template and made.audit["passed"] and made.frames == 2 * 97
    assert np.ptp(made.state[:, :8], axis=0).all() and not made.state[:, 8:].any()
    for episode in made.episodes:
        start = source.episode(episode.origin.episode)
        assert np.array_equal(episode.state[0], start.state[0]) and episode.origin.model.startswith("miniature")
        assert all(
            np.abs(frames.astype(int) - start.views([0])[key]).mean() < 2.5
            for key, frames in episode.views([0]).items()
        )


def test_more_chunks_and_entries_extend_a_run_and_a_new_idm_only_relabels(config, inline, tmp_path):
    first = run(config)
    kept = files(first.dataset)
    inline.clear()
    longer = run(replace(config, chunks=5, entries=3))
    assert chunks(inline) == 2 * 2 + 5 and replay(find_dataset(longer.dataset)).successes >= 2

    other = shutil.copytree(find_idm("sandbox").location, tmp_path / "idm")
    weights = bytearray((other / "idm.safetensors").read_bytes())
    weights[-2] ^= 1
    (other / "idm.safetensors").write_bytes(weights)
    inline.clear()
    relabelled = run(replace(config, idm=str(other)))
    assert [type(job) for job in inline] == [LabelRollout, LabelRollout, JoinVideos]
    assert relabelled.dataset != first.dataset and files(first.dataset) == kept
    inline.clear()
    assert run(replace(config, sampler="fast")).dataset != first.dataset and chunks(inline) == 6


@pytest.mark.parametrize("role", ["video", "tail", "rows", "videos", "record", "start"])
def test_what_is_damaged_is_made_again_and_the_result_is_the_same(config, inline, tmp_path, role):
    config, out = replace(config, entries=1, chunks=2, force=True), Path(config.out)
    expected = files(run(replace(config, out=str(tmp_path / "undisturbed"))).dataset)
    run(replace(config, **{"until": "label"} if role in ("rows", "videos") else {"chunks": 1, "until": "generate"}))
    record = next(out.glob("labels/*/*.json" if role in ("rows", "videos") else "rollouts/*/*.json"))
    named = {name: out / key for name, key in json.loads(record.read_text())["media"].items()}
    victim = (named | {"record": record, "start": next(out.glob("rollouts/*/starts/*"))})[role]
    victim.write_bytes(victim.read_bytes()[:50])
    inline.clear()
    assert files(run(config).dataset) == expected and chunks(inline) <= 3


def test_an_export_goes_on_from_the_shards_that_are_whole(config, inline, monkeypatch, tmp_path):
    config = replace(config, entries=5, chunks=1, force=True)
    whole = find_dataset(run(replace(config, out=str(tmp_path / "one-shard"))).dataset)
    monkeypatch.setattr("dreamreel.run.export.VIDEO_FILE_SECONDS", 4)  # two episodes
    folder = Path(run(config).dataset)
    expected, shards = files(folder), find_dataset(folder)
    assert (shards.fingerprint, inspect(folder).faults) == (whole.fingerprint, [])
    for one, other in zip(shards.episodes, whole.episodes, strict=True):
        assert np.array_equal(side_by_side(one.views()), side_by_side(other.views()))

    (folder / "meta/info.json").unlink()
    next(folder.glob("videos/*/chunk-001/*")).write_bytes(b"cut short")
    inline.clear()
    assert files(run(config).dataset) == expected and [job.shard for job in inline] == [1]


def test_a_full_disk_stops_the_run_and_loses_nothing(config, inline, monkeypatch):
    def sync(_):
        if chunks(inline) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(WorkError, match="No space left"):
        patch.setattr("os.fsync", sync)
        run(config)
    inline.clear()
    assert run(config).complete and chunks(inline) == 3


def test_a_bad_chunk_is_tried_again_and_kept_with_its_reason(config):
    seeds = []

    def black_tile_once(frames, seed):
        seeds.append(seed)
        frames[1:, :, :64] *= len(seeds) != 2
        return frames

    result = run(replace(config, entries=1, gates=True, force=True), spoiling(black_tile_once))
    assert (
        result.entries.done == 1 and result.chunks == 4 and sum(result.retries.values()) == 1 and len(set(seeds)) == 4
    )
    assert len(list(Path(config.out).glob("rollouts/*/*-0-1-*.json"))) == 2


def test_a_misread_start_is_not_generated_again(config, inline, tmp_path):
    episode = find_dataset(config.dataset).episodes[0]
    (tmp_path / "start.png").write_bytes(encode_image(side_by_side(episode.views([0]))[0]))
    item = {"input_video": "start.png", "prompt": episode.task, "start_state": (episode.state[0] + 1).tolist()}
    (tmp_path / "batch.json").write_text(json.dumps([item]))
    with pytest.raises(WorkError, match="rejected 1 of 1"):
        run(replace(config, entries=str(tmp_path / "batch.json"), chunks=1, gates=True))
    assert chunks(inline) == 1


def test_a_run_in_which_all_is_rejected_halts_early_and_names_the_gate(config, inline):
    config = replace(config, entries=100, gates=True, retries=0, until="report")
    with pytest.raises(WorkError, match=r"halted .* the gate `frozen`"):
        run(config, spoiling(lambda frames, _: frames[:1].repeat(len(frames), 0)))
    assert chunks(inline) < 20 and status(config.out).stopped and status(config.out).report


def test_stop_done_ends_where_the_task_does(config):
    result = run(replace(config, entries=4, chunks=8, stop="done", start="spread"))
    made = find_dataset(result.dataset)
    assert result.chunks <= 18 and replay(made).successes >= 3
    assert all(80 < episode.origin.start_frame + len(episode) < 170 for episode in made.episodes)


def test_one_bad_entry_fails_alone_and_is_tried_again_next_time(config, inline):
    from reelkit.hashing import seed_from

    config = replace(config, entries=3, chunks=1, force=True)
    cursed = seed_from(seed_from(0, 1), 0, 0, 0)
    result = run(config, spoiling(lambda frames, seed: 1 / 0 if seed == cursed else frames))
    assert (result.complete, result.entries.done, result.failures) == (
        False,
        2,
        {"ZeroDivisionError: division by zero": 1},
    )
    inline.clear()
    assert run(config).complete and chunks(inline) == 1


def test_a_slower_time_base_is_interpolated_before_labelling(config, tmp_path):
    (tmp_path / "model.yaml").write_bytes(replace(find_card("sandbox"), steps_per_frame=1.25).to_yaml())
    made = find_dataset(run(replace(config, model=str(tmp_path), entries=1, chunks=1, force=True)).dataset)
    assert (made.frames, made.schema.fps) == (41, 20) and len(made.episodes[0].views()["observation.images.left"]) == 41


def test_entries_come_from_either_form_of_batch_file(config, tmp_path):
    real = find_dataset(config.dataset)
    (tmp_path / "start.png").write_bytes(encode_image(find_card("sandbox").tiling.join(real.episodes[1].views([0]))[0]))
    prompt = "The robot arm is performing a task. open the drawer"
    picture = {"input_video": "start.png", "prompt": prompt, "start_state": real.episodes[1].state[0].tolist()}
    batch = [{"heldout_ep_idx": "2", "init_frame": "30", "seed": "7"}, picture]
    (tmp_path / "batch.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(batch, indent=1).replace("\n", "\r\n").encode())
    made = find_dataset(
        run(replace(config, entries=str(tmp_path / "batch.json"), chunks=2, context=5, force=True)).dataset
    )
    assert [(e.origin.episode, e.origin.start_frame, e.task, len(e)) for e in made.episodes] == [
        (2, 30, "close the drawer", 1 + 28 + 28),
        (None, 0, "open the drawer", 1 + 32 + 28),
    ]
    assert np.array_equal(made.episodes[1].state[0], real.episodes[1].state[0])
    (tmp_path / "batch.json").write_text(json.dumps([picture | {"start_state": [0.1] * 7}]))
    with pytest.raises(InputError, match="must be 16 finite numbers"):
        run(replace(config, entries=str(tmp_path / "batch.json")))


def test_entries_are_drawn_evenly_and_do_not_change_as_a_run_grows(real):
    many = draw(find_dataset(real), find_card("sandbox"), 40, spread=True, seed=0)
    assert draw(find_dataset(real), find_card("sandbox"), 7, spread=True, seed=0) == many[:7]
    assert (
        np.bincount([entry.episode for entry in many]).tolist() == [10] * 4 and len({entry.id for entry in many}) == 40
    )
    assert np.histogram([entry.start_frame for entry in many], 4, (0, 80))[0].min() >= 5


def test_plan_writes_nothing_and_measures_from_a_pilot(config, tmp_path):
    full = replace(config, out=str(tmp_path / "full"), entries=1440, chunks=5)
    assert "estimate" in plan(full).basis
    pilot = run(replace(config, until="generate"))
    cost = plan(replace(full, pilot=config.out))
    assert cost.chunks == 7200 and cost.gpu_hours == pytest.approx(2 * pilot.seconds_per_chunk) and not files(full.out)
    with pytest.raises(InputError, match="another model or sampler"):
        plan(replace(full, pilot=config.out, sampler="fast"))
