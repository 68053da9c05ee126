"""The simulator's true state in the forms that rewards and critics use. docs/terms.md lists it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.constants import Constants
from twinstep.errors import require, unknown
from twinstep.sim import Scene, Simulator, sensors
from twinstep.sim.terrain import Ground, StairsGround

T = TypeVar("T")
SCAN_FORWARD = (-0.3, -0.1, 0.1, 0.3, 0.5, 0.7, 0.9)
SCAN_LEFTWARD = (-0.4, -0.2, 0.0, 0.2, 0.4)
_SCAN = [part for x in SCAN_FORWARD for y in SCAN_LEFTWARD for part in (x, y)]


class BodyState(NamedTuple):
    """Of a body's own origin, in the world frame. Worlds first."""

    pos: Tensor
    quat: Tensor
    lin_vel: Tensor
    ang_vel: Tensor

    @property
    def lin_vel_b(self) -> Tensor:
        """In the body's frame."""
        return rotations.unrotate(self.quat, self.lin_vel)

    @property
    def ang_vel_b(self) -> Tensor:
        return rotations.unrotate(self.quat, self.ang_vel)


class JointState(NamedTuple):
    """One value a world for a hinge or a slide, and MuJoCo's columns for a ball or a free joint."""

    pos: Tensor
    vel: Tensor


class Layout:
    """Where the robot's parts are in the simulator's tensors. It is worked out once."""

    def __init__(self, scene: Scene, constant: Constants, geom_size: Tensor | None = None) -> None:
        """`geom_size` is the simulator's, where it differs between worlds."""
        robot = scene.robot
        self.scene = scene
        self.constant = constant
        self.ground = Ground(scene.physics.terrain, constant.device, scene.floor_height)
        if stairs := scene.physics.stairs:
            nominal = constant(scene.model.geom_size.flatten().tolist()).view(1, -1, 3)
            self.ground = StairsGround(stairs, nominal if geom_size is None else geom_size, scene.steps)
        joints = robot.joints()
        rows = constant([joints.index(name) for name in scene.joints], torch.long)
        self.sim_to_robot = torch.eye(len(joints), device=constant.device)[rows]
        """Takes values of the scene's joints to the robot's, with zero for the welded."""
        self.welded_pose = constant(list(robot.default_pose.values())) * (1 - self.sim_to_robot.sum(0))
        self._mountings: dict[str, tuple[int, list[float] | None]] = {}
        self._sensors = {scene.model.sensor(index).name: index for index in range(scene.model.nsensor)}

    def columns(self, values: Tensor, which: slice | list[int]) -> Tensor:
        if isinstance(which, slice):
            return values[:, which]
        return values.index_select(1, self.constant(which, torch.long))

    @cached_property
    def feet(self) -> Tensor:
        feet = self.scene.robot.role("feet")
        return self.constant([self.scene.body_index(foot) for foot in feet], torch.long)

    @cached_property
    def ankle_heights(self) -> Tensor:
        robot = self.scene.robot
        return self.constant([float(robot.at_rest.body(foot).xpos[2]) for foot in robot.role("feet")])

    def mounting(self, name: str) -> tuple[int, list[float] | None]:
        """The simulator's body that carries this one, and the pose there if the two were fused."""
        if name not in self._mountings:
            index = self.scene.body_index(name)
            carrier = self.scene.model.body(index).name
            self._mountings[name] = index, None if carrier == name else self._relative_pose(name, carrier)
        return self._mountings[name]

    def _relative_pose(self, name: str, carrier: str) -> list[float]:
        body = self.scene.robot.at_rest.body(name)
        frame = self.scene.robot.at_rest.body(carrier)
        quat = np.zeros(4)
        mujoco.mju_mulQuat(quat, frame.xquat * [1, -1, -1, -1], body.xquat)
        return [*((body.xpos - frame.xpos) @ frame.xmat.reshape(3, 3)).tolist(), *quat.tolist()]

    def sensor(self, name: str) -> slice | None:
        if name not in self._sensors:
            return None
        model = self.scene.model
        first = int(model.sensor_adr[self._sensors[name]])
        return slice(first, first + int(model.sensor_dim[self._sensors[name]]))


