"""The one way in which a run of any kind starts or goes on, and the files that it leaves."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from twinstep.env.task import Task
from twinstep.errors import TwinstepError
from twinstep.files import WriteError, write_whole
from twinstep.learn import distributed
from twinstep.learn.acceleration import torch_threads
from twinstep.run.evaluation import film
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest, stop_requests
from twinstep.run.isaaclab import is_isaaclab
from twinstep.run.metrics import Row
from twinstep.run.pipeline import Pipeline, open_pipeline
from twinstep.run.robot_check import robot_failures
from twinstep.run.trainer import Progress, TrainingLoop
from twinstep.sim.backends import ON_HOST
from twinstep.view.report import render_report

OnProgress = Callable[[Progress], None]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    policy: (
        Path | None
    )  # None for a privileged run, a pretrained backbone, and one that fits in no policy file
    report: Path
    video: Path | None
    steps: int
    finished: bool  # False if a signal stopped the run before its budget was spent


def launch(
    pipeline: Pipeline,
    out: str | Path | None,
    *,
    resuming: bool = False,
    start: dict[str, Any] | None = None,
    video: bool = True,
    on_progress: OnProgress | None = None,
) -> TrainResult:
    """Every rank calls this, once they have joined. `start` is another run's checkpoint to go on from."""
    path = distributed.from_leader(lambda: _fresh_path(pipeline) if out is None else Path(out))
    folder = RunFolder(path)
    restarted = distributed.was_restarted() and distributed.from_leader(folder.config_file.exists)
    if restarted and not resuming and distributed.from_leader(folder.tidy_and_find_checkpoint):
        pipeline = open_pipeline(distributed.from_leader(folder.read_config), pipeline.source)
        resuming = True
    check_folder: Callable[[], object] = list if resuming or restarted else folder.require_unused
    distributed.from_leader(check_folder)
    if not distributed.rank():
        _warn_of_unsound_robots(pipeline)
    with stop_requests() as stop, contextlib.ExitStack() as stack:
        # Before the lock, which a forked collector would otherwise hold too.
        loop = stack.enter_context(contextlib.closing(TrainingLoop(pipeline)))
        distributed.from_leader(lambda: stack.enter_context(folder.locked()))
        distributed.from_leader(check_folder)  # another run may have taken it while this one was built
        if resuming and (
            distributed.from_leader(folder.tidy_and_find_checkpoint) or not pipeline.starts_untrained
        ):
            loop.restore(folder)
        elif start:
            loop.load(start | {"seconds": 0.0})
        if resuming and loop.share_done() >= 1 and not distributed.rank():
            log.info("This run has spent its budget. To train on, give a larger --steps or --minutes.")
        return run_to_end(loop, folder, stop, video, on_progress)


def run_to_end(
    loop: TrainingLoop, folder: RunFolder, stop: StopRequest, video: bool, on_progress: OnProgress | None
) -> TrainResult:
    pipeline = loop.pipeline
    result = TrainResult(
        folder.path,
        pipeline.policy_path(folder) if pipeline.exports else None,
        folder.path / "report.html",
        None,
        0,
        False,
    )
    try:
        with torch_threads(pipeline.torch_threads):
            pipeline.prepare(loop, stop)
            if not distributed.rank():
                folder.write_config(pipeline.stored_config())
                log.info("%s", _announcement(loop, folder.path))
            rows = loop.run(folder, stop, on_progress or (lambda progress: None))
        loop.close()
        if not distributed.rank():
            log.info(
                "Saved at %s steps.%s", f"{loop.learner.steps:,}", " Exporting the policy." * pipeline.exports
            )
            loop.save_experience(folder)
            if pipeline.exports:
                pipeline.export(loop.learner.state_dict(), pipeline.policy_path(folder))
            # Whoever stops a run is waiting, and a scheduler's grace period is short.
            if video and pipeline.films and not (stop or loop.stopped):
                result = dataclasses.replace(result, video=_try_filming(pipeline, folder))
            write_whole(result.report, _report(loop, rows, result.video).encode())
    except WriteError as error:
        raise TwinstepError(f"{error} Make room, then run: {loop.how_to_resume(folder)}") from error
    distributed.gather(None)  # no rank may start a later stage from this folder before it is whole
    return dataclasses.replace(result, steps=loop.learner.steps, finished=loop.share_done() >= 1)


def _warn_of_unsound_robots(pipeline: Pipeline) -> None:
    robots = {task.robot.name: task.robot for task in pipeline.tasks.values() if isinstance(task, Task)}
    for name, robot in robots.items():
        if failures := robot_failures(robot):
            log.warning("%s fails `twinstep robot check`, so it may not learn. %s", name, " ".join(failures))


def _try_filming(pipeline: Pipeline, folder: RunFolder) -> Path | None:
    config = pipeline.config
    if is_isaaclab(config.task):
        return None
    # A Task is filmed as it was trained. One that is named gets the run's settings from its folder.
    task = next(iter(pipeline.tasks.values())) if isinstance(pipeline.source, Task) else pipeline.source
    assert task is None or isinstance(task, str | Task)
    try:
        return film(folder.path, folder.path / "video.mp4", task=task)
    except TwinstepError as error:
        log.warning("There is no video. %s", error)
        return None


def _report(loop: TrainingLoop, rows: list[Row], video: Path | None) -> str:
    config = loop.pipeline.config
    facts: dict[str, object] = {"steps": f"{loop.learner.steps:,}", "minutes": f"{loop.seconds / 60:.1f}"}
    facts |= {key: getattr(config, key) for key in ("algo", "size", "sim", "device", "num_envs", "seed")}
    facts["ranks"] = distributed.size()
    screened = Counter[str]()
    for row in rows:
        screened.update({name: round(count) for name, count in row.items() if name.startswith("screened/")})
    facts |= {name.replace("/", ": "): f"{count:,}" for name, count in screened.items()}
    model = {f"model.{name}": value for name, value in (config.model or {}).get("settings", {}).items()}
    return render_report(config.task, facts, rows, model | config.settings, video)


def _announcement(loop: TrainingLoop, path: Path) -> str:
    config = loop.pipeline.config
    place = config.devices()[1]
    physics = f"{config.sim} simulator" + f" on {place}" * (config.sim not in ON_HOST or place.type != "cpu")
    ranks = f" on each of {distributed.size()} ranks" * (distributed.size() > 1)
    kinds = [kind for kind in ("privileged", "recurrent") if getattr(config, kind)]
    learner = " ".join([*kinds, config.algo])
    teacher = f"\nIts teacher is {config.teacher.run}" if config.teacher else ""
    why = "" if torch.cuda.is_available() else " (no CUDA device found)"
    return (
        f"Training {config.task} for {loop.budget_in_words()} into {path}\n"
        f"{physics}{why}, {config.num_envs:,} worlds{ranks}; {learner} with {config.size} settings "
        f"on {config.device} in {config.settings.get('learner.precision', 'float32')}; {config.threads} threads"
        f"{teacher}"
    )


def _fresh_path(pipeline: Pipeline) -> Path:
    config = pipeline.config
    name = (
        "mixed" if "," in config.task else config.task.removesuffix(".py").replace(":", "-").replace("/", "-")
    )
    stage = f"-{pipeline.command.split()[-1]}" if config.model else ""
    stem = f"runs/{name}{stage}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(stem if count == 1 else f"{stem}-{count}") for count in itertools.count(1))
    return next(path for path in paths if not path.exists())
