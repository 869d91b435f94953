import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import median_filter

from dreamreel.config import IdmConfig
from dreamreel.locations import find_card, find_dataset, find_idm
from dreamreel.scoring import evaluate_idm
from dreamreel.training import reconstruct_through, train_idm
from idm.augment import augment_pairs
from idm.card import read_idm_card
from idm.fit import find_debounced_dims
from idm.fused import FusedIdm
from idm.model import INFERENCE_BATCH, Idm
from idm.postprocess import debounce
from reelkit.episode import in_parts
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from reelkit.schema import Dimension
from reelkit.storage.folder import Folder
from reelkit.storage.locations import open_store
from reelkit.training import frame_sampler
from reelkit.training import loop as training
from tests.factories import CAMERAS, dataset, edit_json, edit_rows, episode, numbered, numbers, template, write
from tests.support.decoded import Decoded

LEFT = "observation.images.left"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idm")
    settings = IdmConfig(
        dataset=str(dataset(folder / "data", [40] * 4)), out=str(folder / "idm"), steps=8, batch=8, size=32
    )
    train_idm(settings)
    return settings


class NumberEncoder(torch.nn.Module):
    """Reads the number drawn in each picture, and gives it as the first state."""

    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def forward(self, pixels):
        drawn = numbers(((pixels[:, 0] + 1) * 127.5).round().byte().numpy())
        return torch.tensor([[1024.0 * high + low] + [0.0] * (self.outputs - 1) for high, low, _ in drawn])


@pytest.mark.parametrize("length", [1, 2, INFERENCE_BATCH - 1, INFERENCE_BATCH + 1, 257, 2000])
def test_label_t_belongs_to_frame_t(config, length):
    idm = FusedIdm(read_idm_card(Folder(config.out))).eval()
    idm.frame_encoder = NumberEncoder(sum(idm.frame_output_widths))
    idm.error_model[0] = 1e6  # so that it trusts the frame encoder alone
    labels = idm.label(in_parts(dict.fromkeys(CAMERAS, Decoded(numbered(0, range(length), size=32)))))
    assert labels.state[:, 0] == pytest.approx(range(length), abs=1e-3)
    assert len(labels.action) == len(labels.uncertainty) == length


@pytest.fixture(scope="module")
def shipped():
    return Idm.load(open_store(find_idm("sandbox").location), CPU)


def test_the_shipped_idm_reads_unseen_episodes_to_their_very_ends(shipped, real):
    for one in find_dataset(real).episodes:
        middle = slice(15, 80)  # cut in mid-movement, where a sag would show
        labels = shipped.label([one.views(range(len(one))[middle])])
        assert np.abs(labels.state - one.state[middle])[:, :7].mean() < 0.015
        assert np.abs(labels.action - one.action[middle])[[0, -1], :3].mean() < 0.1
        assert not labels.state[:, 8:].any() and set(labels.action[:, 6]) <= {-1, 1}


def test_how_a_video_is_cut_into_parts_leaves_no_edges(shipped, real):
    one = find_dataset(real).episodes[0]
    assert np.allclose(shipped.label(in_parts(one.videos, 7)).action, shipped.label([one.views()]).action, atol=1e-4)


def test_an_anchor_sets_the_first_state_and_fades_without_a_jump(shipped, real):
    one = find_dataset(real).episodes[0]
    start = one.state[0] + np.float32([0.1] * 7 + [0] * 9)
    free, anchored = shipped.label([one.views()]), shipped.label([one.views()], start)
    assert np.array_equal(anchored.state[0], start) and anchored.start_error > 0.3
    assert np.abs(np.diff(anchored.state - free.state, axis=0)).max() < 0.04


def test_a_change_of_look_after_the_first_frame_displaces_nothing(shipped, real):
    reconstruct = reconstruct_through(find_card("sandbox"), find_dataset(real), "cpu")
    for one in find_dataset(real).episodes:
        parts = list(reconstruct(one))
        assert sum(len(part[LEFT]) for part in parts) == len(one)
        first, rest = one.views([0]), {key: np.concatenate([part[key] for part in parts])[1:40] for key in one.videos}
        missed = (shipped.label([first, rest]).action - one.action[:40])[:30, :3].sum(axis=0)
        assert np.abs(missed).max() < 1  # 14 mm


