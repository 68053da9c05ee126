"""Rewards, one value per world. Costs are positive, and take a negative weight."""

import math

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.task import TermEnv
from twinstep.env.terms.commands import recent_error, velocity_command
from twinstep.env.terms.gait import GAIT, SIDESTEP_SPREAD, ZERO_COMMAND
from twinstep.errors import require, unknown
from twinstep.robot import Robot
from twinstep.robot.legs import beats
from twinstep.rotations import level_square


def closeness(squared_error: Tensor, tolerance: float) -> Tensor:
    """1 for no error, and 1/e for an error of `tolerance`."""
    return (squared_error / -max(tolerance**2, 1e-12)).exp()


def _all_feet(values: Tensor) -> Tensor:
    """On a CPU, torch is several times slower to sum over so short an axis."""
    first, *others = values.unbind(1)
    return sum(others, first)


def alive(env: TermEnv) -> Tensor:
    return torch.ones_like(env.episode_steps)


def track_lin_vel(env: TermEnv, tolerance: float = 0.5) -> Tensor:
    return closeness(level_square(env.state.base_lin_vel_b - velocity_command(env)), tolerance)


def track_ang_vel(env: TermEnv, tolerance: float = 0.5) -> Tensor:
    return closeness((env.state.base_ang_vel_b[:, 2] - velocity_command(env)[:, 2]).square(), tolerance)


def steady_speed(env: TermEnv, tolerance: float = 0.4) -> Tensor:
    """Of the smoothed error. Unlike a bell curve, this keeps its slope at small errors and at large."""
    return (level_square(recent_error(env)).sqrt() / -max(tolerance, 1e-6)).exp()


def forward_speed(env: TermEnv, tolerance: float = 0.25) -> Tensor:
    """Of the forward part alone, since sway flattens the slope of `steady_speed`."""
    return (recent_error(env)[:, 0].abs() / -max(tolerance, 1e-6)).exp()


def steady_yaw_rate(env: TermEnv, tolerance: float = 0.4) -> Tensor:
    return (recent_error(env)[:, 2].abs() / -max(tolerance, 1e-6)).exp()


def foot_swing(env: TermEnv, height: float = 0.07, tolerance: float = 0.045) -> Tensor:
    """Each foot follows a half sine in its half of the gait clock's cycle, and is down otherwise."""
    gait = env.memory(GAIT)
    heights = env.constant([height * beat for beat in beats(env.task.robot)])
    wave = (2 * math.pi * gait[:, :1]).sin() * gait[:, 1:2] * heights
    return closeness(_all_feet((env.state.foot_height - wave.clamp(min=0)).square()), tolerance)


def foot_placement(
    env: TermEnv, stride_seconds: float = 0.14, catch_seconds: float = 0.24, tolerance: float = 0.1
) -> Tensor:
    """A foot lands ahead by the commanded stride, and further where the body is going too fast.

    This pays at once for the step that prevents a fall, which otherwise shows only a second later.
    """
    gait = env.memory(GAIT)
    command = velocity_command(env)[:, :2]
    surplus = env.state.base_lin_vel_b[:, :2] - command
    wanted = env.controller.derived(_stance) + (stride_seconds * command + catch_seconds * surplus)[:, None]
    wanted[..., 1] += (
        stride_seconds * command[:, 1:].abs() * env.constant([SIDESTEP_SPREAD, -SIDESTEP_SPREAD])
    )
    score = closeness(level_square(env.state.foot_place - wanted), tolerance)
    # The last half of each foot's swing counts, rising towards the landing.
    swing = (gait[:, :1] + env.constant([0.0, 0.5])).frac() * 2
    landing = (2 * swing - 1).clamp(min=0) * (swing < 1) * gait[:, 1:2]
    return 1 - _all_feet(landing * (1 - score))


def _stance(robot: Robot) -> list[list[float]]:
    """Where the ankles stand, but no wider apart than a gait can sway."""
    base = robot.standing_position(robot.roles.base)
    widest = 0.115 * robot.standing_height
    places = [robot.standing_position(foot) - base for foot in robot.roles.feet]
    return [[x, max(-widest, min(widest, y))] for x, y, _ in places]


def standing_lift(env: TermEnv, cap: float = 0.02) -> Tensor:
    """Lifting a foot when told to stand. Capped, so that a step that saves a fall stays cheap."""
    standing = env.memory(GAIT)[:, 1] == 0
    return standing * _all_feet((env.state.foot_height / max(cap, 1e-6)).clamp(0, 1))


def standing_steps(env: TermEnv) -> Tensor:
    """The gait clock runs on a zero command. If that were free, a policy would learn to sway and keep it going."""
    standing = velocity_command(env).abs().sum(1) <= ZERO_COMMAND
    return standing * env.memory(GAIT)[:, 1]


def action_rate(env: TermEnv) -> Tensor:
    return env.action_change.square().sum(1)


def jitter(env: TermEnv) -> Tensor:
    """Unlike `action_rate`, this costs a smooth stride little, however long."""
    return env.target_jerk.square().sum(1)


def flat_orientation(env: TermEnv) -> Tensor:
    return level_square(env.state.projected_gravity_b)


