"""The names that a LeRobotDataset v3 uses, an episode in memory, and a recording's tally."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.units import Units
from twinstep_deploy.policy import Array

VERSION = "v3.0"
STATE = "observation.state"
ACTION = "action"
CAMERA = "observation.images."
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
OWN_NOTES = "meta/twinstep.json"
OWN_FORMAT = 1
"""What LeRobot has no place for: the units, the task, and degrees to add to each joint."""
OWN_SETUP = "meta/twinstep_setup.json"
"""Of simulated demonstrations: the robot, and copies of the tasks that came from JSON files."""
NO_UNITS = Units("none", (), ())
"""Of a gym: task, whose states and actions are taken as they are."""


class Episode(NamedTuple):
    """Frames first. Angles are radians, in the order of the robot's joints."""

    states: Array
    actions: Array
    images: dict[str, Image]
    instructions: tuple[str, ...]


@dataclass
class Recorded:
    folder: Path
    episodes: int = 0
    frames: int = 0
    tables: int = 0
    """That the planner tried."""
    solved_at_once: int = 0
    solved_by_refining: int = 0

    def summary(self) -> str:
        solved = f"{self.solved_at_once} at once and {self.solved_by_refining} by refining"
        return f"Of {self.tables} tables, the planner solved {solved}."
