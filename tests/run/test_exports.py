"""What a run has stored is found again, is repaired if it is damaged, and is never passed on as more than it is."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from dreamreel.run.jobs import MakeChunk
from dreamreel.run.overview import report
from dreamreel.run.status import status
from gen.load import load_model
from reelkit.errors import WorkError
from reelkit.storage.folder import Folder
from reelkit.storage.store import StoreError
from tests.factories import edit_json, files
from tests.support.mishaps import truncate, zero_middle


@pytest.mark.parametrize("damage", [truncate, zero_middle, Path.unlink])
@pytest.mark.parametrize("pattern", ["videos/**/*.mp4", "data/**/*.parquet", "meta/stats.json"])
def test_a_damaged_export_is_found_and_made_again(small, inline, cli, tmp_path, damage, pattern):
    folder = Path(run(small).dataset)
    expected = files(folder)
    damage(next(folder.glob(pattern)))
    assert not status(small.out).complete and "is damaged" in status(small.out).stopped
    code, _, message = cli("convert", small.out, "--out", tmp_path / "copy")
    assert code == 2 and "is damaged" in message
    assert files(run(small).dataset) == expected and sum(isinstance(job, MakeChunk) for job in inline) == 1


@pytest.mark.parametrize("pattern", ["run.json", "summaries/*", "exports/*"])
def test_a_damaged_record_of_the_run_is_written_again(small, inline, pattern):
    expected = files(run(small).dataset)
    truncate(next(Path(small.out).glob(pattern)))
    assert files(run(small).dataset) == expected and status(small.out).complete
    assert sum(isinstance(job, MakeChunk) for job in inline) == 1


def test_every_export_is_listed_with_its_settings(small, cli):
    large = run(replace(small, entries=3))
    run(replace(small, entries=4, until="label"))
    assert len(find_dataset(small.out).episodes) == 3
    run(small)
    exports = json.loads(cli("status", small.out, "--json")[1])["exports"]
    assert [(export["episodes"], export["settings"]["entries"]) for export in exports] == [(3, 3), (1, 1)]
    assert exports[0]["folder"] == large.dataset and f"{large.dataset}" in cli("status", small.out)[1]
    assert len(find_dataset(small.out).episodes) == 1 and len(find_dataset(large.dataset).episodes) == 3


def test_a_run_with_failed_entries_is_not_passed_on(small, cli, tmp_path):
    class FailsOnOneTask:
        def __init__(self, *settings):
            self.model = load_model(*settings)

        def generate(self, context, prompt, seed):
            return 1 / 0 if prompt.startswith("open") else self.model.generate(context, prompt, seed)

    result = run(replace(small, entries=2), FailsOnOneTask)
    for command in ("convert", small.out, "--out", tmp_path / "copy"), ("push", small.out, "lab/x"):
        code, _, message = cli(*command)
        assert code == 2 and "is not complete: 1 entries failed" in message and result.dataset in message
    assert f"tracebacks are in {result.tracebacks}" in cli("status", small.out)[1]
    assert any("1 / 0" in path.read_text() for path in Path(result.tracebacks).iterdir())


def test_the_rate_leaves_out_a_pause_between_commands(small):
    run(replace(small, chunks=4, until="generate"))
    shutil.rmtree(Path(small.out, "summaries"))
    records = sorted(Path(small.out).glob("rollouts/*/*.json"))
    for path, finished in zip(records, [1, 2, 90_000, 90_001], strict=True):
        edit_json(path, lambda record, finished=finished: record.update(stored_at=finished))
    assert status(small.out).chunks_per_hour == 3600


def test_a_copy_of_the_page_writes_nothing_into_the_run(small, tmp_path, monkeypatch):
    run(replace(small, until="report"))
    write = Folder.write

    def read_only(store, key, data):
        if store.where(key).startswith(small.out):
            raise StoreError("read-only file system")
        write(store, key, data)

    monkeypatch.setattr(Folder, "write", read_only)
    assert Path(report(small.out, tmp_path / "page")).exists() and list(tmp_path.glob("page/media/**/*.mp4"))


def test_a_page_is_not_copied_without_its_videos(small, tmp_path):
    run(small)
    shutil.rmtree(Path(small.out, "media"))
    with pytest.raises(WorkError, match="are missing"):
        report(small.out, tmp_path / "page")
    assert not (tmp_path / "page").exists()


@pytest.mark.parametrize("force", [True, False])
def test_a_page_keeps_a_failed_audit_the_real_video_and_the_names_when_the_dataset_has_moved(
    small, own, tmp_path, force
):
    class Frozen:
        def __init__(self, card, *_):
            self.frames = card.frames

        def generate(self, context, prompt, seed):
            return context.repeat(self.frames, 0)

    config = replace(small, entries=2, until="report", force=force)
    if force:
        run(config, Frozen)
    else:
        with pytest.raises(WorkError, match="audit"):
            run(config, Frozen)
    before = files(Path(small.out, "report"))
    assert b"FAIL" in before["index.html"]
    own.rename(tmp_path / "moved")
    report(small.out, tmp_path / "page")
    assert files(Path(small.out, "report")) == before
    copied = files(tmp_path / "page/report")
    assert copied.keys() == before.keys() and b"FAIL" in copied["index.html"]
    (details,) = (data for key, data in copied.items() if key.endswith(".js"))
    assert b"action dx" in details and b"report/real/" in details


def test_the_page_of_other_settings_is_not_given_as_the_report(small):
    run(replace(small, until="report"))
    assert run(replace(small, entries=2)).report is None
    assert "episodes from 2 entries" in Path(run(replace(small, entries=2, until="report")).report).read_text()
