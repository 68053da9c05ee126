"""What a two-fingered gripper is like, measured on its model."""

import copy
import itertools
from dataclasses import dataclass

import mujoco
import numpy as np
from numpy.typing import NDArray

from twinstep.errors import require
from twinstep.robot.description import Robot

Array = NDArray[np.float64]
GRASP_SITE = "grasp"
OPEN = 0.55
SHUT = -0.15
"""A pose's jaw, on any gripper. They are the SO-101's own angles."""
USUAL_GAP = 0.056
"""Between the fingers, at `OPEN`."""
_TIP_LENGTH = 0.012
_CLEARANCE = 0.02  # that open fingers need around an object
_WIDEST_FOR_ONE_JAW = 0.04  # a single hinged jaw squeezes anything wider out
_SETTLING_STEPS = 150
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


@dataclass(frozen=True)
class Gripper:
    palm: str
    """The body that carries both fingers. It may be one of them."""
    motors: tuple[str, ...]
    shut: tuple[float, ...]
    wide: tuple[float, ...]
    """Each motor's two ends."""
    gap: float
    """Between the fingertips, at `wide`."""
    frame: Array
    """4 × 4 in the palm's frame. It is at the grasp site, closes along x and points along z."""
    tips: float
    """Along x, where the fingers meet. It is below 0 if one of them is fixed."""
    depth: float
    """By which the fingertips reach beyond the site."""

    @property
    def one_sided(self) -> bool:
        return self.tips < -0.005

    @property
    def widest(self) -> float:
        """Of an object that it can pick up."""
        return min(self.gap - _CLEARANCE, _WIDEST_FOR_ONE_JAW if self.one_sided else np.inf)

    @property
    def opened(self) -> tuple[float, ...]:
        """Each motor at `OPEN`."""
        share = min(1.0, USUAL_GAP / self.gap)
        return tuple(shut + share * (wide - shut) for shut, wide in zip(self.shut, self.wide, strict=True))


def palm_of(model: mujoco.MjModel, fingers: tuple[str, ...]) -> int:
    first, second = (_ancestors(model, model.body(name).id) for name in (fingers[0], fingers[-1]))
    return max(set(first) & set(second), default=0)


def gripper_bodies(robot: Robot) -> tuple[str, ...]:
    """The fingers, the palm and all between. They are what meets the things on a table."""
    model = robot.model
    if not robot.roles.fingers:
        return ()
    palm = palm_of(model, robot.roles.fingers)
    return tuple(model.body(body).name for body in range(model.nbody) if palm in _ancestors(model, body))


def gripper_of(robot: Robot) -> Gripper:
    if gripper_of not in robot.derived:
        robot.derived[gripper_of] = _measure(robot)
    gripper: Gripper = robot.derived[gripper_of]
    return gripper


def settled(robot: Robot, angles: dict[str, float]) -> mujoco.MjData:
    """With these motors held, and the others at their defaults, once the passive joints have followed."""
    model = copy.copy(robot.model)
    data = mujoco.MjData(model)
    data.qpos[:] = robot.at_rest.qpos
    disable = mujoco.mjtDisableBit
    model.opt.disableflags |= disable.mjDSBL_CONTACT | disable.mjDSBL_GRAVITY | disable.mjDSBL_ACTUATION
    held = [model.joint(name) for name in robot.motors]
    model.dof_armature[[joint.dofadr[0] for joint in held]] = 1e6
    places = [joint.qposadr[0] for joint in held]
    start = data.qpos[places]
    end = np.array([angles.get(name, motor.default) for name, motor in robot.motors.items()])
    steps = _SETTLING_STEPS if robot.passive else 1
    for share in np.minimum(1, 3 * np.arange(1, steps + 1) / steps):
        data.qpos[places] = start + share * (end - start)
        mujoco.mj_step(model, data)
    data.qpos[places] = end
    mujoco.mj_kinematics(model, data)
    return data


