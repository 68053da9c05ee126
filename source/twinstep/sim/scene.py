"""Builds the MuJoCo model that every backend simulates: a robot as written, with its motors and the ground."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np
from numpy.typing import NDArray

from twinstep.errors import TwinstepError, require, unknown
from twinstep.robot import Robot
from twinstep.robot.arm import Arm
from twinstep.robot.description import scalar_joints
from twinstep.robot.gripper import gripper_bodies
from twinstep.sim import sensors
from twinstep.sim.collisions import (
    COLLISIONS,
    GROUND,
    STEP,
    add_ground,
    add_stairs,
    is_solid,
    limit_collisions,
)
from twinstep.sim.dynamics import Dynamics
from twinstep.sim.props import Prop, add_prop, furnish
from twinstep.sim.struts import add_struts
from twinstep.sim.terrain import Stairs, Terrain

__all__ = ["GROUND", "Physics", "Scene"]
SERVO_TIME_STEP = 0.01
_CLEARANCE = 0.005


@dataclass(frozen=True)
class Physics:
    time_step: float = 0.0
    """In seconds. With 0, the model's own, or 0.01 for a robot whose description has motors."""
    welded: tuple[str, ...] = ()
    """Joints fixed at their default angle, which makes a step cheaper. The policy file holds them there."""
    joint_friction: float = 0.0
    """The least dry friction in each joint that has a motor, in N·m."""
    terrain: Terrain | None = None
    """If not given: the model's own floor, or a flat one under a floating base."""
    fragile: tuple[str, ...] = ()
    """Bodies whose contact with the ground is sensed."""
    props: tuple[Prop, ...] = ()
    """What lies on an arm's table, or is loose around a robot without a gripper."""
    gauged: bool = False
    """Whether it is sensed how deep the loose props sink into things."""
    dynamics: Dynamics | None = None
    """How the robot differs from its description, which still gives the commanded gains."""
    collisions: str = "model"
    """As the "model" has them; "ground", without self-collision; or only "feet", fingers and fragile bodies."""
    stairs: Stairs | None = None

    def __post_init__(self) -> None:
        sound = self.time_step == 0 or 1e-5 <= self.time_step <= 0.05
        require(sound, "time_step must lie between 0.00001 and 0.05 s.")
        require(self.joint_friction >= 0, "joint_friction cannot be negative.")
        require(not (self.stairs and self.terrain), "Stairs stand on a flat floor. Give them or a terrain.")
        if self.collisions not in COLLISIONS:
            raise unknown("kind of collisions", self.collisions, COLLISIONS)

    def settled(self, robot: Robot, control_dt: float) -> "Physics":
        """With a time step. One that was left open becomes the longest that the model allows and that fits."""
        if self.time_step:
            return self
        if robot.motors:
            return dataclasses.replace(self, time_step=SERVO_TIME_STEP)
        steps = max(1, math.ceil(control_dt / robot.model.opt.timestep - 1e-9))
        return dataclasses.replace(self, time_step=control_dt / steps)


