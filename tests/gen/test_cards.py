from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from dreamreel.config import PRESETS
from dreamreel.locations import find_card, find_dataset
from gen.cosmos.memory import text_encoder_parameters, transformer_parameters
from gen.families import family_of
from reelkit.errors import InputError
from reelkit.serialization import to_json
from tests.support import random_cosmos

DROID_CAPTION = (
    "A multi-view video shows that a robot put the marker on the table The video is split into four views: The "
    "top-left view shows the robotic arm from the left side, the top-right view shows it from the right side, the "
    "bottom-left view shows a first-person perspective from the robot's end-effector (gripper), and the bottom-right "
    "view is a black screen (inactive view). The robot put the marker on the table"
)
T5_11B = {"d_model": 1024, "d_kv": 128, "d_ff": 65536, "num_layers": 24, "num_heads": 128}
REAL_14B = random_cosmos.REAL_2B | {"num_attention_heads": 40, "num_layers": 36}


@pytest.mark.parametrize("path", sorted((PRESETS / "models").iterdir()), ids=lambda path: path.stem)
def test_published_cards_fit_a_dataset_and_apply_their_template_once(path, real):
    card = find_card(path.stem).fitted(find_dataset(real).schema)
    is_robot_sample = path.stem.endswith(("gr1", "droid"))
    model_fps = 24 if path.stem.startswith(("wan", "cosmos3-edge")) else 16
    assert card.steps_per_frame == (1 if is_robot_sample else 20 / model_fps)
    assert card.tiles[1] == ("observation.images.wrist", None) and card.revision and (card.schedule or card.times)
    assert card.prompt(card.prompt("go")) == card.prompt("go") and card.task(card.prompt("go")) == "go"
    assert is_robot_sample or card.prompt("go") == "The robot arm is performing a task. go"


def test_the_robot_samples_are_told_their_training_captions():
    droid, task = find_card("predict2-14b-droid"), "put the marker on the table"
    assert droid.prompt(task) == droid.prompt(f"The robot arm is performing a task. {task}") == DROID_CAPTION
    assert droid.task(DROID_CAPTION) == droid.task(DROID_CAPTION + "\n") == task
    assert find_card("predict2-14b-gr1").prompt(task) == task


def test_the_bases_of_nvidias_recipes_have_cards():
    assert find_card("predict2-2b-720p").checkpoint.endswith("/model-720p-16fps.pt")
    assert not find_card("predict2-2b-720p").ema
    card = find_card("predict2.5-2b-pretrained")
    assert (card.context_time, card.schedule, card.shift, card.height) == ("current", "shift", 5, 704)
    assert (card.at_tuning_size().height, card.at_tuning_size().width) == (432, 768)


@given(
    task=st.text("ab{}\\$.( \n", min_size=1).map("go{}!".format),
    template=st.sampled_from(["[{task}] (.*) {task}", "{task}"]),
)
def test_any_task_comes_back_out_of_its_prompt(task, template):
    card = random_cosmos.card("predict2", prompt_template=template)
    assert card.prompt(task).count(task) == template.count("{task}") and card.task(card.prompt(task)) == task


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frames: 400001", "9 to 1001"),
        ("steps_per_frame: 100000", "0.1 to 10"),
        ("context_time: current", "not for the family predict2,"),
        ("family: predict3", "did you mean predict2"),
        ("family: user", "cannot name code"),
        ("schedule: shift", "only karras"),
        ("prompt_prefix: 'A robot. '", "keep only the template"),
    ],
)
def test_a_card_that_cannot_be_right_is_refused(tmp_path, line, cause):
    (tmp_path / "model.yaml").write_text((PRESETS / "models/predict2-2b.yaml").read_text() + line)
    with pytest.raises(InputError, match=cause):
        find_card(tmp_path)


def test_parameters_are_counted_from_a_configuration_to_within_two_percent():
    import diffusers

    with torch.device("meta"):
        transformers_ = [random_cosmos.transformer("predict2", size) for size in (random_cosmos.REAL_2B, REAL_14B)]
        transformers_.append(diffusers.Cosmos3OmniTransformer())
        t5 = transformers.T5EncoderModel(transformers.T5Config(**T5_11B))
    for model in transformers_:
        assert transformer_parameters(model.config) == pytest.approx(model.num_parameters(), rel=0.02)
    assert text_encoder_parameters(T5_11B) == pytest.approx(t5.num_parameters(), rel=0.02)


@pytest.mark.parametrize(("size", "generating", "tuning"), [(random_cosmos.REAL_2B, 10.7, 13.8), (REAL_14B, 38.6, 54)])
def test_memory_follows_the_models_size(tmp_path, size, generating, tuning):
    for part, config in ("transformer", size | {"mlp_ratio": 4}), ("text_encoder", T5_11B):
        (tmp_path / part).mkdir()
        (tmp_path / part / "config.json").write_bytes(to_json(config))
    card = replace(find_card("predict2-2b"), weights=str(tmp_path))
    assert family_of(card).memory_bytes(card, "cuda", "exact") / 1e9 == pytest.approx(generating, rel=0.03)
    assert family_of(card).tuning_memory_bytes(card, "cuda", 1) / 1e9 == pytest.approx(tuning, rel=0.03)
