"""Train robot policies in parallel simulation, and carry them to the robot in one file."""

import importlib
from typing import TYPE_CHECKING, Any

from twinstep.gym_registration import register_tasks

if TYPE_CHECKING:
    from twinstep.env.controller import Readings
    from twinstep.env.environment import Env
    from twinstep.env.registry import load_task
    from twinstep.env.task import Actions, Event, Reward, Signal, Task, TermEnv
    from twinstep.errors import TwinstepError
    from twinstep.export.foreign.importer import import_policy
    from twinstep.learn.rsl import RslVecEnv
    from twinstep.mirror import Mirror
    from twinstep.motion import Motion, load_motions, save_motion
    from twinstep.motion.importing import import_motion
    from twinstep.robot import Robot, load_robot
    from twinstep.robot.importing.writer import import_robot
    from twinstep.run.evaluation import evaluate, film
    from twinstep.run.policies import export_policy, load_policy
    from twinstep.run.robot_check import check_robot
    from twinstep.run.training import fine_tune, resume, train
    from twinstep.sim import Physics, Stairs, Terrain, make_simulator
    from twinstep.twin.scanned_scene import with_scene
    from twinstep.twin.sysid import with_twin

__all__ = [
    "Actions",
    "Env",
    "Event",
    "Mirror",
    "Motion",
    "Physics",
    "Readings",
    "Reward",
    "Robot",
    "RslVecEnv",
    "Signal",
    "Stairs",
    "Task",
    "TermEnv",
    "Terrain",
    "TwinstepError",
    "check_robot",
    "evaluate",
    "export_policy",
    "film",
    "fine_tune",
    "import_motion",
    "import_policy",
    "import_robot",
    "load_motions",
    "load_policy",
    "load_robot",
    "load_task",
    "make_simulator",
    "resume",
    "save_motion",
    "train",
    "with_scene",
    "with_twin",
]  # fmt: skip

# Imported on first use, since torch takes seconds to load and `twinstep --help` should not.
_HOMES = {
    "env.controller": ["Readings"],
    "env.environment": ["Env"],
    "twin.sysid": ["with_twin"],
    "twin.scanned_scene": ["with_scene"],
    "env.registry": ["load_task"],
    "env.task": ["Actions", "Event", "Reward", "Signal", "Task", "TermEnv"],
    "errors": ["TwinstepError"],
    "export.foreign.importer": ["import_policy"],
    "learn.rsl": ["RslVecEnv"],
    "mirror": ["Mirror"],
    "motion": ["Motion", "load_motions", "save_motion"],
    "motion.importing": ["import_motion"],
    "robot.importing.writer": ["import_robot"],
    "run.robot_check": ["check_robot"],
    "robot": ["Robot", "load_robot"],
    "run.evaluation": ["evaluate", "film"],
    "run.policies": ["export_policy", "load_policy"],
    "run.training": ["fine_tune", "resume", "train"],
    "sim": ["Physics", "Stairs", "Terrain", "make_simulator"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"twinstep.{module}"), name)
    raise AttributeError(f"module 'twinstep' has no attribute {name!r}")


register_tasks()
