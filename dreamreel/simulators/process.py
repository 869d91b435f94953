"""A simulator's process. It is started once for many episodes, and again if it crashes or hangs."""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dreamreel.simulators.scene import Scene, read_scene, write_scene
from dreamreel.simulators.source import SimulatorSource
from reelkit.episode import Floats
from reelkit.errors import InputError, WorkError
from reelkit.parallel import cores, prefetch_map
from reelkit.storage.cache import temporary_folder
from reelkit.storage.folder import Folder
from reelkit.text import cell

A = TypeVar("A")
B = TypeVar("B")
Observations = dict[str, NDArray[Any]]  # by name: pictures, uint8 [H, W, 3], and numbers

SERVER = Path(__file__).with_name("serve.py")
MIN_DEADLINE_SECONDS = 300.0  # for one answer; RoboCasa takes a minute to build its first kitchen
DEADLINE_IN_SLOWEST_ANSWERS = 10
MAX_SHOWN_OUTPUT_BYTES = 400
MAX_PROCESSES = 16  # each may hold gigabytes of meshes


class SimulatorError(WorkError):
    """The simulator raised an error, crashed or hung. Its next use starts it again."""


class SimulatorProcess:
    """Use it in a `with` block, from one thread at a time."""

    def __init__(self, source: SimulatorSource, with_pictures: bool = False) -> None:
        self.source = source
        self.with_pictures = with_pictures
        self._stack = ExitStack()
        self._folder = self._stack.enter_context(temporary_folder())
        self._process: subprocess.Popen[bytes] | None = None
        self._slowest_seconds = 0.0

    def __enter__(self) -> "SimulatorProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._end()
        self._stack.close()

    def start(self) -> None:
        """Start it now, and not at its first use. Raises InputError if it cannot run, as when a package is missing."""
        try:
            self._start()
        except SimulatorError as error:
            advice = "check that this is the Python of the simulator's own environment"
            if self.source.python is None:
                advice = "if it has an environment of its own, name that Python with --python or simulator_python="
            python, _ = self.source.command()
            raise InputError(f"{error}\n  it was started with {python}: {advice}") from None

    def replay(self, scene: Scene, actions: Floats) -> list[bool]:
        """Play actions, [T, D], from a scene's start. Return whether its task is solved at each of the T + 1 frames."""
        with self._on_disk(scene) as folder:
            solved: list[bool] = self._with_one_retry(
                lambda: self._ask("replay", scene=folder, actions=actions.tolist())
            )
        return solved

    def observe(self, scene: Scene, height: int, width: int) -> tuple[Observations, bool]:
        """Return all that can be seen and measured at a scene's start, and whether its task is solved there."""
        path = self._folder / "observations.npz"

        def restore_and_observe() -> bool:
            (is_solved,) = self._ask("replay", scene=folder, actions=[])
            self._ask("observe", height=height, width=width, out=str(path))
            return bool(is_solved)

        with self._on_disk(scene) as folder:
            is_solved = self._with_one_retry(restore_and_observe)
        with np.load(path) as arrays:
            return dict(arrays), is_solved

    def new_scene(self, like: Scene, seed: int) -> tuple[Scene, str | None]:
        """Return a new scene for the task of another, and its instruction if that is not the other's."""
        with self._on_disk(like) as folder, self._on_disk({}) as out:
            instruction = self._with_one_retry(lambda: self._ask("new_scene", like=folder, seed=seed, out=out))
            return read_scene(Folder(out)), instruction

    @contextmanager
    def _on_disk(self, scene: Scene) -> Iterator[str]:
        folder = tempfile.mkdtemp(dir=self._folder)
        try:
            write_scene(scene, Folder(folder))
            yield folder
        finally:
            shutil.rmtree(folder)

    def _with_one_retry(self, work: Callable[[], B]) -> B:
        """The first failure may be due to an earlier episode, or to the machine."""
        with suppress(SimulatorError):
            self._start()
            return work()
        self._start()
        return work()

    def _start(self) -> None:
        if self._process:
            return
        python, variables = self.source.command()
        # The server is copied, so that its neighbours cannot hide the simulator's modules of the same names.
        server = shutil.copy(SERVER, self._folder / "dreamreel_serve.py")
        source = self._folder / "source"
        source.write_bytes(self.source.code.source)
        with (self._folder / "output").open("wb") as output:
            self._process = subprocess.Popen(
                [python, server],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env={"OMP_NUM_THREADS": "1"} | variables,
                start_new_session=True,
            )
        location = self.source.code.location
        self._ask(
            "start", source=str(source), location=location, info=self.source.info, with_pictures=self.with_pictures
        )

    def _ask(self, method: str, **arguments: object) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        deadline = max(MIN_DEADLINE_SECONDS, DEADLINE_IN_SLOWEST_ANSWERS * self._slowest_seconds)
        started = time.monotonic()
        with suppress(BrokenPipeError):  # a process that has ended gives no answer either
            process.stdin.write(json.dumps({"method": method, **arguments}).encode() + b"\n")
            process.stdin.flush()
        if not select.select([process.stdout], [], [], deadline)[0]:
            raise self._failure(f"gave no answer in {deadline:.0f} s")
        line = process.stdout.readline()
        if not line.endswith(b"\n"):
            last_output = (self._folder / "output").read_bytes()[-MAX_SHOWN_OUTPUT_BYTES:].decode(errors="replace")
            raise self._failure(f"ended with the code {process.wait()}. {cell(last_output)}".strip())
        answer = json.loads(line)
        if "error" in answer:
            raise self._failure(f"raised {cell(answer['error'])}")
        self._slowest_seconds = max(self._slowest_seconds, time.monotonic() - started)
        return answer["result"]

    def _failure(self, what: str) -> SimulatorError:
        self._end()
        return SimulatorError(f"the simulator {self.source.name} {what}")

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError), process:  # which closes its pipes, and waits
                pass


def require_runs(source: SimulatorSource) -> None:
    """Raise InputError unless the simulator can start on this machine."""
    with SimulatorProcess(source) as simulator:
        simulator.start()


class Simulators:
    """One process for each CPU core. Use it in a `with` block."""

    def __init__(self, source: SimulatorSource, with_pictures: bool = False) -> None:
        self._stack = ExitStack()
        self._idle = SimpleQueue[SimulatorProcess]()
        self._processes = [
            self._stack.enter_context(SimulatorProcess(source, with_pictures))
            for _ in range(min(cores(), MAX_PROCESSES))
        ]
        for process in self._processes:
            self._idle.put(process)

    def __enter__(self) -> "Simulators":
        try:
            self._processes[0].start()  # the others start when they are first needed
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def map(self, function: Callable[[SimulatorProcess, A], B], items: Iterable[A]) -> Iterator[B]:
        """Yield `function(process, item)` for each item, in order."""

        def with_idle_process(item: A) -> B:
            process = self._idle.get()
            try:
                return function(process, item)
            finally:
                self._idle.put(process)

        return prefetch_map(with_idle_process, items, threads=len(self._processes))
