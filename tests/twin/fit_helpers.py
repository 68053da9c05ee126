import csv
from pathlib import Path

import mujoco
import numpy as np

import twinstep_assets
from twinstep import Physics, load_robot
from twinstep.sim import Scene
from twinstep.sim.dynamics import Dynamics, JointDynamics

G1, ARM = load_robot("g1"), load_robot("so101")
G1_WALK = twinstep_assets.POLICIES / "g1-walk.onnx"
STORED = Path(__file__).parent.parent / "stored"
WEAK_ARM = Dynamics(0.04, joints=dict.fromkeys(ARM.motors, JointDynamics(0.3, 0.04, 0.15, 0.2)))


def weak_legs(delay, payload=0.0, **changes):
    return Dynamics(delay, payload, joints=dict.fromkeys(G1.joints("leg"), JointDynamics(**changes)))


def arm_log(seconds, hidden=WEAK_ARM):
    """Columns by name, from plain MuJoCo on an uneven clock. The jaw's target never moves."""
    model, random = Scene(ARM, Physics(0.001, dynamics=hidden)).model, np.random.default_rng(0)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    data, pose = mujoco.MjData(model), np.array([motor.default for motor in ARM.motors.values()])
    data.qpos[:] = data.ctrl[:] = pose
    ticks = random.integers(14, 27, round(50 * seconds)).cumsum()
    waves = np.sin(ticks[:, None, None] * random.uniform(0.001, 0.012, (6, 3))).sum(2)
    targets, angles = pose + waves * [0.15, 0.15, 0.15, 0.06, 0.15, 0], []
    arrivals = dict(zip((ticks + round(1000 * hidden.delay)).tolist(), targets, strict=True))
    for tick in range(ticks[-1] + 1):
        angles.append(data.qpos.copy())
        data.ctrl[:] = arrivals.get(tick, data.ctrl)
        mujoco.mj_step(model, data)
    angles = random.normal(np.array(angles)[ticks], 2e-4)
    columns = {f"{name}.pos": values for name, values in zip(ARM.motors, angles.T, strict=True)}
    columns |= {f"{name}.target": values for name, values in zip(ARM.motors, targets.T, strict=True)}
    return {"time": ticks / 1000} | columns


def write_csv(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path
