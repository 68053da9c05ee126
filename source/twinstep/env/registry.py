"""Finds a task by its registered name, or in a Python file."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from twinstep import plugins
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require
from twinstep.motion import Motion
from twinstep.robot import Robot


def is_file(name: str) -> bool:
    return name.endswith(".py")


def task_builder(name: str) -> Callable[..., Task]:
    builder: Callable[..., Task] = _from_file(Path(name)) if is_file(name) else plugins.load("task", name)
    require(callable(builder), f"The task {name!r} must be a function that returns a Task.")
    return builder


def load_task(name: str, robot: Robot | None = None, motion: Sequence[Motion] = ()) -> Task:
    """Build a task, for another robot or other motions than its own if they are given."""
    builder = task_builder(name)
    parameters = inspect.signature(builder).parameters
    offered = {"robot": robot, "motion": motion}
    arguments = {key: value for key, value in offered.items() if value and key in parameters}
    for key, parameter in parameters.items():
        given = key in arguments or parameter.default is not parameter.empty
        require(given, f"The task {name!r} needs a {key}. Add --{key}.")
    try:
        task = builder(**arguments)
    except TwinstepError:
        raise
    except Exception as error:
        raise TwinstepError(f"The task {name!r} failed to build: {plugins.blame(error)}") from error
    require(isinstance(task, Task), f"The task {name!r} returned {type(task).__name__}, not a Task.")
    suits = robot is None or "robot" in arguments or robot.motors.keys() == task.robot.motors.keys()
    require(suits, f"The task {name!r} is for {task.robot.name} only. Give its function a `robot` argument.")
    require(task.motions or not motion, f"The task {name!r} does not track motions. Leave out --motion.")
    return task


def _from_file(path: Path) -> Any:
    require(path.is_file(), f"There is no task file {path}.")
    spec = importlib.util.spec_from_file_location(f"twinstep_user_task_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise TwinstepError(f"{path} failed to load: {plugins.blame(error)}") from error
    require(hasattr(module, "task"), f"{path} must define a function named `task` that returns a Task.")
    return module.task
