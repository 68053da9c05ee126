"""Sets any arm with a gripper up at a table, by adding what its description leaves out."""

import dataclasses
import logging
import math

import mujoco
import numpy as np
import torch

from twinstep.errors import require
from twinstep.robot.arm import Arm
from twinstep.robot.description import Motor, Robot, scalar_joints
from twinstep.robot.gripper import OPEN, Array, gripper_of, palm_of, settled
from twinstep.robot.kinematics import Chain, is_planar

_TIME_STEPS = (0.01, 0.005, 0.0025, 0.002, 0.001, 0.0005)
_STABLE = 1.7  # damping × time step ÷ inertia. Euler's steps diverge from 2.
_DESIGN_STEP = 0.005
_STIFFNESS_RATE = 26.0  # kp ÷ kd, a second
_READY_HEIGHT = 0.085
_SEEDS = 64
log = logging.getLogger(__name__)


def at_table(robot: Robot) -> Robot:
    """With fingers, servos, a default pose above the table and cameras. One that has them all is unchanged."""
    require(not robot.floats, f"{robot.name} has legs, and this task is for an arm.")
    if is_planar(robot):
        return robot
    added = []
    for part, add in (
        ("fingers", _with_fingers),
        ("servos", _with_servos),
        ("pose", _posed),
        ("cameras", _seeing),
    ):
        changed = add(robot)
        added += [part] * (changed is not robot)
        robot = changed
    if added:
        log.info("To work at a table, %s was given twinstep's %s.", robot.name, ", ".join(added))
    return robot


def table_time_step(robot: Robot) -> float:
    """The longest at which its servos stay stable."""
    damping = np.array([motor.kd for motor in robot.motors.values()])
    rate = _fastest_rate(_mobility(robot), damping)
    steps = [step for step in _TIME_STEPS if rate * step < _STABLE]
    require(steps, f"The servos of {robot.name} are too strongly damped to simulate. Lower their kd.")
    return steps[0]


def _fastest_rate(mobility: Array, damping: Array) -> float:
    return float(np.abs(np.linalg.eigvals(mobility * damping)).max())


def _mobility(robot: Robot) -> Array:
    """The inverse of the inertia, between the motors, in the default pose."""
    model = robot.spec().compile()
    dofs = [int(model.joint(name).dofadr[0]) for name in robot.motors]
    model.dof_armature[dofs] = [motor.armature for motor in robot.motors.values()]
    data = mujoco.MjData(model)
    data.qpos[:] = robot.at_rest.qpos
    mujoco.mj_forward(model, data)
    inverse = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse, np.eye(model.nv))
    return inverse[np.ix_(dofs, dofs)]


def _edited(robot: Robot, spec: mujoco.MjSpec) -> Robot:
    spec.compile()
    return dataclasses.replace(robot, mjcf=spec.to_xml())


def _with_fingers(robot: Robot) -> Robot:
    """The two solid ends that are furthest out, or else a last link and the one that carries it."""
    if robot.roles.fingers:
        return robot
    model = robot.model
    solid = set(model.geom_bodyid[(model.geom_contype | model.geom_conaffinity) > 0].tolist())
    own = [body for body in solid if model.body_rootid[body] == model.body(robot.roles.base).id]
    chains = {model.body(body).name: robot.chain(model.body(body).name) for body in sorted(own)}
    longest = max(map(len, chains.values()), default=0)
    ends = {tuple(joints): name for name, joints in chains.items() if len(joints) == longest}
    carriers = [name for name, joints in chains.items() if len(joints) == longest - 1]
    fingers = (*carriers[-1:], *ends.values()) if len(ends) == 1 else tuple(ends.values())
    found = len(fingers) == 2 and longest >= 6
    if found and len(ends) == 1:  # a jaw swings past its carrier, unlike a wrist that spins on it
        last, before = (robot.at_rest.joint(name).xaxis for name in chains[fingers[1]][-2:])
        reaches = [_extent(robot, finger, chains[fingers[1]][-1]) for finger in fingers]
        found = abs(last @ before) < 0.5 and 0.6 < reaches[0] / reaches[1] < 1.6
    require(
        found,
        f'No gripper was found on {robot.name}. In its TOML file, add to [roles]: fingers = ["A", "B"].',
    )
    return dataclasses.replace(robot, roles=dataclasses.replace(robot.roles, fingers=fingers))


def _extent(robot: Robot, body: str, joint: str) -> float:
    geoms = robot.model.geom_bodyid == robot.model.body(body).id
    distances = np.linalg.norm(robot.at_rest.geom_xpos[geoms] - robot.at_rest.joint(joint).xanchor, axis=1)
    return float((distances + robot.model.geom_rbound[geoms]).max())


