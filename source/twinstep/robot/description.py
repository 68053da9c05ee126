"""What a robot's TOML file says, and what follows from its model."""

import base64
from dataclasses import dataclass, field, replace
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
_SCALAR_JOINTS = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
_JOINT_TRANSMISSIONS = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))


@dataclass(frozen=True)
class Motor:
    """A position servo on one joint, in place of any actuator that the model has there."""

    part: Part
    kp: float
    kd: float
    default: float
    torque_limit: float
    armature: float
    slot: int | None = None
    speed_limit: float | None = None
    """The speed at which it has no torque left to go faster. It can always brake."""
    full_torque_speed: float | None = None
    """From this speed the torque falls in a straight line. Nine tenths of the limit if not given."""


@dataclass(frozen=True)
class Roles:
    """Bodies that tasks ask for. Pairs are left, then right."""

    base: str
    torso: str
    feet: tuple[str, ...] = ()
    hands: tuple[str, ...] = ()
    fingers: tuple[str, ...] = ()
    """A gripper's are the body with the fixed finger, then the moving jaw."""


@dataclass(frozen=True)
class Robot:
    name: str
    mjcf: str = field(repr=False)
    sensors: tuple[Sensor, ...]
    roles: Roles
    motors: dict[str, Motor]
    """With none, the model's own actuators drive it."""
    mirror: dict[str, str] = field(default_factory=dict)
    """Each left joint's counterpart on the right. A joint that is not listed is its own."""
    hardware: dict[str, Any] = field(default_factory=dict)
    passive: tuple[str, ...] = ()
    """Joints that have no motor on purpose. They move freely, or as the model drives or couples them."""
    self_collision: bool = True
    """False for a model whose shapes were not drawn to touch each other."""
    assets: dict[str, str] = field(default_factory=dict, repr=False)
    """The files that the model names, in base 64."""

    @cached_property
    def derived(self) -> dict[object, Any]:
        """What terms have worked out from it, by their function, for all its environments to share."""
        return {}

    @cached_property
    def floats(self) -> bool:
        """Whether the base is on a free joint."""
        joint = self.model.body(self.roles.base).jntadr[0]
        return bool(joint >= 0 and self.model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE)

    def joints(self, *parts: Part) -> tuple[str, ...]:
        """All hinges and slides, those with motors first, or the motors of some parts in order of name.

        So a network built on parts does not depend on how a file happens to list its joints.
        """
        if not parts:
            return tuple(self.default_pose)
        return tuple(sorted(name for name, motor in self.motors.items() if motor.part in parts))

    @cached_property
    def default_pose(self) -> dict[str, float]:
        """By joint: its motor's default, or else where the model starts."""
        own = {joint.name: float(self._home.joint(joint.id).qpos[0]) for joint in scalar_joints(self.model)}
        servos = {name: motor.default for name, motor in self.motors.items()}
        return servos | {name: angle for name, angle in own.items() if name not in servos}

    @cached_property
    def default_ctrl(self) -> dict[str, float]:
        """By actuator: the motors, under their joints' names, and then the model's own."""
        controls = {name: motor.default for name, motor in self.motors.items()}
        for index in range(self.model.nu):
            if not self._is_replaced(index):
                name = self.model.actuator(index).name
                controls[name] = float(np.clip(self._home.ctrl[index], *self._own_range(index)))
        return controls

    @property
    def actuators(self) -> tuple[str, ...]:
        """All that a policy can drive."""
        return tuple(self.default_ctrl)

    @property
    def all_servos(self) -> bool:
        """Whether each joint has a motor and there is no other actuator, as the runtime needs."""
        return self.joints() == self.actuators == tuple(self.motors)

    def joint_range(self, joint: str) -> tuple[float, float]:
        entry = self.model.joint(joint)
        return (float(entry.range[0]), float(entry.range[1])) if entry.limited[0] else (-np.pi, np.pi)

    def rated_speed(self, motor: str) -> float | None:
        """In rad/s: the motor's own limit, or else what `[hardware]` allows it."""
        allowed = self.hardware.get("rated_speeds", {}).get(motor, self.hardware.get("max_joint_speed"))
        return self.motors[motor].speed_limit or allowed

    def with_speed_limits(self) -> "Robot":
        """A copy whose simulated motors run out of torque at their rated speeds."""
        motors = {name: replace(x, speed_limit=self.rated_speed(name)) for name, x in self.motors.items()}
        return replace(self, motors=motors)

    def ctrl_range(self, actuator: str) -> tuple[float, float]:
        if actuator in self.motors:
            return self.joint_range(actuator)
        return self._own_range(self.model.actuator(actuator).id)

    def _own_range(self, actuator: int) -> tuple[float, float]:
        low, high = self.model.actuator_ctrlrange[actuator].tolist()
        return (
            (low, high) if self.model.actuator_ctrllimited[actuator] else (-mujoco.mjMAXVAL, mujoco.mjMAXVAL)
        )

    def _is_replaced(self, actuator: int) -> bool:
        """Whether motors drive every joint that this actuator of the model does."""
        model = self.model
        transmission = int(model.actuator_trntype[actuator])
        target = model.actuator_trnid[actuator, 0]
        if transmission in _JOINT_TRANSMISSIONS:
            return model.joint(target).name in self.motors
        if transmission != mujoco.mjtTrn.mjTRN_TENDON:
            return False
        path = model.tendon_adr[target] + np.arange(model.tendon_num[target])
        fixed = (model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_JOINT).all()
        return bool(fixed) and all(model.joint(joint).name in self.motors for joint in model.wrap_objid[path])

    def axis(self, joint: str) -> Axis:
        """The nearest of the base's axes to the joint's own, in the default pose."""
        return AXES[int(np.abs(self.at_rest.joint(joint).xaxis).argmax())]

    def mirror_joint(self, joint: str) -> tuple[str, float]:
        """The joint that plays this one's part in a mirror, and the sign between their angles."""
        other = (self.mirror | {right: left for left, right in self.mirror.items()}).get(joint, joint)
        slides = self.model.joint(joint).type[0] == mujoco.mjtJoint.mjJNT_SLIDE
        reflected = self.at_rest.joint(joint).xaxis * ([1, -1, 1] if slides else [-1, 1, -1])
        return other, float(np.sign(reflected @ self.at_rest.joint(other).xaxis))

    def chain(self, body: str) -> list[str]:
        """The joints from the base out to this body."""
        return chain(self.model, self.model.body(body).id)

    def standing_position(self, body: str) -> NDArray[np.float64]:
        return np.array(self.standing.body(body).xpos)

    @cached_property
    def standing_height(self) -> float:
        return float(self.standing.body(self.roles.base).xpos[2])

    def spec(self) -> mujoco.MjSpec:
        """The model as written, for editing. Bodies, joints and actuators that had no name get one."""
        files = {name: base64.b64decode(content) for name, content in self.assets.items()}
        spec = mujoco.MjSpec.from_string(self.mjcf, assets=files or None)
        for kind, elements in (("body", spec.bodies), ("joint", spec.joints)):
            for index, element in enumerate(elements):
                element.name = element.name or f"{kind}_{index}"
        taken = {actuator.name for actuator in spec.actuators}
        for index, actuator in enumerate(spec.actuators):
            if not actuator.name:
                actuator.name = f"actuator_{index}" if actuator.target in taken else actuator.target
                taken.add(actuator.name)
        return spec

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The robot as written, without twinstep's motors or ground."""
        return self.spec().compile()

    @cached_property
    def _home(self) -> mujoco.MjData:
        """The model's first keyframe, or else its reference pose."""
        data = mujoco.MjData(self.model)
        if self.model.nkey:
            mujoco.mj_resetDataKeyframe(self.model, data, 0)
        return data

    @cached_property
    def at_rest(self) -> mujoco.MjData:
        """The default pose. A floating robot with feet faces along x, with its soles on z = 0."""
        model = self.model
        data = mujoco.MjData(model)
        data.qpos[:] = self._home.qpos
        for name, angle in self.default_pose.items():
            data.joint(name).qpos = angle
        if self.floats and self.roles.feet:
            base = data.joint(model.body(self.roles.base).jntadr[0])
            base.qpos = [0, 0, 0, 1, 0, 0, 0]
            mujoco.mj_kinematics(model, data)
            base.qpos[2] -= min(lowest_point(model, data, geom) for geom in self.soles())
        mujoco.mj_kinematics(model, data)
        return data

    @property
    def standing(self) -> mujoco.MjData:
        """`at_rest`, for what needs a floating base."""
        require(self.floats, f"{self.name} has a fixed base, and this needs a robot with legs.")
        return self.at_rest

    def role(self, name: str, count: int | None = None) -> tuple[str, ...]:
        """The bodies that have this role. It is an error if there are none, or not `count`."""
        bodies: tuple[str, ...] = getattr(self.roles, name)
        require(bodies, f"This needs {name}, and {self.name} has none. List them in [roles] of a TOML file.")
        require(
            count in (None, len(bodies)), f"This needs {count} {name}, and {self.name} has {len(bodies)}."
        )
        return bodies

    def soles(self) -> list[int]:
        model = self.model
        on_feet = np.isin(model.geom_bodyid, [model.body(foot).id for foot in self.roles.feet])
        return list(np.flatnonzero(on_feet & ((model.geom_contype | model.geom_conaffinity) > 0)))

    def check(self) -> None:
        """Raise unless the description and the model agree."""
        model = self.model
        roles = self.roles
        bodies = [model.body(index).name for index in range(1, model.nbody)]
        for body in (roles.base, roles.torso, *roles.feet, *roles.hands, *roles.fingers):
            if body not in bodies:
                raise unknown("body", body, bodies)
        require(model.body(roles.base).parentid[0] == 0, "roles.base must be a root body.")
        joints = [joint.name for joint in scalar_joints(model)]
        for joint in (*self.motors, *self.passive, *self.mirror, *self.mirror.values()):
            if joint not in joints:
                raise unknown("joint", joint, joints)
        require(model.nu == getattr(model, "nactuator", model.nu), "Each actuator must take one control.")
        own = [model.actuator(index).name for index in range(model.nu) if not self._is_replaced(index)]
        for name in self.motors.keys() & own:
            require(False, f"The model's actuator {name!r} has the name of another joint. Rename it.")
        require(self.actuators, "Nothing drives this robot. Add <actuator> to the model, or [motors].")
        paired = [*self.mirror, *self.mirror.values()]
        require(len(set(paired)) == len(paired), "A joint may appear only once in [mirror].")
        slots = [motor.slot for motor in self.motors.values() if motor.slot is not None]
        require(len(set(slots)) == len(slots), "Two motors share a slot. Give each its own.")
        forgotten = [joint for joint in joints if joint not in self.motors and joint not in self.passive]
        require(
            not (self.motors and forgotten),
            f"Add these joints to [motors]: {', '.join(forgotten)}. If they have no servo, list them as passive.",
        )
        soled = not roles.feet or self.soles()
        require(soled, "The feet have no colliding shapes. Give each foot some in the model.")
        for name, motor in self.motors.items():
            low, high = self.joint_range(name)
            require(low <= motor.default <= high, f"motors.{name}.default must lie within {low} to {high}.")
            require(min(motor.kp, motor.torque_limit) > 0, f"motors.{name}: kp and torque_limit must be > 0.")
            require(min(motor.kd, motor.armature) >= 0, f"motors.{name}: kd and armature must be >= 0.")
            if (motor.speed_limit, motor.full_torque_speed) != (None, None):
                falling = 0 <= (motor.full_torque_speed or 0) < (motor.speed_limit or 0)
                require(falling, f"motors.{name}: speed_limit must be above 0 and above full_torque_speed.")

    twin = mirror_joint  # its earlier name


def scalar_joints(model: mujoco.MjModel) -> list[Any]:
    """The model's hinges and slides."""
    return [model.joint(index) for index in np.flatnonzero(np.isin(model.jnt_type, _SCALAR_JOINTS))]


def chain(model: mujoco.MjModel, body: int) -> list[str]:
    joints: list[int] = []
    while body > 1:
        joints = [*np.flatnonzero(model.jnt_bodyid == body), *joints]
        body = model.body_parentid[body]
    return [model.joint(joint).name for joint in joints]


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """Height of a shape's lowest point: exact for spheres, capsules and boxes."""
    vertical = data.geom_xmat[geom, 6:]
    size = model.geom_size[geom]
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        reach = size[0]
    elif model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CAPSULE:
        reach = size[0] + size[1] * abs(vertical[2])
    else:
        reach = np.abs(vertical) @ model.geom_aabb[geom, 3:]
    return float(data.geom_xpos[geom, 2] - reach)
