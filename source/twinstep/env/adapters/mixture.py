"""Several tasks in one run, written as `so101-lift,so101-push=2`: names, each with an optional quota."""

import math
from pathlib import Path
from typing import Any

from torch import Tensor

from twinstep.env.adapters.chunked import Worlds, vision
from twinstep.env.adapters.outside.task import is_gym
from twinstep.env.registry import is_file
from twinstep.env.task import Task
from twinstep.errors import require

MAX_TASKS = 32
_SUMMED = ("non_finite", "overflow/")


def quotas(tasks: str) -> dict[str, float]:
    """By task. One without a quota has 1."""
    if is_file(tasks) and Path(tasks).is_file():
        return {tasks: 1.0}
    entries = [entry.strip().partition("=") for entry in tasks.split(",")]
    require(len(entries) <= MAX_TASKS, f"A run may mix at most {MAX_TASKS} tasks.")
    found = {name.strip(): _number(quota) if equals else 1.0 for name, equals, quota in entries}
    sound = all(found) and all(0 < quota <= 1000 for quota in found.values())
    require(sound, f"Cannot read {tasks!r:.200}. Write tasks and quotas as in so101-lift,so101-push=2.")
    require(len(set(map(short_name, found))) == len(entries), "Name each task only once.")
    require(len(set(map(is_gym, found))) == 1, "gym: tasks cannot be mixed with twinstep's own.")
    return found


def short_name(task: str) -> str:
    """Without a task file's folder. The slash in a Gymnasium ID follows a namespace."""
    return task if is_gym(task) else Path(task).name


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def stored_name(tasks: str) -> str:
    """Without the folders of task files, which a run must not follow."""
    entries = quotas(tasks).items()
    return ",".join(short_name(name) + (f"={quota:g}" if quota != 1 else "") for name, quota in entries)


def share_out(tasks: str, total: int, unit: int, what: str) -> dict[str, int]:
    """`total` divided by the quotas, in whole units, with at least one for each task."""
    wanted = quotas(tasks)
    require(total % unit == 0, f"{what} must be a multiple of {unit}.")
    require(total >= unit * len(wanted), f"{what} must be at least {unit * len(wanted)}.")
    counts = dict.fromkeys(wanted, unit)
    whole = sum(wanted.values())
    for _ in range(total // unit - len(wanted)):
        counts[max(wanted, key=lambda name: total * wanted[name] / whole - counts[name])] += unit
    return counts


def require_alike(tasks: dict[str, Task]) -> Task:
    """Returns the first."""
    first = next(iter(tasks.values()))
    for name, task in tasks.items():
        vision(task)
        same = task.robot == first.robot and task.control_dt == first.control_dt
        require(same, f"{name} has another robot or control period than the tasks that it is mixed with.")
    return first


class Mixture:
    """Each task's worlds, as the one environment that the training loop saves and asks for metrics."""

    def __init__(self, tables: dict[str, Worlds]) -> None:
        self.tables = tables

    def state_dict(self) -> dict[str, Any]:
        return {name: worlds.env.state_dict() for name, worlds in self.tables.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, worlds in self.tables.items():
            worlds.env.load_state_dict(state[name])

    def take_statistics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for task, worlds in self.tables.items():
            for name, value in worlds.env.take_statistics().items():
                if name.startswith(_SUMMED):
                    metrics[name] = metrics.get(name, 0) + value
                elif name == "ended/success" and worlds.env.auto_reset:
                    metrics[f"task/{task} success"] = value
        return metrics

    def curricula(self) -> list[Tensor]:
        return [buffer for worlds in self.tables.values() for buffer in worlds.env.curricula()]

    def set_curricula(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self.curricula(), values, strict=True):
            buffer.copy_(value)
