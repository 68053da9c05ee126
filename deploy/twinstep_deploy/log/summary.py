"""A flight log's figures, against the limits of the policies that flew it."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.hardware import Hardware, read_hardware
from twinstep_deploy.limiter import TORQUE
from twinstep_deploy.link import Vector
from twinstep_deploy.log.arm import ArmMode
from twinstep_deploy.log.reader import FlightLog
from twinstep_deploy.machine import Mode


@dataclasses.dataclass(frozen=True)
class Limits:
    """Arrays follow the log's joints."""

    torque: Vector
    speed: Vector
    hardware: Hardware


def limits_of(log: FlightLog) -> Limits:
    """Those of the first policy."""
    try:
        policy = next(iter(log.meta["policies"].values()))
        torques = {joint["name"]: float(joint["torque_limit"]) for joint in policy["joints"]}
        hardware = read_hardware(policy["hardware"], log.joints, "The log's policy")
        speeds = [hardware.speed_limit(name) for name in log.joints]
        return Limits(np.array([torques[name] for name in log.joints]), np.array(speeds), hardware)
    except (KeyError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise TwinstepError("The log's record of its policies is damaged. Copy the log again.") from error


def within(log: FlightLog, span: tuple[float, float]) -> FlightLog:
    """With only the ticks between these two times."""
    time = log.ticks["time"]
    ticks = log.ticks[(span[0] <= time) & (time <= span[1])]
    if not len(ticks):
        raise TwinstepError("The log has no ticks in that time. A log begins with the robot's first message.")
    return dataclasses.replace(log, ticks=ticks)


def shares(log: FlightLog, field: str, limit: Vector) -> Vector:
    """Ticks × joints: magnitudes over their limits, and 0 where a sensor gave no number."""
    return np.asarray(np.nan_to_num(np.abs(log.ticks[field]) / limit, posinf=0))


def summarise(log: FlightLog) -> list[str]:
    if log.of_arm:
        return _summarise_arm(log)
    ticks = log.ticks
    limits = limits_of(log)
    time = ticks["time"]
    running = np.diff(time)[ticks["mode"][:-1] == Mode.RUNNING.value].sum()
    lines = [f"Time: {time[-1] - time[0]:.1f} s, with a policy running for {running:.1f} s"]
    rising = np.diff(time)[ticks["mode"][:-1] == Mode.RISING.value].sum()
    if rising:
        lines.append(f"Getting up: {rising:.1f} s")
    for title, field, limit, unit in (
        ("Torque", "joint_torque", limits.torque, "Nm"),
        ("Speed", "joint_vel", limits.speed, "rad/s"),
    ):
        share, joint = _peak(shares(log, field, limit))
        most = limit[joint]
        lines.append(f"{title}: up to {share * most:.1f} of {most:g} {unit}, in {log.joints[joint]}")
    clipped = (ticks["limited"].astype(int) & TORQUE > 0).mean(axis=0)
    if clipped.any():
        lines.append(f"At its torque limit: {log.joints[clipped.argmax()]}, in {clipped.max():.1%} of ticks")
    for title, field, most in (
        ("Temperature", "temperature", limits.hardware.max_temperature),
        ("Winding", "winding", limits.hardware.max_winding_temperature),
    ):
        if np.isfinite(ticks[field]).any():
            degrees, joint = _peak(np.nan_to_num(ticks[field]))
            lines.append(f"{title}: up to {degrees:.0f} of {most:g} degrees, in {log.joints[joint]}")
    charge = ticks["battery"][np.isfinite(ticks["battery"])]
    if len(charge):
        lines.append(f"Battery: from {charge[0]:.0f}% to {charge[-1]:.0f}%")
    errors = ticks["motor_error"].max(axis=0)
    lost = np.ptp(ticks["lost"], axis=0)
    lines += [f"Motor error: {errors[joint]:#x} in {log.joints[joint]}" for joint in np.flatnonzero(errors)]
    lines += [f"Lost messages: {lost[joint]} in {log.joints[joint]}" for joint in np.flatnonzero(lost)]
    delay = 1e3 * (ticks["lateness"] + ticks["latency"])
    lines.append(f"Delay: {np.median(delay):.1f} ms as a rule, and up to {delay.max():.1f} ms")
    return lines


def _summarise_arm(log: FlightLog) -> list[str]:
    ticks = log.ticks
    time = ticks["time"]
    playing = ticks["mode"] == ArmMode.PLAYING.value
    lines = [
        f"Time: {time[-1] - time[0]:.1f} s, with a policy playing for {np.diff(time)[playing[:-1]].sum():.1f} s"
    ]
    if not playing.any():
        return lines
    played = ticks[playing]
    inference = 1e3 * played["inference"][np.unique(played["chunk"], return_index=True)[1]]
    delay = 1e3 * played["lateness"]
    lines += [
        f"Chunks: {len(inference)}, inferred in {np.median(inference):.0f} ms as a rule, "
        f"and up to {inference.max():.0f} ms",
        f"Waited for late chunks: {played['waited'][-1]:.2f} s",
        f"Delay: {np.median(delay):.1f} ms as a rule, and up to {delay.max():.1f} ms",
    ]
    clipped = (played["wanted"] != played["target"]).mean(axis=0)
    if clipped.any():
        lines.append(
            f"At its range or speed limit: {log.joints[clipped.argmax()]}, in {clipped.max():.1%} of targets"
        )
    return lines


def _peak(values: NDArray[np.floating]) -> tuple[float, int]:
    """Of ticks × joints: the greatest value, and its joint."""
    by_joint = values.max(axis=0)
    return float(by_joint.max()), int(by_joint.argmax())
