"""A gentle walk of the whole body, for a real robot: quiet feet, swinging arms and little power."""

from functools import partial

from twinstep import Actions, Physics, Reward, Robot, Task, load_robot
from twinstep.env.terms import gait, observations, privileged, randomisers, rewards
from twinstep.env.terms import stride as terms
from twinstep.env.terms.commands import VelocityCommand
from twinstep.env.terms.curriculum import PenaltyRamp
from twinstep.robot.legs import arm_joints
from twinstep_tasks.walk import ACTION_SCALE, QUICK_LEARNER, walk

UPPER_BODY_SCALE = 0.06
LEARNER = QUICK_LEARNER | {"iterations": 24_000, "entropy_per_action": -0.6, "entropy_fall": 0.6}


def stride(robot: Robot) -> Task:
    """Any humanoid, given with --robot, walks gently with legs, waist and arms."""
    plain = walk(robot)
    size = min(1.0, robot.standing_height / 0.6)
    slowness = (robot.standing_height / 0.78) ** 0.5  # a leg swings as a pendulum does
    weight = 9.81 * float(robot.model.body_mass.sum())
    upper_body = [*robot.joints("waist"), *sorted(name for arm in arm_joints(robot) for name in arm)]
    scale = {joint: ACTION_SCALE[robot.axis(joint)] for joint in robot.joints("leg")}
    rhythm = partial(
        terms.rhythm,
        period=(round(0.92 * slowness, 2), round(0.7 * slowness, 2)),
        lift=(0.067 * size, 0.07 * size),
        air_share=(0.42, 0.44),
        skew=0.45,
    )
    shared = ("yaw_rate", "standing_lift", "standing_steps", "tilt", "rocking")
    return Task(
        robot=robot.with_speed_limits(),
        physics=Physics(time_step=0.01),
        actions=Actions(
            scale | dict.fromkeys(upper_body, UPPER_BODY_SCALE),
            centre=terms.striding,
            smoothing=0.5,
        ),
        observations={
            "gyro": observations.gyro,
            "gravity": observations.gravity,
            "command": observations.command,
            "pace": partial(gait.pace, acceleration=2.5),
            "odometry": gait.odometry,
            "joint_offsets": observations.joint_pos_rel,
            "joint_speeds": observations.joint_speeds,
            "last_action": observations.last_action,
            "rhythm": rhythm,
            "turn_lag": observations.turn_lag,
        },
        privileged=plain.privileged | {"foot_contacts": privileged.foot_contacts},
        rewards={name: plain.rewards[name] for name in (*shared, "pose_error")}
        | {
            "alive": Reward(5.0, rewards.alive),
            "planar_speed": Reward(3.5, partial(rewards.track_lin_vel, tolerance=0.6)),
            "steady_speed": Reward(8.0, partial(rewards.steady_speed, tolerance=0.4), ramped=True),
            "forward_speed": Reward(5.0, rewards.forward_speed, ramped=True),
            "steady_yaw_rate": Reward(3.5, rewards.steady_yaw_rate, ramped=True),
            "foot_path": Reward(7.0, partial(terms.foot_path, tolerance=0.05 * size)),
            "foot_placement": Reward(2.0, partial(rewards.foot_placement, stride_seconds=0.19)),
            "foot_tilt": Reward(-8.0, rewards.foot_tilt, ramped=True),
            "late_contact": Reward(-4.0, terms.late_contact),
            "hard_landing": Reward(-32.0, terms.hard_landing, ramped=True),
            "energy": Reward(round(-24.0 / weight, 4), terms.energy, ramped=True),
            "action_rate": Reward(-0.8, rewards.action_rate, ramped=True),
            "upper_body": Reward(-0.1, terms.upper_body_actions),
            "height_error": Reward(-20.0, rewards.height_error, ramped=True),
            "close_feet": Reward(-70.0, partial(rewards.close_feet, gap=0.16 * size), ramped=True),
            "self_collision": Reward(-2.0, rewards.self_collision),
            "joint_limits": Reward(-30.0, partial(rewards.joint_limits, margin=0.12), ramped=True),
            "saturation": Reward(-3.0, rewards.saturation, ramped=True),
        },
        exam=plain.exam,
        terminations=plain.terminations,
        events=plain.events
        | {
            "command": VelocityCommand(forward=(-0.7, 1.2), leftward=(-0.45, 0.45), seconds=(2.0, 6.0)),
            "armature": randomisers.ModelField("dof_armature", (0.8, 1.25)),
            "strength": randomisers.ModelField("actuator_forcerange", (0.85, 1.0), shared=True),
            "penalty_ramp": PenaltyRamp(full_at_seconds=3.0, rate=0.004),
        },
        tuning={"fastsac": {"gamma": 0.98}, "fastsac/small": LEARNER},
    )


def g1_stride(robot: Robot | None = None) -> Task:
    """A Unitree G1 walks gently, with its whole body: the walk to put on a real robot."""
    return stride(robot or load_robot("g1"))
