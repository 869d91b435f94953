"""What an exported episode is grown from, and what it says about itself."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dreamreel.curate.mix import mix
from dreamreel.locations import find_card, find_dataset
from dreamreel.run.driver import plan, run
from dreamreel.run.jobs import CalibrateGates, MakeChunk
from dreamreel.run.relabel import label_dataset
from dreamreel.run.status import status
from dreamreel.sandbox.replay import replay
from gen.load import load_model
from reelkit.errors import InputError, WorkError
from reelkit.video.images import encode_image
from tests.factories import failed_first_attempt, with_splits


def with_batch(config, *items):
    Path(f"{config.out}.json").write_text(json.dumps(items))
    return replace(config, entries=f"{config.out}.json")


def test_a_rollout_that_runs_out_of_chunks_is_rejected_once_and_more_chunks_cure_it(config, inline):
    config = replace(config, stop="done", chunks=2, gates=True)
    cost = plan(config)
    assert cost.short_entries == 2 and f"chunks={cost.chunks_needed} is enough" in str(cost)
    with pytest.raises(WorkError, match=r"2 of 2 entries were rejected as `unfinished`\n.*raise chunks="):
        run(config)
    assert status(config.out).rejections == {"unfinished": 2} and status(config.out).chunks == 4

    enough = replace(config, chunks=cost.chunks_needed + 1)
    result = run(enough)
    made = find_dataset(result.dataset)
    assert plan(enough).short_entries == 0 and replay(made).successes == 2
    assert [episode.origin.finished for episode in made.episodes] == [True, True]
    assert sum(isinstance(job, MakeChunk) for job in inline) == result.chunks


def test_with_stop_never_it_is_exported_and_everything_says_that_it_is_unfinished(config, cli):
    result = run(replace(config, chunks=2, force=True, until="report"))
    assert [episode.origin.finished for episode in find_dataset(config.out).episodes] == [False, False]
    assert result.unfinished == 2 and "2 of the episodes are unfinished" in cli("status", config.out)[1]
    assert "unfinished" in cli("audit", config.out, "--real", config.dataset)[1]
    assert "unfinished" in Path(result.report).read_text()


@pytest.mark.parametrize(
    ("choice", "used"),
    [({}, {0, 1}), ({"split": "test"}, {2, 3}), ({"episodes": "1"}, {1}), ({"split": "all"}, {0, 1, 2, 3})],
)
def test_rollouts_and_the_gates_limits_come_only_from_the_chosen_episodes(small, own, inline, choice, used):
    with_splits(own, train="0:2", test="2:4")
    made = find_dataset(run(replace(small, entries=4, gates=True, tolerance=100, **choice)).dataset)
    assert {episode.origin.episode for episode in made.episodes} == used
    assert {int(job.id.rpartition("-")[2]) for job in inline if isinstance(job, CalibrateGates)} == used


def test_in_a_mix_only_real_episodes_are_started_from_and_they_keep_their_true_labels(config, tmp_path):
    run(replace(config, force=True))
    mix(config.dataset, config.out, tmp_path / "mix", force=True)
    mixed = find_dataset(tmp_path / "mix")
    again = run(replace(config, dataset=mixed.location, out=str(tmp_path / "again"), entries=8, chunks=1, force=True))
    starts = [mixed.episode(episode.origin.episode) for episode in find_dataset(again.dataset).episodes]
    assert len(starts) == 8 and not any(episode.origin.synthetic for episode in starts)

    labelled = find_dataset(label_dataset("sandbox", mixed.location, tmp_path / "labelled"))
    for before, after in zip(mixed.episodes, labelled.episodes, strict=True):
        assert np.array_equal(before.action, after.action) != before.origin.synthetic
        assert (after.origin.idm is not None) == before.origin.synthetic


def test_episodes_that_an_idm_has_labelled_are_not_real(config, tmp_path, cli):
    labelled = label_dataset("sandbox", config.dataset, tmp_path / "labelled")
    code, _, message = cli("idm", "eval", "sandbox", labelled)
    assert code == 2 and "no true labels" in message
    for command in ("run", "pilot"), ("idm", "train", "idm_heldout"), ("finetune", "finetune"):
        code, _, message = cli(*command, f"dataset={labelled}", f"out={config.out}")
        assert code == 2 and "IDM" in message


def test_labels_that_fail_their_audit_exit_1_and_keep_the_verdict(real, tmp_path, cli, inline):
    clips, batch = failed_first_attempt(real, tmp_path / "first")
    too_slow = "--steps-per-frame", 3, "--real", real, "--batch", batch
    code, _, message = cli("idm", "label", "sandbox", clips, "--out", tmp_path / "b1", *too_slow)
    assert code == 1 and "fail the audit" in message and not find_dataset(tmp_path / "b1").audit["passed"]


def test_a_new_instruction_is_generated_from_and_exported(small, tmp_path):
    wish = "push the drawer gently"
    item = {"heldout_ep_idx": 0, "init_frame": 0, "prompt": wish}
    with pytest.raises(InputError, match=wish):  # the miniature knows only its own tasks
        run(with_batch(small, item))

    told = []

    class Obedient:
        def __init__(self, _, *settings):
            self.model = load_model(find_card("sandbox"), *settings)

        def generate(self, context, prompt, seed):
            told.append(prompt)
            return self.model.generate(context, "open the drawer", seed)

    card = find_card("sandbox")
    (tmp_path / "model.yaml").write_bytes(replace(card, prompts=(*card.prompts, wish)).to_yaml())
    made = find_dataset(run(with_batch(replace(small, model=str(tmp_path)), item), Obedient).dataset)
    assert told == [wish] and made.episodes[0].task == wish


def test_after_a_rejection_each_origin_still_names_its_entry_its_picture_and_the_users_keys(small, tmp_path):
    items = []
    for number, episode in enumerate(find_dataset(small.dataset).episodes[:3]):
        (tmp_path / f"{number}.png").write_bytes(encode_image(find_card("sandbox").tiling.join(episode.views([0]))[0]))
        items.append({"input_video": f"{number}.png", "prompt": episode.task, "kitchen": f"k{number}"})
    items[0]["start_state"] = (episode.state[0] + 1).tolist()  # which the gate `start` rejects
    made = find_dataset(run(with_batch(replace(small, gates=True, chunks=3), *items)).dataset)
    assert [(e.origin.entry, e.origin.start_image, e.origin.batch) for e in made.episodes] == [
        (1, "1.png", {"kitchen": "k1"}),
        (2, "2.png", {"kitchen": "k2"}),
    ]


def test_an_origin_does_not_name_rays_temporary_copy_of_the_working_directory(small, own, tmp_path):
    shipped = shutil.copytree(own, tmp_path / "working_dir_files/_ray_pkg_1/mine/real")
    (episode,) = find_dataset(run(replace(small, dataset=str(shipped))).dataset).episodes
    assert episode.origin.source == "mine/real"
