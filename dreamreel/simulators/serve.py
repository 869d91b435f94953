"""Runs a simulator's file, and answers requests. This needs only numpy and Python 3.8, and imports nothing of ours.

Each line on stdin is a request in JSON, and gets one line of JSON on stdout: its `result`, or an `error`.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

PARENT_CHECK_SECONDS = 1.0
METHODS = "restore", "play"  # that every simulator has


class Server:
    def start(self, source: str, location: str, info: dict[str, Any], with_pictures: bool) -> None:
        """Run the text in the file `source`, which was read from `location`."""
        module = ModuleType("simulator")
        module.__file__ = location
        sys.modules[module.__name__] = module
        sys.path.append(os.path.dirname(location))  # for the user's other modules
        exec(compile(Path(source).read_bytes(), location, "exec"), vars(module))
        kind = getattr(module, "Simulator", None)
        methods = (*METHODS, "new_scene", "observe") if with_pictures else METHODS
        if kind is None or not all(hasattr(kind, method) for method in methods):
            raise TypeError(f"the file must define a class Simulator with {', '.join(methods)}")
        self.simulator = kind(info, with_pictures)

    def replay(self, scene: str, actions: list[list[float]]) -> list[bool]:
        """Return whether the task is solved in the restored scene, and then after each action."""
        import numpy as np

        rows = np.array(actions, float)
        self.simulator.restore(Path(scene))
        steps = [rows[:0], *rows[:, None]]
        return [_as_bool(self.simulator.play(step)) for step in steps]

    def new_scene(self, like: str, seed: int, out: str) -> str | None:
        instruction = self.simulator.new_scene(Path(like), seed, Path(out))
        return None if instruction is None else str(instruction)

    def observe(self, height: int, width: int, out: str) -> None:
        import numpy as np

        arrays: dict[str, Any] = {}
        for name, value in self.simulator.observe(height, width).items():
            arrays[name] = np.asarray(value)
            if arrays[name].dtype.kind not in "biuf":  # booleans, integers and floats
                raise TypeError(f"observe must return arrays of numbers, and {name} is not one")
        np.savez(out, **arrays)


def _as_bool(solved: Any) -> bool:
    if solved is None:
        raise TypeError("play must return whether the task is solved, and it returned None")
    return bool(solved)


def _end_with_parent(parent: int) -> None:
    """A simulator that hangs would never see that its input has ended."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    # A simulator's own prints go to stderr, and its own questions get no answer.
    answers = os.fdopen(os.dup(1), "w")
    requests = os.fdopen(os.dup(0))
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = Server()
    for line in requests:
        request = json.loads(line)
        try:
            answer = {"result": getattr(server, request.pop("method"))(**request)}
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            answer = {"error": f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
