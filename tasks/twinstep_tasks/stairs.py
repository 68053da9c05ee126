"""Walk up and down real stairs without seeing them: the stride, with high steps."""

from dataclasses import replace
from functools import partial

from twinstep import Reward, Robot, Stairs, Task, load_robot
from twinstep.env.terms import randomisers, terminations
from twinstep.env.terms import stairs as terms
from twinstep.env.terms.commands import VelocityCommand
from twinstep.evaluation.skills import StairsEvaluator
from twinstep.settings import override
from twinstep_tasks.stride import LEARNER, stride

# The pull on actions falls with the rate. Kept up, it leaves a calmer teacher, which is easier to imitate.
TEACHER = {"iterations": 22_000, "entropy_fall": 0.0, "final_learning_rate": 3e-4, "action_cost": 0.025}


def stairs(robot: Robot) -> Task:
    """Any humanoid, given with --robot, crosses stairs blind."""
    size = robot.standing_height / 0.78  # the lengths below suit the G1
    changes = {
        "observations.rhythm.top_speed": 0.4,
        "observations.rhythm.period": (round(0.84 * size**0.5, 2),) * 2,
        "observations.rhythm.air_share": (0.42, 0.45),
        "observations.rhythm.lift": (0.12 * size, 0.2 * size),
        "observations.rhythm.skew": 0.0,
        "actions.centre.crouch": (0.01 * size, 0.03 * size),
        "rewards.alive.weight": 6.0,
        "rewards.steady_speed.weight": 5.0,
        "rewards.forward_speed.weight": 3.0,
        "rewards.steady_yaw_rate.weight": 2.5,
        "rewards.foot_placement.weight": 1.0,
        "rewards.foot_tilt.weight": -2.0,
        "rewards.late_contact.weight": -0.5,
        "rewards.hard_landing.weight": -1.0,
        "rewards.hard_landing.at_top_speed": 1.0,
        "rewards.energy.at_top_speed": 1.0,
        "rewards.energy.weight": -0.004,
        "rewards.action_rate.weight": -0.5,
        "rewards.joint_limits.weight": -8.0,
        "rewards.saturation.weight": -1.0,
    }
    flat = override(stride(robot), changes)
    on_any_ground = {name: x for name, x in flat.rewards.items() if name not in ("foot_path", "height_error")}
    return replace(
        flat,
        physics=replace(flat.physics, stairs=Stairs(rise=round(0.17 * size, 2))),
        privileged=flat.privileged | {"ground": terms.ground_near_feet},
        rewards=on_any_ground
        | {
            "high_steps": Reward(5.0, terms.high_steps),
            "stumble": Reward(-1.0, terms.stumble),
            "sag": Reward(-50.0, terms.sag, ramped=True),
        },
        terminations={
            "tipped": partial(terminations.bad_orientation, angle=0.8),
            "collapsed": partial(terminations.collapsed, share_of_height=0.55),
        },
        events=flat.events
        | {
            "command": VelocityCommand((-0.4, 0.8), (-0.2, 0.2), (-0.6, 0.6), standing=0.08, unused_axis=0.1),
            "friction": randomisers.Friction((0.5, 1.2)),
            "pushes": randomisers.Pushes(speed=(0.1, 0.4)),
            "stairs": terms.StairsCurriculum(),
            "misjudgement": terms.Misjudgement(),
            "steering": terms.Steering(),
        },
        exam=StairsEvaluator(rise=round(0.12 * size, 2)),
        tuning={
            "fastsac": {"gamma": 0.98},
            "fastsac/small": LEARNER | TEACHER,
            "distill/small": {"steps": 3_000_000},
        },
    )


def g1_stairs(robot: Robot | None = None) -> Task:
    """A Unitree G1 crosses stairs blind. Train a teacher with --privileged, and then a --recurrent student."""
    return stairs(robot or load_robot("g1"))
