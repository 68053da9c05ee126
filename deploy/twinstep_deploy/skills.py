"""What the robot can be told to do: a walking policy, one clip of a tracking policy, a rise, or a sweep."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.hardware import read_hardware
from twinstep_deploy.link import RobotState, Vector
from twinstep_deploy.policy import PolicyFile
from twinstep_deploy.posture import why_not_near

MAX_AMPLITUDE = 0.3
MAX_RISE_SECONDS = 60.0  # nothing limits the tilt for this long
# Far beyond any legged robot's servos: a figure over these is in degrees, or in thousandths.
_PLAUSIBLE = {"kp": 5000, "kd": 200, "range": 4 * math.pi, "torque_limit": 2000}


class Skill:
    """A policy file's gains and limits, in the order of `joints`, and a source of targets."""

    def __init__(self, policy: PolicyFile, joints: Sequence[str], name: str) -> None:
        self.policy = policy
        self.joints = tuple(joints)
        self.name = name
        self.dt = policy.control_dt
        by_name = {joint.name: joint for joint in policy.joints}
        self.hardware = read_hardware(policy.meta.get("hardware"), joints, policy.path)
        rows = [(j.kp, j.kd, j.default, *j.range, j.torque_limit) for j in map(by_name.__getitem__, joints)]
        self.kp, self.kd, self.pose, self.low, self.high, self.torque_limit = np.array(rows).T.copy()
        self.speed_limit = np.array([self.hardware.speed_limit(name) for name in joints])
        _require_plausible(policy)
        self.command_ranges = np.zeros((3, 2))
        self.duration = math.inf
        self._ticks = 0

    @property
    def finished(self) -> bool:
        return self._ticks * self.dt >= self.duration

    def begin(self) -> None:
        self._ticks = 0

    def act(self, reading: RobotState, velocity: Vector) -> Vector:
        self._ticks += 1
        return self._target(reading, velocity)

    def _target(self, reading: RobotState, velocity: Vector) -> Vector:
        raise NotImplementedError


class Network(Skill):
    """Runs the file's graph. A walking policy never finishes; a clip does."""

    def __init__(self, policy: PolicyFile, joints: Sequence[str], clip: int | None = None) -> None:
        super().__init__(policy, joints, policy.path.stem)
        theirs = [joint.name for joint in policy.joints]
        self._to_file = np.array([self.joints.index(name) for name in theirs])
        self._from_file = np.argsort(self._to_file)
        self._state = policy.start()
        self._clip = np.array([clip or 0])
        sizes = {"joint_pos": len(joints), "joint_vel": len(joints), "imu_quat": 4, "imu_gyro": 3}
        sizes |= {"command": 3} if clip is None else {"clip": 1}
        for name, size in policy.inputs.items():
            if sizes.get(name) != size:
                raise TwinstepError(
                    f"Refusing to arm: {policy.path} reads {name[:80]!r} ({size} values), which the robot "
                    f"cannot give. Train a policy that reads only {', '.join(sizes)}."
                )
        if clip is not None:
            self._read_clip(_clips(policy)[clip])
        elif "command" in policy.inputs:
            self.command_ranges = np.array(policy.meta["command_ranges"], float)

    def _read_clip(self, clip: Mapping[str, Any]) -> None:
        try:
            self.duration = float(clip["duration"])
            self.pose = np.array([float(clip["start_pose"][name]) for name in self.joints])
            if "clip" in self.policy.inputs:
                self.name += f":{clip['name']}"
        except (KeyError, TypeError, ValueError, OverflowError):
            self.duration = math.nan
        if not (0 < self.duration < math.inf and np.isfinite(self.pose).all()):
            raise TwinstepError(f"{self.policy.path} lacks a clip's duration or start pose. Export it again.")

    def begin(self) -> None:
        super().begin()
        self._state = self.policy.start()

    def _target(self, reading: RobotState, velocity: Vector) -> Vector:
        sensors = {
            "joint_pos": reading.joint_pos[self._to_file],
            "joint_vel": reading.joint_vel[self._to_file],
            "imu_quat": reading.imu_quat,
            "imu_gyro": reading.imu_gyro,
            "command": velocity,
            "clip": self._clip,
        }
        target, self._state = self.policy({name: row[None] for name, row in sensors.items()}, self._state)
        if not np.isfinite(self._state).all():  # the graph's own limits could hide it in the targets
            return np.full(len(self.joints), np.nan)
        return np.asarray(target[0, self._from_file], float)


class Rise(Network):
    """A get-up policy. It starts from any pose on the floor, and stands in its own by its `duration`."""

    def __init__(self, policy: PolicyFile, joints: Sequence[str]) -> None:
        super().__init__(policy, joints)
        duration = policy.meta.get("duration", 0)
        if type(duration) not in (int, float) or not 0 < duration <= MAX_RISE_SECONDS:
            raise TwinstepError(
                f"{policy.path} lacks a duration of up to {MAX_RISE_SECONDS:g} s. Export it again."
            )
        self.duration = float(duration)


