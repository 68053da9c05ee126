"""A stand-in for the real arm and its operator. The learner gets only its encoders, its cameras and their words."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import mujoco
import numpy as np
import torch

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.environment import Env
from twinstep.env.goals.agenda import AGENDA, FORBIDDEN
from twinstep.env.task import Task
from twinstep.env.terms.randomisers import Delay
from twinstep.env.terms.tabletop import progress
from twinstep.errors import require
from twinstep.evaluation.conditions import realistic
from twinstep.evaluation.rollout import with_success_checks
from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.policy import ChunkPolicy
from twinstep_deploy.policy import Array
from twinstep_sim2real.adapt.arm.layouts import Layout
from twinstep_sim2real.adapt.arm.rig import Rig

LAYING_SECONDS = 5.0
_PLACING_ERROR = 0.005
_PATIENCE_SECONDS = 1.0
_LEAST_HELP_SECONDS = 1.0
_MOST_HELP_SECONDS = 8.0
# Of the job's progress.
_NOTICEABLE = 0.02
_HANDS_BACK_AFTER = 0.15


@dataclass(frozen=True)
class Differences:
    """From the twin."""

    encoder_offsets: tuple[float, ...] = (0.14, 0.18, -0.14, 0.28, 0.0, 0.0)
    """Radians that each joint reads above its true angle."""
    wrist_camera_shift: tuple[float, ...] = (0.028, 0.018, 0.0)
    """In metres, in the gripper's frame."""
    front_camera_shift: tuple[float, ...] = (0.05, -0.05, 0.05)
    stiffness: float = 0.7
    """A factor on the servos' gains."""
    delay: float = 0.02

    def __post_init__(self) -> None:
        require(len(self.encoder_offsets) == 6, "encoder_offsets takes six numbers.")
        require(
            len(self.wrist_camera_shift) == len(self.front_camera_shift) == 3, "A shift takes three numbers."
        )
        require(self.stiffness > 0, "stiffness must be above 0.")

    def applied(self, task: Task) -> Task:
        spec = mujoco.MjSpec.from_string(task.robot.mjcf)
        for camera in spec.cameras:
            camera.pos += self.wrist_camera_shift if camera.name == "wrist" else self.front_camera_shift
        motors = {
            name: dataclasses.replace(x, kp=x.kp * self.stiffness) for name, x in task.robot.motors.items()
        }
        robot = dataclasses.replace(task.robot, mjcf=spec.to_xml(), motors=motors)
        events = task.events | {"delay": Delay((self.delay, self.delay))}
        return realistic(dataclasses.replace(task, robot=robot, events=events), task.control_dt)


class StandInArm:
    """The runtime's link, and its clock, which moves only while the runtime sleeps."""

    def __init__(self, task: Task, differences: Differences, policy: ChunkPolicy, seed: int) -> None:
        checked = with_success_checks(differences.applied(task))
        self.env = Env(checked, 1, sim="cpu", seed=seed, threads=1, auto_reset=False)
        self.offsets = np.array(differences.encoder_offsets, np.float32)
        self._names = policy.chunking.cameras
        self._worlds = Worlds(self.env, "cpu", self._names, policy.chunking.image_size)
        self._target = self.env.target.clone()
        self._now = 0.0

    def angles(self) -> Array:
        reading: Array = self.env.state.joint_pos[0].numpy() + self.offsets
        return reading

    def observe(self) -> tuple[Mapping[str, Image], Array]:
        return dict(zip(self._names, self._worlds.views().images[0].numpy(), strict=True)), self.angles()

    def send(self, target: Array) -> None:
        self._target = torch.tensor(target - self.offsets, dtype=torch.float32)[None]

    def close(self) -> None:
        pass

    def monotonic(self) -> float:
        return self._now

    def sleep(self, seconds: float, /) -> None:
        for _ in range(round(seconds / self.env.dt)):
            self.env.step_targets(self._target)
        self._now += seconds

    def lay_table(self, layout: Layout) -> None:
        env = self.env
        arm = self.env.scene.angles
        pose = env.sim.qpos[:, arm].clone()
        target = env.target.clone()
        env.reset(torch.ones(1, dtype=torch.bool))
        buffers = ("target_prop", "goal_prop", "instruction", "colours", AGENDA, FORBIDDEN, "start_places")
        asked = layout.start.keys() & {"qpos", *(f"buffer {name}" for name in buffers)}
        moment = (
            env.get_state() | {name: layout.start[name].clone() for name in asked} | {"buffer target": target}
        )
        moment["qpos"][:, arm] = pose
        for prop in env.task.physics.props:
            moment["qpos"][:, env.scene.prop_state(prop.name)][:, :2] += env.random.around_zero(
                2, reach=_PLACING_ERROR
            )
        env.set_state(moment)
        self._now += LAYING_SECONDS


class ScriptedOperator:
    """Takes over when the job stalls, as the task's planner, and hands back once it is further on than before."""

    def __init__(self, arm: StandInArm, helps: bool = True) -> None:
        teachers = arm.env.task.vision.teachers if arm.env.task.vision else {}
        require(
            "planner" in teachers, "A scripted operator needs the task to have a teacher named 'planner'."
        )
        self._arm = arm
        self._planner = teachers["planner"]
        self.helps = helps
        self._best = 0.0
        self._since = 0.0
        self._helping = False
        self._cheated = False

    def clear_arm(self) -> None:
        self._arm.env.sim.place(
            torch.ones(1, dtype=torch.bool), self._cleared(), torch.zeros_like(self._arm.env.sim.qvel)
        )

    def _cleared(self) -> torch.Tensor:
        """The state with every prop taken off the table."""
        env = self._arm.env
        qpos = env.sim.qpos.clone()
        for prop in env.task.physics.props:
            qpos[:, env.scene.prop_state(prop.name).start] -= 1
        return qpos

    def lay_table(self, layout: Layout) -> bool:
        self._arm.lay_table(layout)
        self._best = 0.0
        self._since = self._arm.monotonic()
        self._helping = False
        self._cheated = False
        return True

    def verdict(self) -> bool | None:
        env = self._arm.env
        self._cheated |= any([bool(screen.caught(env)) for screen in env.task.screens.values()])  # noqa: C419
        if env.episode_steps and env.endings["success"]:
            return not self._cheated
        return False if self._helping and self._arm.monotonic() - self._since > _MOST_HELP_SECONDS else None

    def correction(self, angles: Array, target: Array) -> Array | None:
        now = self._arm.monotonic()
        reached = float(progress(self._arm.env))
        if self._helping:
            if now - self._since >= _LEAST_HELP_SECONDS and reached > self._best + _HANDS_BACK_AFTER:
                self._best = reached
                self._since = now
                self._helping = False
        elif reached > self._best + _NOTICEABLE:
            self._best = reached
            self._since = now
        elif self.helps and now - self._since > _PATIENCE_SECONDS:
            self._since = now
            self._helping = True
        return self.drive() if self._helping else None

    def drive(self) -> Array:
        wanted: Array = self._planner(self._arm.env)[0].numpy() + self._arm.offsets
        return wanted


@contextlib.contextmanager
def open_stand_in(task: Task, differences: Differences, seed: int, policy: ChunkPolicy) -> Iterator[Rig]:
    arm = StandInArm(task, differences, policy, seed)
    yield Rig(arm, ScriptedOperator(arm), arm)
