"""From a run and its policy's logs to a new run, which has explored only in the world model."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from twinstep.env.task import Task
from twinstep.env.terms.residual import residual_to_record
from twinstep.errors import require, unknown
from twinstep.learn.acceleration import torch_threads
from twinstep.machine import available_cores
from twinstep.run.config import RunConfig
from twinstep.run.folder import RunFolder
from twinstep.run.launch import OnProgress, TrainResult
from twinstep.run.planning import fine_tuning
from twinstep.run.resources import fastest_on_cpu
from twinstep.run.training import fine_tune, in_twin
from twinstep.sim.backends import require_installed
from twinstep.twin.sysid import fit_from_record, read_fit
from twinstep_sim2real.adapt.legs.learning import ModelSettings, learn_physics
from twinstep_sim2real.adapt.legs.rollouts import TICKS, Rollouts
from twinstep_sim2real.fit.fitting import solve, with_base
from twinstep_sim2real.fit.logs import read_logs
from twinstep_sim2real.fit.recording import Recording
from twinstep_sim2real.fit.replay import Sim
from twinstep_sim2real.fit.windows import Window, cut, split, spread

FEWEST_SECONDS = 10.0
MOST_WINDOWS = 2000
# Whole blocks of windows, since neighbours are alike.
_HELD_OUT_EVERY = 5
_BLOCK = 12
_VARYING = ("kernel", "cpu", "warp")  # the simulators in which each world has its own armature and contacts
log = logging.getLogger("twinstep.twin")


@dataclass(frozen=True)
class LegsResult:
    run: TrainResult
    log_seconds: float
    """Of walking and standing that the model was learned from and judged on."""
    error_before: float
    """Of the joint angles in held-out rollouts, in radians, with the fit alone."""
    error_after: float
    fit_is_enough: bool = False
    """Whether the model gained so little that the run was trained in the fit alone."""


def adapt_legs(
    run: str | Path,
    logs: Sequence[str | Path],
    *,
    out: str | Path,
    twin: str | Path | None = None,
    task: str | Task | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
    model: ModelSettings | None = None,
    sim: Sim | None = None,
    video: bool = True,
    on_progress: OnProgress | None = None,
) -> LegsResult:
    """Learn a world model from the logs, and fine-tune the run's policy in it, into a new run folder.

    The model's rigid-body part is `twin`, or else the run's own twin, or else is fitted to these logs.
    Without `sim`, the model is learned on the kernel if that suits the robot, and the run keeps its simulator.
    """
    require_installed("cpu")
    if sim not in (None, *get_args(Sim)):
        raise unknown("simulator for adapting", str(sim), get_args(Sim))
    source = RunFolder(Path(run))
    threads = available_cores() if threads is None else threads
    config = dataclasses.replace(source.read_config(), residual=None, seed=seed, threads=threads)
    RunFolder(Path(out)).require_unused()
    require(config.robot, f"{run} trains an Isaac Lab task, whose physics cannot be changed.")
    fit = None if twin is None else read_fit(twin)

    def planned(config: RunConfig) -> Task:
        done = source.load_checkpoint()["learner"]["steps"]
        built = fine_tuning(config, task, done, settings, steps, minutes).rebuild_task(task)
        assert isinstance(built, Task)
        return built

    built = planned(
        in_twin(config, fit, task) if fit else config
    )  # mistakes are refused before the long work
    require(not built.physics.terrain, f"{run} trains on terrain, which logs do not show. Use a flat run.")
    recordings = [with_base(each, built.robot, None, sim) for each in read_logs(logs, built.robot)]
    windows = _walking_windows(recordings, built)
    if not fit and not config.twin:
        fit = solve(built.robot, split(recordings)[0], threads, sim)
    config = in_twin(config, fit, task) if fit else config
    model = model or ModelSettings()
    residual, figures = _learn(config, planned(config), windows, model, sim)
    fit_is_enough = figures["error_after"] > (1 - model.least_gain) * figures["error_before"]
    if fit_is_enough:
        log.info("The fit explains these logs nearly as well, so the policy trains in the fit alone.")
    if not (sim or fit_is_enough or config.sim in _VARYING):
        sim = "cpu"
        log.info("The %s simulator cannot hold a world model, so the new run uses cpu.", config.sim)
    resources: dict[str, Any] = {"sim": sim} if sim else {}
    result = fine_tune(
        run,
        out=out,
        twin=fit,
        residual={} if fit_is_enough else residual,
        task=task,
        steps=steps,
        minutes=minutes,
        threads=threads,
        seed=seed,
        settings=settings,
        video=video,
        on_progress=on_progress,
        **resources,
    )
    seconds = len(windows) * TICKS * built.control_dt
    return LegsResult(result, seconds, fit_is_enough=fit_is_enough, **figures)


def _walking_windows(recordings: list[Recording], task: Task) -> list[Window]:
    dt = task.control_dt
    windows = []
    gains = np.array([(motor.kp, motor.kd) for motor in task.robot.motors.values()])
    for each in recordings:
        if each.base == "walking" and each.speeds is not None:
            same = np.allclose(np.c_[each.kp[0], each.kd[0]], gains) and abs(each.interval / dt - 1) < 0.05
            require(same, f"{each.name} has other gains or another rate than this run. Log its own policy.")
            whole = (window for window in cut(each, TICKS * each.interval) if len(window.times) == TICKS)
            windows += [window for window in whole if abs(window.times[-1] - TICKS * dt) < dt / 4]
    seconds = len(windows) * TICKS * dt
    require(
        seconds >= FEWEST_SECONDS,
        f"The logs have {seconds:.0f} s of walking. Record at least {FEWEST_SECONDS:g} s, better five minutes.",
    )
    return spread(windows, MOST_WINDOWS)


def _learn(
    config: RunConfig, task: Task, windows: list[Window], settings: ModelSettings, sim: Sim | None
) -> tuple[dict[str, Any], dict[str, float]]:
    log.info("Learning the world model from %.0f s of logs.", len(windows) * TICKS * task.control_dt)
    delay = fit_from_record(config.twin).dynamics.delay
    rollouts = Rollouts(task, delay, windows, config.threads, sim or fastest_on_cpu(task))
    held_out = torch.arange(len(windows)) // _BLOCK % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
    with torch_threads(config.threads):
        network, figures = learn_physics(rollouts, held_out, settings, config.seed)
    return residual_to_record(rollouts.joints, network), figures
