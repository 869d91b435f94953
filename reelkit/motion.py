"""How actions follow from the state's motion, fitted on real episodes. It needs no model of the robot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reelkit.episode import Episode, Floats
from reelkit.schema import Schema, of_kind

WINDOW_SECONDS = 0.4  # actions are averaged over this, so that jitter in a predicted state does not count as motion
LAG = 2  # frames by which motion may trail its command
WELL_EXPLAINED = 0.7  # R2 on episodes left out of the fit


def _ridge(inputs: Floats, outputs: Floats) -> Floats:
    gram = inputs.T @ inputs
    return np.linalg.solve(gram + np.diag(1e-3 * gram.diagonal() + 1e-9), inputs.T @ outputs)


@dataclass(frozen=True)
class _Terms:
    """One row for each window of an episode."""

    pose: Floats  # 1, and where the state is
    moves: Floats  # how far it goes, now and a little later
    jacobian_terms: Floats  # moves times pose: a Jacobian that changes with the pose
    action: Floats

    def for_targets(self) -> Floats:
        return np.hstack([self.moves, self.pose])

    def for_steps(self) -> Floats:
        return np.hstack([self.moves, self.jacobian_terms])


class ActionStateRegression:
    def __init__(self, episodes: Sequence[Episode], schema: Schema) -> None:
        self.window = max(2, round(WINDOW_SECONDS * schema.fps))
        self.live = of_kind(schema.state, "continuous")
        episodes = episodes[:: max(1, len(episodes) // 300)]
        state = np.concatenate([episode.state[:, self.live] for episode in episodes]).astype(np.float64)
        self.centre, self.scale = state.mean(axis=0), state.std(axis=0) + 1e-9
        standard = (state - self.centre) / self.scale
        self.axes = np.linalg.eigh(standard.T @ standard)[1][:, -6:]

        terms = [self._terms(episode.state, episode.action) for episode in episodes]
        whole = _stacked(terms)
        halves = (_stacked(terms[::2]), _stacked(terms[1::2])) if len(terms) > 1 else (whole, whole)

        def cv_error(inputs: Callable[[_Terms], Floats]) -> Floats:
            """Each half of the episodes, as predicted from the other."""
            errors = [inputs(a) @ _ridge(inputs(b), b.action) - a.action for a, b in (halves, halves[::-1])]
            return np.asarray(np.square(np.concatenate(errors)).sum(axis=0))

        #: Which action dimensions say where to be, rather than how far to go.
        self.absolute: NDArray[np.bool_] = cv_error(lambda t: t.pose) < cv_error(_Terms.for_steps)
        #: [live state, action]: how an absolute action shifts when the state does.
        self.follows = _ridge(whole.pose, whole.action)[1:] / self.scale[:, None] * self.absolute
        self.zero = np.where(self.absolute, whole.action.sum(axis=0) / max(1, len(whole.action)), 0)
        self.weights = _ridge(whole.for_targets(), whole.action), _ridge(whole.for_steps(), whole.action)

        left = np.where(self.absolute, cv_error(_Terms.for_targets), cv_error(_Terms.for_steps))
        explained = left < (1 - WELL_EXPLAINED) * np.square(whole.action - self.zero).sum(axis=0)
        #: The action dimensions that the relation predicts well enough to judge others by.
        self.judged = [d for d in of_kind(schema.action, "continuous") if explained[d]]

    def compare(self, state: Floats, action: Floats) -> tuple[Floats, Floats]:
        """The actions given, and those the state's motion calls for: each [windows, judged], about their zero."""
        terms = self._terms(state, action)
        expected = np.where(self.absolute, terms.for_targets() @ self.weights[0], terms.for_steps() @ self.weights[1])
        return (terms.action - self.zero)[:, self.judged], (expected - self.zero)[:, self.judged]

    def commands_and_moves(self, state: Floats, action: Floats) -> tuple[Floats, Floats]:
        """Return each window's mean action, [windows, action], and the state's move, [windows, live]."""
        terms = self._terms(state, action)
        return terms.action, terms.moves[:, : len(self.live)] * self.scale

    def _terms(self, state: Floats, action: Floats) -> _Terms:
        z, span = (state[:, self.live] - self.centre) / self.scale, np.arange(self.window)
        starts = np.arange(0, len(z) - self.window - LAG, self.window // 2)
        pose = z[starts[:, None] + span].mean(axis=1)
        now, later = (z[starts + self.window + lag] - z[starts + lag] for lag in (0, LAG))
        jacobian_terms = now[:, :, None] * (pose @ self.axes)[:, None]
        return _Terms(
            pose=np.column_stack([np.ones(len(pose)), pose]),
            moves=np.hstack([now, later - now]),
            jacobian_terms=jacobian_terms.reshape(len(pose), jacobian_terms.shape[1] * jacobian_terms.shape[2]),
            action=action[starts[:, None] + span].mean(axis=1, dtype=np.float64),
        )


def _stacked(terms: Sequence[_Terms]) -> _Terms:
    return _Terms(*(np.concatenate(parts) for parts in zip(*(vars(one).values() for one in terms), strict=True)))
