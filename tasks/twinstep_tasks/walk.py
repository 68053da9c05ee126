"""Walk at a commanded velocity on flat ground, and stand on a zero command."""

from dataclasses import replace
from functools import partial

from twinstep import Actions, Physics, Reward, Robot, Task, load_robot
from twinstep.env.terms import gait, observations, privileged, randomisers, rewards, terminations
from twinstep.env.terms.commands import VelocityCommand
from twinstep.env.terms.curriculum import PenaltyRamp
from twinstep.evaluation.evaluators import WalkEvaluator
from twinstep.randomness import Range
from twinstep.settings import override

# Pitch joints make the stride, so they get room to move and little pull towards the default pose.
ACTION_SCALE = {"pitch": 0.35, "roll": 0.2, "yaw": 0.2}
POSE_WEIGHT = {"pitch": 0.05, "roll": 1.0, "yaw": 3.0}
# The maker's two models of the T1 differ by 3.6 kg in the trunk, so its payloads cover both.
T1_PAYLOAD = (-1.0, 7.0)
# Its motors are weak enough for a walk to reach their limits.
T1_LIMITS = {
    "saturation": Reward(-22.0, partial(rewards.saturation, share=0.85), ramped=True),
    # Otherwise it stays within them by going slowly.
    "forward_speed": Reward(6.0, partial(rewards.forward_speed, tolerance=0.35), ramped=True),
    "overspeed": Reward(-10.0, rewards.overspeed, ramped=True),
}
# In the kernel a sample costs little beside an update, so these take more samples and cheaper updates.
# Small networks give noisy gradients, which the stronger pull on actions makes up for.
QUICK_LEARNER = {
    "num_envs": 512,
    "iterations": 4000,
    "updates": 5,
    "horizon": 2,
    "batch_size": 256,
    "mirror_pairs": False,
    "replay_length": 512,
    "actor_hidden_dims": (128, 64),
    "critic_hidden_dims": (128, 128),
    "atoms": 31,
    "action_cost": 0.02,
    "n_step": 4,
    "averaging": 0.005,
}
T1_LEARNER = QUICK_LEARNER | {
    "iterations": 16_000,
    "gamma": 0.98,
    "final_learning_rate": 1e-4,
    "entropy_fall": 0.5,
}