@dataclass(frozen=True)
class Excitation:
    """A sweep of one joint after another around the default pose, for a robot that hangs free."""

    amplitude: float = 0.1
    """Radians. It shrinks where the joint's range or a quarter of its torque limit would be passed."""
    seconds: float = 4.0
    """For each joint."""
    joints: tuple[str, ...] = ()
    """All, if empty."""


class Sweep(Skill):
    FREQUENCIES = (0.3, 3.0)  # Hz, at the start and end of each joint's turn

    def __init__(self, policy: PolicyFile, plan: Excitation) -> None:
        super().__init__(policy, [joint.name for joint in policy.joints], "excitation")
        if not (0 < plan.amplitude <= MAX_AMPLITUDE and 1 <= plan.seconds <= 60):
            raise TwinstepError(
                f"An excitation takes up to {MAX_AMPLITUDE} rad, and 1 to 60 s for each joint."
            )
        if unknown := [name for name in plan.joints if name not in self.joints]:
            raise TwinstepError(f"Unknown joint {unknown[0][:80]!r}. Choose from: {', '.join(self.joints)}.")
        self._turns = [self.joints.index(name) for name in plan.joints or self.joints]
        self._seconds = plan.seconds
        self.duration = plan.seconds * len(self._turns)
        room = [self.high - self.pose, self.pose - self.low, self.torque_limit / 4 / self.kp.clip(1e-9)]
        self._amplitude = np.min(room, axis=0).clip(0, plan.amplitude)

    def _target(self, reading: RobotState, velocity: Vector) -> Vector:
        turn, time = divmod(self._ticks * self.dt, self._seconds)
        target = np.array(self.pose)
        (first, last) = self.FREQUENCIES
        if turn < len(self._turns):
            joint = self._turns[int(turn)]
            share = time / self._seconds
            fade = min(1.0, 5 * share, 5 * (1 - share))
            cycles = time * (first + (last - first) * share / 2)
            target[joint] += self._amplitude[joint] * fade * math.sin(math.tau * cycles)
        return target


def load_skills(policies: Sequence[PolicyFile], excitation: Excitation | None) -> list[Skill]:
    """In the joint order of the first policy."""
    if not policies:
        raise TwinstepError("Name at least one policy file.")
    if excitation is not None:
        return [Sweep(policies[0], excitation)]
    joints = [joint.name for joint in policies[0].joints]
    skills: list[Skill] = []
    for policy in policies:
        kind = policy.meta["kind"]
        if kind not in ("walk", "track", "get-up"):
            raise TwinstepError(
                f"{policy.path} is not a walking or tracking policy, nor one for getting up. No other deploys."
            )
        if differing := sorted(set(joints) ^ {joint.name for joint in policy.joints}):
            raise TwinstepError(
                f"{policy.path} and {policies[0].path} are for different robots: see {differing[0]}."
            )
        if kind == "get-up":
            skills.append(Rise(policy, joints))
        else:
            clips = range(len(_clips(policy))) if kind == "track" else [None]
            skills += [Network(policy, joints, clip) for clip in clips]
    for skill in skills[1:]:
        if _wiring(skill) != _wiring(skills[0]):
            raise TwinstepError(
                f"{skill.policy.path} and {policies[0].path} differ in control period, transport or motor "
                "slots, so they cannot run together."
            )
    if len({skill.name for skill in skills}) < len(skills):
        raise TwinstepError("Two policies or clips have the same name. Rename one of the files.")
    _require_hand_over(skills)
    return skills


def _require_hand_over(skills: Sequence[Skill]) -> None:
    """Any of the walking policies may be the one that falls, so a rise must end in the pose of each."""
    rises = [skill for skill in skills if isinstance(skill, Rise)]
    if not rises:
        return
    rise, *others = rises
    path = rise.policy.path
    if others:
        raise TwinstepError(f"{path} and {others[0].policy.path} both get the robot up. Name only one.")
    walkers = [skill for skill in skills if skill.duration == math.inf]
    if not walkers:
        raise TwinstepError(f"{path} gets the robot up, and then needs a walking policy. Name one beside it.")
    for walker in walkers:
        if gap := why_not_near(rise.pose, walker.pose, rise.joints):
            raise TwinstepError(
                f"{path} cannot hand over to {walker.policy.path}: at its end, {gap}. "
                "Use policies with the same default pose."
            )


def _require_plausible(policy: PolicyFile) -> None:
    for joint in policy.joints:
        for key, most in _PLAUSIBLE.items():
            if np.abs(getattr(joint, key)).max() > most:
                raise TwinstepError(
                    f"{policy.path} gives {joint.name} a {key} of {getattr(joint, key)}, which is not in SI "
                    "units. Correct the robot's description, and export the policy again."
                )


def _wiring(skill: Skill) -> tuple[object, ...]:
    return skill.dt, skill.hardware.transport, skill.hardware.slots, skill.hardware.torque_mode_joints


def _clips(policy: PolicyFile) -> list[Any]:
    clips = policy.meta.get("clips")
    return clips if "clip" in policy.inputs and isinstance(clips, list) and clips else [policy.meta]