def ang_vel_xy(env: TermEnv) -> Tensor:
    return level_square(env.state.base_ang_vel_b)


def height_error(env: TermEnv) -> Tensor:
    return (env.state.base_height - env.task.robot.standing_height).square()


def foot_tilt(env: TermEnv) -> Tensor:
    return rotations.down(env.state.foot_quat)[..., :2].square().sum((1, 2))


def close_feet(env: TermEnv, gap: float = 0.17) -> Tensor:
    """Keeps the legs apart in a task without self-collision."""
    env.task.robot.role("feet", 2)
    return (gap + env.state.foot_place[:, 1, 1] - env.state.foot_place[:, 0, 1]).clamp(min=0)


def pose_error(env: TermEnv, weights: dict[str, float]) -> Tensor:
    offsets = env.state.joint_pos - env.controller.default_pose
    joints = env.task.robot.joints()
    for name in weights.keys() - joints:
        raise unknown("joint", name, joints)
    return offsets.square() @ env.constant([weights.get(name, 0.0) for name in joints])


def energy(env: TermEnv) -> Tensor:
    """Mechanical power in watts, braking included."""
    return (env.state.joint_torque * env.state.joint_vel).abs().sum(1)


def torque(env: TermEnv) -> Tensor:
    """Squared, as a motor's heat is."""
    return env.state.joint_torque.square().sum(1)


def joint_limits(env: TermEnv, margin: float = 0.05) -> Tensor:
    """How far joints are into the last `margin` of their ranges, as a share of the range at either end."""
    low, high, limited = env.controller.derived(_joint_ranges).unbind(1)
    room = margin * (high - low)
    position = env.state.joint_pos
    beyond = (low + room - position).clamp(min=0) + (position - high + room).clamp(min=0)
    return beyond @ limited


def _joint_ranges(robot: Robot) -> list[list[float]]:
    return [[*robot.joint_range(name), robot.model.joint(name).limited[0]] for name in robot.joints()]


def saturation(env: TermEnv, share: float = 0.75) -> Tensor:
    """How far servos ask for more than `share` of their motors' torque, in shares of it, summed.

    What a servo asks for goes on growing beyond the limit, so this has a slope where the torque has none.
    """
    kp, kd, torque_limit, _ = env.controller.derived(_motor_figures).unbind(1)
    motors = slice(len(kp))
    offsets = env.held_targets()[:, motors] - env.state.joint_pos[:, motors]
    asked = kp * offsets - kd * env.state.joint_vel[:, motors]
    return (asked.abs() / torque_limit - share).clamp(0, 1).sum(1)


def overspeed(env: TermEnv, share: float = 0.75) -> Tensor:
    """How far motors turn faster than `share` of their rated speeds, in shares of them, summed."""
    rated = env.controller.derived(_motor_figures)[:, 3]
    return (env.state.joint_vel[:, : len(rated)].abs() / rated - share).clamp(0, 1).sum(1)


def _motor_figures(robot: Robot) -> list[list[float]]:
    require(
        robot.motors, f"This reward needs motors, and {robot.name} has none. Add [motors] to its TOML file."
    )
    motors = robot.motors.items()
    return [
        [each.kp, each.kd, each.torque_limit, robot.rated_speed(name) or math.inf] for name, each in motors
    ]


def self_collision(env: TermEnv) -> Tensor:
    return (env.state.self_contacts > 0).float()


def foot_slip(env: TermEnv) -> Tensor:
    """The squared level speed of the feet that are down."""
    return _all_feet(env.state.foot_contact * level_square(env.state.foot_lin_vel))


def landing_speed(env: TermEnv) -> Tensor:
    """The squared speed at which a foot came down. Its weight is paid once for each landing."""
    landed, _, descent = env.state.once(_landings)
    return _all_feet(landed * descent.square()) / env.dt


def air_time(env: TermEnv, seconds: float = 0.2) -> Tensor:
    """At each landing, how much longer than `seconds` the foot was up. Nothing on a zero command.

    From Rudin et al., 2021, "Learning to walk in minutes using massively parallel deep RL".
    """
    landed, flight, _ = env.state.once(_landings)
    earned = _all_feet(landed * (flight - seconds)) / env.dt
    if "command" in env.sensors:
        return earned * (velocity_command(env).abs().sum(1) > ZERO_COMMAND)
    return earned


def _landings(env: TermEnv) -> tuple[Tensor, Tensor, Tensor]:
    """Worlds × feet: which have just landed, after how many seconds up, and how fast they were falling."""
    down = env.state.foot_contact
    seconds_up = env.buffer("foot_seconds_up", down.shape[1])
    last_descent = env.buffer("foot_descent", down.shape[1])
    flight = seconds_up * (env.episode_steps > 1)[:, None]
    descent = last_descent.clone()
    seconds_up.copy_((flight + env.dt) * ~down)
    last_descent.copy_((-env.state.foot_lin_vel[..., 2]).clamp(min=0))
    return down & (flight > 0), flight, descent


# Earlier names.
planar_speed = track_lin_vel
yaw_rate = track_ang_vel
tilt = flat_orientation
rocking = ang_vel_xy
