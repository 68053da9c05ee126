"""The state machine: passive, moving to the pose, holding, blending, running, lowering, rising, damping.

It counts ticks, and touches neither a clock nor a robot.
"""

import logging
from collections.abc import Sequence
from enum import Enum

import numpy as np

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.link import MotorCommand, RobotState, Vector
from twinstep_deploy.posture import why_not_standing
from twinstep_deploy.skills import Rise, Skill, Sweep

MOVE_SECONDS = 2.0  # at least this long
MOVE_SPEED = 0.75  # at most this many rad/s on average
BLEND_SECONDS = 0.3
SETTLE_SECONDS = 1.5  # on a zero command, before another policy takes over
START_TILT = 0.35  # rad
START_DISTANCE = 0.6  # rad that any joint may be from a clip's first pose
# A clip is left early only from about the walking pose, since a walking policy cannot catch any other.
LEAVE_DISTANCE = 0.25
LEAVE_SPEED = 1.0
LEAVE_TILT = 0.15
RISE_GRACE = 2.0  # s beyond a rise's duration, by which the robot must stand
_STILL = np.zeros(3)
_log = logging.getLogger(__name__)


class Mode(Enum):
    PASSIVE = 0
    MOVING = 1
    HOLDING = 2
    BLENDING = 3
    RUNNING = 4
    DAMPING = 5
    LOWERING = 6
    RISING = 7


