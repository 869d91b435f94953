"""On real Ray, one worker's trouble costs one worker."""

import os
import time
from pathlib import Path

import pytest
import torch

from dreamreel.run.driver import run
from gen.load import load_model
from tests.integration.results import config, result
from tests.support.simulated_gpus import own_gpu, simulated_gpus

DEADLINE_SECONDS = 20
BROKEN_GPU = 1


def with_one_broken_gpu(fault, starts):
    """Each worker on that GPU has the fault, and leaves a file in `starts`."""

    class Model:
        def __init__(self, *settings):
            self.is_broken = own_gpu() == BROKEN_GPU
            if self.is_broken:
                (starts / str(os.getpid())).touch()
                if fault == "cannot start":
                    raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
                if fault == "hangs while loading":
                    time.sleep(3600)
            self.model = load_model(*settings)
            self.reconstruct = self.model.reconstruct

        def generate(self, *given):
            if self.is_broken:
                raise torch.OutOfMemoryError("CUDA out of memory") if fault == "out of memory" else KeyError("broken")
            if len(os.listdir(starts)) < 2:  # the run must last until the worker has been replaced
                time.sleep(DEADLINE_SECONDS / 4)
            return self.model.generate(*given)

    return Model


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("keeps raising", "KeyError: 'broken'"),
        ("out of memory", "too little free memory"),
        ("cannot start", "uncorrectable ECC error"),
        ("hangs while loading", "did not load"),
    ],
)
def test_a_fault_in_one_of_three_workers_changes_nothing(real, tmp_path, undisturbed, fault, cause):
    out, starts = tmp_path / "run", tmp_path / "starts"
    starts.mkdir()
    with simulated_gpus(3):
        status = run(config(real, out, deadline=DEADLINE_SECONDS), with_one_broken_gpu(fault, starts))
    assert status.complete and status.entries.done == status.entries.total
    assert result(out) == undisturbed
    assert len(os.listdir(starts)) >= 2
    tracebacks = [path.read_text() for path in Path(status.tracebacks).iterdir()]
    assert any(cause in text and f"GPU {BROKEN_GPU} of" in text for text in tracebacks)
    assert all(place.startswith(f"GPU {BROKEN_GPU} of") for place in status.set_aside)
