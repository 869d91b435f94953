"""Reading TensorBoard events with TensorBoard's own reader, which shares no code with the writer."""

import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read_curves(out, stage):
    """Return each curve of a stage in this store, as {step: value}. No step may be there twice."""
    store = out.child(f"tensorboard/{stage}")
    with tempfile.TemporaryDirectory() as folder:
        for key in store.sizes():
            Path(folder, key).write_bytes(store.read(key))
        events = EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()

    curves = {}
    for tag in events.Tags()["scalars"]:
        curve = {scalar.step: scalar.value for scalar in events.Scalars(tag)}
        assert len(curve) == len(events.Scalars(tag)), tag
        curves[tag.removeprefix(f"{stage}/")] = curve
    return curves
