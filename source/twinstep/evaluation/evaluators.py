"""How a policy file is judged before it goes on a robot."""

import dataclasses
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.goals.layout import Layout
from twinstep.env.task import SUCCESS, Event, Sensors, Task, TermEnv
from twinstep.env.terms.arrangement import SPLITS, ObjectPlacement, worded
from twinstep.env.terms.commands import VelocityCommand, velocity, velocity_command
from twinstep.env.terms.randomisers import Pushes
from twinstep.env.terms.tracking import FollowClip, errors
from twinstep.errors import require, unknown
from twinstep.evaluation.result import Figures
from twinstep.sim import Terrain
from twinstep_deploy.arm.sentences import check_instruction

_UNSEEN_TERRAIN = 2**40
_STANDING_SECONDS = 3.0
_REPORTED_SPEED = 0.5


@dataclass(frozen=True)
class Evaluator:
    """Counts falls, and successes if the task has a test of them. Subclasses measure more."""

    max_fall_rate: float = 0.05
    min_success_rate: float = field(default=0.8, kw_only=True)
    idling_fails: ClassVar[bool] = False
    """Whether a policy that does nothing is sure to fail. If not, one is tried before a pass is given."""

    def prepare(self, task: Task, meta: dict[str, Any]) -> Task:
        """The task as it is judged, given the policy file's metadata."""
        return task

    def cases(self, task: Task, meta: dict[str, Any]) -> dict[str, Task]:
        """By name. The first decides the verdict."""
        return {"all": self.prepare(task, meta)}

    def showcase(self, task: Task, meta: dict[str, Any]) -> Task:
        """The task as it is filmed."""
        return dataclasses.replace(task, episode_seconds=min(task.episode_seconds, 10.0))

    def hardware_case(self, task: Task, meta: dict[str, Any]) -> tuple[Task, float]:
        """The task in which the demands on the hardware are measured, and from which second on."""
        return self.showcase(task, meta), 0.0

    def record(self, env: Env) -> dict[str, Tensor]:
        """What to log at each tick, worlds first."""
        return {}

    def figures(self, log: dict[str, Tensor], fell: Tensor, dt: float) -> Figures:
        """The metrics. The log is time first, and its entry "running" is false once an episode has ended."""
        return {"fall_rate": float(fell.double().mean())}

    def limits(self) -> dict[str, float]:
        """The most that each metric may be."""
        return {"fall_rate": self.max_fall_rate}

    def minima(self, task: Task) -> dict[str, float]:
        return {"success_rate": self.min_success_rate} if SUCCESS in task.endings else {}


def evaluator_of(task: Task) -> Evaluator:
    evaluator = task.exam or (TabletopEvaluator() if task.vision else Evaluator())
    require(isinstance(evaluator, Evaluator), "A task's exam must be an Evaluator.")
    assert isinstance(evaluator, Evaluator)
    return evaluator


@dataclass(frozen=True)
class WalkEvaluator(Evaluator):
    """One command an episode: 2 s to settle, 6 s measured, 5 s of pushes, then 3 s to stand."""

    max_speed_error: float = 0.2
    max_turn_error: float = 0.2
    max_jitter: float = 0.05
    push_speed: float = 0.5
    max_standing_lift: float = field(default=0.01, kw_only=True)
    idling_fails = True

    def prepare(self, task: Task, meta: dict[str, Any]) -> Task:
        require(
            "command_ranges" in meta,
            "This policy takes no velocity command, so it cannot be judged as a walker.",
        )
        forward, leftward, yaw = map(tuple, meta["command_ranges"])
        command = VelocityCommand(forward, leftward, yaw, seconds=(99.0, 99.0), standing=0.1)
        pushes = Pushes(speed=(self.push_speed, self.push_speed), seconds=(1.5, 2.5))
        script = _Script(pushes, pushes_from=8.0, stand_from=13.0)
        return _with_events(task, 13.0 + _STANDING_SECONDS, {"command": command, "script": script})

    def showcase(self, task: Task, meta: dict[str, Any]) -> Task:
        forward, leftward, yaw = (0.8 * high for _, high in meta.get("command_ranges", [(0, 0)] * 3))
        tour = ((forward, 0.0, 0.0), (forward / 2, 0.0, yaw), (0.0, leftward, 0.0), (0.0, 0.0, 0.0))
        return _with_events(task, 10.0, {"command": _Tour(tour, seconds_each=2.5)})

    def hardware_case(self, task: Task, meta: dict[str, Any]) -> tuple[Task, float]:
        """Straight ahead on a flat floor, with nothing randomised: 3 s to settle, and 6 s measured."""
        forward = min(_REPORTED_SPEED, meta["command_ranges"][0][1])
        events: dict[str, Event] = {"command": _Tour(((forward, 0.0, 0.0),), seconds_each=9.0)}
        flat = dataclasses.replace(task.physics, terrain=None, stairs=None)
        return dataclasses.replace(task, physics=flat, events=events, episode_seconds=9.0), 3.0

    def record(self, env: Env) -> dict[str, Tensor]:
        return {
            "error": velocity(env) - velocity_command(env),
            "target": env.target.clone(),
            "ankles": env.state.foot_pos[..., 2]
            if env.task.robot.roles.feet
            else env.state.base_pos[:, 2:].clone(),
        }

    def figures(self, log: dict[str, Tensor], fell: Tensor, dt: float) -> Figures:
        figures = super().figures(log, fell, dt)
        if fell.all():
            return figures | dict.fromkeys(("speed_error", "turn_error", "jitter", "standing_lift"))
        rate = round(1 / dt)
        measured = slice(2 * rate, 8 * rate)
        error = log["error"][measured, ~fell].unflatten(0, (6, rate)).mean(1)  # one-second means
        last_second = log["ankles"][-rate:, ~fell]
        lift = (last_second.amax(0) - last_second.amin(0)).amax(1)
        return figures | {
            "speed_error": float(error[..., :2].norm(dim=-1).mean()),
            "turn_error": float(error[..., 2].abs().mean()),
            "jitter": jitter(log["target"][measured, ~fell], log["running"][measured, ~fell]),
            "standing_lift": float(lift.mean()),
        }

    def limits(self) -> dict[str, float]:
        own = {
            "speed_error": self.max_speed_error,
            "turn_error": self.max_turn_error,
            "jitter": self.max_jitter,
            "standing_lift": self.max_standing_lift,
        }
        return super().limits() | own


