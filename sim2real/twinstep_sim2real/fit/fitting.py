"""From logs to a twin folder."""

import contextlib
import dataclasses
import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from twinstep.errors import TwinstepError, require, unknown
from twinstep.files import write_whole
from twinstep.machine import available_cores
from twinstep.robot import Robot, load_robot
from twinstep.sim.backends import require_installed
from twinstep.sim.dynamics import Dynamics
from twinstep.twin.sysid import FIT_FILE, Fit
from twinstep_sim2real.fit import baselines, windows
from twinstep_sim2real.fit.logs import read_logs
from twinstep_sim2real.fit.parameters import LONGEST_DELAY, PER_JOINT, Parameters
from twinstep_sim2real.fit.recording import Array, Base, Recording
from twinstep_sim2real.fit.replay import Sim, make_replays
from twinstep_sim2real.fit.report import REPORT_FILE, render_report
from twinstep_sim2real.fit.solver import Solver, Trial
from twinstep_sim2real.fit.windows import Window

MAX_KINDS = 20
_MOST_ROUNDS = 5
_LEAST_SAVING = 0.02
_LEAST_WALKING_SAVING = 0.005
log = logging.getLogger("twinstep.twin")


def fit_robot(
    logs: Sequence[str | Path],
    robot: str | Path | Robot,
    *,
    out: str | Path,
    units: str | None = None,
    calibration: str | Path | None = None,
    base: Base | None = None,
    effort: float = 1.0,
    threads: int | None = None,
    sim: Sim | None = None,
) -> Fit:
    """Fit a robot's dynamics, and write fit.json and fit.html. The arguments are those of `twinstep twin fit`."""
    require_installed("cpu")
    robot = robot if isinstance(robot, Robot) else load_robot(robot)
    threads = available_cores() if threads is None else threads
    require(1 <= threads <= 4096, "--threads must lie between 1 and 4096.")
    require(0.01 <= effort <= 10, "--effort must lie between 0.01 and 10.")
    if sim not in (None, *get_args(Sim)):
        raise unknown("simulator for a fit", str(sim), get_args(Sim))
    folder = Path(out)
    _require_room(folder)
    recordings = read_logs(logs, robot, units, Path(calibration) if calibration else None, base)
    fitted, held_out = windows.split([with_base(each, robot, base, sim) for each in recordings], effort)
    fit = solve(robot, fitted, threads, sim)
    figures, predictions = _judge(robot, fit.dynamics, fitted, held_out, threads, sim)
    fit = dataclasses.replace(fit, figures=figures)
    page = render_report(fit, robot, held_out, predictions)
    _require_room(folder)
    write_whole(folder / REPORT_FILE, page.encode())
    write_whole(folder / FIT_FILE, json.dumps(dataclasses.asdict(fit), indent=1, allow_nan=False).encode())
    return fit