class State:
    """One instant. Each quantity is computed when first asked for and shared, so never change one in place."""

    def __init__(self, sim: Simulator, layout: Layout, env: object) -> None:
        self._sim = sim
        self._layout = layout
        self._scene = layout.scene
        self._env = env
        self._others: dict[object, Any] = {}

    def once(self, compute: Callable[[Any], T]) -> T:
        """`compute(env)`, for a quantity of a task's own that several of its terms need."""
        if compute not in self._others:
            self._others[compute] = compute(self._env)
        return cast(T, self._others[compute])

    def body(self, name: str) -> BodyState:
        """Any body of the model, or a prop."""
        if name not in self._others:
            self._others[name] = self._body(name)
        return cast(BodyState, self._others[name])

    def _body(self, name: str) -> BodyState:
        data = self._sim.data
        index, offset = self._layout.mounting(name)
        pos = data["xpos"][:, index]
        quat = data["xquat"][:, index]
        if offset:
            pos = pos + rotations.rotate(quat, self._layout.constant(offset[:3]))
            quat = rotations.multiply(quat, self._layout.constant(offset[3:]))
        # MuJoCo gives each body's velocity at the centre of mass of its whole tree.
        ang_vel, at_centre = data["cvel"][:, index].chunk(2, 1)
        centre = data["subtree_com"][:, int(self._scene.model.body_rootid[index])]
        return BodyState(pos, quat, at_centre + ang_vel.cross(pos - centre, 1), ang_vel)

    def joint(self, name: str) -> JointState:
        positions, velocities = self._scene.joint_columns(name)
        return JointState(self._sim.qpos[:, positions].squeeze(1), self._sim.qvel[:, velocities].squeeze(1))

    def sensor(self, name: str) -> Tensor:
        """One of the model's own sensors: worlds × its size."""
        columns = self._layout.sensor(name)
        if columns is None:
            model = self._scene.robot.model
            raise unknown("sensor", name, (model.sensor(index).name for index in range(model.nsensor)))
        return self._sim.data["sensordata"][:, columns]

    def contact_force(self, body: str) -> Tensor:
        """The net force of all its contacts on a body, in the world frame: worlds × 3."""
        self._layout.mounting(body)
        columns = self._layout.sensor(sensors.FORCE + body)
        physics = self._scene.physics
        hint = " Name it in Physics(fragile=...), or leave out collisions." * (physics.collisions == "feet")
        require(columns, f"The body {body!r} has no shape that collides in this task.{hint}")
        return self._sim.data["sensordata"][:, columns]

    @cached_property
    def self_contacts(self) -> Tensor:
        """How many contacts the robot has with itself."""
        columns = self._layout.sensor(sensors.SELF_CONTACT)
        require(
            columns,
            'The robot cannot touch itself here. Use Physics(collisions="model"), and self_collision = true '
            "in its description.",
        )
        return self._sim.data["sensordata"][:, columns][:, 0]

    @cached_property
    def root(self) -> BodyState:
        """The base. Unlike other bodies, a floating one is as of the end of the step."""
        if not self._scene.robot.floats:
            return self.body(self._scene.robot.roles.base)
        ang_vel = rotations.rotate(self.base_quat, self.base_ang_vel_b)
        return BodyState(self.base_pos, self.base_quat, self._base_qvel[:, :3], ang_vel)

    @cached_property
    def _base_qvel(self) -> Tensor:
        return self._sim.qvel[:, self._scene.root[1]]

    @cached_property
    def base_pos(self) -> Tensor:
        return self._sim.qpos[:, self._scene.root[0]][:, :3]

    @cached_property
    def base_quat(self) -> Tensor:
        return self._sim.qpos[:, self._scene.root[0]][:, 3:]

    @cached_property
    def base_height(self) -> Tensor:
        return self._layout.ground.clearance(self.base_pos[:, None])[:, 0]

    @cached_property
    def base_lin_vel_b(self) -> Tensor:
        return rotations.unrotate(self.base_quat, self._base_qvel[:, :3])

    @cached_property
    def base_ang_vel_b(self) -> Tensor:
        return self._base_qvel[:, 3:]

    @cached_property
    def projected_gravity_b(self) -> Tensor:
        return rotations.down(self.base_quat)

    @cached_property
    def joint_pos(self) -> Tensor:
        """All the robot's hinges and slides, in the order of `robot.joints()`."""
        layout = self._layout
        return layout.welded_pose + layout.columns(self._sim.qpos, self._scene.angles) @ layout.sim_to_robot

    @cached_property
    def joint_vel(self) -> Tensor:
        return self._of_joints(self._sim.qvel)

    @cached_property
    def joint_torque(self) -> Tensor:
        """What the actuators put on each of those joints in the last physics step."""
        return self._of_joints(self._sim.data["qfrc_actuator"])

    def _of_joints(self, by_dof: Tensor) -> Tensor:
        return self._layout.columns(by_dof, self._scene.speeds) @ self._layout.sim_to_robot

    @cached_property
    def actuator_force(self) -> Tensor:
        """In the order of `scene.actuators`."""
        return self._sim.data["actuator_force"]

    @cached_property
    def foot_pos(self) -> Tensor:
        return self._sim.body_pos.index_select(1, self._layout.feet)

    @cached_property
    def foot_quat(self) -> Tensor:
        return self._sim.body_quat.index_select(1, self._layout.feet)

    @cached_property
    def foot_lin_vel(self) -> Tensor:
        return torch.stack([self.body(foot).lin_vel for foot in self._scene.robot.role("feet")], 1)

    @cached_property
    def foot_force(self) -> Tensor:
        return torch.stack([self.contact_force(foot) for foot in self._scene.robot.role("feet")], 1)

    @cached_property
    def foot_contact(self) -> Tensor:
        """Whether each foot bears over 1 N."""
        return self.foot_force.square().sum(2) > 1

    @cached_property
    def foot_height(self) -> Tensor:
        """Of each ankle, above where it is when the robot stands."""
        return self._layout.ground.clearance(self.foot_pos) - self._layout.ankle_heights

    @cached_property
    def foot_place(self) -> Tensor:
        """How far each ankle is ahead of the base and to its left, as seen from above."""
        base, _ = self._layout.mounting(self._scene.robot.roles.base)
        heading = rotations.heading(self.base_quat)[:, None]
        offset = self.foot_pos[..., :2] - self._sim.body_pos[:, base, None, :2]
        return rotations.unturn(heading, offset)

    @cached_property
    def height_scan(self) -> Tensor:
        """The base's height above the ground on a level grid around it, row by row from the back."""
        heading = rotations.heading(self.base_quat)[:, None]
        grid = rotations.turn(heading, self._layout.constant(_SCAN).view(-1, 2))
        return self.base_pos[:, 2:] - self._layout.ground.height(self.base_pos[:, None, :2] + grid)

    @cached_property
    def penetration(self) -> Tensor:
        """How deep the deepest loose prop is in something, in metres. Zero unless the physics is `gauged`."""
        distances = self._sim.data["sensordata"][:, sensors.sensor_columns(self._scene.model, sensors.DEPTH)]
        return -torch.nn.functional.pad(distances, (0, 1)).amin(1)

    # Earlier names.
    spin_in_base = property(lambda self: self.base_ang_vel_b)
    velocity_in_base = property(lambda self: self.base_lin_vel_b)
    down_in_base = property(lambda self: self.projected_gravity_b)
