"""Get up from the floor, slowly, and stand in the default pose."""

from collections.abc import Sequence

import twinstep_assets
from twinstep import Actions, Motion, Physics, Reward, Robot, Task, load_motions, load_robot
from twinstep.env.terms import observations, privileged, randomisers, rewards, rising
from twinstep.evaluation.skills import GetUpEvaluator
from twinstep.robot.legs import arm_joints
from twinstep_tasks.walk import QUICK_LEARNER

LEG_SCALE = {"pitch": 0.25, "roll": 0.15, "yaw": 0.15}
UPPER_BODY_SCALE = 0.15


def get_up(robot: Robot, motion: Sequence[Motion]) -> Task:
    """Any humanoid, given with --robot, gets up by the rises given with --motion."""
    upper_body = [*robot.joints("waist"), *sorted(name for arm in arm_joints(robot) for name in arm)]
    scale = {joint: LEG_SCALE[robot.axis(joint)] for joint in robot.joints("leg")}
    duration = round(rising.STRAIGHTEN_SECONDS + max(clip.duration for clip in motion) + 0.5, 1)
    return Task(
        robot=robot,
        kind="get-up",
        motions=tuple(motion),
        physics=Physics(time_step=0.01),
        actions=Actions(
            scale | dict.fromkeys(upper_body, UPPER_BODY_SCALE), centre=rising.rise, smoothing=0.6
        ),
        episode_seconds=duration + 2.0,
        observations={
            "clock": rising.clock,
            "gyro": observations.gyro,
            "gravity": observations.gravity,
            "lean_error": rising.lean_error,
            "joint_errors": rising.joint_errors,
            "joint_speeds": observations.joint_speeds,
            "last_action": observations.last_action,
        },
        privileged={
            "base_velocity": privileged.base_velocity,
            "errors": rising.true_errors,
            "foot_heights": privileged.foot_heights,
        },
        rewards={
            "alive": Reward(4.0, rewards.alive),
            "height": Reward(2.0, rising.height),
            "lean": Reward(2.0, rising.lean),
            "balance": Reward(3.0, rising.balance),
            "posture": Reward(3.0, rising.posture),
            "haste": Reward(-0.5, rising.haste),
            "saturation": Reward(-2.0, rewards.saturation),
            "self_collision": Reward(-0.5, rewards.self_collision),
            "departure": Reward(-0.05, rising.departure),
            "action_rate": Reward(-0.6, rewards.action_rate),
        },
        terminations={"strayed": rising.strayed},
        events={
            "start": rising.Fallen(duration=duration),
            "friction": randomisers.Friction((0.5, 1.2)),
            "mass": randomisers.Mass(payload=(-1.0, 2.0)),
            "centre_of_mass": randomisers.CentreOfMass(0.015),
            "gains": randomisers.Gains(common=(0.9, 1.1)),
            # The model's round shapes are only near the real shells, on which the robot lies and pushes.
            # Larger ones would overlap each other.
            "shapes": randomisers.ModelField("geom_size", (0.75, 1.0), columns=(0,)),
            "delay": randomisers.Delay(),
            "sensor_noise": randomisers.SensorNoise(),
            "pushes": randomisers.Pushes(speed=(0.0, 0.2), seconds=(1.0, 4.0)),
        },
        exam=GetUpEvaluator(),
        tuning={
            "fastsac": {"gamma": 0.985, "entropy_per_action": -0.5},
            "fastsac/small": QUICK_LEARNER | {"iterations": 6000},
        },
    )


def g1_get_up(robot: Robot | None = None, motion: Sequence[Motion] = ()) -> Task:
    """A Unitree G1 gets up from its back, its front or its side."""
    return get_up(robot or load_robot("g1"), motion or load_motions(twinstep_assets.G1_RISES))