def test_a_gripper_flickers_only_if_the_real_one_does(config, shipped):
    assert read_idm_card(Folder(config.out)).steady == (6,)
    blips = [replace(episode(n, 40), action=np.float32([[t, -t, t % 9 == 4] for t in range(40)])) for n in range(2)]
    assert find_debounced_dims(blips, find_dataset(config.dataset).schema) == ()

    values = -np.ones((20, len(shipped.varying_dims)))
    values[[0, 4, 5, *range(12, 20)], -1] = 1
    assert shipped.unstandardised(values, np.ones(20)).action[:, 6].tolist() == [-1] * 12 + [1] * 8


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (3, 2), (40, 3), (40, 0)])
def test_flicker_is_removed_by_a_median_of_five_frames(shape):
    values = np.random.default_rng(0).normal(size=shape)
    assert np.array_equal(debounce(values), median_filter(values, (5, 1), mode="mirror"))


def test_both_frames_of_a_pair_get_the_same_camera_and_light(monkeypatch):
    monkeypatch.setattr("idm.augment._degrade", lambda pixels: pixels)
    torch.manual_seed(0)
    pairs = torch.rand(3, 2, 16, 16, 3).repeat(2, 1, 1, 1, 1)
    changed = augment_pairs(pairs)
    assert torch.equal(changed[:3], changed[3:]) and not torch.allclose(changed, pairs, atol=0.1)


def test_evaluation_scores_beside_baselines_and_its_uncertainty_ranks_errors(real, tmp_path, capsys):
    scores = evaluate_idm("sandbox", real, tmp_path / "scores")
    assert all(score.mae < score.mae_of_mean for score in scores.continuous) and scores.binary[0].accuracy > 0.98
    assert scores.uncertainty_rank > 0.5 and scores.seen == 0 and "warning" not in capsys.readouterr().err
    assert (tmp_path / "scores/predictions.png").read_bytes().startswith(b"\x89PNG")


def test_scoring_episodes_that_it_trained_on_is_warned_of(config, cli):
    code, table, message = cli("idm", "eval", config.out, config.dataset)
    assert code == 0 and "MAE of holding" in table and "trained on 4 of these 4" in message


def test_a_gripper_of_0_and_1_absolute_actions_and_any_constant_come_out_as_they_went_in(tmp_path):
    def changed(one):
        state = one.state + np.float32([0, 0, 0, 0.3])
        return replace(one, state=state, action=np.column_stack([state[:, :2], one.action[:, 2] > 0]))

    data = write(tmp_path / "data", [changed(episode(n, 40)) for n in range(6)])
    train_idm(IdmConfig(dataset=str(data), out=str(tmp_path / "idm"), steps=2, batch=4, size=32))
    idm = Idm.load(Folder(tmp_path / "idm"), CPU)
    labels = idm.label([open_dataset(data).episodes[0].views()])
    assert idm.card.absolute[:2] == (True, True) and set(labels.action[:, 2]) <= {0, 1}
    assert (labels.state[:, 3] == np.float32(0.3)).all()


