"""The names that a LeRobotDataset v3 uses, and an episode in memory."""

from typing import NamedTuple

from twinstep_deploy.arm.images import Image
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


class Episode(NamedTuple):
    """Frames first. Angles are radians, in the order of the robot's joints."""

    states: Array
    actions: Array
    images: dict[str, Image]
    instructions: tuple[str, ...]
