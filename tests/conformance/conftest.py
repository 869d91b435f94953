import json
import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def lerobot(tmp_path):
    """Has judge.py do these jobs in lerobot's own environment, and returns what it printed."""

    def call(*jobs):
        (tmp_path / "jobs.json").write_text(json.dumps(jobs, default=str))
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        env["HF_HOME"] = str(tmp_path / "hf")
        command = os.environ["LEROBOT_PYTHON"], Path(__file__).with_name("judge.py"), tmp_path / "jobs.json"
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout + done.stderr

    return call