class StateMachine:
    def __init__(self, skills: Sequence[Skill]) -> None:
        self.skills = skills
        self._walker = next((skill for skill in skills if skill.duration == np.inf), None)
        self.rise = next((skill for skill in skills if isinstance(skill, Rise)), None)
        self._has_stood = False
        self.mode = Mode.PASSIVE
        self.skill = self._walker or skills[0]
        self.velocity = _STILL
        self._outgoing: Skill | None = None
        self._queued: Skill | None = None
        self._origin = self.skill.pose
        self._route: list[Vector] = []
        self._rest_pose = np.array(list(self.skill.hardware.rest_pose.values()))
        self._lying_down = False
        self._zeros = np.zeros(len(self.skill.joints))
        self._seconds = self._still_for = 0.0
        self._pushed = self._halted = self._leaving = False
        self.restraint: str | None = None
        """Why the robot may only stand, if so."""
        self.failure: str | None = None
        """Why the rise must end in damping, if so."""

    @property
    def armed(self) -> bool:
        return self.mode not in (Mode.PASSIVE, Mode.DAMPING)

    @property
    def has_lain_down(self) -> bool:
        return self.mode is Mode.LOWERING and not self._route

    @property
    def may_lie(self) -> bool:
        return self.mode is Mode.RISING and not self._has_stood

    @property
    def command_ranges(self) -> Vector:
        """The walking policy's throughout, so that a stick counts as pushed even while nothing follows it."""
        return (self._walker or self.skill).command_ranges

    def is_walking_with(self, skill: Skill) -> bool:
        """Whether playing it would change nothing."""
        return skill is self.skill and skill is self._walker

    def damping(self) -> MotorCommand:
        return MotorCommand.damping(len(self._zeros), self.skill.hardware.damping_kd)

    def staying(self, reading: RobotState, skill: Skill) -> MotorCommand:
        """An order that keeps the joints where they are, until `skill` has them."""
        pose = reading.joint_pos.clip(skill.low, skill.high)
        if skill is self.rise:
            return MotorCommand(pose, skill.kp, skill.kd, self._zeros)
        return self._holding(pose)

    def _holding(self, pose: Vector) -> MotorCommand:
        skill = self.skill
        if not self._rest_pose.size:
            return MotorCommand(pose, skill.kp, skill.kd, self._zeros)
        hardware = self.skills[0].hardware
        return MotorCommand(
            pose, self._zeros + hardware.stand_kp, self._zeros + hardware.stand_kd, self._zeros
        )

    def arm(self, reading: RobotState) -> None:
        self.skill = self._walker or self.skill
        self._queued = None
        self._lying_down = False
        # Straight from a sprawl, the feet would push from wherever they lie.
        crouch = [self._rest_pose] if self._rest_pose.size else []
        self._set_out(reading, [*crouch, self.skill.pose], Mode.MOVING, "Armed: moving to the default pose.")

    def get_up(self, rise: Rise) -> None:
        """There is no blend, since a rise's first targets are the measured angles."""
        self.skill = rise
        self._queued = None
        self._lying_down = False
        self._has_stood = False
        rise.begin()
        self._enter(Mode.RISING, f"Getting up with {rise.name}. Stand clear.")

    def lie_down(self) -> None:
        if not self._rest_pose.size:
            raise TwinstepError(
                "Cannot lie down: this robot has no rest_pose. Take up the rope, and damp it."
            )
        if not self.armed:
            raise TwinstepError("Cannot lie down: the robot is not armed.")
        self._lying_down = True
        _log.info("It lies down once it stands still.")

    def _set_out(self, reading: RobotState, route: list[Vector], mode: Mode, notice: str) -> None:
        self._origin = reading.joint_pos.clip(self.skill.low, self.skill.high)
        self._route = route
        self._enter(mode, notice)

    def start(self, reading: RobotState) -> None:
        if self.mode is not Mode.HOLDING:
            raise TwinstepError("Cannot start: the robot must be armed and holding its pose.")
        if reading.tilt > START_TILT:
            raise TwinstepError(f"Cannot start: the robot leans by {reading.tilt:.2f} rad. Stand it upright.")
        if self.restraint and self.skill is not self._walker:
            raise TwinstepError(f"Cannot start: {self.restraint}.")
        self._halted = self._pushed  # a stick that is already pushed must not make it lunge
        self._blend(None, self.skill)

    def play(self, skill: Skill) -> None:
        if self.mode not in (Mode.BLENDING, Mode.RUNNING):
            raise TwinstepError(f"Cannot play {skill.name}: start the policy first.")
        if self.restraint:
            raise TwinstepError(f"Cannot play {skill.name}: {self.restraint}.")
        self._queued = skill
        _log.info("%s begins once the robot stands still.", skill.name)

    def stop(self) -> None:
        """The routine stop. The command stays zero until its source has returned to zero too."""
        self._halt()
        if self.mode in (Mode.BLENDING, Mode.RUNNING):
            _log.info("Stopping: the robot stays under control.")
        elif self.mode is Mode.RISING:
            _log.info("A rise cannot pause: the robot gets up, and then stands. The emergency stop damps it.")

    def _halt(self) -> None:
        self._halted = True
        self._leaving = True
        self._queued = None

    def damp(self, reason: str) -> None:
        if self.armed:
            if self.skill is self.rise:  # arming is judged by the walking policy's limits
                self.skill = self._walker or self.skill
            self.failure = None
            self.mode = Mode.DAMPING
            self.velocity = _STILL
            _log.warning("Damping: %s.", reason)

    def tick(self, reading: RobotState, velocity: Vector) -> MotorCommand:
        """The order of an armed robot for one control period, before limits."""
        self._seconds = self._seconds + self.skill.dt
        self._pushed = bool(velocity.any())
        if self.restraint or self._lying_down:
            self._halt()
        if self._lying_down and self._stands_still():
            self._set_out(reading, [self._rest_pose], Mode.LOWERING, "Lying down.")
        if self.mode is Mode.RUNNING:
            self._hand_over(reading)
        elif self.mode is Mode.RISING and self._walker:
            self._follow_rise(reading, self._walker)
        skill = self.skill
        if self.mode in (Mode.MOVING, Mode.LOWERING):
            return self._move()
        if self.mode is Mode.HOLDING:
            return self._holding(skill.pose)
        self._halted &= self._pushed
        steerable = self.mode is Mode.RUNNING and not self._halted and not self._queued
        # Zero is always allowed: it is how a robot stops.
        self.velocity = velocity.clip(*skill.command_ranges.T) if steerable and self._pushed else _STILL
        self._still_for = 0.0 if self.velocity.any() else self._still_for + skill.dt
        order = MotorCommand(skill.act(reading, self.velocity), skill.kp, skill.kd, self._zeros)
        return self._fade_in(order, reading) if self.mode is Mode.BLENDING else order

    def _stands_still(self) -> bool:
        if self.mode is Mode.RUNNING:
            return self._still_for >= SETTLE_SECONDS and (self.skill is self._walker or self.skill.finished)
        return self.mode in (Mode.MOVING, Mode.HOLDING)

    def _move(self) -> MotorCommand:
        origin = self._origin
        way = self._route[0] - origin
        share = min(1.0, self._seconds / max(MOVE_SECONDS, np.abs(way).max() / MOVE_SPEED))
        if share == 1:
            self._origin = self._route.pop(0)
            self._seconds = 0.0
        if not self._route and self.mode is Mode.MOVING:
            self._enter(Mode.HOLDING, "Holding the default pose.")
        return self._holding(origin + way * share**2 * (3 - 2 * share))

    def _fade_in(self, new: MotorCommand, reading: RobotState) -> MotorCommand:
        old = self._holding(self.skill.pose)
        if outgoing := self._outgoing:  # it keeps running, so that something balances the robot all through
            old = MotorCommand(outgoing.act(reading, _STILL), outgoing.kp, outgoing.kd, self._zeros)
        share = min(1.0, self._seconds / BLEND_SECONDS)
        if share == 1:
            self._enter(Mode.RUNNING, f"Running {self.skill.name}.")
        return MotorCommand(
            old.target + share * (new.target - old.target),
            old.kp + share * (new.kp - old.kp),
            old.kd + share * (new.kd - old.kd),
            self._zeros,
        )

    def _hand_over(self, reading: RobotState) -> None:
        skill = self.skill
        walker = self._walker
        queued = self._queued
        if isinstance(skill, Sweep):
            if skill.finished or self._leaving:
                self._set_out(reading, [skill.pose], Mode.MOVING, "The excitation is over.")
        elif walker and skill is not walker:
            if skill.finished or (self._leaving and _stands_like(walker, reading)):
                self._blend(skill, walker)
        elif queued and (skill.finished or (skill is walker and self._still_for >= SETTLE_SECONDS)):
            self._queued = None
            distance = np.abs(reading.joint_pos - queued.pose)
            if queued.duration == np.inf:
                self._walker = queued
            elif distance.max() > START_DISTANCE:
                joint = skill.joints[distance.argmax()]
                _log.warning(
                    "Not playing %s: %s is %.2f rad from its start.", queued.name, joint, distance.max()
                )
                return
            if queued is not walker:
                self._blend(skill if skill is not queued else None, queued)

    def _follow_rise(self, reading: RobotState, walker: Skill) -> None:
        rise = self.skill
        flaw = why_not_standing(reading, walker.pose, walker.joints)
        overdue = self._seconds >= rise.duration + RISE_GRACE
        if flaw:
            self.failure = f"the robot is not up after {self._seconds:.1f} s: {flaw}" if overdue else None
            return
        if not self._has_stood:
            self._has_stood = True
            _log.info("The robot is up, and its tilt is limited again.")
        slow = np.abs(reading.joint_vel).max() < LEAVE_SPEED
        # One that is up but still shuffles is better off with the walking policy than in damping.
        if overdue or (rise.finished and slow):
            self._halted = self._pushed
            self._blend(rise, walker)

    def _blend(self, outgoing: Skill | None, incoming: Skill) -> None:
        self._outgoing = outgoing
        self.skill = incoming
        self._leaving = False
        self._still_for = 0.0
        incoming.begin()
        self._enter(Mode.BLENDING, f"Blending into {incoming.name}.")

    def _enter(self, mode: Mode, notice: str) -> None:
        self.mode = mode
        self._seconds = 0.0
        _log.info("%s", notice)


def _stands_like(walker: Skill, reading: RobotState) -> bool:
    near = np.abs(reading.joint_pos - walker.pose).max() < LEAVE_DISTANCE
    return bool(near and np.abs(reading.joint_vel).max() < LEAVE_SPEED and reading.tilt < LEAVE_TILT)
