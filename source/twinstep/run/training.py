"""Starting and resuming a run, from the user's choices to the files that it leaves."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from twinstep.env.registry import is_file, load_task
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require
from twinstep.files import WriteError, write_whole
from twinstep.learn.acceleration import torch_threads
from twinstep.motion import load_motions
from twinstep.robot import Robot, load_robot
from twinstep.run.config import UNREGISTERED, RunConfig, plan_run, with_budget
from twinstep.run.evaluation import film
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest, stop_requests
from twinstep.run.metrics import read_metrics
from twinstep.run.policies import write_run_policy
from twinstep.run.resources import choose_devices
from twinstep.run.trainer import Progress, Trainer
from twinstep.view.report import render_report

log = logging.getLogger(__name__)
OnProgress = Callable[[Progress], None]


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    policy: Path
    report: Path
    video: Path | None
    steps: int
    finished: bool
    """False if a signal stopped the run before its budget was spent."""


def train(
    task: str | Task,
    *,
    algo: str = "fastsac",
    sim: str | None = None,
    device: str | None = None,
    size: str | None = None,
    num_envs: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    robot: str | Path | Robot | None = None,
    motion: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    out: str | Path | None = None,
    video: bool = True,
    on_progress: OnProgress | None = None,
) -> TrainResult:
    """Train a task into a new run folder. The arguments are the flags of `twinstep train`."""
    if isinstance(task, Task):
        require(robot is motion is None, "A Task already has its robot and motions. Leave them out.")
        name, built = UNREGISTERED, task
    else:
        robot = load_robot(robot) if isinstance(robot, str | Path) else robot
        built = load_task(task, robot, load_motions(motion) if motion else ())
        name = Path(task).name if is_file(task) else task
    folder = RunFolder(Path(out) if out is not None else _fresh_path(name))
    folder.require_unused()
    config, built = plan_run(
        name,
        built,
        algo=algo,
        size=size,
        sim=sim,
        device=device,
        num_envs=num_envs,
        seed=seed,
        threads=threads,
        steps=steps,
        minutes=minutes,
        changes=settings or {},
    )
    with stop_requests() as stop:
        trainer = Trainer(config, built)
        with folder.locked():
            folder.require_unused()  # another run may have taken it while this one was being built
            return _run(trainer, folder, stop, video, on_progress)


def resume(
    run: str | Path,
    *,
    task: str | Task | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    threads: int | None = None,
    video: bool = True,
    on_progress: OnProgress | None = None,
) -> TrainResult:
    """Continue a run from its last whole checkpoint. A new budget counts from the run's very start."""
    folder = RunFolder(Path(run))
    config = with_budget(folder.read_config(), steps, minutes)
    if threads is not None:
        config = dataclasses.replace(config, threads=threads)
    choose_devices(config.sim, config.device)
    with folder.locked(), stop_requests() as stop:
        trainer = Trainer(config, config.rebuild_task(task))
        folder.remove_partial_files()
        # A run that died while writing its very first checkpoint has nothing to lose.
        if any(folder.checkpoints.glob("step-*")) or read_metrics(folder.path):
            trainer.restore(folder)
        if trainer.share_done() >= 1:
            log.info("This run has spent its budget. To train on, give a larger --steps or --minutes.")
        return _run(trainer, folder, stop, video, on_progress)


def _run(
    trainer: Trainer, folder: RunFolder, stop: StopRequest, video: bool, on_progress: OnProgress | None
) -> TrainResult:
    config, task, report = trainer.config, trainer.env.task, folder.path / "report.html"
    folder.write_config(config)
    log.info("%s", _announcement(config, folder.path))
    try:
        with torch_threads(trainer.torch_threads):
            rows = trainer.run(folder, stop, on_progress or (lambda progress: None))
        log.info("Saved at %s steps. Exporting the policy.", f"{trainer.learner.steps:,}")
        trainer.save_experience(folder)
        write_run_policy(config, task, trainer.learner, folder.policy_file)
        finished = trainer.share_done() >= 1
        # Whoever stops a run is waiting, and a scheduler's grace period is short.
        clip = _try_filming(folder, task) if video and not stop else None
        facts = {"steps": f"{trainer.learner.steps:,}", "minutes": f"{trainer.seconds / 60:.1f}"} | {
            key: str(getattr(config, key)) for key in ("algo", "size", "sim", "device", "num_envs", "seed")
        }
        write_whole(report, render_report(config.task, facts, rows, config.settings, clip).encode())
    except WriteError as error:
        raise TwinstepError(f"{error} Make room, then run: twinstep train --resume {folder.path}") from error
    return TrainResult(folder.path, folder.policy_file, report, clip, trainer.learner.steps, finished)


def _try_filming(folder: RunFolder, task: Task) -> Path | None:
    try:
        return film(folder.policy_file, folder.path / "video.mp4", task=task)
    except TwinstepError as error:
        log.warning("There is no video. %s", error)
        return None


def _announcement(config: RunConfig, path: Path) -> str:
    physics = f"warp simulator on {config.device}" if config.sim == "warp" else "cpu simulator"
    budget = f"{config.steps:,} steps" if config.steps else f"{config.minutes:g} minutes"
    why = "" if torch.cuda.is_available() else " (no CUDA device found)"
    return (
        f"Training {config.task} for {budget} into {path}\n"
        f"{physics}{why}, {config.num_envs:,} worlds; {config.algo} with {config.size} settings "
        f"on {config.device} in {config.settings.get('learner.precision', 'float32')}; {config.threads} threads"
    )


def _fresh_path(name: str) -> Path:
    stem = Path("runs") / f"{name.removesuffix('.py')}-{time.strftime('%Y%m%d-%H%M%S')}"
    path, count = stem, 1
    while path.exists():
        count += 1
        path = stem.with_name(f"{stem.name}-{count}")
    return path
