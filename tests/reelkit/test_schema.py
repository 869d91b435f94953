from dataclasses import replace

import pytest

from reelkit.errors import InputError
from reelkit.schema import Dimension, Schema

JOINT = (Dimension("joint", "continuous", -1, 1),)
TRAINED = Schema(20, "panda", (), JOINT, JOINT)


@pytest.mark.parametrize(("robot", "shown"), [("franka", "franka"), (None, "unnamed")])
def test_the_robot_type_is_compared_only_on_request(robot, shown):
    other = replace(TRAINED, robot=robot)
    TRAINED.require(other, "the IDM", "data", "train one")
    TRAINED.require(TRAINED, "the IDM", "data", "train one", same_robot=True)
    with pytest.raises(InputError, match=f"robot: panda in training, {shown} in the dataset"):
        TRAINED.require(other, "the IDM", "data", "train one", same_robot=True)
