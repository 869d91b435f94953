"""The worker that plays actions in the simulator. It starts the simulator's process once."""

import time
import weakref
from threading import Lock
from typing import Any

import numpy as np

from dreamreel.run.jobs import Job, ReplayReal, VerifyRollout
from dreamreel.run.media import load_npz, load_scene
from dreamreel.run.records import Record, ReplayRecord, VerdictRecord
from dreamreel.run.workers.base import RecordingWorker
from dreamreel.simulators.process import SimulatorError, SimulatorProcess
from dreamreel.simulators.source import SimulatorSource
from dreamreel.simulators.verdicts import verdict_of
from reelkit.storage.store import Store


class Verifier(RecordingWorker):
    def __init__(self, store: Store, device: str, source: SimulatorSource) -> None:
        super().__init__(store, device)
        self.simulator = SimulatorProcess(source)
        weakref.finalize(self, self.simulator.close)
        self.simulator.start()
        self._simulator_lock = Lock()

    def do(self, job: Job[Any]) -> Record:
        with self._simulator_lock:
            if isinstance(job, ReplayReal):
                return self._replay_real(job)
            assert isinstance(job, VerifyRollout)
            return self._verify(job)

    def _replay_real(self, job: ReplayReal) -> ReplayRecord:
        scene, true_actions = load_scene(self.store, job.scene)
        started = time.monotonic()
        try:
            solved = self.simulator.replay(scene, true_actions)
        except SimulatorError as error:
            return ReplayRecord(first_solved_frame=None, problem=str(error))
        first_solved_frame = solved.index(True) if solved[-1] else None
        return ReplayRecord(first_solved_frame=first_solved_frame, seconds=time.monotonic() - started)

    def _verify(self, job: VerifyRollout) -> VerdictRecord:
        """If the simulator fails, so does the job: that is no verdict, and must not cost a new rollout."""
        scene, true_actions = load_scene(self.store, job.scene)
        actions = np.concatenate([true_actions[: job.start_frame], load_npz(self.store, job.rows)["action"]])
        started = time.monotonic()
        verdict = verdict_of(self.simulator.replay(scene, actions), job.start_frame)
        return VerdictRecord(verdict=verdict, seconds=time.monotonic() - started)
