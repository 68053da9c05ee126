"""Everything that decides a run of `twinstep vla`, stored as its config.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from twinstep import settings
from twinstep.env.registry import is_file, load_task
from twinstep.env.task import Task
from twinstep.errors import require
from twinstep.learn.base import seeded_initialisation
from twinstep.records import read_record
from twinstep.robot.files import robot_from_record
from twinstep.run.config import UNREGISTERED, require_sound
from twinstep.run.evaluation import at_rate
from twinstep.run.folder import RunFolder, is_vla_config
from twinstep.vla.model import FlowPolicy, ModelSettings
from twinstep_deploy.arm.policy import Chunking

FORMAT = 1
Stage = Literal["pretrain", "sft", "rl"]
T = TypeVar("T")


@dataclass(frozen=True)
class VlaConfig:
    stage: Stage
    task: str
    robot: dict[str, Any]
    control_dt: float
    model: ModelSettings
    chunking: Chunking
    settings: dict[str, Any]
    """Of the task and the learner."""
    sim: str
    device: str
    num_envs: int
    seed: int
    threads: int
    steps: int | None
    minutes: float | None
    versions: dict[str, str]
    data: str | None = None
    """The data set that is imitated."""
    data_cameras: tuple[str, ...] = ()
    """Its name for each of the policy's cameras."""
    checkpoint_seconds: float = 30.0
    kept_checkpoints: int = 3
    kind: str = "vla"
    format: int = FORMAT

    def __post_init__(self) -> None:
        require_sound(self)

    def stored(self, defaults: T, prefix: str) -> T:
        known = settings.flatten(defaults, prefix)
        return settings.override(defaults, {k: v for k, v in self.settings.items() if k in known}, prefix)

    def new_policy(self) -> FlowPolicy:
        with seeded_initialisation(self.seed):
            return FlowPolicy(self.model, self.chunking, robot_from_record(self.robot), self.control_dt)

    def rebuild_task(self, given: str | None = None) -> Task:
        """One from a Python file has to be given again: opening a run never runs code."""
        registered = self.task != UNREGISTERED and not is_file(self.task)
        require(given or registered, "This run has no registered task. Name one, or its file, with --task.")
        task = load_task(given or self.task, robot_from_record(self.robot))
        if Path(given or self.task).name == self.task:  # another task keeps its own settings
            task = self.stored(task, "task.")
        return at_rate(task, self.control_dt, task.physics.time_step)


def read_config(run: Path) -> VlaConfig:
    def convert(stored: Any) -> VlaConfig:
        require(is_vla_config(stored), "It is a run of `twinstep train`. Use that command.")
        version = stored.get("format")
        require(version == FORMAT, f"It has format {version!r:.20}, not {FORMAT}. Upgrade twinstep.")
        return read_record(VlaConfig, stored)

    return RunFolder(run).read_config_with(convert)
