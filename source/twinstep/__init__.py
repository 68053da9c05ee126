"""Train robot policies in parallel simulation, and carry them to the robot in one file."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinstep.env.controller import Readings
    from twinstep.env.environment import Env
    from twinstep.env.registry import load_task
    from twinstep.env.task import Actions, Event, Reward, Signal, Task
    from twinstep.errors import TwinstepError
    from twinstep.mirror import Mirror
    from twinstep.robot import Robot, load_robot
    from twinstep.run.evaluation import evaluate, film
    from twinstep.run.policies import export_policy, load_policy
    from twinstep.run.training import resume, train
    from twinstep.sim import Physics

__all__ = [
    "Actions", "Env", "Event", "Mirror", "Physics", "Readings", "Reward", "Robot", "Signal", "Task",
    "TwinstepError", "evaluate", "export_policy", "film", "load_policy", "load_robot", "load_task",
    "resume", "train",
]  # fmt: skip

# Imported on first use, since torch takes seconds to load and `twinstep --help` should not.
_HOMES = {
    "env.controller": ["Readings"],
    "env.environment": ["Env"],
    "env.registry": ["load_task"],
    "env.task": ["Actions", "Event", "Reward", "Signal", "Task"],
    "errors": ["TwinstepError"],
    "mirror": ["Mirror"],
    "robot": ["Robot", "load_robot"],
    "run.evaluation": ["evaluate", "film"],
    "run.policies": ["export_policy", "load_policy"],
    "run.training": ["resume", "train"],
    "sim": ["Physics"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"twinstep.{module}"), name)
    raise AttributeError(f"module 'twinstep' has no attribute {name!r}")
