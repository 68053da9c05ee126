"""What the robot is asked to do."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from twinstep.env.task import Event, Sensors, TermEnv
from twinstep.errors import require
from twinstep.randomness import Range


def velocity_command(env: TermEnv) -> Tensor:
    """Forward m/s, leftward m/s and yaw rad/s."""
    return env.buffer("command", 3)


def velocity(env: TermEnv) -> Tensor:
    """The base's true motion, laid out as the command."""
    return torch.cat([env.state.base_lin_vel_b[:, :2], env.state.base_ang_vel_b[:, 2:]], 1)


def recent_error(env: TermEnv) -> Tensor:
    """Velocity minus command, smoothed so that the sway of a gait does not count."""
    return env.buffer("recent_error", 3)


@dataclass(frozen=True)
class VelocityCommand(Event):
    forward: Range = (-1.0, 1.0)
    leftward: Range = (-0.5, 0.5)
    yaw: Range = (-1.0, 1.0)
    seconds: Range = (2.0, 8.0)
    """How long a command lasts."""
    standing: float = 0.15
    """Share of commands that are zero."""
    unused_axis: float = 0.25
    """Chance that an axis is zero: people mostly steer along one or two."""
    smoothing_seconds: float = 0.3

    def __post_init__(self) -> None:
        shares = (self.standing, self.unused_axis)
        require(0 <= min(shares) <= max(shares) <= 1, "standing and unused_axis must lie between 0 and 1.")
        require(min(self.smoothing_seconds, *self.seconds) > 0, "A command's durations must be above 0.")

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        recent_error(env).masked_fill_(mask[:, None], 0)
        self._draw(env, mask)

    def after_rewards(self, env: TermEnv) -> None:
        self.smooth_error(env)
        self._draw(env, env.buffer("command_seconds").sub_(env.dt) <= 0)

    def smooth_error(self, env: TermEnv) -> None:
        share = min(1, env.dt / self.smoothing_seconds)
        recent_error(env).lerp_(velocity(env) - velocity_command(env), share)

    def sense(self, env: TermEnv, sensors: Sensors) -> None:
        sensors["command"] = velocity_command(env).clone()

    def describe(self) -> dict[str, Any]:
        return {"command_ranges": [self.forward, self.leftward, self.yaw]}

    def _draw(self, env: TermEnv, mask: Tensor) -> None:
        low, high = map(env.constant, zip(self.forward, self.leftward, self.yaw, self.seconds, strict=True))
        draws = env.random.uniform(env.num_envs, 8)
        # One value in ten lies at an end of its range: a stick is often pushed all the way.
        values = low + (high - low) * (1.11 * draws[:, :4] - 0.055).clamp(0, 1)
        used = (draws[:, 4:7] >= self.unused_axis) & (draws[:, 7:] >= self.standing)
        command = velocity_command(env)
        seconds = env.buffer("command_seconds")
        torch.where(mask[:, None], values[:, :3] * used, command, out=command)
        torch.where(mask, values[:, 3], seconds, out=seconds)


@dataclass(frozen=True)
class SpeedCurriculum(VelocityCommand):
    """Each world's forward commands have a ceiling, which rises while it keeps up and sinks when it falls."""

    first_ceiling: float = 1.2
    growth: float = 0.5
    """M/s for each second within `tolerance` of a command near the ceiling."""
    tolerance: float = 0.4
    setback: float = 0.1
    flat_out: float = 0.3
    """The share of forward commands that are within `tolerance` of the ceiling, which takes most practice."""

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        env.buffer("speed_gain").sub_(self.setback * (mask & env.terminated)).clamp_(min=0)
        super().reset(env, mask)

    def after_rewards(self, env: TermEnv) -> None:
        near = velocity_command(env)[:, 0] > self._ceiling(env) - self.tolerance
        keeping_up = near & (recent_error(env)[:, 0].abs() < self.tolerance)
        most = max(0.0, self.forward[1] - self.first_ceiling)
        env.buffer("speed_gain").add_(self.growth * env.dt * keeping_up).clamp_(max=most)
        super().after_rewards(env)

    def curricula(self, env: TermEnv) -> list[Tensor]:
        return [env.buffer("speed_gain")]

    def statistics(self, env: TermEnv) -> dict[str, float]:
        return {"top_speed": float(self._ceiling(env).mean())}

    def _ceiling(self, env: TermEnv) -> Tensor:
        return env.buffer("speed_gain") + min(self.first_ceiling, self.forward[1])

    def _draw(self, env: TermEnv, mask: Tensor) -> None:
        super()._draw(env, mask)
        forward = velocity_command(env)[:, 0]
        ceiling = self._ceiling(env)
        draws = env.random.uniform(env.num_envs, 2)
        hurried = mask & (forward > 0) & (draws[:, 0] < self.flat_out)
        forward.copy_(torch.where(hurried, ceiling - self.tolerance * draws[:, 1], forward.minimum(ceiling)))