def _ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    return [body, *_ancestors(model, int(model.body_parentid[body]))] if body else []


def _measure(robot: Robot) -> Gripper:
    model = robot.model
    fingers = robot.role("fingers", 2)
    palm = model.body(palm_of(model, fingers)).name
    own = [name for finger in fingers for name in robot.chain(finger) if name not in robot.chain(palm)]
    bodies = gripper_bodies(robot)
    motors = tuple(name for name in robot.motors if model.body(model.joint(name).bodyid[0]).name in bodies)
    motors = tuple(name for name in motors if name not in robot.chain(palm))
    require(own and motors, f"No motor of {robot.name} moves its fingers, {' and '.join(fingers)}.")

    def outlines(angles: Array) -> list[Array]:
        data = settled(robot, dict(zip(motors, angles.tolist(), strict=True)))
        return [_outline(model, data, finger, palm) for finger in fingers]

    ends = [np.array(end) for end in itertools.product(*map(robot.joint_range, motors))]
    require(len(ends) <= 16, f"{robot.name} has a hand of {len(motors)} motors, and this needs a gripper.")
    spreads = [np.linalg.norm(np.subtract(*map(_tip, outlines(end)))) for end in ends]
    shut = ends[int(np.argmin(spreads))]
    wide = ends[int(np.argmax(spreads))]
    at_shut = outlines(shut)
    ajar = outlines(shut + 0.1 * (wide - shut))
    moves = [_tip(after) - _tip(before) for before, after in zip(at_shut, ajar, strict=True)]
    closing = _snapped(moves[1] - moves[0])
    middle = (_tip(at_shut[0]) + _tip(at_shut[1])) / 2
    pointing = _snapped(middle - (middle @ closing) * closing)
    site = middle + (max((points @ pointing).max() for points in at_shut) - middle @ pointing) * pointing
    end = site @ pointing
    site -= _TIP_LENGTH * pointing
    if np.linalg.norm(moves[0]) < 0.1 * np.linalg.norm(moves[1]):
        site += 0.4 * USUAL_GAP * closing
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, GRASP_SITE) >= 0:
        body = robot.at_rest.body(palm)
        site = (robot.at_rest.site(GRASP_SITE).xpos - body.xpos) @ body.xmat.reshape(3, 3)
    frame = np.eye(4)
    frame[:3] = np.column_stack([closing, np.cross(pointing, closing), pointing, site])
    gap = float(max(spreads) - min(spreads))
    tips = float((middle - site) @ closing)
    return Gripper(palm, motors, tuple(shut), tuple(wide), gap, frame, tips, float(end - site @ pointing))


def _outline(model: mujoco.MjModel, data: mujoco.MjData, finger: str, palm: str) -> Array:
    """The corners of a finger's solid shapes, in the palm's frame."""
    solid = (model.geom_bodyid == model.body(finger).id) & ((model.geom_contype | model.geom_conaffinity) > 0)
    require(solid.any(), f"The finger {finger!r} has no shape that collides. Give it one in the model.")
    points = []
    for geom in np.flatnonzero(solid):
        local = model.geom_aabb[geom, :3] + _CORNERS * model.geom_aabb[geom, 3:]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            local = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        points.append(data.geom_xpos[geom] + local @ data.geom_xmat[geom].reshape(3, 3).T)
    outline: Array = (np.vstack(points) - data.body(palm).xpos) @ data.body(palm).xmat.reshape(3, 3)
    return outline


def _tip(outline: Array) -> Array:
    distances = np.linalg.norm(outline, axis=1)
    far = outline[distances > distances.max() - _TIP_LENGTH / 2]
    tip: Array = (far.min(0) + far.max(0)) / 2
    return tip


def _snapped(direction: Array) -> Array:
    """A unit vector. Makers draw a gripper along its palm's axes, so one near an axis is taken to be it."""
    unit = direction / np.linalg.norm(direction)
    return np.asarray(np.round(unit) if np.abs(unit).max() > 0.95 else unit, np.float64)
