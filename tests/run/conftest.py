import shutil

import pytest

from dreamreel.config import RunConfig


@pytest.fixture
def config(real, tmp_path, inline):
    return RunConfig(dataset=real, out=str(tmp_path / "run"), gates=False, until="export")


@pytest.fixture
def own(real, tmp_path):
    """A copy of the real dataset, which a test may change."""
    return shutil.copytree(real, tmp_path / "real")


@pytest.fixture
def small(own, tmp_path, inline):
    """The least run that exports, from that copy."""
    return RunConfig(
        dataset=str(own), out=str(tmp_path / "run"), entries=1, chunks=1, gates=False, force=True, until="export"
    )
