"""A column, table or side file is carried over with its meaning, or the command says that it left it out."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dreamreel.curate.batch import origin_in
from dreamreel.curate.convert import convert
from dreamreel.curate.inspect import inspect
from dreamreel.curate.mix import mix
from dreamreel.curate.selection import select_real
from dreamreel.curate.stitch import stitch
from reelkit.errors import InputError
from reelkit.lerobot.reader import open_dataset
from tests.factories import episode, files, write
from tests.support.decoded import Decoded
from tests.support.raw_datasets import (
    ANNOTATION,
    DEPTH,
    TOP,
    RawCamera,
    RawEpisode,
    barcodes,
    depth_camera,
    json_lines,
    language_events,
    raw_episodes,
    stored_json,
    stored_rows,
    stored_tasks,
    text_table,
    write_raw,
)

NAME = "annotation.human.task_name"
VALIDITY = "annotation.human.validity"
MODALITY = {
    "state": {"hand": {"start": 0, "end": 2}},
    "video": {"top": {}},
    "annotation": {key.removeprefix("annotation."): {} for key in (ANNOTATION, NAME, VALIDITY)},
}


def texts(folder, *columns):
    """The combinations of texts that the rows have in these columns of task numbers."""
    rows, tasks = stored_rows(folder), stored_tasks(folder)
    return set(zip(*([tasks[number] for number in rows[key].to_pylist()] for key in columns), strict=True))


def annotated(folder, names, first=0, modality=MODALITY, **settings):
    """A dataset as GR00T's are. `names` has each instruction's short name."""
    tasks = ["valid", *names, *names.values()]
    episodes = raw_episodes([30, 30], first, tasks=list(names))
    for one in episodes:
        said = {ANNOTATION: one.task, NAME: names[one.task], VALIDITY: "valid"}
        one.columns = {key: pa.array([tasks.index(text)] * 30) for key, text in said.items()}
        one.columns |= {"language_instruction": pa.array([one.task] * 30), "language_events": language_events(30)}
        one.columns["next.reward"] = pa.array([0.5] * 30)
    return write_raw(
        folder, episodes, "v2.1", tasks=tasks, files={"meta/modality.json": json.dumps(modality)}, **settings
    )


def test_a_mix_renumbers_the_columns_that_number_tasks(tmp_path):
    first = annotated(tmp_path / "a", {"open it": "Open", "shut it": "Shut"})
    second = annotated(tmp_path / "b", {"lift it": "Lift", "open it": "Open"}, first=2)
    mixed = mix(first, second, tmp_path / "mix", force=True).dataset
    wanted = {(f"{verb} it", f"{verb} it", verb.title(), "valid") for verb in ("open", "shut", "lift")}
    assert texts(mixed, "task_index", ANNOTATION, NAME, VALIDITY) == wanted
    assert stored_json(mixed, "modality") == MODALITY


def test_datasets_that_order_their_dimensions_differently_are_not_mixed(tmp_path):
    first = annotated(tmp_path / "a", {"open it": "Open"})
    second = annotated(tmp_path / "b", {"open it": "Open"}, 2, {"state": {"hand": {"start": 2, "end": 4}}})
    with pytest.raises(InputError, match=r'state "hand" is in dimensions 0 to 2 .* and 2 to 4'):
        mix(first, second, tmp_path / "mix", force=True)


def test_a_task_that_is_listed_twice_shifts_no_number(tmp_path):
    episodes = raw_episodes(columns=lambda _, length: {ANNOTATION: pa.array([2] * length)})
    source = write_raw(tmp_path / "in", episodes, "v2.1", tasks=["push", "push", "gently"])
    assert texts(convert(source, tmp_path / "out"), "task_index", ANNOTATION) == {("push", "gently")}


def test_synthetic_episodes_get_the_instruction_columns_and_nothing_invented(tmp_path, capsys):
    cameras = {TOP: RawCamera(), DEPTH: depth_camera()}
    real = open_dataset(annotated(tmp_path / "real", {"open it": "Open", "shut it": "Shut"}, cameras=cameras))
    rollouts = [
        replace(
            episode(n, 20, task, origin_in(real, n, 8, n), first=8), videos={TOP: Decoded(barcodes(n, range(8, 28)))}
        )
        for n, task in enumerate(["open it", "wave"])
    ]
    bare = write(tmp_path / "b1", rollouts, like=replace(real.template.keeping(()), modality=None))
    of_real = {(f"{verb} it", f"{verb} it", verb.title(), "valid") for verb in ("open", "shut")}
    wanted = of_real | {("wave", "wave", "wave", "valid")}

    stitched = stitch(bare, real.location, tmp_path / "b3", force=True).dataset
    said = capsys.readouterr().err
    assert f"stitched episodes have no {DEPTH}" in said and "columns: language_events, next.reward" in said
    mixed = mix(real.location, bare, tmp_path / "b2", force=True).dataset
    said = capsys.readouterr().err
    assert "columns: next.reward" in said and f"depth cameras: {DEPTH}" in said

    for folder in stitched, mixed:
        rows, tasks = stored_rows(folder), stored_tasks(folder)
        assert texts(folder, "task_index", ANNOTATION, NAME, VALIDITY) == wanted
        assert rows["language_instruction"].to_pylist() == [tasks[n] for n in rows["task_index"].to_pylist()]
        assert stored_json(folder, "modality") == MODALITY and "next.reward" not in rows.column_names
        assert not [fault for fault in inspect(folder).faults if "modality" in fault]
    for one in open_dataset(mixed).episodes:
        events = [[]] * 20 if one.origin.synthetic else language_events(30).to_pylist()
        assert one.extras["language_events"].to_pylist() == events


def with_subtasks(folder, subtasks, first, suffix):
    def columns(_, length):
        numbers = [-1] + [2 * t // length for t in range(1, length)]
        return {"subtask_index": pa.array(numbers), "said": pa.array([[*subtasks, None][n] for n in numbers])}

    rows = ({"subtask_index": number, "subtask": text} for number, text in enumerate(subtasks))
    tables = {".parquet": text_table("subtask", subtasks), ".jsonl": json_lines(rows)}
    side_files = {f"meta/subtasks{suffix}": tables[suffix]} if suffix else {}
    return write_raw(folder, raw_episodes([20, 20], first, columns=columns), files=side_files)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_subtasks_keep_their_meaning_in_a_selection_and_in_a_mix(tmp_path, suffix):
    first = with_subtasks(tmp_path / "a", ["reach", "grasp"], 0, ".parquet")
    second = with_subtasks(tmp_path / "b", ["pour", "reach"], 2, suffix)
    convert(first, tmp_path / "copy", episodes="1")
    mix(first, second, tmp_path / "mix", force=True)
    for folder, count in (tmp_path / "copy", 2), (tmp_path / "mix", 3):
        table = pq.read_table(folder / "meta/subtasks.parquet")
        assert table["subtask_index"].to_pylist() == list(range(count))
        assert table.schema.pandas_metadata["index_columns"] == ["subtask"]
        subtasks, rows = [*table["subtask"].to_pylist(), None], stored_rows(folder)
        assert [subtasks[number] for number in rows["subtask_index"].to_pylist()] == rows["said"].to_pylist()


def test_numbers_without_their_table_are_not_mixed(tmp_path, capsys):
    first = with_subtasks(tmp_path / "a", ["reach", "grasp"], 0, ".parquet")
    mix(first, with_subtasks(tmp_path / "b", ["pour", "wait"], 2, None), tmp_path / "mix", force=True)
    assert "subtask_index" not in stored_rows(tmp_path / "mix").column_names
    assert "columns: subtask_index\n  files: meta/subtasks.parquet" in capsys.readouterr().err


@pytest.fixture
def furnished(tmp_path):
    episodes = raw_episodes([20, 21, 22, 23])
    for one in episodes:
        one.listed = {"success": one.number != 1} | ({"operator": "Kim"} if one.number == 3 else {})
    side_files = {f"extras/episode_{n:06d}/ep_meta.json": f"{20 + n} rows" for n in range(4)}
    side_files |= dict.fromkeys(["extras/dataset_meta.json", "meta/embodiment.json", "LICENSE"], "of the dataset")
    side_files |= {"meta/relative_stats.json": "{}", "README.md": "v2.1", ".cache/download": ""}
    info = {"splits": {"train": "0:3", "test": "3:4"}, "discarded_episode_indices": [1], "best_episode": 2}
    return write_raw(tmp_path / "in", episodes, "v2.1", info=info, files=side_files)


def scenes(folder):
    return [data.decode() for key, data in sorted(files(folder).items()) if key.startswith("extras/episode_")]


def test_a_whole_copy_keeps_everything_but_the_readme(furnished, tmp_path, capsys):
    copy = convert(convert(furnished, tmp_path / "v3"), tmp_path / "v2", "v2.1")
    assert files(furnished).keys() - files(copy).keys() == {"README.md", ".cache/download"}
    assert "files: README.md\n" in capsys.readouterr().err
    for key in "splits", "discarded_episode_indices", "best_episode":
        assert stored_json(copy, "info")[key] == stored_json(furnished, "info")[key]
    listed = [json.loads(line) for line in files(copy)["meta/episodes.jsonl"].splitlines()]
    assert [row["success"] for row in listed] == [True, False, True, True] and listed[3]["operator"] == "Kim"
    assert select_real(open_dataset(copy)).numbers == [0, 2]


def test_a_selection_renumbers_what_it_knows_and_names_the_rest(furnished, tmp_path, capsys):
    copy = convert(furnished, tmp_path / "out", episodes="1-3")
    assert scenes(copy) == ["21 rows", "22 rows", "23 rows"]
    assert {"extras/dataset_meta.json", "meta/embodiment.json", "LICENSE"} <= files(copy).keys()
    info = stored_json(copy, "info")
    assert info["discarded_episode_indices"] == [0] and "best_episode" not in info
    assert (
        "files: README.md, meta/relative_stats.json\n  keys of meta/info.json: best_episode" in capsys.readouterr().err
    )


def test_a_mix_keeps_each_episodes_scene_and_leaves_out_discarded_episodes(furnished, tmp_path, capsys):
    other = write_raw(tmp_path / "other", raw_episodes([60], first=5), files={"meta/embodiment.json": "another"})
    mixed = open_dataset(mix(furnished, other, tmp_path / "mix", force=True).dataset)
    assert {len(one) for one in mixed.episodes} == {20, 22, 60}
    for one in mixed.episodes:
        stored = {name: read().decode() for name, read in one.side_files.items()}
        wanted = ({}, {}) if len(one) == 60 else ({"ep_meta.json": f"{len(one)} rows"}, {"success": True})
        assert (stored, one.attributes) == wanted
    assert "LICENSE" in mixed.files and "meta/embodiment.json" not in mixed.files
    assert "files: meta/embodiment.json" in capsys.readouterr().err


def test_unknown_files_beside_the_rows_and_the_images_are_copied(tmp_path):
    others = {"data/calibration.json": b"{}", "images/workspace.png": b"a photo"}
    source = write_raw(tmp_path / "in", cameras={TOP: RawCamera("paths")}, files=others)
    convert(source, copy := tmp_path / "out")
    assert {key: (copy / key).read_bytes() for key in others} == others
    assert not (copy / "images" / TOP).exists()


def test_a_mix_keeps_no_task_number_that_it_has_made_untrue(tmp_path, capsys):
    def numbering_its_task(name, first, task):
        episodes = raw_episodes([20, 20], first, tasks=[task])
        for one in episodes:
            one.listed = {"task_index": 0, "success": True}
        return write_raw(tmp_path / name, episodes, "v2.1")

    mixed = mix(numbering_its_task("a", 0, "push"), numbering_its_task("b", 2, "pull"), tmp_path / "mix", force=True)
    assert [one.attributes for one in open_dataset(mixed.dataset).episodes] == [{"success": True}] * 4
    assert "new numbers: task_index" in capsys.readouterr().err


def test_an_instruction_column_may_be_categorical(tmp_path):
    episodes = raw_episodes([20, 20], columns=lambda _, n: {"prompt": pa.array(["push"] * n).dictionary_encode()})
    others = write_raw(tmp_path / "b", raw_episodes([20, 20], first=2, tasks=["pull"]))
    mixed = mix(write_raw(tmp_path / "a", episodes), others, tmp_path / "mix", force=True)
    assert set(stored_rows(mixed.dataset)["prompt"].to_pylist()) == {"push", "pull"}


@pytest.mark.parametrize("to", ["v3.0", "v2.1"])
@pytest.mark.parametrize(("name", "shape"), [("top_segmentation", (32, 32)), ("depth", (32, 32, 3))])
def test_images_whose_pixels_are_codes_are_copied_bit_for_bit(tmp_path, to, name, shape):
    def codes(number, frames):
        return np.random.default_rng(number).integers(0, 52, (len(frames), *shape), np.uint8)

    key = f"observation.images.{name}"
    source = write_raw(tmp_path / "in", cameras={TOP: RawCamera(), key: RawCamera("struct", codes)})
    copy = convert(source, tmp_path / "out", to)
    before, after = ([cell["bytes"] for cell in stored_rows(folder)[key].to_pylist()] for folder in (source, copy))
    assert after == before
    assert stored_json(copy, "stats")[key]["max"] == [[[51 / 255]]] * 3  # lerobot loads them as colours
    assert [camera.key for camera in open_dataset(copy).schema.cameras] == [TOP] and not open_dataset(copy).faults


def test_a_fault_of_every_episode_does_not_hide_that_a_column_is_left_out(tmp_path, capsys):
    episodes = raw_episodes([3] * 45, columns=lambda number, _: {"reward": pa.array([0.5] * 3)} if number else {})
    for one in episodes:
        one.listed = {"length": 4}
    source = write_raw(tmp_path / "in", episodes, "v2.1", cameras={})
    convert(source, tmp_path / "out")
    assert "reward is missing from some episodes" in capsys.readouterr().err
    assert "reward is missing from some episodes" in str(inspect(source))


def test_convert_says_when_it_replaces_the_timestamps(tmp_path, capsys):
    episodes = [RawEpisode(0, [0, 1, 2, 3, 8, 9, 10])]
    convert(write_raw(tmp_path / "in", episodes, cameras={TOP: RawCamera("struct")}), tmp_path / "out")
    assert "timestamp does not follow from the row's place" in capsys.readouterr().err
