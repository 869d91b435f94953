"""How much each dimension matters to the robot's motion, judged from real episodes.

Dimensions have different units, so a small range alone proves nothing. An action dimension is minor only if it is small
beside the others and also moves the state little. A state dimension is parked only if it is small and no gripper's.
"""

import numpy as np

from reelkit.episode import Floats
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.schema import of_kind

MIN_WEIGHT = 0.15  # of the main dimension; below this a dimension is minor
MIN_STATE_SPREAD = 0.02  # of a large state dimension's; below this a dimension is parked
MIN_FINGER_CORRELATION = 0.6  # between a gripper's command and the state dimension that follows it
MIN_TARGET_CORRELATION = 0.8  # between an absolute action and the state dimension that it sets
MAX_EPISODES = 300


def action_weights(real: Dataset, motion: ActionStateRegression) -> Floats:
    """Return each action dimension's share in the motion, from 0 to 1 for the main one. A gripper has 1."""
    weights = np.zeros(len(real.schema.action))
    weights[of_kind(real.schema.action, "binary")] = 1
    moving = of_kind(real.schema.action, "continuous")
    episodes = real.episodes[:: max(1, len(real.episodes) // MAX_EPISODES)]

    # Within episodes: an arm that rests in another pose each time varies over the dataset, and still does not move.
    centred = np.concatenate([episode.action - episode.action.mean(axis=0) for episode in episodes])
    low, high = np.quantile(centred[:, moving], [0.01, 0.99], axis=0)

    windows = [motion.commands_and_moves(episode.state, episode.action) for episode in episodes]
    commands = np.concatenate([command for command, _ in windows])[:, moving]
    moves = np.concatenate([move for _, move in windows])
    if len(commands) <= len(moving):  # too little to tell that anything is minor
        weights[moving] = 1
        return weights
    spreads = real.state[:, motion.live].std(axis=0)
    moves /= np.maximum(spreads, _large(spreads))

    # An action that says where a state dimension should be moves that one. Any other may move them all.
    strengths = np.abs([correlations(real.state[:, motion.live], real.action[:, d]) for d in moving])
    is_step = strengths.max(axis=1) < MIN_TARGET_CORRELATION
    effects = moves.std(axis=0)[strengths.argmax(axis=1)]
    effects[is_step] = _effects(commands[:, is_step], moves)

    weights[moving] = np.maximum(_relative(high - low), _relative(effects**2))
    return weights


def state_weights(real: Dataset) -> Floats:
    """Return 0 for each state dimension that is constant or parked, and 1 for the others."""
    live = of_kind(real.schema.state, "continuous")
    spreads = real.state.std(axis=0)
    weights = np.where(spreads >= MIN_STATE_SPREAD * _large(spreads[live]), 1.0, 0.0)
    weights[[*fingers(real).values(), *of_kind(real.schema.state, "binary")]] = 1
    return np.asarray(weights)


def fingers(real: Dataset) -> dict[int, int]:
    """Return the state dimension that follows each binary action dimension, where one does."""
    found = {}
    for gripper in of_kind(real.schema.action, "binary"):
        strengths = np.abs(correlations(real.state, real.action[:, gripper]))
        if strengths.max() > MIN_FINGER_CORRELATION:
            found[gripper] = int(strengths.argmax())
    return found


def correlations(state: Floats, command: Floats) -> Floats:
    """Return the correlation of each column of [rows, D] with [rows]. It is 0 where either is constant."""
    centred = state - state.mean(axis=0, dtype=np.float64)
    covariances = centred.T @ (command - command.mean(dtype=np.float64)) / len(command)
    return np.asarray(covariances / (centred.std(axis=0) * command.std() + 1e-12))


def _effects(commands: Floats, moves: Floats) -> Floats:
    """Return how far the state moves for one standard deviation of each command, with the others held still."""
    standard = (commands - commands.mean(axis=0)) / (commands.std(axis=0) + 1e-12)
    covariance = standard.T @ standard / len(standard)
    # The ridge shares an effect among commands that move together.
    slopes = np.linalg.solve(covariance + 0.01 * np.eye(len(covariance)), standard.T @ moves / len(standard))
    return np.asarray(np.linalg.norm(slopes, axis=1))


def _large(spreads: Floats) -> float:
    """Return the upper quartile, which one dimension in other units does not change."""
    return float(np.quantile(spreads, 0.75, method="lower" if len(spreads) > 3 else "higher")) + 1e-12


def _relative(values: Floats) -> Floats:
    return np.asarray(values / (values.max() + 1e-12))
