"""A simulated Panda and a drawer: real episodes on demand, and a way to find out whether labels are right."""

import shutil
import tempfile
from pathlib import Path
from typing import Literal

from reelkit.progress import log
from reelkit.storage.cache import cache_folder

# The robot type of sandbox datasets. Real robots have the same schema, so weights that were trained on this robot type
# are used only for datasets that have it too.
ROBOT = "dreamreel_sandbox"
WEIGHTS = Path(__file__).parent / "weights"
SCENE_VERSION = 1  # raise it when the scene or the expert changes, so that cached recordings are made again

Look = Literal["plain", "varied"]  # one look for all scenes, or patterns, light and camera poses that differ in each

# The first scene number for each use, so that no two uses share a scene. The shipped weights have seen only the first.
TRAINING_LAYOUTS = 0
BUILT_IN_LAYOUTS = 500_000
TUNING_LAYOUTS = 1_000_000
TEST_LAYOUTS = 2_000_000
FRESH_LAYOUTS = 3_000_000  # start frames of which there is no demonstration
TRIAL_LAYOUTS = 4_000_000  # where policies are judged


def recorded(episodes: int = 24, seed: int = BUILT_IN_LAYOUTS, look: Look = "plain") -> Path:
    """Return the folder of a sandbox dataset in the user's cache. It is recorded the first time that it is needed."""
    cache = cache_folder()
    name = "sandbox" if look == "plain" else f"sandbox-{look}"
    folder = cache / f"{name}-v{SCENE_VERSION}-{seed}-{episodes}"
    if not folder.exists():
        from dreamreel.sandbox.record import record

        log.info(f"recording {episodes} sandbox episodes, once, into {folder}")
        cache.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=cache))
        try:
            Path(record(scratch / "dataset", episodes, seed, look)).rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another process got there first
                raise
        finally:
            shutil.rmtree(scratch)
    return folder
