"""Motion clips: a root pose and named joint angles over time. All else is computed from the robot."""

from twinstep.motion.clip import Motion
from twinstep.motion.files import load_motions, save_motion

__all__ = ["Motion", "load_motions", "save_motion"]
