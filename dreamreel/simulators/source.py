"""Which simulator a command names, and the Python that runs it."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelkit.errors import InputError, choices
from reelkit.hashing import digest
from reelkit.lerobot.reader import Dataset
from reelkit.serialization import from_json
from reelkit.user_code import UserCode, is_python

SHIPPED = {name: Path(__file__).with_name(f"{name}_simulator.py") for name in ("sandbox", "robosuite")}


@dataclass(frozen=True)
class SimulatorSource:
    """All that is needed to start a simulator's process, on this machine or on a worker's."""

    name: str  # as the user typed it
    code: UserCode  # which is never run in our own process
    python: str | None  # None is our own
    info: dict[str, Any]  # what the simulator is told about the real dataset

    @property
    def fingerprint(self) -> str:
        """A hash of its code and of what it is told. The packages that it imports are not part of it."""
        return digest(digest(self.code.source), self.info)

    def command(self) -> tuple[str, dict[str, str]]:
        """Return its Python on this machine, and the variables of its environment."""
        if self.python is None:
            return sys.executable, {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        python = shutil.which(os.path.expanduser(self.python))
        if python is None:
            raise InputError(
                f"there is no program at {self.python}\n"
                "  name the Python of the simulator's own environment, such as ~/envs/robocasa/bin/python"
            )
        return python, dict(os.environ)


def find_simulator(name: str | Path, python: str | Path | None, real: Dataset) -> SimulatorSource:
    """Return the simulator that a name stands for: `sandbox`, `robosuite` or a Python file."""
    name = str(name)
    if name not in SHIPPED and not is_python(name):
        raise InputError(f"there is no simulator called {name}: {choices(name, SHIPPED)}, or give a .py file")
    spec = real.template
    info = {
        "fps": spec.fps,
        "robot_type": spec.robot,
        "action_names": [dimension.name for dimension in real.schema.action],
        "modality": from_json(spec.modality, real.location) if spec.modality else None,
    }
    # A worker has another working directory. Links are kept, since a virtual environment's Python is one.
    is_relative_path = python is not None and os.sep in str(python) and not str(python).startswith("~")
    program = os.path.abspath(str(python)) if is_relative_path else python and str(python)
    return SimulatorSource(name, UserCode.read(SHIPPED.get(name, name)), program or None, info)
