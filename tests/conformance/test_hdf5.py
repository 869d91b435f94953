"""The newest lerobot reads what `convert` makes of HDF5 files."""

import os
import subprocess

import numpy as np

from dreamreel.curate.convert import convert
from tests.factories import AWKWARD, numbers
from tests.support.robomimic_files import HELDOUT_ACTION, HELDOUT_STATE, demo, write_robomimic

READ_ALL_ROWS = """
import sys
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
dataset = LeRobotDataset("lab/x", root=sys.argv[1], depth_output_unit="m")
rows = [dataset[row] for row in range(len(dataset))]
np.savez(sys.argv[2], **{key: np.stack([row[key] for row in rows]) for key in rows[0]})
"""


def test_lerobot_reads_the_rows_pictures_and_depth_of_the_demos(tmp_path):
    depth = np.random.default_rng(0).uniform(0.3, 2, (2, 6, 64, 64, 1)).astype(np.float32)
    demos = [demo(number, 6, AWKWARD[number]) | {"obs/front_depth": depth[number]} for number in range(2)]
    source = write_robomimic(tmp_path / "demo.hdf5", demos, masks={"train": [0], "valid": [1]}, compression="gzip")
    cameras = ["robot0_eye_in_hand=wrist"]
    convert(source, tmp_path / "out", state=HELDOUT_STATE, action=HELDOUT_ACTION, cameras=cameras, size="32x32")

    command = os.environ["LEROBOT_PYTHON"], "-P", "-c", READ_ALL_ROWS, tmp_path / "out", tmp_path / "rows.npz"
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    rows = np.load(tmp_path / "rows.npz")
    assert np.allclose(rows["action"], np.concatenate([each["actions"][:, :7] for each in demos]))
    assert rows["task"].tolist() == [AWKWARD[0]] * 6 + [AWKWARD[1]] * 6
    assert np.array_equal(rows["observation.images.front_depth"].reshape(depth.shape), depth)
    wrist = (rows["observation.images.wrist"].transpose(0, 2, 3, 1) * 255).astype(np.uint8)
    assert numbers(wrist) == [(number, frame, 1) for number in range(2) for frame in range(6)]