@dataclass(frozen=True)
class RoughEvaluator(WalkEvaluator):
    """Twenty seconds on unseen bumps, with a new command after ten and a push every 5 to 10. Then 3 s to stand."""

    max_fall_rate: float = 0.1
    max_speed_error: float = 0.3
    max_turn_error: float = 0.3
    max_jitter: float = 0.06
    push_speed: float = 1.0
    bump_height: float = 0.05

    def prepare(self, task: Task, meta: dict[str, Any]) -> Task:
        command = super().prepare(task, meta).events["command"]
        assert isinstance(command, VelocityCommand)
        pushes = Pushes(speed=(self.push_speed, self.push_speed), seconds=(5.0, 10.0))
        events = {
            "command": dataclasses.replace(command, seconds=(10.0, 10.0)),
            "script": _Script(pushes, pushes_from=0.0, stand_from=20.0),
        }
        return _with_events(self._on_bumps(task, margin=26.0), 20.0 + _STANDING_SECONDS, events)

    def showcase(self, task: Task, meta: dict[str, Any]) -> Task:
        return super().showcase(self._on_bumps(task, margin=4.0), meta)

    def _on_bumps(self, task: Task, margin: float) -> Task:
        terrain = Terrain(("noise",), 1, margin=margin, bump_height=self.bump_height, seed=_UNSEEN_TERRAIN)
        return dataclasses.replace(task, physics=dataclasses.replace(task.physics, terrain=terrain))


@dataclass(frozen=True)
class TrackEvaluator(Evaluator):
    """Each episode plays a clip from its first frame, and succeeds if it reaches the last."""

    max_fall_rate: float = 0.1
    max_body_error: float = 0.05
    max_drift: float = 0.5
    max_jitter: float = 0.05
    strength: float = 0.5
    """Of start noise and pushes. 1 is mjlab's."""
    idling_fails = True

    def prepare(self, task: Task, meta: dict[str, Any]) -> Task:
        events = {name: event for name, event in task.events.items() if not isinstance(event, FollowClip)}
        clip = FollowClip(adaptive=0.0, from_first_frame=1.0, strength=self.strength)
        longest = max(motion.duration for motion in task.motions) + 1
        return dataclasses.replace(task, events={"clip": clip} | events, episode_seconds=longest)

    def showcase(self, task: Task, meta: dict[str, Any]) -> Task:
        calm = dataclasses.replace(self, strength=0.0).prepare(task, meta)
        return dataclasses.replace(calm, episode_seconds=min(calm.episode_seconds - 1, 30.0))

    def record(self, env: Env) -> dict[str, Tensor]:
        error = errors(env)
        return {
            "body_error": error.body_offsets.norm(dim=2).mean(1),
            "drift": error.anchor_offset[:, :2].norm(dim=1),
            "target": env.target.clone(),
        }

    def figures(self, log: dict[str, Tensor], fell: Tensor, dt: float) -> Figures:
        figures = super().figures(log, fell, dt) | {"success_rate": float((~fell).double().mean())}
        running = log["running"] & ~fell
        if not running[3:].any():
            return figures | dict.fromkeys(("body_error", "drift", "jitter"))
        return figures | {
            "body_error": float(log["body_error"][running].mean()),
            "drift": float(log["drift"].gather(0, log["running"].sum(0)[None] - 1)[0, ~fell].mean()),
            "jitter": jitter(log["target"][1:], running[1:]),  # the first entry is the start, not a target
        }

    def limits(self) -> dict[str, float]:
        own = {"body_error": self.max_body_error, "drift": self.max_drift, "jitter": self.max_jitter}
        return super().limits() | own


