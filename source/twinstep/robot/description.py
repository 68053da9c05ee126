"""What a robot's TOML file says, and what follows from its model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import mujoco
import numpy as np
from numpy.typing import NDArray

from twinstep.errors import require, unknown

Sensor = Literal["joint_pos", "joint_vel", "imu_quat", "imu_gyro", "height_scan"]
Part = Literal["leg", "waist", "arm", "head", "gripper"]
Axis = Literal["roll", "pitch", "yaw"]
AXES: tuple[Axis, ...] = ("roll", "pitch", "yaw")


@dataclass(frozen=True)
class Motor:
    part: Part
    kp: float
    kd: float
    default: float
    torque_limit: float
    armature: float
    slot: int | None = None


@dataclass(frozen=True)
class Roles:
    """Bodies that tasks ask for. Pairs are left, then right."""

    base: str
    torso: str
    feet: tuple[str, ...] = ()
    hands: tuple[str, ...] = ()
    fingers: tuple[str, ...] = ()
    """An arm's, in place of feet: the body with the fixed finger, then the moving jaw."""


@dataclass(frozen=True)
class Robot:
    name: str
    mjcf: str = field(repr=False)
    sensors: tuple[Sensor, ...]
    roles: Roles
    motors: dict[str, Motor]
    mirror: dict[str, str] = field(default_factory=dict)
    """Each left joint's twin on the right. A joint that is not listed is its own twin."""
    hardware: dict[str, Any] = field(default_factory=dict)

    @property
    def floats(self) -> bool:
        """A biped does. An arm is fixed to its table."""
        return not self.roles.fingers

    def joints(self, *parts: Part) -> tuple[str, ...]:
        """All joints in the order of the description, or those of some parts in order of name.

        So a network built on parts does not depend on how a file happens to list its joints.
        """
        if not parts:
            return tuple(self.motors)
        return tuple(sorted(name for name, motor in self.motors.items() if motor.part in parts))

    def joint_range(self, joint: str) -> tuple[float, float]:
        entry = self.model.joint(joint)
        return (float(entry.range[0]), float(entry.range[1])) if entry.limited[0] else (-np.pi, np.pi)

    def axis(self, joint: str) -> Axis:
        """The nearest of the base's axes to the joint's own, in the default pose."""
        return AXES[int(np.abs(self.standing.joint(joint).xaxis).argmax())]

    def twin(self, joint: str) -> tuple[str, float]:
        """The joint that plays this one's part in a mirror, and the sign between their angles."""
        other = (self.mirror | {right: left for left, right in self.mirror.items()}).get(joint, joint)
        reflected = self.standing.joint(joint).xaxis * [-1, 1, -1]
        return other, float(np.sign(reflected @ self.standing.joint(other).xaxis))

    def chain(self, body: str) -> list[str]:
        """The joints from the base out to this body."""
        return chain(self.model, self.model.body(body).id)

    def standing_position(self, body: str) -> NDArray[np.float64]:
        return np.array(self.standing.body(body).xpos)

    @cached_property
    def standing_height(self) -> float:
        return float(self.standing.qpos[2])

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The bare robot, without motors or ground."""
        return mujoco.MjModel.from_xml_string(self.mjcf)

    @cached_property
    def standing(self) -> mujoco.MjData:
        """The default pose, facing along x, with the soles on z = 0."""
        require(self.floats, f"{self.name} is an arm, and this needs a robot with legs.")
        data = mujoco.MjData(self.model)
        data.qpos[:7] = [0, 0, 0, 1, 0, 0, 0]
        for name, motor in self.motors.items():
            data.joint(name).qpos = motor.default
        mujoco.mj_kinematics(self.model, data)
        data.qpos[2] -= min(lowest_point(self.model, data, geom) for geom in self.soles())
        mujoco.mj_kinematics(self.model, data)
        return data

    def soles(self) -> list[int]:
        model = self.model
        on_feet = np.isin(model.geom_bodyid, [model.body(foot).id for foot in self.roles.feet])
        return list(np.flatnonzero(on_feet & ((model.geom_contype | model.geom_conaffinity) > 0)))

    def check(self) -> None:
        """Raise unless the description and the model agree."""
        model, kinds = self.model, mujoco.mjtJoint
        bodies = [model.body(index).name for index in range(1, model.nbody)]
        roles = self.roles
        require(
            (len(roles.feet), len(roles.fingers)) in ((2, 0), (0, 2)),
            "roles.feet must be a list of 2. An arm has roles.fingers, a list of 2, instead.",
        )
        for body in (roles.base, roles.torso, *roles.feet, *roles.hands, *roles.fingers):
            if body not in bodies:
                raise unknown("body", body, bodies)
        free = bool(model.njnt and model.jnt_type[0] == kinds.mjJNT_FREE)
        mount = "on a free joint" if self.floats else "with no joint"
        require(
            free == self.floats and bodies[0] == roles.base, f"roles.base must be the root body, {mount}."
        )
        require(
            (model.jnt_type[int(free) :] == kinds.mjJNT_HINGE).all(), "Every other joint must be a hinge."
        )
        hinges = [model.joint(index).name for index in range(free, model.njnt)]
        for joint in (*self.motors, *self.mirror, *self.mirror.values()):
            if joint not in hinges:
                raise unknown("joint", joint, hinges)
        missing = [joint for joint in hinges if joint not in self.motors]
        require(not missing, f"Add these joints to [motors]: {', '.join(missing)}.")
        paired = [*self.mirror, *self.mirror.values()]
        require(len(set(paired)) == len(paired), "A joint may appear only once in [mirror].")
        slots = [motor.slot for motor in self.motors.values() if motor.slot is not None]
        require(len(set(slots)) == len(slots), "Two motors share a slot. Give each its own.")
        soled = not self.floats or self.soles()
        require(soled, "The feet have no colliding shapes. Give each foot some in the model.")
        for name, motor in self.motors.items():
            low, high = self.joint_range(name)
            require(low <= motor.default <= high, f"motors.{name}.default must lie within {low} to {high}.")
            require(min(motor.kp, motor.torque_limit) > 0, f"motors.{name}: kp and torque_limit must be > 0.")
            require(min(motor.kd, motor.armature) >= 0, f"motors.{name}: kd and armature must be >= 0.")


def chain(model: mujoco.MjModel, body: int) -> list[str]:
    joints: list[int] = []
    while body > 1:
        joints = [*np.flatnonzero(model.jnt_bodyid == body), *joints]
        body = model.body_parentid[body]
    return [model.joint(joint).name for joint in joints]


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """Height of a shape's lowest point: exact for spheres, capsules and boxes."""
    vertical, size = data.geom_xmat[geom, 6:], model.geom_size[geom]
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        reach = size[0]
    elif model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CAPSULE:
        reach = size[0] + size[1] * abs(vertical[2])
    else:
        reach = np.abs(vertical) @ model.geom_aabb[geom, 3:]
    return float(data.geom_xpos[geom, 2] - reach)
