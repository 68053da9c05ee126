"""Draws a flight log: an overview, then a row for each of a few joints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.log.arm import ArmMode
from twinstep_deploy.log.reader import FlightLog
from twinstep_deploy.log.summary import Limits, limits_of, shares
from twinstep_deploy.machine import Mode

FORMATS = (".png", ".svg", ".pdf")
BUSIEST = 3  # joints that are drawn unless others are named
_OVERVIEW_ROWS = 3
_LIMIT: dict[str, Any] = {"color": "tab:red", "linestyle": "--"}


def plot_log(log: FlightLog, out: Path, joints: Sequence[str]) -> None:
    if out.suffix.lower() not in FORMATS:
        raise TwinstepError(f"A plot's name ends in {', '.join(FORMATS)}, unlike {out.name!r}.")
    joints = log.joints if list(joints) == ["all"] else joints
    if unknown := [name for name in joints if name not in log.joints]:
        raise TwinstepError(f"Unknown joint {unknown[0][:80]!r}. Choose from: {', '.join(log.joints)}.")
    shown = [log.joints.index(name) for name in joints]
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8, "lines.linewidth": 0.8}):
        figure = _arm(log, shown) if log.of_arm else _legged(log, shown)
        try:
            figure.savefig(out)
        except OSError as error:
            raise TwinstepError(f"Cannot write {out}: {error.strerror}.") from error


def _grid(rows: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(15, 0.6 + 1.7 * rows))
    margin = 0.4 / figure.get_figheight()
    spacing = {"left": 0.06, "right": 0.99, "top": 1 - margin, "bottom": margin}
    panels = figure.subplots(rows, 3, sharex=True, gridspec_kw=spacing | {"hspace": 0.35, "wspace": 0.12})
    for panel in panels[-1]:
        panel.set_xlabel("seconds")
    return figure, panels


def _legged(log: FlightLog, shown: list[int]) -> Figure:
    limits = limits_of(log)
    load = np.maximum(shares(log, "joint_torque", limits.torque), shares(log, "joint_vel", limits.speed))
    load[log.ticks["mode"] == Mode.DAMPING.value] = 0  # a fall says little of what led to it
    shown = shown or np.argsort(-load.max(axis=0))[:BUSIEST].tolist()
    figure, panels = _grid(_OVERVIEW_ROWS + len(shown))
    _overview(panels[:_OVERVIEW_ROWS].ravel(), log, limits)
    for row, joint in zip(panels[_OVERVIEW_ROWS:], shown, strict=True):
        _joint(row, log, limits, joint)
    panels[_OVERVIEW_ROWS, 0].legend(loc="upper left", ncols=3)
    return figure


def _arm(log: FlightLog, shown: list[int]) -> Figure:
    """It has few joints, and only their angles, so each gets one panel."""
    ticks = log.ticks
    time = ticks["time"]
    shown = shown or list(range(len(log.joints)))
    figure, panels = _grid(1 + -(-len(shown) // 3))
    modes, timing, waited, *rest = panels.ravel()
    modes.set_title("mode")
    modes.step(time, ticks["mode"], where="post")
    modes.set_yticks([mode.value for mode in ArmMode], [mode.name.lower() for mode in ArmMode])
    timing.set_title("timing, ms")
    for name in ("inference", "lateness"):
        timing.plot(time, 1e3 * ticks[name], label=name)
    timing.legend(loc="upper left", ncols=2)
    waited.set_title("waited for late chunks, s")
    waited.plot(time, np.maximum.accumulate(ticks["waited"]))
    for panel, joint in zip(rest, shown, strict=False):
        panel.set_title(log.joints[joint])
        panel.plot(time, ticks["wanted"][:, joint], color="tab:orange", label="wanted")
        panel.plot(time, ticks["target"][:, joint], color="tab:green", label="sent")
        panel.plot(
            time - ticks["state_age"], ticks["joint_pos"][:, joint], ".", color="tab:blue", label="measured"
        )
    rest[0].legend(loc="upper left", ncols=3)
    for panel in rest[len(shown) :]:
        panel.set_visible(False)
    return figure


def _overview(panels: Sequence[Axes], log: FlightLog, limits: Limits) -> None:
    ticks = log.ticks
    hardware = limits.hardware
    w, x, y, z = ticks["imu_quat"].T
    heat = {"casing": ticks["temperature"].max(axis=1), "winding": ticks["winding"].max(axis=1)}
    torque = 100 * shares(log, "joint_torque", limits.torque).max(axis=1)
    speed = 100 * shares(log, "joint_vel", limits.speed).max(axis=1)
    command = dict(zip(("forward", "leftward", "yaw"), ticks["command"].T, strict=True))
    # By title: the curves, and the limits.
    overview: dict[str, tuple[Mapping[str, Any], Sequence[float]]] = {
        "mode": ({"": ticks["mode"]}, []),
        "command, m/s and rad/s": (command, []),
        "timing, ms": ({name: 1e3 * ticks[name] for name in ("lateness", "state_age", "latency")}, []),
        "tilt, rad": ({"": 2 * np.arctan2(np.hypot(x, y), np.hypot(w, z))}, [hardware.max_tilt]),
        "highest torque, % of its limit": ({"": torque}, [100]),
        "highest speed, % of its limit": ({"": speed}, [100]),
        "gyro, rad/s": (dict(zip("xyz", ticks["imu_gyro"].T, strict=True)), []),
        "hottest motor, degrees": (heat, [hardware.max_temperature, hardware.max_winding_temperature]),
        "battery, %": ({"": ticks["battery"]}, [hardware.min_battery]),
    }
    for panel, (title, (curves, bounds)) in zip(panels, overview.items(), strict=True):
        panel.set_title(title)
        for label, values in curves.items():
            panel.plot(ticks["time"], values, label=label)
        for bound in filter(np.isfinite, bounds):
            panel.axhline(bound, **_LIMIT)
        if len(curves) > 1:
            panel.legend(loc="upper left", ncols=3)
    panels[0].set_yticks([mode.value for mode in Mode], [mode.name.lower() for mode in Mode])


def _joint(row: Sequence[Axes], log: FlightLog, limits: Limits, joint: int) -> None:
    ticks = log.ticks
    time = ticks["time"]
    name = log.joints[joint]
    armed = ~np.isin(ticks["mode"], [Mode.PASSIVE.value, Mode.DAMPING.value])
    wanted = np.where(armed, ticks["wanted"][:, joint], np.nan)
    limited = ticks["limited"][:, joint] > 0
    row[0].set_title(f"{name}, rad")
    row[0].plot(time, wanted, color="tab:orange", label="wanted")
    row[0].plot(time, ticks["joint_pos"][:, joint], color="tab:blue", label="measured")
    row[0].plot(time[limited], wanted[limited], ".", color="tab:red", label="limited")
    for panel, field, limit, unit in (
        (row[1], "joint_torque", limits.torque[joint], "N·m"),
        (row[2], "joint_vel", limits.speed[joint], "rad/s"),
    ):
        panel.set_title(f"{name}, {unit}")
        panel.plot(time, ticks[field][:, joint])
        panel.axhline(limit, **_LIMIT)
        panel.axhline(-limit, **_LIMIT)
