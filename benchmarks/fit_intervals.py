"""How often the fit's 95% intervals hold the true values, over stand-in G1s.

Each stand-in hides what `twin_fit.hide` draws, and has its own sensor noise and commands. It is logged
hanging at 500 Hz while each joint of its left leg is swept for 1.5 s, and at 50 Hz for a walk of 6 s. All five
parameters of all twelve leg joints count. Against `twin_fit`, the logs are a sixth as long, the right leg is
seen only walking, and the body is driven directly, without the deploy runtime and its flight log.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from twinstep import Robot, load_robot
from twinstep.machine import available_cores
from twinstep.sim.dynamics import Dynamics
from twinstep.sim_robot.body import TIME_STEP, Body
from twinstep.sim_robot.lockstep import random_commands
from twinstep_deploy.link import MotorCommand, RobotState
from twinstep_deploy.policy import PolicyFile
from twinstep_sim2real.fit.fitting import solve
from twinstep_sim2real.fit.recording import Array, Base, Recording
from twinstep_sim2real.fit.replay import Sim
from twinstep_sim2real.fit.windows import split

from .twin_fit import KINDS, POLICY, hide

STAND_INS = 20
SWEEP_SECONDS = 1.5
WALK_SECONDS = 6.0
COMMANDS = 3
_SETTLING = 0.5  # s before a log begins
_TICK = 10  # physics steps
Controller = Callable[[float, RobotState], Array]


def record(body: Body, control: Controller, seconds: float, base: Base, every: int) -> Recording:
    """A sample after every so many physics steps. The controller's clock is zero at the first."""
    motors = body.robot.motors.values()
    kp, kd, pose = np.array([(motor.kp, motor.kd, motor.default) for motor in motors]).T
    lag = round(body.hidden.delay / TIME_STEP)
    lead = round(_SETTLING / TIME_STEP)
    steps = range(-lead, round(seconds / TIME_STEP))
    targets = dict[int, Array]()
    readings = []
    body.obey(MotorCommand(pose, kp, kd, 0 * pose))
    for step in steps:
        if step % every == 0:
            readings.append(body.sense())
        if step % _TICK == 0:
            targets[step] = control(step * TIME_STEP, readings[-1])
        if step - lag in targets:
            body.obey(MotorCommand(targets[step - lag], kp, kd, 0 * pose))
        body.step()
    logged = np.array(steps[lead::every])

    def column(name: str) -> Array:
        return np.array([getattr(reading, name) for reading in readings[lead // every :]])

    return Recording(
        name=base,
        time=logged * TIME_STEP,
        angles=column("joint_pos"),
        sent_at=logged * TIME_STEP,
        targets=np.array([targets[step - step % _TICK] for step in logged]),
        kp=np.tile(kp, (len(logged), 1)),
        kd=np.tile(kd, (len(logged), 1)),
        logged=(True,) * len(kp),
        base=base,
        speeds=column("joint_vel"),
        imu_quat=column("imu_quat"),
        imu_gyro=column("imu_gyro"),
        imu_acc=column("imu_acc"),
    )


def hanging(robot: Robot, hidden: Dynamics, seed: int) -> Recording:
    swept = [robot.joints().index(name) for name in robot.joints("leg")[:6]]
    pose = np.array([motor.default for motor in robot.motors.values()])

    def sweep(now: float, _: RobotState) -> Array:
        """From 0.3 to 3 Hz, as `twinstep deploy excite` does."""
        turn, since = divmod(max(now, 0), SWEEP_SECONDS)
        share = since / SWEEP_SECONDS
        fade = min(1, 5 * share, 5 * (1 - share))
        target = pose.copy()
        target[swept[int(turn)]] += 0.2 * fade * np.sin(2 * np.pi * since * (0.3 + 1.35 * share))
        return target

    return record(Body(robot, seed, hidden), sweep, SWEEP_SECONDS * len(swept), "hanging", 1)


def walking(robot: Robot, hidden: Dynamics, seed: int) -> Recording:
    body = Body(robot, seed, hidden)
    body.release()
    body.data.qpos[:] = robot.standing.qpos
    policy = PolicyFile(POLICY)
    state = policy.start()
    commands = random_commands(COMMANDS, seed)

    def walk(now: float, reading: RobotState) -> Array:
        nonlocal state
        sensors = {name: [getattr(reading, name)] for name in policy.inputs if name != "command"}
        command = commands[int(max(now, 0) / WALK_SECONDS * COMMANDS)]
        target, state = policy(sensors | {"command": [command]}, state)
        return np.array(target[0], float)

    recording = record(body, walk, WALK_SECONDS, "walking", _TICK)
    assert body.data.qpos[2] > 0.7 * robot.standing_height, "The stand-in fell."
    return recording


def measure(
    seed: int, _: Path, threads: int | None, count: int = STAND_INS, sim: Sim | None = None
) -> dict[str, object]:
    """Coverage over all stand-ins, and by kind with the median width and the RMS error, in SI units."""
    robot = load_robot("g1")
    rows = []
    seconds = 0.0
    for own in np.random.default_rng(seed).integers(2**31, size=(count, 3)).tolist():
        hidden = hide(robot, own[0])
        fitted, _ = split([hanging(robot, hidden, own[1]), walking(robot, hidden, own[2])])
        began = time.process_time()
        fit = solve(robot, fitted, threads or available_cores(), sim)
        seconds += time.process_time() - began
        for name in hidden.joints:
            for kind in KINDS:
                values = (getattr(each.joint(name), kind) for each in (hidden, fit.dynamics))
                rows.append([*values, *fit.intervals[f"{name}.{kind}"]])
    true, found, low, high = np.reshape(rows, (-1, len(KINDS), 4)).T
    covered = (low <= true) & (true <= high)

    def by_kind(values: Array) -> dict[str, float]:
        return dict(zip(KINDS, values.tolist(), strict=True))

    return {
        "interval_coverage": float(covered.mean()),
        "interval_coverage_by_kind": by_kind(covered.mean(1)),
        "interval_least_coverage": float(covered.T.reshape(count, -1).mean(1).min()),
        "interval_median_width": by_kind(np.median(high - low, 1)),
        "fit_rms_error": by_kind(np.sqrt(np.square(found - true).mean(1))),
        "fit_cpu_seconds": seconds / count,
    }
