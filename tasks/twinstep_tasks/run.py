"""From standing to a run and back: the stride, with a rhythm that leaves the ground as it gets faster."""

from dataclasses import replace

from twinstep import Robot, Task, load_robot
from twinstep.env.terms.commands import SpeedCurriculum
from twinstep.evaluation.evaluators import WalkEvaluator
from twinstep.settings import override
from twinstep_tasks.stride import LEARNER, stride


def run(robot: Robot) -> Task:
    """Any humanoid, given with --robot, walks and runs."""
    size = robot.standing_height / 0.78  # the figures below suit the G1
    top_speed = round(2.7 * size**0.5, 1)
    changes = {
        "observations.rhythm.top_speed": 2.5 * size**0.5,
        "observations.rhythm.period": (0.72 * size**0.5, 0.52 * size**0.5),
        "observations.rhythm.air_share": (0.4, 0.65),
        "observations.rhythm.lift": (0.07 * size, 0.14 * size),
        "observations.rhythm.skew": 0.0,
        "observations.rhythm.recovery_seconds": 0.6,
        "actions.centre.crouch": (0.0, 0.03 * size),
        "actions.centre.elbow_bend": (0.0, 0.9),
        "actions.centre.reach": 1.25,
        "actions.centre.catch_seconds": 0.1,
        "actions.centre.trail_seconds": 0.03,
        "terminations.collapsed.share_of_height": 0.7,
        "actions.smoothing": 0.4,
        "rewards.planar_speed.tolerance": 0.9,
        "rewards.steady_speed.tolerance": 0.6,
        "rewards.forward_speed.weight": 8.0,
        "rewards.forward_speed.tolerance": 0.5,
        "rewards.foot_path.tolerance": 0.1 * size,
        "rewards.foot_path.weight": 4.0,
        "rewards.foot_placement.stride_seconds": 0.11,
        "rewards.foot_placement.weight": 1.0,
        "rewards.hard_landing.weight": -4.0,
        "rewards.energy.at_top_speed": 1.0,
        "rewards.energy.weight": -0.003,
        "rewards.action_rate.weight": -0.5,
        "rewards.foot_tilt.weight": -1.0,
        "rewards.joint_limits.weight": -15.0,
    }
    task = override(stride(robot), changes)
    command = SpeedCurriculum((-0.5, top_speed), (-0.3, 0.3), (-0.7, 0.7), seconds=(3.0, 7.0))
    return replace(
        task,
        events=task.events | {"command": command},
        tuning=task.tuning | {"fastsac/small": LEARNER | {"iterations": 12_000}},
        exam=WalkEvaluator(max_speed_error=0.25, max_jitter=0.1),
    )


def g1_run(robot: Robot | None = None) -> Task:
    """A Unitree G1 goes from standing to a run at 2.5 m/s, and back."""
    return run(robot or load_robot("g1"))