def _with_servos(robot: Robot) -> Robot:
    """Unless it has nothing but motors. Gravity is compensated, as an arm's own controller does."""
    model = robot.model
    arm = robot.chain(model.body(palm_of(model, robot.role("fingers", 2))).name)
    if robot.actuators == tuple(robot.motors):
        order = sorted(robot.motors, key=lambda name: arm.index(name) if name in arm else len(arm))
        motors = {name: robot.motors[name] for name in order}
        return robot if order == list(robot.motors) else dataclasses.replace(robot, motors=motors)
    limits = _driven_joints(model) | {name: motor.torque_limit for name, motor in robot.motors.items()}
    for name in arm:
        require(name in limits, f"No actuator drives the joint {name!r} of {robot.name}. Add one.")
    motors = {}
    for name in [*arm, *(name for name in limits if name not in arm)]:
        default = float(np.clip(robot.default_pose[name], *robot.joint_range(name)))
        own = robot.motors[name].armature if name in robot.motors else float(model.joint(name).armature[0])
        armature = max(0.01, own)
        motors[name] = Motor("arm" if name in arm else "gripper", 1.0, 0.0, default, limits[name], armature)
    spec = robot.spec()
    for element in [*spec.sensors, *spec.keys, *spec.actuators]:
        spec.delete(element)
    for body in spec.body(robot.roles.base).find_all("body"):
        body.gravcomp = 1
    passive = tuple(joint.name for joint in scalar_joints(model) if joint.name not in motors)
    undamped = _posed(dataclasses.replace(_edited(robot, spec), motors=motors, passive=passive))
    mobility = _mobility(undamped)
    inertia = np.diag(np.linalg.inv(mobility)).astype(np.float64)
    damping = inertia * 0.9 * _STABLE / _DESIGN_STEP / _fastest_rate(mobility, inertia)
    damping[len(arm) :] = inertia[len(arm) :] / _DESIGN_STEP  # the jaw hardly shakes the arm, and must grip
    motors = {
        name: dataclasses.replace(motor, kd=float(f"{kd:.3g}"), kp=float(f"{_STIFFNESS_RATE * kd:.3g}"))
        for (name, motor), kd in zip(undamped.motors.items(), damping, strict=True)
    }
    return dataclasses.replace(undamped, motors=motors)


def _driven_joints(model: mujoco.MjModel) -> dict[str, float]:
    """The most force on each. A tendon counts for its first joint, which the others must be coupled to."""
    limits = {}
    for index in range(model.nu):
        joint = model.actuator_trnid[index, 0]
        if model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_TENDON:
            joint = model.wrap_objid[model.tendon_adr[joint]]
        ranges = (
            model.actuator_forcerange[index] * model.actuator_gear[index, 0],
            model.jnt_actfrcrange[joint],
        )
        given = [float(np.abs(each).max()) for each in ranges if each.any()]
        limits[model.joint(joint).name] = min(given, default=100.0)
    return limits


def _posed(robot: Robot) -> Robot:
    """Pointing down over the table, with each joint far from its stops."""
    default = torch.tensor([motor.default for motor in robot.motors.values()])
    azimuth, _, height, pitch, roll, jaw = Chain(robot).pose(default).tolist()
    if (
        max(abs(azimuth), abs(pitch - math.pi / 2), abs(roll), abs(jaw - OPEN)) < 0.25
        and 0.05 < height < 0.15
    ):
        return robot
    # Two moving fingers can be named either way round, which turns the wrist by half a turn.
    swapped = dataclasses.replace(robot.roles, fingers=robot.roles.fingers[::-1])
    ways = [robot] + [dataclasses.replace(robot, roles=swapped)] * (not gripper_of(robot).one_sided)
    strain, best, robot = min(((*_easiest_pose(way), way) for way in ways), key=lambda found: found[0])
    require(strain < math.inf, f"{robot.name} cannot point its gripper down at a table before its base.")
    motors = {name: dataclasses.replace(x, default=round(best[name], 4)) for name, x in robot.motors.items()}
    spec = robot.spec()
    for key in spec.keys:
        spec.delete(key)
    spec.add_key(name="table", qpos=settled(robot, best).qpos)
    return dataclasses.replace(_edited(robot, spec), motors=motors)


def _easiest_pose(robot: Robot) -> tuple[float, dict[str, float]]:
    """And how near it is to the joints' stops, which is infinite if none was found."""
    chain = Chain(robot)
    default = torch.tensor([motor.default for motor in robot.motors.values()])
    low, high = torch.tensor([robot.joint_range(name) for name in robot.motors]).T
    anywhere = low + (high - low) * torch.rand(1024, len(low), generator=torch.Generator().manual_seed(0))
    length = float(chain.pose(anywhere)[:, 1].max())
    wanted = torch.tensor([0.0, 0.48 * length, _READY_HEIGHT, math.pi / 2, 0.0, OPEN])
    angles = torch.cat([default[None], (anywhere[:_SEEDS] + (low + high) / 2) / 2])
    for _ in range(20):
        angles = chain.joints(wanted.expand(len(angles), -1), angles)
    misses = ((chain.pose(angles) - wanted).abs() / torch.tensor([0.1, 0.01, 0.01, 0.1, 0.1, 1])).amax(1)
    count = len(low) - len(gripper_of(robot).motors)
    strain = ((2 * angles - low - high) / (high - low))[:, :count].square().sum(1)
    strain[0] /= 2  # the maker's pose has the elbow where it belongs
    least, index = strain.where(misses < 1, math.inf).min(0)
    return float(least), dict(zip(robot.motors, angles[index].tolist(), strict=True))


def _seeing(robot: Robot) -> Robot:
    """With a camera across the table and one beside the fingers, placed as on the SO-101."""
    if robot.model.ncam:
        return robot
    arm = Arm(robot)
    spec = robot.spec()
    place = arm.point(torch.tensor([0.0, arm.reach + 0.31, 0.34])).tolist()
    spec.worldbody.add_camera(name="front", pos=place, xyaxes=[0, 1, 0, -0.74, 0, 0.673], fovy=58)
    frame = arm.gripper.frame
    axes = [*frame[:3, 0], *frame[:3, :3] @ [0, -0.74, 0.673]]
    beside = (frame @ [0, -0.06, -0.06, 1])[:3]
    spec.body(arm.gripper.palm).add_camera(name="wrist", pos=beside, xyaxes=axes, fovy=80)
    return _edited(robot, spec)
