"""Reads flight logs, LeRobot data sets and CSV files as recordings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twinstep.errors import TwinstepError, require
from twinstep.robot import Robot
from twinstep_deploy import Mode, read_log
from twinstep_deploy.errors import missing_extra
from twinstep_sim2real.fit.columns import read_csv
from twinstep_sim2real.fit.recording import MAX_SAMPLES, SHORTEST, Base, Recording

MAX_LOGS = 200
MAX_EPISODES = 100
_MCAP = b"\x89MCAP"


def read_logs(
    paths: Sequence[str | Path],
    robot: Robot,
    units: str | None = None,
    calibration: Path | None = None,
    base: Base | None = None,
) -> list[Recording]:
    """Every stretch without gaps. `units` are those of data sets and CSV files."""
    require(1 <= len(paths) <= MAX_LOGS, f"Name 1 to {MAX_LOGS} flight logs, LeRobot data sets or CSV files.")
    recordings: list[Recording] = []
    for path in map(Path, dict.fromkeys(paths)):
        require(path.is_dir() or path.is_file(), f"There is no log {path}.")
        if path.is_dir():
            found = _read_data_set(path, robot, units, calibration)
        elif _is_flight_log(path):
            found = read_flight_log(path, robot)
        else:
            found = read_csv(path, robot, units, calibration, base)
        require(found, f"{path} has no {SHORTEST} whole samples in a row. Record a longer log.")
        recordings += found
        total = sum(len(each.time) for each in recordings)
        require(total <= MAX_SAMPLES, f"The logs have over {MAX_SAMPLES:,} samples. Name fewer.")
    return recordings


def _is_flight_log(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".mcap" or file.read(len(_MCAP)) == _MCAP


def read_flight_log(path: Path, robot: Robot) -> list[Recording]:
    """The stretches in which a policy or an excitation ran."""
    log = read_log(path)
    require(
        not log.of_arm,
        f"{path} is an arm's log, whose angles are too sparse to fit. Use a LeRobot recording.",
    )
    require(not log.meta.get("dry_run"), f"{path} is of a dry run, in which no order was sent. Use another.")
    differing = sorted(set(log.joints) ^ set(robot.motors))
    require(not differing, f"{path} is not a log of {robot.name}: see {differing[:1]}. Check --robot.")
    running = log.ticks["mode"] == Mode.RUNNING.value
    require(running.any(), f"No policy or excitation ran in {path}. Arm and start the robot while logging.")
    order = [log.joints.index(name) for name in robot.motors]
    angles, speeds, wanted, target, kp, kd = (
        log.ticks[name][:, order].astype(float)
        for name in ("joint_pos", "joint_vel", "wanted", "target", "kp", "kd")
    )
    # A torque-mode joint's spring is closed by the runtime, and far more often than it logs.
    direct = kp == 0
    time = log.ticks["time"].astype(float)
    recording = Recording(
        name=path.name,
        time=time - log.ticks["state_age"],
        angles=angles,
        sent_at=time + log.ticks["latency"],
        targets=np.where(direct, wanted, target),
        kp=np.where(direct, _policy_gains(log.meta, robot, path), kp),
        kd=kd,
        logged=(True,) * len(order),
        base="hanging" if log.meta.get("skills") == ["excitation"] else None,
        speeds=speeds,
        imu_quat=log.ticks["imu_quat"].astype(float),
        imu_gyro=log.ticks["imu_gyro"].astype(float),
        imu_acc=log.ticks["imu_acc"].astype(float),
        command=log.ticks["command"].astype(float),
    )
    return recording.stretches(running)


def _policy_gains(meta: dict[str, object], robot: Robot, path: Path) -> list[float]:
    try:
        joints = next(iter(meta["policies"].values()))["joints"]  # type: ignore[attr-defined]
        gains = {joint["name"]: float(joint["kp"]) for joint in joints}
        return [gains[name] for name in robot.motors]
    except (KeyError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise TwinstepError(f"{path} is damaged: it lacks its policy's gains.") from error


def _read_data_set(path: Path, robot: Robot, units: str | None, calibration: Path | None) -> list[Recording]:
    try:
        from twinstep.vla.dataset.reader import Dataset
    except ImportError as error:
        raise missing_extra("vla", error) from error
    data = Dataset(path, robot, units=units, calibration=calibration)
    found = []
    gains = np.array([(motor.kp, motor.kd) for motor in robot.motors.values()]).T
    for index in np.linspace(0, len(data) - 1, min(len(data), MAX_EPISODES)).round().astype(int).tolist():
        episode = data.without_images(index)
        time = np.arange(len(episode.states)) / data.fps
        kp, kd = (np.broadcast_to(gain, episode.states.shape) for gain in gains)
        angles = episode.states.astype(float)
        targets = episode.actions.astype(float)
        name = f"{path.resolve().name}, episode {index}"
        logged = (True,) * len(robot.motors)
        found += Recording(name, time, angles, time, targets, kp, kd, logged, "fixed").stretches()
    return found
