"""How stairs and getting up are judged."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.task import Event, Task, TermEnv
from twinstep.env.terms.commands import VelocityCommand
from twinstep.env.terms.randomisers import Pushes
from twinstep.env.terms.rising import Fallen
from twinstep.env.terms.stairs import StairsCurriculum, Steering
from twinstep.errors import require
from twinstep.evaluation.evaluators import Evaluator, WalkEvaluator
from twinstep.evaluation.result import Figures
from twinstep.sim import Stairs

_UNSEEN_FALLS = 2**40
_SATURATED = 0.95
_STANDING_SECONDS = 2.0


@dataclass(frozen=True)
class StairsEvaluator(Evaluator):
    """Up a flight, over a landing and down again, steered straight. It has half as long again as that needs."""

    max_fall_rate: float = 0.1
    rise: float = 0.12
    tread: float = 0.3
    steps: int = 5
    speed: float = 0.5
    idling_fails = True

    def course(self, task: Task) -> Task:
        """The task with these stairs in every episode, and the robot before them."""
        stairs = Stairs(self.steps, self.rise, self.tread, width=8.0)
        physics = dataclasses.replace(task.physics, terrain=None, stairs=stairs)
        events = {
            name: x for name, x in task.events.items() if not isinstance(x, StairsCurriculum | Steering)
        }
        return dataclasses.replace(task, physics=physics, events=events)

    def prepare(self, task: Task, meta: dict[str, Any]) -> Task:
        require(0.1 <= self.speed <= 5, "The speed must lie between 0.1 and 5 m/s.")
        task = self.course(task)
        assert task.physics.stairs
        events = {name: x for name, x in task.events.items() if not isinstance(x, Pushes | VelocityCommand)}
        events["command"] = VelocityCommand((self.speed, self.speed), standing=0.0, unused_axis=0.0)
        events["steering"] = Steering(share=1.0, heading=(-0.1, 0.1), least_speed=0.0)
        events["approach"] = _Approach()
        seconds = 1.5 * 2 * task.physics.stairs.centre / self.speed
        return dataclasses.replace(task, events=events, episode_seconds=seconds)

    def showcase(self, task: Task, meta: dict[str, Any]) -> Task:
        return self.prepare(task, meta)

    def hardware_case(self, task: Task, meta: dict[str, Any]) -> tuple[Task, float]:
        return WalkEvaluator().hardware_case(task, meta)

    def record(self, env: Env) -> dict[str, Tensor]:
        return {"beyond": _beyond_stairs(env)}

    def figures(self, log: dict[str, Tensor], fell: Tensor, dt: float) -> Figures:
        crossed = ((log["beyond"] > 0.5) & log["running"]).any(0) & ~fell
        return super().figures(log, fell, dt) | {"success_rate": float(crossed.double().mean())}

    def minima(self, task: Task) -> dict[str, float]:
        return {"success_rate": 1 - self.max_fall_rate}


class _Approach(Event):
    """From different distances, so that the feet meet the first riser at any phase of the gait."""

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        env.start.qpos[:, env.scene.root[0].start] += env.random.around_zero(env.num_envs, reach=0.3)

    def finished(self, env: TermEnv) -> Tensor:
        return _beyond_stairs(env) > 1


def _beyond_stairs(env: TermEnv) -> Tensor:
    stairs = env.task.physics.stairs
    assert stairs
    return env.state.base_pos[:, 0] - stairs.centre - float(stairs.half_sizes[0, 0])


@dataclass(frozen=True)
class GetUpEvaluator(Evaluator):
    """From unseen falls. It must stand by the policy's duration, and stay up for two seconds."""

    min_success_rate: float = 0.9
    max_joint_speed: float = 15.0
    """For the median episode's fastest joint, in rad/s."""
    max_saturation: float = 0.15
    """The share of ticks with a motor at its limit. A weak wrist is there whenever its hand is pushed aside."""
    idling_fails = True

    def prepare(self, task: Task, meta: dict[str, Any]) -> Task:
        require("duration" in meta, "This policy has no duration, so it cannot be judged as getting up.")
        events = {name: x for name, x in task.events.items() if not isinstance(x, Pushes | Fallen)}
        events["start"] = Fallen(on_feet=0.0, seed=_UNSEEN_FALLS)
        seconds = meta["duration"] + _STANDING_SECONDS
        return dataclasses.replace(task, events=events, terminations={}, episode_seconds=seconds)

    def showcase(self, task: Task, meta: dict[str, Any]) -> Task:
        return self.prepare(task, meta)

    def record(self, env: Env) -> dict[str, Tensor]:
        state = env.state
        robot = env.task.robot
        limits = env.constant([motor.torque_limit for motor in robot.motors.values()])
        upright = state.projected_gravity_b[:, 2] < -0.9
        return {
            "standing": upright & (state.base_height > 0.85 * robot.standing_height),
            "joint_speed": state.joint_vel.abs().amax(1),
            "saturated": (state.joint_torque[:, : len(limits)].abs() > _SATURATED * limits).any(1),
        }

    def figures(self, log: dict[str, Tensor], fell: Tensor, dt: float) -> Figures:
        stood = log["standing"][-round(_STANDING_SECONDS / dt) :].all(0) & ~fell
        return {
            "success_rate": float(stood.double().mean()),
            "joint_speed": float(torch.median(log["joint_speed"].amax(0))),
            "saturation": float(log["saturated"].double().mean()),
        }

    def limits(self) -> dict[str, float]:
        return {"joint_speed": self.max_joint_speed, "saturation": self.max_saturation}

    def minima(self, task: Task) -> dict[str, float]:
        return {"success_rate": self.min_success_rate}