@dataclass(frozen=True)
class Scene:
    robot: Robot
    physics: Physics

    @cached_property
    def model(self) -> mujoco.MjModel:
        try:
            return self.bare_spec().compile()
        except ValueError as error:
            reason = " ".join(str(error).split())
            raise TwinstepError(
                f"MuJoCo cannot build this task's physics for {self.robot.name}: {reason}"
            ) from error

    @cached_property
    def joints(self) -> tuple[str, ...]:
        """The robot's hinges and slides that are not welded, in the simulator's order."""
        names = (joint.name for joint in scalar_joints(self.robot.model))
        return tuple(name for name in names if name not in self.physics.welded)

    @cached_property
    def actuators(self) -> tuple[str, ...]:
        """In the order of the simulator's controls."""
        return tuple(self.model.actuator(index).name for index in range(self.model.nu))

    @cached_property
    def angles(self) -> slice | list[int]:
        """Where `joints` are in the simulator's positions."""
        return _as_slice([int(self.model.joint(name).qposadr[0]) for name in self.joints])

    @cached_property
    def speeds(self) -> slice | list[int]:
        return _as_slice([int(self.model.joint(name).dofadr[0]) for name in self.joints])

    def joint_columns(self, name: str) -> tuple[slice, slice]:
        """Where a joint of any type is in the simulator's positions, and in its velocities."""
        model = self.model
        index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name)
        require(name not in self.physics.welded, f"The joint {name!r} is welded in this task.")
        if index < 0:
            raise unknown("joint", name, (model.joint(each).name for each in range(model.njnt)))
        positions = [*model.jnt_qposadr.tolist(), model.nq]
        dofs = [*model.jnt_dofadr.tolist(), model.nv]
        return slice(*positions[index : index + 2]), slice(*dofs[index : index + 2])

    @cached_property
    def root(self) -> tuple[slice, slice]:
        """`joint_columns` of the base's free joint."""
        robot = self.robot
        require(robot.floats, f"{robot.name} has a fixed base, and this needs one on a free joint.")
        return self.joint_columns(robot.model.joint(robot.model.body(robot.roles.base).jntadr[0]).name)

    @cached_property
    def start_qpos(self) -> NDArray[np.float64]:
        """The default pose. A robot with feet is just above the floor."""
        robot = self.robot
        qpos: NDArray[np.float64] = self.model.qpos0.copy()
        for name in (robot.model.joint(index).name for index in range(robot.model.njnt)):
            if name not in self.physics.welded:
                qpos[self.joint_columns(name)[0]] = robot.at_rest.joint(name).qpos
        if robot.floats and robot.roles.feet:
            qpos[self.root[0].start + 2] += self.floor_height + _CLEARANCE
        return qpos

    @cached_property
    def _own_floor(self) -> int | None:
        """The model's own level plane, unless terrain or a table takes its place."""
        model = self.robot.model
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        level = self.robot.at_rest.geom_xmat[:, 8] > 0.999
        found = np.flatnonzero(planes & level & ((model.geom_contype | model.geom_conaffinity) > 0))
        return int(found[0]) if len(found) else None

    @property
    def _keeps_own_floor(self) -> bool:
        table = self.physics.props and self.robot.roles.fingers
        return self._own_floor is not None and not (self.physics.terrain or self.physics.stairs or table)

    @cached_property
    def ground(self) -> str | None:
        """The name of its shape. A fixed base has none, but for an arm's table."""
        if self._keeps_own_floor:
            return self.robot.model.geom(self._own_floor).name or GROUND
        needed = self.robot.floats or self.robot.roles.fingers or self.physics.terrain
        return GROUND if needed else None

    @cached_property
    def floor_height(self) -> float:
        return float(self.robot.at_rest.geom_xpos[self._own_floor, 2]) if self._keeps_own_floor else 0.0

    @cached_property
    def steps(self) -> slice:
        """Where the stairs are among the model's shapes."""
        stairs = self.physics.stairs
        require(stairs, "This needs stairs in the task's Physics.")
        assert stairs
        first = self.model.geom(f"{STEP}0").id
        return slice(first, first + stairs.steps)

    @property
    def self_collides(self) -> bool:
        return self.physics.collisions == "model" and self.robot.self_collision

    @cached_property
    def arm(self) -> Arm:
        return Arm(self.robot)

    def prop_state(self, name: str) -> slice:
        """Where a prop is in the simulator's positions."""
        body = self.model.body(name)
        first = int(self.model.jnt_qposadr[body.jntadr[0]])
        return slice(first, first + (7 if body.dofnum[0] == 6 else int(body.dofnum[0])))

    def body_index(self, name: str) -> int:
        """The body of `model` that is this one, or that it was welded into."""
        kind = mujoco.mjtObj.mjOBJ_BODY
        whole = self.robot.model
        while (index := mujoco.mj_name2id(self.model, kind, name)) < 0:
            if mujoco.mj_name2id(whole, kind, name) < 0:
                raise unknown("body", name, (whole.body(each).name for each in range(1, whole.nbody)))
            name = whole.body(whole.body(name).parentid[0]).name
        return int(index)

    @cached_property
    def sensed_bodies(self) -> tuple[int, ...]:
        """The body of `model` behind each column of the simulator's `contacts`."""
        return tuple(self.model.sensor_objid[sensors.sensors_of_kind(self.model, sensors.TOUCH)].tolist())

    def bare_spec(self) -> mujoco.MjSpec:
        """The scene as physics needs it: with contact sensors, and without what is only for the eye."""
        spec = self._plain_spec()
        # MuJoCo refuses to discard shapes from which it is told to take inertias.
        spec.compiler.discardvisual = (
            spec.compiler.inertiafromgeom != mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
        )
        if self.robot.motors:
            spec.compiler.fusestatic = True
        self._add_sensors(spec)
        return spec

    def spec(self) -> mujoco.MjSpec:
        """The scene with all its shapes, as pictures need it."""
        spec = self._plain_spec()
        if not self.robot.roles.fingers:  # an arm's cameras must see what they were trained on
            add_struts(spec, self.robot)
        return spec

    def _plain_spec(self) -> mujoco.MjSpec:
        robot = self.robot
        physics = self.physics
        spec = robot.spec()
        self._drop_replaced(spec)
        if physics.dynamics:
            physics.dynamics.reshape(spec, robot)
        for name in physics.welded:
            _weld(spec, name, robot.default_pose[name])
        for name in self.joints:
            if name in robot.motors:
                self._add_servo(spec, name)
        self._set_options(spec)
        self._set_contacts(spec)
        return spec

    def _drop_replaced(self, spec: mujoco.MjSpec) -> None:
        """The actuators that motors stand in for, the sensors of those and of welded joints, and keyframes."""
        own = set(self.robot.actuators) - set(self.robot.motors)
        replaced = [actuator for actuator in spec.actuators if actuator.name not in own]
        gone = {(int(mujoco.mjtObj.mjOBJ_ACTUATOR), actuator.name) for actuator in replaced}
        gone |= {(int(mujoco.mjtObj.mjOBJ_JOINT), name) for name in self.physics.welded}
        orphans = [sensor for sensor in spec.sensors if (int(sensor.objtype), sensor.objname) in gone]
        for element in [*orphans, *spec.keys, *replaced]:
            spec.delete(element)

    def _add_servo(self, spec: mujoco.MjSpec, name: str) -> None:
        motor = self.robot.motors[name]
        joint = spec.joint(name)
        own = (self.physics.dynamics or Dynamics()).joint(name)
        usual_friction = max(joint.frictionloss, self.physics.joint_friction)
        joint.armature = motor.armature if own.armature is None else own.armature
        joint.frictionloss = usual_friction if own.friction is None else own.friction
        joint.damping[0] += max(own.damping, 0.0)
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        kp, kd = own.servo(motor.kp, motor.kd)
        servo.set_to_position(kp=kp, kv=kd)
        # The model's defaults for its own actuators would otherwise apply.
        servo.gear = [1, 0, 0, 0, 0, 0]
        servo.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
        servo.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
        servo.forcerange = [-motor.torque_limit, motor.torque_limit]

    def _set_options(self, spec: mujoco.MjSpec) -> None:
        option = spec.option
        option.timestep = self.physics.settled(self.robot, option.timestep).time_step
        if self.robot.motors:
            option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # servos need it at a long step
            option.tolerance = 1e-6  # as far as single precision goes, so that backends agree
            if not self.physics.props and self.robot.model.ntree == 1:
                option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND

    def _set_contacts(self, spec: mujoco.MjSpec) -> None:
        robot = self.robot
        physics = self.physics
        bodies = [body.name for body in spec.bodies[1:]]
        for name in physics.fragile:
            if name not in bodies:
                raise unknown("fragile body", name, bodies)
        require(
            self.ground or not physics.fragile, f"{robot.name} has no ground for fragile bodies to touch."
        )
        on_table = any(prop.scenery for prop in physics.props)
        require(robot.roles.fingers or not on_table, f"A table needs a gripper: list {robot.name}'s fingers.")
        if self._own_floor is not None:
            floor = spec.geoms[self._own_floor]
            if self._keeps_own_floor:
                floor.name = self.ground
            else:
                spec.delete(floor)
        if not self.self_collides:
            solid = (*robot.roles.feet, *gripper_bodies(robot), *physics.fragile)
            limit_collisions(spec, robot.roles.base, solid if physics.collisions == "feet" else None)
        if self.ground and not self._keeps_own_floor:
            ground = add_ground(spec, physics.terrain)
            if robot.roles.fingers:
                furnish(spec, ground, gripper_bodies(robot), physics.props)
        if physics.stairs:
            require(robot.floats, f"{robot.name} has a fixed base, and cannot climb stairs.")
            add_stairs(spec, physics.stairs)
        for prop in () if robot.roles.fingers else physics.props:
            add_prop(spec, prop)

    def _add_sensors(self, spec: mujoco.MjSpec) -> None:
        roles = self.robot.roles
        for body in dict.fromkeys((*roles.fingers, *self.physics.fragile)):
            sensors.add_touch(spec, body, None if body in roles.fingers else self.ground)
        for body in spec.bodies[1:]:
            if any(map(is_solid, body.geoms)):
                sensors.add_force(spec, body.name)
        for prop in self.physics.props:
            if prop.mass and self.physics.gauged:
                sensors.add_depth(spec, prop.name)
        for prop in self.physics.props:
            for finger in roles.fingers if prop.felt else ():
                sensors.add_grip(spec, finger, prop.moving_body)
        if self.self_collides:
            sensors.add_self_contact(spec, roles.base)


def _as_slice(indices: list[int]) -> slice | list[int]:
    """A slice where one will do, since that gives a view."""
    first = indices[0] if indices else 0
    return (
        slice(first, first + len(indices)) if indices == list(range(first, first + len(indices))) else indices
    )


def _weld(spec: mujoco.MjSpec, name: str, angle: float) -> None:
    joint = spec.joint(name)
    body = joint.parent
    compiled = spec.copy().compile()
    data = mujoco.MjData(compiled)
    data.joint(name).qpos = angle
    mujoco.mj_kinematics(compiled, data)
    child = data.body(compiled.joint(name).bodyid[0])
    parent = data.body(compiled.body_parentid[child.id])
    into_parent = parent.xquat * [1, -1, -1, -1]
    quat = np.zeros(4)
    mujoco.mju_mulQuat(quat, into_parent, child.xquat)
    body.pos = parent.xmat.reshape(3, 3).T @ (child.xpos - parent.xpos)
    body.quat = quat
    body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    spec.delete(joint)
