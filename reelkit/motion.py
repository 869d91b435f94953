"""A regression of actions on the motion of the state, fitted on real episodes. It needs no model of the robot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Episode, Floats
from reelkit.rotations import continuous_columns, continuous_schema, to_continuous, turned
from reelkit.schema import Schema, of_kind

WINDOW_SECONDS = 0.4  # actions are averaged over this, so that jitter in a predicted state does not count as motion
MIN_WINDOW_FRAMES = 2
LAG_FRAMES = 2  # by how much motion may trail its command
NUM_POSE_AXES = 6  # principal axes of the state, along which the Jacobian may change
ENOUGH_EPISODES = 300  # of a larger dataset, only every nth episode is used, which leaves at least this many
MIN_R2 = 0.7  # on episodes left out of the fit, for a dimension to count as well fit
RIDGE_PENALTY = 1e-3  # relative to each input's sum of squares
EPSILON = 1e-9  # for inputs that do not vary


@dataclass(frozen=True)
class _Windows:
    """The terms of the regression, with one row for each window of an episode. The state is standardised."""

    pose: Floats  # a constant 1, and the mean state
    moves: Floats  # how far the state moves and turns over the window, and how that differs LAG_FRAMES later
    jacobian_terms: Floats  # the state's change times the pose, for a Jacobian that depends on the pose
    action: Floats  # the mean action

    def absolute_inputs(self) -> Floats:
        """Return the inputs that predict an absolute action, which says where to be."""
        return np.hstack([self.moves, self.pose])

    def delta_inputs(self) -> Floats:
        """Return the inputs that predict a delta action, which says how far to move."""
        return np.hstack([self.moves, self.jacobian_terms])


class ActionStateRegression:
    """Predicts the mean action in a short window from the state, and finds which actions are absolute.

    It takes rows as a dataset holds them. Its attributes and results are in their continuous form (`to_continuous`).
    """

    continuous_state_dims: list[int]  # the continuous dimensions of the state
    absolute: NDArray[np.bool_]  # [action]: whether a dimension says where to be, rather than how far to move
    action_state_jacobian: Floats  # [continuous state, action]: how an absolute action shifts with the state
    zero: Floats  # [action]: the mean of an absolute action, and 0 for a delta action
    action_std: Floats  # [action]: over the episodes of the fit
    main_action_dims: list[int]  # for each of the dataset's action dimensions, its column here that moves most
    num_windows: int  # of the fit; with 0, its episodes were too short to tell anything
    well_fit_dims: list[int]  # the continuous dimensions of the action that are predicted with at least MIN_R2

    def __init__(self, episodes: Sequence[Episode], schema: Schema) -> None:
        self._schema = schema
        continuous = continuous_schema(schema)
        self.continuous_state_dims = of_kind(continuous.state, "continuous")
        self._window_frames = max(MIN_WINDOW_FRAMES, round(WINDOW_SECONDS * schema.fps))
        episodes = episodes[:: max(1, len(episodes) // ENOUGH_EPISODES)]
        state = np.concatenate([self.moving_state(episode.state) for episode in episodes]).astype(np.float64)
        self._state_mean = state.mean(axis=0)
        self._state_std = state.std(axis=0) + EPSILON
        standardised = (state - self._state_mean) / self._state_std
        _, eigenvectors = np.linalg.eigh(standardised.T @ standardised)  # by rising eigenvalue
        self._pose_axes = eigenvectors[:, -NUM_POSE_AXES:]

        by_episode = [self._windows(episode.state, episode.action) for episode in episodes]
        windows = _concatenate(by_episode)
        self.num_windows = len(windows.action)
        action = to_continuous(np.concatenate([episode.action for episode in episodes]), schema.action)
        self.action_std = action.std(axis=0, dtype=np.float64)
        self.main_action_dims = [dims[self.action_std[dims].argmax()] for dims in continuous_columns(schema.action)]
        pose_error = _cv_error(by_episode, lambda half: half.pose)
        delta_error = _cv_error(by_episode, _Windows.delta_inputs)
        is_declared = [dimension.mode is not None for dimension in continuous.action]
        is_target = [dimension.mode == "target" for dimension in continuous.action]
        self.absolute = np.where(is_declared, is_target, pose_error < delta_error).astype(bool)

        pose_slopes = _ridge(windows.pose, windows.action)[1:]  # row 0 is the intercept
        absolute_mask = self.absolute.astype(np.float64)
        self.action_state_jacobian = pose_slopes / self._state_std[:, None] * absolute_mask
        mean_action = windows.action.sum(axis=0) / max(1, self.num_windows)  # short episodes have no window
        self.zero = np.where(self.absolute, mean_action, 0)
        self._absolute_weights = _ridge(windows.absolute_inputs(), windows.action)
        self._delta_weights = _ridge(windows.delta_inputs(), windows.action)

        error = np.where(self.absolute, _cv_error(by_episode, _Windows.absolute_inputs), delta_error)
        sum_of_squares = np.square(windows.action - self.zero).sum(axis=0)
        is_well_fit = error < (1 - MIN_R2) * sum_of_squares
        self.well_fit_dims = [dim for dim in of_kind(continuous.action, "continuous") if is_well_fit[dim]]

    def moving_state(self, state: Floats) -> Floats:
        """Return the `continuous_state_dims` of a state [T, dimensions]."""
        return to_continuous(state, self._schema.state)[:, self.continuous_state_dims]

    def compare(self, state: Floats, action: Floats) -> tuple[Floats, Floats]:
        """Return one episode's actions, and those that its state predicts.

        Each is [windows, well-fit dimensions], in the action's units, and has `zero` subtracted.
        """
        windows = self._windows(state, action)
        as_absolute = windows.absolute_inputs() @ self._absolute_weights
        as_delta = windows.delta_inputs() @ self._delta_weights
        predicted = np.where(self.absolute, as_absolute, as_delta)
        return (windows.action - self.zero)[:, self.well_fit_dims], (predicted - self.zero)[:, self.well_fit_dims]

    def commands_and_moves(self, state: Floats, action: Floats) -> tuple[Floats, Floats]:
        """Return each window's mean action, [windows, action], and the state's change, [windows, continuous state]."""
        windows = self._windows(state, action)
        return windows.action, windows.moves[:, : len(self.continuous_state_dims)] * self._state_std

    def _windows(self, state: Floats, action: Floats) -> _Windows:
        """Cut one episode into windows that overlap by half."""
        standardised = (self.moving_state(state) - self._state_mean) / self._state_std
        starts = np.arange(0, len(state) - self._window_frames - LAG_FRAMES, self._window_frames // 2)
        ends = starts + self._window_frames
        frames = starts[:, None] + np.arange(self._window_frames)  # [windows, frames in a window]

        pose = standardised[frames].mean(axis=1)
        path = np.hstack([standardised, turned(state, self._schema.state)])
        move = path[ends] - path[starts]
        later_move = path[ends + LAG_FRAMES] - path[starts + LAG_FRAMES]
        state_move = move[:, : len(self.continuous_state_dims)]
        products = state_move[:, :, None] * (pose @ self._pose_axes)[:, None]
        num_windows, num_dims, num_axes = products.shape
        return _Windows(
            pose=np.column_stack([np.ones(num_windows), pose]),
            moves=np.hstack([move, later_move - move]),
            jacobian_terms=products.reshape(num_windows, num_dims * num_axes),
            action=to_continuous(action, self._schema.action)[frames].mean(axis=1, dtype=np.float64),
        )


def _ridge(inputs: Floats, outputs: Floats) -> Floats:
    """Return the weights [inputs, outputs] of a ridge regression."""
    gram = inputs.T @ inputs
    penalty = np.diag(RIDGE_PENALTY * gram.diagonal() + EPSILON)
    return np.linalg.solve(gram + penalty, inputs.T @ outputs)


def _cv_error(by_episode: Sequence[_Windows], inputs: Callable[[_Windows], Floats]) -> Floats:
    """Return each action's summed squared error when each half of the episodes is predicted from the other half."""
    even = _concatenate(by_episode[::2])
    odd = _concatenate(by_episode[1::2]) if len(by_episode) > 1 else even
    errors = []
    for held_out, training in (even, odd), (odd, even):
        weights = _ridge(inputs(training), training.action)
        errors.append(inputs(held_out) @ weights - held_out.action)
    return np.asarray(np.square(np.concatenate(errors)).sum(axis=0))


def _concatenate(parts: Sequence[_Windows]) -> _Windows:
    return _Windows(
        pose=np.concatenate([part.pose for part in parts]),
        moves=np.concatenate([part.moves for part in parts]),
        jacobian_terms=np.concatenate([part.jacobian_terms for part in parts]),
        action=np.concatenate([part.action for part in parts]),
    )