def _require_room(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    require(writable, f"{nearest} is not a folder that can be written to. Choose another --out.")
    for path in (folder / FIT_FILE, folder / REPORT_FILE):
        require(not os.path.lexists(path), f"{path} already exists. Delete it, or choose another --out.")


def with_base(recording: Recording, robot: Robot, base: Base | None, sim: Sim | None = None) -> Recording:
    """As the user says, as the log says, or else whichever of walking and hanging explains it better."""
    if base not in (None, *windows.SECONDS):
        raise unknown("base", str(base), windows.SECONDS)
    require(
        base in (None, "fixed") or recording.imu_quat is not None,
        f"{recording.name} has no IMU, which a {base} base needs. Leave --base out.",
    )
    if base or recording.base:
        return dataclasses.replace(recording, base=base or recording.base)

    def misfit(guess: Recording) -> float:
        moving = [each for each in windows.cut(guess, windows.SECONDS["walking"]) if each.driven.any()]
        errors = [
            np.abs(angles - each.recording.angles[each.samples])[:, each.driven].mean()
            for each, angles in _predict(robot, Dynamics(), windows.spread(moving, 16), 1, sim)
        ]
        return float(np.mean(errors or 0))

    walking, hanging = (dataclasses.replace(recording, base=guess) for guess in ("walking", "hanging"))
    return min(walking, hanging, key=misfit)


def solve(robot: Robot, fitted: list[Window], threads: int, sim: Sim | None = None) -> Fit:
    replays = make_replays(robot, fitted, threads, sim)
    require(len(replays) <= MAX_KINDS, f"The logs have over {MAX_KINDS} sets of gains and rates. Name fewer.")
    bases = Counter(window.recording.base for window in fitted)
    log.info("Fitting %s: %s.", robot.name, ", ".join(f"{n} {base} windows" for base, n in bases.items()))
    parameters = Parameters(robot, replays)
    values = parameters.nominal.copy()
    # A wrong delay can sit in a valley of its own, so it is searched first.
    values[0] = min(
        np.r_[0, np.geomspace(0.004, LONGEST_DELAY / 2, 11)],
        key=lambda delay: sum(np.log(np.abs(x.errors(Dynamics(delay))).mean() + 1e-9) for x in replays),
    )
    solver = Solver(parameters, [Trial(replay, parameters.dynamics(values)) for replay in replays], values)
    # Footfalls make the steps short, and an interval means little until the fit has come to rest.
    for stage, groups, enough in (
        ("all joints alike", parameters.by_kind(), _LEAST_SAVING),
        (
            "each joint",
            parameters.each_alone(),
            _LEAST_WALKING_SAVING if "walking" in bases else _LEAST_SAVING,
        ),
    ):
        for count in range(1, _MOST_ROUNDS + 1):
            saving = solver.improve(groups)
            log.info("  %s, round %d: the misfit fell by %.0f%%", stage, count, 100 * saving)
            if saving < enough:
                break
    intervals: dict[str, tuple[float, float]] = {}
    known = set()
    for each, value, reach in zip(parameters.all, solver.values, solver.half_widths(), strict=True):
        low, high = np.clip([value - reach, value + reach], *each.bounds).tolist()
        intervals |= dict.fromkeys(each.names, (low, high))
        known |= set(each.names) if each.is_known(value, reach) else set()
    names = dict.fromkeys([*intervals, *(f"{joint}.{kind}" for joint in robot.motors for kind in PER_JOINT)])
    undetermined = tuple(name for name in names if name not in known)
    return Fit(robot.name, parameters.dynamics(solver.values), intervals, undetermined)


def _predict(
    robot: Robot, dynamics: Dynamics, chosen: list[Window], threads: int, sim: Sim | None
) -> list[tuple[Window, Array]]:
    """The angles in each window."""
    found = {}
    for replay in make_replays(robot, chosen, threads):
        if replay.base == "walking" and sim != "cpu":  # the others take only one rollout
            with contextlib.suppress(TwinstepError):
                replay.use_kernel()
        trial = Trial(replay, dynamics)
        if replay.base == "walking":  # no sensor gives its height and velocity, so each model finds its own
            trial.settle(dynamics)
        for window, angles in zip(replay.windows, replay.angles(trial.errors), strict=True):
            found[id(window)] = angles
    return [(window, found[id(window)]) for window in chosen]


def _judge(
    robot: Robot,
    dynamics: Dynamics,
    fitted: list[Window],
    held_out: list[Window],
    threads: int,
    sim: Sim | None,
) -> tuple[dict[str, Any], dict[str, list[Array]]]:
    sample = windows.spread(fitted, 100)
    delay = baselines.best_delay(sample)
    lag = baselines.best_lag(sample, delay)
    predictions = {
        "before": [angles for _, angles in _predict(robot, Dynamics(), held_out, threads, sim)],
        "after": [angles for _, angles in _predict(robot, dynamics, held_out, threads, sim)],
        "pure_delay": [baselines.delayed(window, delay) for window in held_out],
        "first_order_lag": [baselines.lagged(window, *lag) for window in held_out],
    }
    compared = np.flatnonzero(np.any([window.telling for window in held_out], 0)).tolist()
    figures = {f"error_{name}": baselines.angle_error(held_out, each) for name, each in predictions.items()}
    return figures | {
        "pure_delay": delay,
        "first_order_lag": {"delay": lag[0], "time_constant": lag[1]},
        "error_by_joint": {
            robot.joints()[joint]: {
                name: baselines.angle_error(held_out, each, joint) for name, each in predictions.items()
            }
            for joint in compared
        },
        "fitted_on": _describe(fitted),
        "held_out": _describe(held_out),
    }, predictions


def _describe(chosen: list[Window]) -> dict[str, Any]:
    logs = {window.recording.name: window.recording.base for window in chosen}
    return {"windows": len(chosen), "seconds": round(sum(w.times[-1] for w in chosen), 2), "logs": logs}
