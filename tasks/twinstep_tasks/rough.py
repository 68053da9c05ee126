"""Walk on generated terrain with every joint driven, under strong randomisation and pushes."""

import dataclasses
from functools import partial

from twinstep import Actions, Physics, Reward, Robot, Task, Terrain, load_robot
from twinstep.env.terms import gait, observations, privileged, randomisers, rewards, terminations
from twinstep.env.terms.terrain import TerrainCurriculum
from twinstep.evaluation.evaluators import RoughEvaluator
from twinstep.randomness import Range
from twinstep.settings import override
from twinstep_tasks.walk import T1_LEARNER, T1_LIMITS, T1_PAYLOAD, walk

UPPER_BODY_SCALE = 0.08
UPPER_BODY_WEIGHT = 3.0


def walk_rough(robot: Robot, *, payload: Range | None = None) -> Task:
    """Any biped, given with --robot, follows velocity commands on rough ground."""
    flat = walk(robot, payload=payload, period=0.64)
    roles = robot.roles
    mass = flat.events["mass"]
    assert isinstance(mass, randomisers.Mass)
    upper_body = robot.joints("waist", "arm", "head")
    posture = partial(rewards.pose_error, weights=dict.fromkeys(upper_body, UPPER_BODY_WEIGHT))
    return dataclasses.replace(
        flat,
        physics=Physics(
            time_step=0.01,
            terrain=Terrain(),
            fragile=(roles.base, roles.torso, *roles.hands),
            collisions="feet",
        ),
        actions=Actions(
            flat.actions.scale | dict.fromkeys(upper_body, UPPER_BODY_SCALE),
            centre=partial(gait.stepping, lift=0.08),
        ),
        observations=flat.observations | {"gyro": observations.history(observations.gyro, 3)},
        privileged=flat.privileged | {"foot_ground": privileged.ground_under_feet},
        rewards=flat.rewards
        | {
            "steady_speed": Reward(5.0, rewards.steady_speed, ramped=True),
            "foot_swing": Reward(4.5, partial(rewards.foot_swing, height=0.1, tolerance=0.06)),
            "action_rate": Reward(-0.45, rewards.action_rate, ramped=True),
            "upper_body_pose": Reward(-1.0, posture, ramped=True),
        },
        terminations={
            "body_contact": terminations.body_contact,
            "tipped": partial(terminations.bad_orientation, angle=0.8),
            "collapsed": partial(terminations.collapsed, share_of_height=0.7),
        },
        events=flat.events
        | {
            "friction": randomisers.Friction((0.4, 1.25)),
            "mass": dataclasses.replace(mass, link_factor=(0.9, 1.2)),
            "centre_of_mass": randomisers.CentreOfMass(0.03),
            "delay": randomisers.Delay((0.0, 0.02)),
            "pushes": randomisers.Pushes(speed=(0.4, 1.2), seconds=(2.0, 5.0)),
            "terrain": TerrainCurriculum(),
        },
        exam=RoughEvaluator(),
        tuning={
            "fastsac": {
                "gamma": 0.975,
                "n_step": 3,
                "entropy_per_action": -0.5,
                "critics": 2,
                "actor_hidden_dims": (192, 128),
            },
            "fastsac/small": {"iterations": 16_000},
            "fastsac/full": {"iterations": 6000},
        },
    )


def g1_walk_rough(robot: Robot | None = None) -> Task:
    """A Unitree G1 follows velocity commands over bumps, slopes, steps and pits."""
    return walk_rough(robot or load_robot("g1"))


def t1_walk_rough(robot: Robot | None = None) -> Task:
    """A Booster T1 follows velocity commands over bumps, slopes, steps and pits."""
    task = walk_rough(robot or load_robot("t1"), payload=T1_PAYLOAD)
    # With its weaker motors a push is harder to catch, so it meets more of them, for longer.
    changes = {
        "events.pushes.speed": (0.5, 1.3),
        "events.pushes.seconds": (1.5, 4.0),
        "actions.smoothing": 0.4,
        "rewards.alive.weight": 5.0,
        "rewards.action_rate.weight": -0.9,
        "rewards.steady_speed.weight": 10.0,
        "rewards.steady_yaw_rate.weight": 5.0,
        "rewards.saturation.weight": -18.0,
        "rewards.forward_speed.weight": 9.0,
        "rewards.steady_speed.tolerance": 0.5,
    }
    task = override(dataclasses.replace(task, rewards=task.rewards | T1_LIMITS), changes)
    small = T1_LEARNER | {"iterations": 44_000, "actor_hidden_dims": (128, 128), "critics": 1}
    tuning = task.tuning | {
        "fastsac": task.tuning["fastsac"] | {"gamma": 0.98},
        "fastsac/small": task.tuning["fastsac/small"] | small,
    }
    return dataclasses.replace(task, tuning=tuning)
