"""A stage's curves as TensorBoard events, in any store.

A store cannot append, so each file holds the steps since the file before. It is named by its last step, where
TensorBoard's own writers would put the name of the host.
"""

import tempfile
import time
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from reelkit.progress import log
from reelkit.storage.store import Store
from reelkit.training.checkpoint import Curves

EVENTS_FOLDER = "tensorboard"
FILE_PREFIX = "events.out.tfevents."


class EventLog:
    """The event files of one stage. TensorBoard shows each stage as a run."""

    def __init__(self, out: Store, stage_name: str) -> None:
        self._store = out.child(f"{EVENTS_FOLDER}/{stage_name}")
        self._stage_name = stage_name
        self.last_step = max(map(_last_step_of, self._keys()), default=0)  # that has been written

    def clear(self) -> None:
        """Remove the stage's events."""
        for key in self._keys():
            self._store.delete(key)
        self.last_step = 0

    def extend(self, curves: Curves, last_step: int) -> None:
        """Write the values up to this step that have not been written yet."""
        if last_step <= self.last_step:
            return
        new: dict[int, dict[str, float]] = defaultdict(dict)
        for name, curve in curves.items():
            for step, value in curve.items():
                if self.last_step < step <= last_step:
                    new[step][f"{self._stage_name}/{name}"] = value
        if find_spec("tensorboardX"):
            self._store.write(f"{FILE_PREFIX}{last_step:09d}", _event_file(new))
        elif not self.last_step:  # the GPU checks run where only torch and diffusers are installed
            log.warning("tensorboardX is not installed, so no TensorBoard events are written")
        self.last_step = last_step

    def _keys(self) -> list[str]:
        return [key for key in self._store.sizes() if key.removeprefix(FILE_PREFIX).isdecimal()]


def _last_step_of(key: str) -> int:
    return int(key.removeprefix(FILE_PREFIX))


def _event_file(scalars_by_step: dict[int, dict[str, float]]) -> bytes:
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event

    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    for step, scalars in sorted(scalars_by_step.items()):
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        events.append(Event(wall_time=now, step=step, summary={"value": values}))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events")
        writer = RecordWriter(str(path))
        for event in events:
            writer.write(event.SerializeToString())
        writer.close()
        return path.read_bytes()
