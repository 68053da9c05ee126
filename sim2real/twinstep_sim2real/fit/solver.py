"""Robust Gauss-Newton steps on the parameters and on every window's start together.

A start concerns its own window alone. So one rollout probes it in all windows, and it is eliminated window
by window. A general solver would need a rollout for each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, optimize, stats

from twinstep.sim.dynamics import Dynamics
from twinstep_sim2real.fit.parameters import Parameters
from twinstep_sim2real.fit.recording import Array, Mask
from twinstep_sim2real.fit.replay import Replay

_OUTLIER = 2.5  # deviations, from which an error counts for less: a foot's early landing, a jaw on an object
_NUDGE = 0.02  # of a start's doubt, and large enough for single precision
_WALKING_NUDGE = 0.005
_SUSPECT = 1.5  # times the usual slope, from which a walking window is also probed the other way
_JUMP = 30.0  # times the usual slope: the probe has moved a footfall, and says nothing of the trend
_FLOOR = 1e-5  # of a deviation, for logs without noise
_LEAST_FIRMNESS = 0.1
_REUSES = 5
_WORTH_REUSING = 0.01
_SHARES = (1.0, 0.4, 0.1)  # of a step, tried in turn


class Trial:
    """A replay, with the best starts so far and the errors that they leave."""

    def __init__(self, replay: Replay, dynamics: Dynamics) -> None:
        self.replay = replay
        self.nudges = np.zeros_like(replay.doubt)
        self.errors = replay.errors(dynamics)
        self.weigh()

    def weigh(self) -> None:
        """Each channel by its own errors, and by how few of them are independent."""
        errors = self.errors
        total = self.replay.by_channel
        self._deviation = 1.25 * total(np.abs(errors)) / total(self.replay.counted).clip(min=1) + _FLOOR
        bounded = np.tanh(errors / (_OUTLIER * self._deviation))
        following = total(bounded[:, 1:] * bounded[:, :-1]) / (total(np.square(bounded)) + 1e-12)
        self._worth = (1 - following.clip(0, 0.99)) / (1 + following.clip(0, 0.99))
        if self.replay.base == "walking":  # a stumble, a shove or a wrong start spoils a whole window
            costs = self.costs(errors, 0 * self.nudges)
            self._worth = (
                self._worth * np.minimum(1, 2 * np.median(costs) / (costs + 1e-12))[:, None, None] ** 2
            )

    def costs(self, errors: Array, nudges: Array) -> Array:
        """Of each window, by Cauchy's loss."""
        losses = _OUTLIER**2 * np.log1p(np.square(errors / (_OUTLIER * self._deviation))) * self._worth
        costs: Array = losses.sum((1, 2)) + np.square(nudges).sum(1)
        return costs

    def weights(self) -> Array:
        trust = self._worth / (1 + np.square(self.errors / (_OUTLIER * self._deviation)))
        weights: Array = np.sqrt(trust) / self._deviation
        return weights

    def firmness(self) -> float:
        """The true curvature of Cauchy's loss, as a share of that which `weights` imply."""
        squares = np.square(self.errors / (_OUTLIER * self._deviation))
        trust = self._worth * self.replay.counted / (1 + squares)
        return max(float((trust * (1 - squares) / (1 + squares)).sum() / trust.sum()), _LEAST_FIRMNESS)

    def slope(
        self, moved: Callable[[float, Mask], Array], step: float, only: Mask, back: bool = True
    ) -> Array:
        """Of these windows' errors, which `moved` gives after a step.

        A step that moves a footfall makes them jump, which would pass for information. A step `back`
        seldom does so too, and the gentler slope counts.
        """
        slopes = (moved(step, only) - self.errors[only]) / step
        if self.replay.base != "walking" or not back:
            return slopes
        sizes = np.linalg.norm(slopes / self._deviation[only], axis=(1, 2))
        steep = np.flatnonzero(sizes > _SUSPECT * np.median(sizes))
        if len(steep):
            again = np.isin(np.arange(len(only)), np.flatnonzero(only)[steep])
            other = (self.errors[again] - moved(-step, again)) / step
            gentler = np.linalg.norm(other / self._deviation[again], axis=(1, 2)) < sizes[steep]
            slopes[steep[gentler]] = other[gentler]
        return slopes

    def start_slopes(self, dynamics: Dynamics) -> Array:
        """Windows × errors × loose coordinates that any one window has."""
        loose = self.replay.doubt > 0
        self._ranks = np.argsort(~loose, axis=1, kind="stable")[:, : loose.sum(1).max()]
        slopes = np.zeros((*self.errors.shape, self._ranks.shape[1]))
        size = _WALKING_NUDGE if self.replay.base == "walking" else _NUDGE

        def nudged(direction: Array, step: float, only: Mask) -> Array:
            return self.replay.errors(dynamics, self.nudges + step * direction, only)

        for rank, columns in enumerate(self._ranks.T):
            only = loose[np.arange(len(loose)), columns]
            slopes[only, ..., rank] = self.slope(partial(nudged, np.eye(loose.shape[1])[columns]), size, only)
        return slopes.reshape(len(loose), -1, self._ranks.shape[1])

    def linearise(self, dynamics: Dynamics, slopes: Array, fresh: bool = True) -> tuple[Array, Array]:
        """From the parameters' slopes: each window's curvature and gradient."""
        if fresh or self.replay.base == "walking":  # without contacts, a start's slopes change little
            self._start_slopes = self.start_slopes(dynamics)
        weights = self.weights().reshape(len(slopes), -1, 1)
        starts = self._start_slopes * weights
        slopes = slopes * weights
        if self.replay.base == "walking":
            sizes = np.linalg.norm(slopes, axis=1)
            slopes[(sizes > _JUMP * np.median(sizes, 0)).any(1)] = 0
        both = np.concatenate([slopes, self.errors.reshape(weights.shape) * weights], 2)
        coupling = starts.mT @ both
        coupling[..., -1] += np.take_along_axis(self.nudges, self._ranks, 1)
        self._response = np.linalg.solve(starts.mT @ starts + np.eye(starts.shape[2]), coupling)
        reduced = slopes.mT @ both - coupling[..., :-1].mT @ self._response
        return reduced[..., :-1], reduced[..., -1]

    def attempt(self, dynamics: Dynamics, step: Array, share: float) -> tuple[Array, Array]:
        """The errors and nudges after a share of a step. A window keeps its old start if that is better."""
        change = np.zeros_like(self.nudges)
        np.put_along_axis(change, self._ranks, -share * self._response @ np.r_[step, 1], 1)
        nudges = self.nudges + change
        errors = self.replay.errors(dynamics, nudges)
        if (worse := self.costs(errors, nudges) > self.costs(self.errors, self.nudges)).any():
            other = errors.copy()
            other[worse] = self.replay.errors(dynamics, self.nudges, worse)
            worse &= self.costs(other, self.nudges) < self.costs(errors, nudges)
            errors[worse] = other[worse]
            nudges[worse] = self.nudges[worse]
        return errors, nudges

    def settle(self, dynamics: Dynamics, rounds: int = 6) -> None:
        """Improve the starts alone."""
        for _ in range(rounds):
            self.linearise(dynamics, np.zeros((len(self.errors), self.errors[0].size, 0)))
            self.errors, self.nudges = self.attempt(dynamics, np.zeros(0), 1.0)
            self.weigh()

    def start_again(self, dynamics: Dynamics) -> None:
        """A start that made up for wrong parameters can be stuck behind a footfall, and hold them there."""
        fresh = Trial(self.replay, dynamics)
        fresh.settle(dynamics, 4)
        better = self.costs(fresh.errors, fresh.nudges) < self.costs(self.errors, self.nudges)
        self.errors[better] = fresh.errors[better]
        self.nudges[better] = fresh.nudges[better]
        self.weigh()