def walk(robot: Robot, *, payload: Range | None = None, period: float | None = None) -> Task:
    """Any biped, given with --robot, follows velocity commands on flat ground."""
    legs = robot.joints("leg")
    masses = robot.model.body_mass
    size = min(1.0, robot.standing_height / 0.6)  # the lengths below suit a robot of 0.6 m at the hip or more
    payload = payload or (-min(1.0, 0.3 * float(masses[1])), min(4.0, 0.13 * float(masses.sum())))
    # A brisk gait keeps steps short at full speed. Longer legs than the G1's swing more slowly.
    period = period or round(0.58 * max(1.0, robot.standing_height / 0.78) ** 0.5, 2)
    pose_weights = {joint: POSE_WEIGHT[robot.axis(joint)] for joint in legs}
    return Task(
        robot=robot,
        # The waist stays free: policies trained with a rigid one fall over on the real, springy one.
        physics=Physics(time_step=0.01, welded=robot.joints("arm", "head"), collisions="feet"),
        actions=Actions(
            {joint: ACTION_SCALE[robot.axis(joint)] for joint in legs},
            centre=partial(gait.stepping, lift=0.065 * size, stride_seconds=period / 4),
            smoothing=0.5,
            centre_smoothing=0.4,
        ),
        observations={
            "gyro": observations.gyro,
            "gravity": observations.gravity,
            "command": observations.command,
            "pace": gait.pace,
            "odometry": gait.odometry,
            "joint_offsets": observations.joint_pos_rel,
            "joint_speeds": observations.joint_speeds,
            "last_action": observations.last_action,
            "gait_clock": partial(gait.clock, period=period),
            "turn_lag": observations.turn_lag,
        },
        privileged={
            "base_velocity": privileged.base_velocity,
            "base_height": privileged.base_height,
            "foot_heights": privileged.foot_heights,
            "foot_places": privileged.foot_places,
            "velocity_error": privileged.velocity_error,
        },
        rewards={
            "alive": Reward(2.5, rewards.alive),
            "planar_speed": Reward(2.0, partial(rewards.track_lin_vel, tolerance=0.6)),
            # Ramped, since a novice that chases speed gives up stepping.
            "steady_speed": Reward(8.0, partial(rewards.steady_speed, tolerance=0.5), ramped=True),
            "yaw_rate": Reward(1.8, rewards.track_ang_vel),
            "steady_yaw_rate": Reward(2.2, rewards.steady_yaw_rate, ramped=True),
            "foot_swing": Reward(
                5.5, partial(rewards.foot_swing, height=0.07 * size, tolerance=0.045 * size)
            ),
            "foot_placement": Reward(
                3.0, partial(rewards.foot_placement, stride_seconds=round(0.22 * period, 2))
            ),
            "standing_lift": Reward(-1.0, rewards.standing_lift, ramped=True),
            "standing_steps": Reward(-2.0, rewards.standing_steps, ramped=True),
            "action_rate": Reward(-1.2, rewards.action_rate, ramped=True),
            # Off, since it slows learning. A long run can afford it, and gets calmer targets.
            "jitter": Reward(0.0, rewards.jitter, ramped=True),
            "tilt": Reward(-10.0, rewards.flat_orientation, ramped=True),
            "rocking": Reward(-0.15, rewards.ang_vel_xy, ramped=True),
            "height_error": Reward(-20.0, rewards.height_error, ramped=True),
            "foot_tilt": Reward(-2.0, rewards.foot_tilt, ramped=True),
            "close_feet": Reward(-50.0, partial(rewards.close_feet, gap=0.17 * size), ramped=True),
            "pose_error": Reward(-1.0, partial(rewards.pose_error, weights=pose_weights), ramped=True),
        },
        exam=WalkEvaluator(),
        terminations={"tipped": terminations.bad_orientation, "collapsed": terminations.collapsed},
        events={
            "command": VelocityCommand(),
            "start": randomisers.RandomStart(),
            "friction": randomisers.Friction(),
            "mass": randomisers.Mass(payload),
            "centre_of_mass": randomisers.CentreOfMass(),
            "gains": randomisers.Gains(),
            "delay": randomisers.Delay(),
            "sensor_noise": randomisers.SensorNoise(),
            "pushes": randomisers.Pushes(),
            "penalty_ramp": PenaltyRamp(),
        },
    )


def g1_walk(robot: Robot | None = None) -> Task:
    """A Unitree G1 follows velocity commands on flat ground."""
    task = walk(robot or load_robot("g1"))
    changes = {
        # Some seeds otherwise learn to shuffle, with their soles 3 cm off the floor.
        "actions.centre.lift": 0.075,
        "rewards.foot_swing.height": 0.08,
        # The top speed is the last thing to be learned, and these bring it sooner.
        "actions.centre.stride_seconds": 0.19,
        "rewards.foot_placement.stride_seconds": 0.14,
        "rewards.planar_speed.weight": 3.5,
        "events.penalty_ramp.full_at_seconds": 2.5,
        "events.penalty_ramp.rate": 0.006,
        # Without practice at it, some seeds fall when they are stopped at 1 m/s on a slippery floor.
        "events.command.forward": (-1.0, 1.2),
        "events.command.seconds": (2.0, 6.0),
    }
    return replace(override(task, changes), tuning={"fastsac/small": QUICK_LEARNER})


def t1_walk(robot: Robot | None = None) -> Task:
    """A Booster T1 follows velocity commands on flat ground."""
    task = walk(robot or load_robot("t1"), payload=T1_PAYLOAD)
    changes = {
        # Under its heavier payloads it sways when standing, unless it reacts sooner and practises more.
        "actions.smoothing": 0.25,
        "events.command.standing": 0.2,
        # With little torque to spare, a push during a sidestep needs practice.
        "events.pushes.speed": (0.3, 0.9),
        "events.pushes.seconds": (1.5, 4.0),
        "rewards.alive.weight": 5.0,
        "rewards.steady_yaw_rate.weight": 4.0,
    }
    task = override(task, changes)
    return replace(task, rewards=task.rewards | T1_LIMITS, tuning={"fastsac/small": T1_LEARNER})
