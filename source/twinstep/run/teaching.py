"""Another run as a student's teacher: whether it suits, and how its network is rebuilt."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinstep.errors import require
from twinstep.learn.algorithms import ALGORITHMS
from twinstep.run import fingerprint
from twinstep.run.config import RunConfig, TeacherConfig, is_registered
from twinstep.run.folder import RunFolder
from twinstep.run.isaaclab import is_isaaclab
from twinstep.settings import within


def student_command(task: str, teacher: Path, flags: Sequence[str] = ()) -> str:
    return shlex.join(["twinstep", "train", task, *flags, "--teacher", str(teacher), "--recurrent"])


def require_deployable(config: RunConfig, folder: Path) -> None:
    require(
        not config.privileged,
        f"{folder} is a privileged run: its actor sees what no robot can sense, so it has no policy file. "
        f"Train a student from it: {student_command(config.task, folder)}",
    )


def read_teacher(run: str | Path) -> tuple[TeacherConfig, RunConfig]:
    """What a student's run keeps of it, and its whole configuration."""
    folder = RunFolder(Path(run))
    require(folder.config_file.is_file(), f"--teacher takes a run folder, and {run} has no config.json.")
    config = folder.read_config()
    require(config.algo in ALGORITHMS, f"{run} was trained by {config.algo}, which cannot teach.")
    require(folder.checkpoint_files(), f"The teacher {run} has no checkpoint. Train it first.")
    record = TeacherConfig(
        run=str(folder.path.resolve()),
        algo=config.algo,
        size=config.size,
        settings=within(config.settings, "learner."),
        privileged=config.privileged,
        recurrent=config.recurrent,
    )
    return record, config


def require_suitable(teacher: RunConfig, student: RunConfig, run: str | Path) -> None:
    """Its inputs and outputs mean what the student's do. Both configurations are as a run stores them."""
    if is_isaaclab(teacher.task) or is_isaaclab(student.task):
        require(teacher.task == student.task, f"The teacher {run} trains {teacher.task}, not {student.task}.")
        return
    named = "" if is_registered(teacher.task) else f" {teacher.task}"
    require(
        teacher.fingerprint,
        f"The teacher {run} has an earlier format. Bring it up to date: twinstep train{named} --resume {run}",
    )
    changes = fingerprint.differences(teacher.fingerprint, student.fingerprint, fingerprint.INTERFACE)
    # A fingerprint has only the sizes of the privileged terms, and not their options.
    vital = ("task.control_dt", "task.privileged.") if teacher.privileged else ("task.control_dt",)
    for name in teacher.settings.keys() & student.settings.keys():
        if name.startswith(vital) and _plain(teacher.settings[name]) != _plain(student.settings[name]):
            changes.append(f"--{name} differs")
    require(
        not changes,
        f"The teacher {run} has other observations or actions than this task: {', '.join(changes[:5])}. "
        "Give the task the teacher's robot and settings, or train a teacher on it with --privileged.",
    )


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value  # as JSON gives it back