@dataclass(frozen=True)
class TabletopEvaluator(Evaluator):
    """Counts successes. Each split has tables of its own."""

    min_success_rate: float = 0.8
    """On the first split."""
    splits: str = ",".join(SPLITS)
    name_another: bool = False
    """Ask for a different object, on the same tables."""
    blank: bool = False
    """Show the policy black images."""
    instruction: str = ""
    """A wording of the user's own, with {object} and {goal}."""
    idling_fails = True

    def __post_init__(self) -> None:
        if self.instruction:
            check_instruction(self.instruction)
        for name in set(re.findall(r"{(\w*)}", self.instruction)) - {"object", "goal"}:
            raise unknown("placeholder in the instruction:", name, ("object", "goal"))

    def cases(self, task: Task, meta: dict[str, Any]) -> dict[str, Task]:
        usual = self.splits == TabletopEvaluator.splits
        if self.instruction:
            task = _reworded(task, self.instruction)
        if not any(isinstance(event, ObjectPlacement) for event in task.events.values()):
            plain = (usual or self.splits == SPLITS[0]) and not self.name_another
            require(
                plain,
                "This task has one table and one sentence. Leave out --exam.splits and --exam.name-another.",
            )
            return {SPLITS[0]: task}
        splits = SPLITS[:1] if usual and self.instruction else self.splits.split(",")
        return {split: self.on_split(task, split) for split in splits}

    def limits(self) -> dict[str, float]:
        return {}

    def on_split(self, task: Task, split: str) -> Task:
        events = {
            name: dataclasses.replace(event, split=split, name_another=self.name_another)
            for name, event in task.events.items()
            if isinstance(event, ObjectPlacement)
        }
        return dataclasses.replace(task, events=task.events | events)


def _reworded(task: Task, phrasing: str) -> Task:
    assert task.vision
    events = dict(task.events)
    said = (phrasing,) * len(task.vision.instructions)
    for name, event in events.items():
        if isinstance(event, ObjectPlacement):
            catalogue = dataclasses.replace(event.catalogue, phrasings=(phrasing,), unseen_phrasings=())
            events[name] = dataclasses.replace(event, catalogue=catalogue)
            said = catalogue.sentences
        elif isinstance(event, Layout):
            goal = event.plan.file.goals[0]
            said = (worded(phrasing, goal.object, goal.target or goal.object),)
    return dataclasses.replace(
        task, events=events, vision=dataclasses.replace(task.vision, instructions=said)
    )


def jitter(targets: Tensor, running: Tensor) -> float:
    """RMS second difference in time of the twelve busiest joint targets, in radians."""
    return float(targets.diff(n=2, dim=0)[running[2:]].square().mean(0).sort().values[-12:].mean().sqrt())


def _with_events(task: Task, seconds: float, events: dict[str, Event]) -> Task:
    kept = {name: e for name, e in task.events.items() if not isinstance(e, Pushes | VelocityCommand)}
    return dataclasses.replace(task, events=kept | events, episode_seconds=seconds)


@dataclass(frozen=True)
class _Script(Event):
    pushes: Pushes
    pushes_from: float
    stand_from: float

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        if not self.pushes_from:  # otherwise the first push comes as they begin
            self.pushes.reset(env, mask)

    def before_physics(self, env: TermEnv) -> None:
        if self.pushes_from <= _clock(env) < self.stand_from:
            self.pushes.before_physics(env)

    def after_rewards(self, env: TermEnv) -> None:
        if _clock(env) >= self.stand_from:
            velocity_command(env).zero_()


@dataclass(frozen=True)
class _Tour(Event):
    commands: tuple[tuple[float, float, float], ...]
    seconds_each: float

    def sense(self, env: TermEnv, sensors: Sensors) -> None:
        stage = min(int(_clock(env) / self.seconds_each), len(self.commands) - 1)
        sensors["command"] = velocity_command(env).copy_(torch.tensor(self.commands[stage])).clone()


def _clock(env: TermEnv) -> float:
    """All of an evaluation's episodes begin together."""
    return float(env.episode_steps.max()) * env.dt
