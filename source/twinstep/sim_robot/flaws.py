"""What a simulated robot can have that the fit has no parameter for."""

import math
from dataclasses import dataclass, field

import mujoco
import numpy as np
from numpy.typing import NDArray

from twinstep.errors import require, unknown
from twinstep.robot import Robot
from twinstep.sim.dynamics import Dynamics

Array = NDArray[np.float64]
PER_JOINT = ("backlash", "no_load_speed")
_FOAM = (0.7, 0.95)  # MuJoCo's impedance at the first touch, and at twice the resting depth


@dataclass(frozen=True)
class FlawedDynamics(Dynamics):
    backlash: dict[str, float] = field(default_factory=dict)
    """By joint, the width in rad of a dead zone about the target, in which the motor's stiffness does not act."""
    no_load_speed: dict[str, float] = field(default_factory=dict)
    """By joint. The most torque falls in a straight line, to nothing at this many rad/s."""
    ground_sink: float = 0.0
    """Metres by which the standing robot sinks into a ground that stiffens as foam does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(0 <= x <= 0.5 for x in self.backlash.values()), "Backlash may be 0 to 0.5 rad.")
        require(
            all(x >= 0.1 for x in self.no_load_speed.values()), "no_load_speed must be 0.1 rad/s or more."
        )
        require(0 <= self.ground_sink <= 0.05, "ground_sink must lie between 0 and 0.05 m.")

    def require_fit_for(self, robot: Robot) -> None:
        super().require_fit_for(robot)
        require(robot.floats, "backlash, no_load_speed and ground_sink are for a robot with legs.")
        for name in {*self.backlash, *self.no_load_speed} - robot.motors.keys():
            raise unknown(f"joint of {robot.name}:", name, robot.motors)


class FlawedMotors:
    """Arrays follow the robot's motors."""

    def __init__(self, robot: Robot, flaws: FlawedDynamics) -> None:
        self._play = np.array([flaws.backlash.get(name, 0.0) / 2 for name in robot.motors])
        self._no_load = np.array([flaws.no_load_speed.get(name, np.inf) for name in robot.motors])
        self._limits = np.array([(-x.torque_limit, x.torque_limit) for x in robot.motors.values()])

    def lost_travel(self, errors: Array) -> Array:
        """The part of each motor's distance from its target that lies in its dead zone."""
        lost: Array = errors.clip(-self._play, self._play)
        return lost

    def torque_ranges(self, speeds: Array) -> Array:
        """Braking is not weakened."""
        ranges: Array = self._limits * (1 - np.outer(speeds / self._no_load, (-1, 1))).clip(0, 1)
        return ranges


def soften_ground(model: mujoco.MjModel, ground: str, standing: Array, sink: float) -> None:
    """`standing` are the positions in which the soles just touch."""
    geom = model.geom(ground)
    geom.priority = model.geom_priority.max() + 1
    geom.solimp[:3] = (*_FOAM, 2 * sink)
    geom.solref = (1.0, 1.0)
    data = mujoco.MjData(model)
    data.qpos[:] = standing
    data.qpos[2] -= sink
    mujoco.mj_forward(model, data)
    pushing = data.efc_type >= int(mujoco.mjtConstraint.mjCNSTR_CONTACT_FRICTIONLESS)
    force = (data.efc_D * data.efc_aref)[pushing].sum()
    require(force > 0, "For ground_sink, the robot's default pose must stand on the ground.")
    weight = -model.opt.gravity[2] * model.body_mass.sum()
    geom.solref[0] = math.sqrt(force / weight)  # at rest, the force falls with the square of this time
