"""What an earlier release stored must open whole. Never make these archives again: add one for each new format."""

import shutil
from pathlib import Path

from dreamreel.config import RunConfig
from dreamreel.locations import find_dataset
from dreamreel.run.driver import run
from dreamreel.run.jobs import MakeChunk
from dreamreel.run.overview import report
from dreamreel.run.status import status


def test_a_run_of_format_1_opens_and_goes_on(tmp_path, inline):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    stored = tmp_path / "run"
    assert status(stored).complete and status(stored).chunks == 2 and Path(report(stored)).exists()
    (episode,) = find_dataset(stored).episodes
    assert episode.origin.synthetic and episode.views()["observation.images.left"].shape == (65, 64, 64, 3)

    shutil.rmtree(stored / "summaries")
    assert status(stored).entries.done == 1  # from the records alone
    model = status(stored).model
    longer = run(
        RunConfig(dataset=str(tmp_path / "real"), out=str(stored), entries=1, chunks=3, gates=False, force=True)
    )
    same_weights = longer.model == model  # a release with other weights rightly starts afresh
    assert longer.chunks == 3 and sum(isinstance(job, MakeChunk) for job in inline) == (1 if same_weights else 3)
