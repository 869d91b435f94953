"""How much each dimension matters to the robot's motion, judged from real episodes.

Dimensions have different units, so a small range alone proves nothing. An action dimension is minor only if it is small
beside the others and also moves the state little. A state dimension is parked only if it is small and no gripper's.
"""

import numpy as np

from dreamreel.curate.sampling import evenly_spaced
from reelkit.episode import Floats
from reelkit.lerobot.reader import Dataset
from reelkit.motion import ActionStateRegression
from reelkit.rotations import centred, continuous_columns, continuous_dimensions, to_continuous
from reelkit.schema import of_kind

MIN_WEIGHT = 0.15  # of the main dimension; below this a dimension is minor
MIN_STATE_STD = 0.02  # of a large state dimension's standard deviation; below this a dimension is parked
MIN_FINGER_CORRELATION = 0.6  # between a gripper's command and the state dimension that follows it
MIN_TARGET_CORRELATION = 0.8  # between an absolute action and the state dimension that it sets
SAMPLED_EPISODES = 300
RIDGE = 0.01  # added to the commands' correlations; it shares an effect among commands that move together


def action_weights(real: Dataset, regression: ActionStateRegression) -> Floats:
    """Return each action dimension's share in the motion, from 0 to 1 for the main one. A gripper has 1."""
    weights = _continuous_action_weights(real, regression)
    return np.array([weights[dims].max() for dims in continuous_columns(real.schema.action)])


def _continuous_action_weights(real: Dataset, regression: ActionStateRegression) -> Floats:
    """Return the weights of the action's continuous form."""
    dimensions = continuous_dimensions(real.schema.action)
    weights = np.zeros(len(dimensions))
    weights[of_kind(dimensions, "binary")] = 1
    continuous_dims = of_kind(dimensions, "continuous")
    if not continuous_dims:
        return weights
    episodes = evenly_spaced(real.episodes, SAMPLED_EPISODES)

    # Within episodes: an arm that rests in another pose each time varies over the dataset, and still does not move.
    actions = [to_continuous(episode.action, real.schema.action) for episode in episodes]
    deviations = np.concatenate([action - action.mean(axis=0) for action in actions])
    low, high = np.quantile(deviations[:, continuous_dims], [0.01, 0.99], axis=0)
    if not regression.continuous_state_dims:
        weights[continuous_dims] = _relative_to_largest(high - low)
        return weights

    windows = [regression.commands_and_moves(episode.state, episode.action) for episode in episodes]
    commands = np.concatenate([command for command, _ in windows])[:, continuous_dims]
    moves = np.concatenate([move for _, move in windows])
    if len(commands) <= len(continuous_dims):  # too little to tell that anything is minor
        weights[continuous_dims] = 1
        return weights
    state = regression.moving_state(real.state)
    stds = state.std(axis=0)
    moves /= np.maximum(stds, _large_std(stds))

    # An action that says where a state dimension should be moves that one. Any other may move them all.
    action = to_continuous(real.action, real.schema.action)
    strengths = np.abs([correlations(state, action[:, dim]) for dim in continuous_dims])
    is_delta = strengths.max(axis=1) < MIN_TARGET_CORRELATION
    for position, dim in enumerate(continuous_dims):
        if mode := dimensions[dim].mode:
            is_delta[position] = mode == "delta"
    effects = moves.std(axis=0)[strengths.argmax(axis=1)]
    effects[is_delta] = _effects(commands[:, is_delta], moves)

    weights[continuous_dims] = np.maximum(_relative_to_largest(high - low), _relative_to_largest(effects**2))
    return weights


def state_weights(real: Dataset) -> Floats:
    """Return 0 for each state dimension that is constant or parked, and 1 for the others."""
    varying_dims = of_kind(real.schema.state, "continuous")
    weights = np.zeros(len(real.schema.state))
    if varying_dims:
        stds = centred(real.state, real.schema.state)[:, varying_dims].std(axis=0)
        weights[varying_dims] = stds >= MIN_STATE_STD * _large_std(stds)
    weights[[*fingers(real).values(), *of_kind(real.schema.state, "binary")]] = 1
    return np.asarray(weights)


def fingers(real: Dataset) -> dict[int, int]:
    """Return the state dimension that follows each binary action dimension, where one does."""
    finger_of = {}
    may_be_finger = [dimension.rotation is None for dimension in real.schema.state]
    for gripper in of_kind(real.schema.action, "binary"):
        strengths = np.abs(correlations(real.state, real.action[:, gripper])) * may_be_finger
        if strengths.max(initial=0) > MIN_FINGER_CORRELATION:
            finger_of[gripper] = int(strengths.argmax())
    return finger_of


def correlations(state: Floats, command: Floats) -> Floats:
    """Return the correlation of each column of [rows, D] with [rows]. It is 0 where either is constant."""
    deviations = state - state.mean(axis=0, dtype=np.float64)
    covariances = deviations.T @ (command - command.mean(dtype=np.float64)) / len(command)
    return np.asarray(covariances / (deviations.std(axis=0) * command.std() + 1e-12))


def _effects(commands: Floats, moves: Floats) -> Floats:
    """Return how far the state moves for one standard deviation of each command, with the others held still."""
    standard = (commands - commands.mean(axis=0)) / (commands.std(axis=0) + 1e-12)
    covariance = standard.T @ standard / len(standard)
    slopes = np.linalg.solve(covariance + RIDGE * np.eye(len(covariance)), standard.T @ moves / len(standard))
    return np.asarray(np.linalg.norm(slopes, axis=1))


def _large_std(stds: Floats) -> float:
    """Return the upper quartile, which one dimension in other units does not change."""
    quartile = np.quantile(stds, 0.75, method="lower" if len(stds) > 3 else "higher")
    return float(quartile) + 1e-12


def _relative_to_largest(values: Floats) -> Floats:
    return np.asarray(values / (values.max() + 1e-12))
