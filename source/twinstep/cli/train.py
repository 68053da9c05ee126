"""`twinstep train`, and what it shares with the stages of `twinstep vla`."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from twinstep.cli.parsing import parse, split_settings
from twinstep.errors import require

_NOT_FOR_FILES = {
    *("algo", "privileged", "recurrent", "teacher", "size", "motion", "start"),
    *("sim_device", "kept_checkpoints", "no_overlap"),
}


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    out: Path | None = None  # A new folder for the run. By default one under runs/.
    resume: Path | None = None  # Continue this run, on any device. --minutes or --steps sets a new total.
    steps: int | None = None  # Train for this many transitions; in vla, frames, chunks or rollouts.
    minutes: float | None = None  # Train for this long.
    sim: str | None = None  # cpu, warp, mjx or isaaclab. By default warp with CUDA, and cpu without.
    device: str | None = None  # The learner's device: cpu, cuda, cuda:N, mps or xpu.
    num_envs: int | None = None  # Parallel worlds, on each rank.
    threads: int | None = None  # CPU threads. All cores by default.
    seed: int | None = None  # 0 by default.
    twin: Path | None = None  # A folder from `twinstep twin fit`. Physics is centred on the fit.
    checkpoint_seconds: float | None = None  # Time between checkpoints. 30 by default.
    no_video: bool = False  # Skip the video at the end.


@dataclass(frozen=True)
class Flags(RunFlags):
    """Train a policy. Ctrl-C saves and exports it.

    Any setting of the task or learner is a flag too, such as --learner.gamma 0.98 or
    --task.events.pushes.speed 0 1. `twinstep list TASK` shows them all.
    """

    task: Positional[str | None] = None  # A name from `twinstep list`, a Python or JSON file, or isaaclab:ID.
    algo: str | None = (
        None  # By default the task's own: mostly fastsac. Or fasttd3, flashsac, ppo, appo, rsl-ppo or distill.
    )
    privileged: bool = False  # The actor sees all that the critic does. Such a run only serves as a teacher.
    recurrent: bool = False  # Give the actor a memory. The learner is then ppo, or distill with a teacher.
    teacher: Path | None = None  # Imitate this run's actor: by distillation, or with --algo ppo at first.
    size: str | None = None  # Learner settings: small (the default on a CPU) or full (on a GPU).
    robot: str | None = None  # A robot's name, TOML file or MJCF model, in place of the task's own.
    motion: Path | None = None  # For a tracking task: a file from `twinstep motion import`, or a folder.
    start: Path | None = None  # Fine-tune this run's policy in a new run, which keeps its robot and learner.
    sim_device: str | None = None  # The simulator's device, if it is not to be the learner's.
    kept_checkpoints: int | None = None  # 3 by default.
    no_overlap: bool = False  # Collect and learn by turns, in one process. The result is the same.


def train(arguments: list[str]) -> None:
    """Train a policy, or resume a run."""
    rest, settings = split_settings(arguments, "task", "learner")
    given = given_flags(parse(Flags, "train", rest))
    named = given.keys() & {"task", "resume", "start"}
    require(named, "Name a task, as in `twinstep train g1-walk`, or use --resume DIR.")
    require(
        not ("resume" in given and given.keys() & {"twin", "start"}),
        "A resumed run keeps its own twin. To fine-tune in another, use --start RUN in place of --resume.",
    )
    if given.get("task", "").lower().endswith(".json") and "resume" not in given:
        for name in sorted(given.keys() & _NOT_FOR_FILES):
            require(False, f"A task file trains a vla policy, which takes no --{name.replace('_', '-')}.")
        from twinstep.vla import train_from_file

        run_and_report(train_from_file, given, settings)
        return
    from twinstep.run import training

    if given.pop("no_overlap", False):
        given["overlap"] = False
    if run := given.pop("start", None):
        given = _without_repeats(run, given) | {"run": run}
    run_and_report(training.fine_tune if run else training.train, given, settings)


def given_flags(flags: RunFlags) -> dict[str, Any]:
    return {name: x for name, x in vars(flags).items() if x is not None and x is not False and x != ()}


def run_and_report(start: Callable[..., Any], given: dict[str, Any], settings: dict[str, str]) -> None:
    """With `resume` among the flags, the run goes on instead of starting."""
    from twinstep.cli.progress import live_progress
    from twinstep.run.folder import RunFolder
    from twinstep.run.isaaclab import is_isaaclab
    from twinstep.run.pipeline import open_pipeline
    from twinstep.run.teaching import student_command
    from twinstep.run.trainer import resume_command
    from twinstep.run.training import resume

    video = not given.pop("no_video", False)
    with live_progress() as show:
        if run := given.pop("resume", None):
            given = _without_repeats(run, given, out=run)
            result = resume(run, **given, settings=settings, video=video, on_progress=show)
        else:
            result = start(**given, settings=settings, video=video, on_progress=show)
    if os.environ.get("RANK", "0") != "0":  # under torchrun, rank 0 speaks for all
        return
    for label in ("folder", "policy", "report", "video"):
        if path := getattr(result, label):
            print(f"{label.capitalize()}: {path}")
    config = RunFolder(result.folder).read_config()
    task = given.get("task", "")
    if not result.finished:
        print(
            f"Stopped early. To continue: {resume_command(open_pipeline(config).command, result.folder, task)}"
        )
    elif config.privileged:
        flags = [
            word for name in ("robot", "motion") if name in given for word in (f"--{name}", str(given[name]))
        ]
        print("This actor sees what no robot can sense, so the run has no policy file and no video.")
        print(f"Train a student from it: {student_command(task or config.task, result.folder, flags)}")
    elif result.policy and not is_isaaclab(config.task):
        words = [str(result.folder), *["--task", task] * (".py" in task)]
        print(f"Check it before it goes on a robot: twinstep eval {shlex.join(words)}")


def _without_repeats(run: Path, given: dict[str, Any], **also: object) -> dict[str, Any]:
    """A script may repeat a run's own flags. What is left changes the run, or is refused."""
    from twinstep.robot import load_robot
    from twinstep.run.folder import RunFolder

    config = RunFolder(run).read_config()
    own = {name: getattr(config, name) for name in ("size", "num_envs", "seed", "privileged", "recurrent")}
    own |= also
    if config.teacher and "teacher" in given and given["teacher"].resolve() == Path(config.teacher.run):
        own["teacher"] = given["teacher"]
    own["algo"] = config.algo.removeprefix("vla-")
    if "robot" in given and load_robot(given["robot"]).name == config.robot.get("name"):
        own["robot"] = given["robot"]
    return {name: value for name, value in given.items() if name not in own or own[name] != value}
