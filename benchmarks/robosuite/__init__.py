"""A test bed in robosuite: demonstrations of Lift and Door, a miniature that is trained on them, and replay.

Each result is made the first time that it is asked for, and then cached. docs/robosuite-bed.md has an example.
"""

from benchmarks.robosuite.recordings import dataset, hdf5_files
from benchmarks.robosuite.replay import reference_rows, replayed
from benchmarks.robosuite.world_model import generated, miniature

__all__ = ["dataset", "generated", "hdf5_files", "miniature", "reference_rows", "replayed"]
