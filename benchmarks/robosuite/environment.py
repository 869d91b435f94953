"""Running the files in scripts/ under robosuite's own Python, whose MuJoCo and NumPy conflict with ours."""

import os
import subprocess
from pathlib import Path

from benchmarks.robosuite.caching import ROOT

SCRIPTS = Path(__file__).with_name("scripts")


def robosuite_python():
    """Return the Python that ROBOSUITE_PYTHON names, or else the one that `make robosuite` sets up by default."""
    python = Path(os.environ.get("ROBOSUITE_PYTHON", ROOT / ".tools/robosuite/bin/python"))
    if not python.exists():
        raise SystemExit(f"there is no {python}\n  run `make robosuite`, or set ROBOSUITE_PYTHON")
    return python


def start_script(name, *arguments, **pipes):
    """Start a script, and return its process. `pipes` are the arguments stdin and stdout of `subprocess.Popen`."""
    # With -E it ignores PYTHONPATH. Pictures of 64 px are drawn fastest by one thread.
    command = [robosuite_python(), "-E", SCRIPTS / name, *map(str, arguments)]
    variables = {"MUJOCO_GL": "osmesa", "LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)
