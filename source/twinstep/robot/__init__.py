"""A robot, described once and by name."""

from twinstep.robot.description import Motor, Robot
from twinstep.robot.files import load_robot

__all__ = ["Motor", "Robot", "load_robot"]
