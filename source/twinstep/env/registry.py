"""Finds a task by its registered name, or in a Python or JSON file."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from twinstep import plugins
from twinstep.env.goals.build import load_described, restore_described
from twinstep.env.task import Event, Reward, Task
from twinstep.errors import TwinstepError, require
from twinstep.motion import Motion
from twinstep.robot import Robot
from twinstep.taskfile.files import is_task_file


def is_file(name: str) -> bool:
    return name.endswith(".py") or is_task_file(name)


def task_builder(name: str) -> Callable[..., Task]:
    if is_task_file(name):
        return partial(load_described, Path(name))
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
        gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if key not in arguments and parameter.default is parameter.empty and not gathers:
            require(key in offered, f"The task {name!r} needs a default for its argument `{key}`.")
            raise TwinstepError(f"The task {name!r} needs a {key}. Add --{key}.")
    try:
        task = builder(**arguments)
    except TwinstepError:
        raise
    except Exception as error:
        raise TwinstepError(f"The task {name!r} failed to build: {plugins.blame(error)}") from error
    require(isinstance(task, Task), f"The task {name!r} returned {type(task).__name__}, not a Task.")
    _check_terms(task)
    suits = robot is None or "robot" in arguments or set(robot.actuators) == set(task.robot.actuators)
    require(suits, f"The task {name!r} is for {task.robot.name} only. Give its function a `robot` argument.")
    require(task.motions or not motion, f"The task {name!r} does not track motions. Leave out --motion.")
    return task


def definitions(tasks: Mapping[str, object]) -> dict[str, Any]:
    """Of those that came from JSON files, by name, for `kept_task`."""
    found = {Path(name).name: getattr(task, "definition", None) for name, task in tasks.items()}
    return {name: definition for name, definition in found.items() if definition}


def kept_task(name: str, kept: Mapping[str, Any], robot: Robot, motion: Sequence[Motion] = ()) -> Task:
    """A run's or a policy's own task. One from a JSON file is built from the copy that it has kept."""
    if name not in kept:
        return load_task(name, robot, motion)
    require(isinstance(kept[name], dict), f"The stored copy of {name} is damaged.")
    return restore_described(kept[name], robot)


def _check_terms(task: Task) -> None:
    """Otherwise these slips surface deep in training, with no word of which term is at fault."""
    for name, reward in task.rewards.items():
        whole = isinstance(reward, Reward) and callable(reward.function)
        require(whole, f"rewards[{name!r}] must be Reward(weight, function).")
    groups: dict[str, dict[str, Any]] = {
        "observations": task.observations,
        "privileged": task.privileged,
        "terminations": task.endings,
    }
    for group, terms in groups.items():
        for name, term in terms.items():
            require(callable(term), f"{group}[{name!r}] must be a function, not {type(term).__name__}.")
    for name, event in task.events.items():
        require(isinstance(event, Event), f"events[{name!r}] must be an instance of an Event class.")


def _from_file(path: Path) -> Any:
    require(path.is_file(), f"There is no task file {path}.")
    spec = importlib.util.spec_from_file_location(f"twinstep_user_task_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The file may import its neighbours. They come last, so that none hides an installed package.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise TwinstepError(f"{path} failed to load: {plugins.blame(error)}") from error
    require(hasattr(module, "task"), f"{path} must define a function named `task` that returns a Task.")
    return module.task


def own_code(term: Any) -> list[Any]:
    """The functions or classes behind a term that are a user's own."""
    code = getattr(term, "func", term)
    built_in = str(getattr(code, "__module__", "")).startswith(("twinstep.", "twinstep_tasks."))
    return [code] * (not built_in) + (own_code(code.inner) if hasattr(code, "inner") else [])
