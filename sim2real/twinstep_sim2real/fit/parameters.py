"""The numbers that are fitted: where each starts, how far it may plausibly be, and what counts as known."""

from dataclasses import dataclass

import numpy as np

from twinstep.evaluation.conditions import JOINT_FRICTION
from twinstep.robot import Robot
from twinstep.sim.dynamics import Dynamics, JointDynamics, carrier
from twinstep_sim2real.fit.recording import Array, Mask
from twinstep_sim2real.fit.replay import Replay

LONGEST_DELAY = 0.4
PER_JOINT = ("gain", "armature", "friction", "damping", "offset")
_ALIKE = {"gain": 0.8, "armature": 0.5, "friction": 0.5, "damping": 0.5}
"""The correlation, before any data, between the same parameter of two joints."""
_KNOWN_WITHIN = 0.2
_PROBES = {"delay": 0.005, "offset": 0.015, "payload": 0.03, "damping": 0.05}
"""Of what is negligible, for the kinds that move the feet most. The others take a tenth."""


@dataclass(frozen=True)
class Parameter:
    kind: str
    nominal: float
    spread: float
    """Its standard deviation before any data."""
    bounds: tuple[float, float]
    negligible: float
    """A change too small to matter."""
    joints: tuple[str, ...] = ()
    """Those that share it."""

    @property
    def names(self) -> list[str]:
        return [f"{joint}.{self.kind}" for joint in self.joints] or [self.kind]

    def is_known(self, value: float, half_width: float) -> bool:
        return half_width <= max(_KNOWN_WITHIN * abs(value), self.negligible)

    def probe(self, value: float) -> float:
        """A step for finite differences: well above single precision's rounding, yet seldom moving a footfall."""
        step = _PROBES.get(self.kind, 0.1) * self.negligible
        return step if value + step <= self.bounds[1] else -step


class Parameters:
    """Those that these replays can tell something about."""

    def __init__(self, robot: Robot, replays: list[Replay]) -> None:
        self.robot = robot
        names = np.array(robot.joints())
        driven = np.any([w.driven & w.telling for each in replays for w in each.windows], 0)
        self.all = _of_body(robot) + [x for name in names[driven].tolist() for x in _of_joint(robot, name)]
        # Joints that only hold still are shaken by the others, which shows a gain for each part of the body.
        shaken = names[np.vstack([each.telling for each in replays]).any(0) & ~driven]
        for part in sorted({robot.motors[name].part for name in shaken}):
            held = tuple(name for name in robot.joints(part) if name not in names[driven])
            self.all.append(Parameter("gain", 1.0, 0.5, (0.02, 5.0), 0.005, held))
        self.nominal = np.array([each.nominal for each in self.all])
        self.spread = np.array([each.spread for each in self.all])
        self.low, self.high = np.array([each.bounds for each in self.all]).T
        kinds = np.array([each.kind for each in self.all])
        alike = (kinds[:, None] == kinds) * np.array([_ALIKE.get(kind, 0.0) for kind in kinds])
        np.fill_diagonal(alike, 1)
        self.precision = np.linalg.inv(alike)
        """Of the prior, in units of `spread`."""

    def dynamics(self, values: Array) -> Dynamics:
        whole: dict[str, float] = {}
        joints: dict[str, dict[str, float]] = {name: {} for name in self.robot.motors}
        for each, value in zip(self.all, values.tolist(), strict=True):
            for entries in [joints[name] for name in each.joints] or [whole]:
                entries[each.kind] = value
        shift = whole["com_shift.x"], whole["com_shift.y"], whole["com_shift.z"]
        own = {name: JointDynamics(**entries) for name, entries in joints.items()}
        return Dynamics(whole["delay"], whole["payload"], shift, own)

    def each_alone(self) -> list[list[int]]:
        return [[index] for index in range(len(self.all))]

    def by_kind(self) -> list[list[int]]:
        """Far fewer groups, which make a cheap first fit."""
        kinds = dict.fromkeys(each.kind for each in self.all if each.kind != "offset")
        return [[index for index, each in enumerate(self.all) if each.kind == kind] for kind in kinds]

    def shown_by(self, group: list[int], replay: Replay) -> Mask:
        """The windows that can show a change in these parameters."""
        members = [self.all[index] for index in group]
        if replay.base == "walking" or members[0].kind == "delay":
            return np.ones(len(replay.windows), bool)
        joints = [name for each in members for name in each.joints] or self.robot.chain(carrier(self.robot))
        shown: Mask = replay.telling[:, np.isin(self.robot.joints(), joints)].any(1)  # type: ignore[assignment]
        return shown


def _of_body(robot: Robot) -> list[Parameter]:
    total = float(robot.model.body_mass.sum())
    own = float(robot.model.body(carrier(robot)).mass[0])
    reach = 0.04 if robot.floats else 0.01
    return [
        Parameter("delay", 0.0, 0.2, (0.0, LONGEST_DELAY), 0.002),
        Parameter("payload", 0.0, 0.15 * total, (-0.8 * own, total), 0.02 * total),
        *(Parameter(f"com_shift.{axis}", 0.0, reach, (-0.2, 0.2), reach / 4) for axis in "xyz"),
    ]


def _of_joint(robot: Robot, name: str) -> list[Parameter]:
    motor = robot.motors[name]
    own = (name,)
    inertia = max(motor.armature, 1e-3)
    torque = motor.torque_limit
    drag = max(motor.kd, 0.01 * motor.kp)
    return [
        Parameter("gain", 1.0, 0.5, (0.02, 5.0), 0.005, own),
        Parameter("armature", inertia, 2 * inertia, (0.1 * inertia, 100 * inertia), 0.1 * inertia, own),
        Parameter("friction", JOINT_FRICTION, 0.2 + 0.01 * torque, (0, torque), 0.01 + 0.0005 * torque, own),
        Parameter("damping", 0.0, 0.3 * drag, (-5 * drag, 20 * drag), 0.05 * drag, own),
        Parameter("offset", 0.0, 0.02, (-0.5, 0.5), 0.005, own),
    ]