def test_killed_training_goes_on_from_its_last_checkpoint(config, tmp_path, monkeypatch):
    calls, step = [], training._Optimisers.step
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        training._Optimisers, "step", lambda *a: calls.append(1) or (1 / 0 if len(calls) == 5 else step(*a))
    )
    again = replace(config, out=str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        train_idm(again)
    assert train_idm(again) == train_idm(config) and len(calls) == 8 + 4 + 1
    with pytest.raises(InputError, match="another training run"):
        train_idm(replace(again, seed=1))


def test_a_training_that_began_as_appearance_only_keeps_its_frame_encoder(config, tmp_path, monkeypatch):
    again = replace(config, out=str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("idm.fit.FRAME_STEPS_SHARE", 1)  # as it was in that design
        patch.setattr("idm.fit.stored_flow", lambda *_: 1 / 0)
        train_idm(again)
    frames_checkpoint = (tmp_path / "checkpoints/frames.pt").read_bytes()
    assert train_idm(again).episodes == 1
    assert (tmp_path / "checkpoints/frames.pt").read_bytes() == frames_checkpoint


def test_each_episode_is_reconstructed_once_in_whole_chunks_even_if_training_is_resumed(real, tmp_path, monkeypatch):
    clips = []
    monkeypatch.setattr("dreamreel.training.load_autoencoder", lambda *_: lambda x: clips.append(len(x)) or 255 - x)
    config = IdmConfig(dataset=real, model="sandbox", out=str(tmp_path), steps=2, batch=4, size=32)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training._Optimisers, "step", lambda *_: 1 / 0)
        train_idm(config)
    assert len(list(tmp_path.glob("checkpoints/reconstructed/*.mp4"))) == 4 * 3
    train_idm(config)
    assert clips == [33] * sum(math.ceil((len(one) - 1) / 32) for one in find_dataset(real).episodes)
    assert not (tmp_path / "checkpoints/reconstructed").exists() and not (tmp_path / "checkpoints/flow").exists()


def test_a_pretrained_backbone_is_tuned_and_stored_whole(config, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    tiny = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    Dinov2Model(tiny).save_pretrained(tmp_path / "dino")
    train_idm(replace(config, out=str(tmp_path / "idm"), backbone=str(tmp_path / "dino"), size=28, steps=2))
    (tmp_path / "dino").rename(tmp_path / "gone")
    assert evaluate_idm(tmp_path / "idm", config.dataset).frames == 160


def test_shuffle_buffers_bound_memory_and_hold_the_frames_that_they_say(config, monkeypatch):
    monkeypatch.setattr(frame_sampler, "MAX_BUFFER_BYTES", 10 * 64 * 64 * 3)
    sampler = frame_sampler.FrameSampler(
        open_dataset(config.dataset).episodes, lambda views: views[CAMERAS[0]], 30, 8, 0
    )
    buffers = [sampler.buffer(step) for step in (0, 29)]
    assert all(numbers(buffer.images) == [(row // 40, row % 40, 0) for row in buffer.rows] for buffer in buffers)
    assert len(buffers[0].rows) == 10 and set(buffers[0].rows) != set(buffers[1].rows)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda info: info["features"].pop(CAMERAS[1]), "cameras: .*wrist"),
        (
            lambda info: info["features"]["observation.state"].update(names=["base_x", "y", "finger", "pad"]),
            '"x" .* "base_x"',
        ),
        (lambda info: info["features"]["action"].update(names=[["dy", "dx", "grip"]]), 'action dimension 0: "dx"'),
    ],
)
def test_other_data_is_refused_and_the_difference_named(config, tmp_path, change, difference):
    edit_json(dataset(tmp_path) / "meta/info.json", change)
    with pytest.raises(InputError, match=difference):
        evaluate_idm(config.out, tmp_path)


def test_another_rate_is_refused(config, tmp_path):
    with pytest.raises(InputError, match="20 fps in training, 30 fps"):
        evaluate_idm(config.out, dataset(tmp_path, like=template(30)))


def test_dimensions_without_names_are_told_apart_by_range(config):
    def unnamed(low, high):
        return replace(read_idm_card(Folder(config.out)).schema, state=(Dimension(None, "continuous", low, high),))

    assert not unnamed(-1, 1).differences(unnamed(-0.2, 1.1), "a", "b")
    assert unnamed(-1, 1).differences(unnamed(2, 3), "a", "b")


def test_the_sandboxs_idm_refuses_a_real_robot_with_the_same_schema(real, tmp_path):
    sandbox = find_dataset(real)
    kitchen = write(tmp_path, sandbox.episodes, like=replace(sandbox.template, robot="panda"))
    with pytest.raises(InputError, match="dreamreel idm train dataset="):
        evaluate_idm("sandbox", kitchen)


@pytest.mark.parametrize(
    ("lengths", "spoil", "cause"),
    [
        ([9], lambda rows: None, "single episode"),
        ([9, 9], lambda rows: [row.update({"observation.state": [0.0] * 4}) for row in rows], "never varies"),
        ([9, 9], lambda rows: rows[11].update(action=[0.0, float("nan"), 1.0]), "episode 1, frame 2, dimension 1"),
    ],
)
def test_data_that_cannot_teach_is_refused(tmp_path, cli, lengths, spoil, cause):
    edit_rows(dataset(tmp_path / "data", lengths) / "data/chunk-000/file-000.parquet", spoil)
    code, _, message = cli("idm", "train", "idm_heldout", f"dataset={tmp_path / 'data'}", f"out={tmp_path / 'idm'}")
    assert code == 2 and cause in message and not (tmp_path / "idm").exists()