@dataclass
class Solver:
    parameters: Parameters
    trials: list[Trial]
    values: Array

    def improve(self, groups: list[list[int]]) -> float:
        """Some steps, in which each group moves as one. Returns the share of the cost that they saved.

        The parameters' slopes take most of the time, so they serve for as long as they help.
        """
        for trial in self.trials:
            if trial.replay.base == "walking" and len(groups) == len(self.values):
                trial.start_again(self.parameters.dynamics(self.values))
        slopes = [self._slopes(trial, groups) for trial in self.trials]
        left = 1.0
        for use in range(_REUSES):
            saving = self._step(groups, slopes, fresh=not use)
            left *= 1 - saving
            if saving < _WORTH_REUSING:
                break
        return 1 - left

    def _step(self, groups: list[list[int]], slopes: list[Array], fresh: bool) -> float:
        parameters = self.parameters
        basis = np.zeros((len(self.values), len(groups)))
        for column, group in enumerate(groups):
            basis[group, column] = 1
        dynamics = parameters.dynamics(self.values)
        parts = [x.linearise(dynamics, own, fresh) for x, own in zip(self.trials, slopes, strict=True)]
        self._curvatures = [curvatures for curvatures, _ in parts]
        self._prior = basis.T @ parameters.precision @ basis
        self._curvature = sum(each.sum(0) for each in self._curvatures) + self._prior
        self._gradients = np.vstack([gradients for _, gradients in parts])
        gradient = self._gradients.sum(0) + basis.T @ parameters.precision @ self._distance(self.values)
        step = self._bounded_step(gradient, groups)
        self._untaken = step
        before = self._cost(self.values, [(trial.errors, trial.nudges) for trial in self.trials])
        for share in _SHARES:
            values = (self.values + share * parameters.spread * (basis @ step)).clip(
                parameters.low, parameters.high
            )
            outcomes = [trial.attempt(parameters.dynamics(values), step, share) for trial in self.trials]
            if (after := self._cost(values, outcomes)) < before:
                self.values = values
                self._untaken = (1 - share) * step
                for trial, outcome in zip(self.trials, outcomes, strict=True):
                    trial.errors, trial.nudges = outcome
                    trial.weigh()
                return 1 - after / before
        return 0.0

    def half_widths(self) -> Array:
        """Of each group's 95% interval in the last step, by a jackknife over the windows.

        That allows for errors that a window's samples have in common, and for a window that pulls the fit
        towards itself. Where a few windows tell most, their scatter is itself uncertain, hence Student's t.
        Footfalls can stop the fit short of its optimum, so the step that it could not take counts too.
        """
        own = [each * trial.firmness() for each, trial in zip(self._curvatures, self.trials, strict=True)]
        curvature = sum(each.sum(0) for each in own) + self._prior
        inverse = np.linalg.inv(curvature)
        without = (curvature - one for each in own for one in each)
        shifts = np.array([np.linalg.solve(*pair) for pair in zip(without, self._gradients, strict=True)])
        variances = np.square(shifts).sum(0) + (inverse @ self._prior @ inverse).diagonal()
        variances = np.maximum(variances, inverse.diagonal())
        freedom = 3 * variances**2 / (np.sum(shifts**4, 0) + 1e-100) - 2  # Satterthwaite's
        quantiles = stats.t.ppf(0.975, freedom.clip(1, 1e6))
        return np.asarray(quantiles * np.sqrt(variances + self._untaken**2) * self.parameters.spread)

    def _slopes(self, trial: Trial, groups: list[list[int]]) -> Array:
        parameters = self.parameters
        slopes = np.zeros((len(groups), *trial.errors.shape))

        def moved(group: list[int], step: float, only: Mask) -> Array:
            values = self.values.copy()
            values[group] = np.maximum(values + step * parameters.spread, parameters.low)[group]
            return trial.replay.errors(parameters.dynamics(values), trial.nudges, only)

        for column, group in enumerate(groups):
            if (only := parameters.shown_by(group, trial.replay)).any():
                probes = [parameters.all[index].probe(self.values[index]) for index in group]
                size = min(probes / parameters.spread[group])
                behind = (self.values - size * parameters.spread)[group]
                room = ((parameters.low[group] <= behind) & (behind <= parameters.high[group])).all()
                slopes[column, only] = trial.slope(partial(moved, group), size, only, bool(room))
        return np.moveaxis(slopes.reshape(len(groups), len(trial.errors), -1), 0, 2)

    def _bounded_step(self, gradient: Array, groups: list[list[int]]) -> Array:
        parameters = self.parameters
        down, up = ((end - self.values) / parameters.spread for end in (parameters.low, parameters.high))
        bounds = [max(down[group]) - 1e-9 for group in groups], [min(up[group]) for group in groups]
        root = linalg.cholesky(self._curvature)
        wanted = -linalg.solve_triangular(root, gradient, trans="T")
        step: Array = optimize.lsq_linear(root, wanted, bounds, "bvls").x
        return step

    def _distance(self, values: Array) -> Array:
        return np.asarray((values - self.parameters.nominal) / self.parameters.spread)

    def _cost(self, values: Array, outcomes: list[tuple[Array, Array]]) -> float:
        distance = self._distance(values)
        misfit = sum(trial.costs(*each).sum() for trial, each in zip(self.trials, outcomes, strict=True))
        return float(misfit + distance @ self.parameters.precision @ distance)
