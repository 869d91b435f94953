"""Play actions in recorded robosuite scenes. This runs under robosuite's own Python, and imports nothing of dreamreel.

It is a bare loop that shares no code with dreamreel/simulators, so benchmarks can check and time those against it.

It is started once. Each line on stdin is a request in JSON, and each gets one line of JSON on stdout:

    {"env_args": {...}, "model_file": "<mujoco ...", "ep_meta": {...}, "state": [...], "actions": [[...], ...]}
    {"solved": true, "state": [...]}

A state is a flattened MuJoCo state: the one before the first action, and the one after the last.
"""

import json
import os
import sys
from functools import cache

NO_PICTURES = {"has_renderer": False, "has_offscreen_renderer": False, "use_camera_obs": False}


@cache
def environment(env_args_json):
    """Return the environment that robomimic's `env_args` describe. Each is made once, since that takes a second."""
    import robosuite

    env_args = json.loads(env_args_json)
    return robosuite.make(env_args["env_name"], **env_args["env_kwargs"] | NO_PICTURES | {"ignore_done": True})


def restore(env_args, model_file, ep_meta, state):
    """Return an environment that is in the recorded scene."""
    env = environment(json.dumps(env_args, sort_keys=True))
    env.set_ep_meta(ep_meta)
    env.reset()
    env.reset_from_xml_string(env.edit_model_xml(model_file))
    env.sim.reset()
    env.sim.set_state_from_flattened(state)
    env.sim.forward()
    env.update_state()
    return env


def play(env, actions):
    """Play the actions, and return the answer to the request."""
    for action in actions:
        env.step(action)
    return {"solved": bool(env._check_success()), "state": env.sim.get_state().flatten().tolist()}


def main():
    # Whatever robosuite or MuJoCo prints goes to stderr, so that stdout holds only answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        request = json.loads(line)
        actions = request.pop("actions")
        print(json.dumps(play(restore(**request), actions)), file=answers, flush=True)


if __name__ == "__main__":
    main()
