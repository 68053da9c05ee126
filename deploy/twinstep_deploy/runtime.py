"""The control loop. Every state message is checked and answered; the policy runs once a control period."""

import contextlib
import gc
import logging
import math
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twinstep_deploy.command_mux import CommandMux
from twinstep_deploy.controls.intent import Action, Control
from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.guards import MISSED_TICKS, Guards
from twinstep_deploy.health import Health, Level
from twinstep_deploy.limiter import Limiter
from twinstep_deploy.link import MotorCommand, RobotState, Transport
from twinstep_deploy.log.recorder import Recorder
from twinstep_deploy.machine import Mode, StateMachine
from twinstep_deploy.policy import PolicyFile
from twinstep_deploy.readiness import Readiness
from twinstep_deploy.selection import Selection
from twinstep_deploy.signals import ending_on_signals
from twinstep_deploy.skills import Excitation, Skill, Sweep, load_skills
from twinstep_deploy.status import Status, hottest_motor
from twinstep_deploy.transports import open_link
from twinstep_deploy.watchdog import PARTING_SECONDS, PERIOD, Duty, Watchdog, watching

_HUNG = "missed deadlines: the loop hung, and the watchdog took over"
_log = logging.getLogger(__name__)


class Runtime:
    """Drives a robot from policy files. Use it in a `with` block, which always ends in damping.

    Nothing is sent before `arm` or `get_up`. From then on, call `tick` or `run` without a pause.
    `interface` names the network interface, or is a transport of your own.
    `simulator` is for another project's simulator on `lo`, whose states lack noise, a tick and a CRC.
    """

    def __init__(
        self,
        *policies: str | Path | PolicyFile,
        interface: str | Transport,
        domain: int = 0,
        controls: Sequence[Control] = (),
        log: str | Path | None = None,
        dry_run: bool = False,
        excitation: Excitation | None = None,
        simulator: bool = False,
    ) -> None:
        files = [policy if isinstance(policy, PolicyFile) else PolicyFile(policy) for policy in policies]
        skills = load_skills(files, excitation)
        for file in files:
            if "metadata_sha256" not in file.meta:
                _log.info("%s has no checksum of its gains and limits. Export it again for one.", file.path)
        self._interface = interface
        self._domain = domain
        self._controls = controls
        self._log_path = log
        self._dry_run = dry_run
        self._dt = skills[0].dt
        self._machine = StateMachine(skills)
        self._simulator = simulator
        self._guards = Guards(skills[0].joints, noisy=not simulator)
        self._health = Health(simulator)
        self._watchdog: Watchdog | None = None
        self._delays = deque([0.0], maxlen=round(1 / self._dt))
        self._limiter = Limiter(skills[0])
        self._selection = Selection(self._machine)
        self._wish = self._sent = self._machine.damping()
        self._sending = threading.RLock()
        self._alarm: str | None = None
        self._open = self._ending = self._engaged = False
        self.joints = skills[0].joints
        self.skills = self._selection.names
        """The policies and clips that `play` takes."""
        self.fault: str | None = None
        """Why the robot was last dropped, unless that was on request."""

    def __enter__(self) -> "Runtime":
        with contextlib.ExitStack() as stack:
            link = self._interface
            skills = self._machine.skills
            if isinstance(link, str):
                link = open_link(skills[0].hardware, link, self._domain, simulator=self._simulator)
            self._link = link
            stack.callback(link.close)
            # A transport of your own need not have an address.
            if (address := getattr(link, "address", None)) and not self._dry_run:
                self._watchdog = Watchdog(skills[0].policy.meta["hardware"], self.joints, address)
                stack.callback(self._watchdog.close)
            self._readiness = Readiness(link, self._guards, self._health, self._watchdog)
            self._mux = CommandMux([self._link.remote, *self._controls])
            self._recorder = None
            if self._log_path is not None:
                recorder = Recorder(Path(self._log_path), skills, self._link.now(), self._dry_run)
                self._recorder = stack.enter_context(recorder)
            gc.freeze()  # a full collection of everything imported would outlast a control period
            stack.callback(gc.unfreeze)
            self._due = self._answered_at = self._link.now()
            stack.enter_context(ending_on_signals(self._on_signal))
            if self._watchdog is None:
                stack.enter_context(watching(self._watch))
            self._resources = stack.pop_all()
            self._open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._ending = True
        with self._resources:
            self._open = False
            self._drop(self._alarm or (f"{error!r} was raised" if error else "the program is ending"))
            end = self._link.now() + PARTING_SECONDS
            while self.mode is Mode.DAMPING and self._link.now() < end:
                self._cycle()

    @property
    def mode(self) -> Mode:
        return self._machine.mode

    @property
    def skill(self) -> str:
        return self._machine.skill.name

    @property
    def velocity(self) -> tuple[float, ...]:
        """The command that the policy is following."""
        return tuple((self._machine.velocity + 0.0).tolist())  # without negative zeros

    @property
    def reading(self) -> RobotState | None:
        """The newest state, in the order of `joints`."""
        return self._guards.reading

    @property
    def status(self) -> Status:
        """Its `str` is the status line."""
        reading = self.reading
        return Status(
            self.mode,
            self.skill,
            self._selection.chosen.name,
            *hottest_motor(reading, self._machine.skill),
            battery=reading.battery if reading else math.nan,
            delay=max(self._delays),
            warning=self._health.worst.text,
        )

    def refusal(self) -> str | None:
        """Why `arm` would fail now, or None."""
        self._require_open()
        return self._readiness.refusal(self._machine.skill)

    def get_up_refusal(self) -> str | None:
        """Why `get_up` would fail now, or None."""
        self._require_open()
        rise = self._machine.rise
        if rise is None:
            return "no get-up policy is loaded: name one beside the walking policy"
        if self._machine.armed:
            return "the robot is armed, and gets up only from passive or damping"
        return self._readiness.refusal(rise)

    def release_controller(self) -> None:
        """Ask a Unitree's own controller to let go. A G1 must hang, since it goes limp. A Go2 lies down first."""
        self._require_open()
        if self._dry_run:
            raise TwinstepError("A dry run leaves the robot as it is, so it cannot release its controller.")
        self._link.release_controller()

    def arm(self) -> None:
        """Take over the motors and move to the default pose, or raise TwinstepError."""
        if self._machine.armed or self._ending:
            raise TwinstepError("Refusing to arm: the robot is armed already, or the program is ending.")
        reading = self._engage(self._machine.skill, "arm")
        self._machine.arm(reading)

    def get_up(self) -> None:
        """Take over a robot that lies still, stand it up and blend into walking, or raise TwinstepError."""
        rise = self._machine.rise
        if rise is None or self._machine.armed or self._ending:
            raise TwinstepError(f"Refusing to get up: {self.get_up_refusal() or 'the program is ending'}.")
        self._engage(rise, "get up")
        self._machine.get_up(rise)

    def _engage(self, skill: Skill, purpose: str) -> RobotState:
        self._require_open()
        # A dry run sends nothing, so it may watch another controller at work.
        refusal = self._readiness.refusal(skill, beside_rival=self._dry_run)
        reading = self.reading
        if reading is None or refusal:
            raise TwinstepError(f"Refusing to {purpose}: {refusal}.")
        self._wish = self._machine.staying(reading, skill)
        if not self._dry_run:
            # Engaged from before the first command, so that an interruption here still ends in damping.
            self._answered_at = math.inf
            self._engaged = True
            self._beat(Duty.ENGAGING)
            try:
                self._link.engage(self._limiter(self._wish, reading, skill))
            except TwinstepError:
                self._engaged = False
                self._beat(Duty.IDLE)
                raise
            self._beat(Duty.DRIVING)
        self._due = self._answered_at = self._link.now()
        self._guards.restart(self._due)
        self._link.remote.expected = self._link.remote.off_since == math.inf
        self._alarm = None
        return reading

    def start(self) -> None:
        """Blend from the held pose into the policy."""
        if self.reading is None:
            raise TwinstepError("Cannot start: arm the robot first.")
        self._machine.start(self.reading)

    def command(self, forward: float, leftward: float, yaw: float) -> None:
        """Walk at these m/s and rad/s, within the trained ranges, for the next half second."""
        self._require_open()
        self._mux.command((forward, leftward, yaw), self._link.now())

    def play(self, name: str) -> None:
        """Stand still, then switch to one of `skills`. A clip returns to walking when it ends."""
        self._selection.play(name)

    def stop(self) -> None:
        """The routine stop: stand, and keep balancing."""
        self._machine.stop()

    def lie_down(self) -> None:
        """Stand still, sink to the rest pose, and damp. For a robot that has one."""
        self._machine.lie_down()

    def emergency_stop(self) -> None:
        """Go to damping at once. A standing robot sinks to the ground."""
        self._drop("emergency stop")

    def tick(self) -> None:
        """Run for one control period."""
        self._require_open()
        try:
            while not self._cycle():
                pass
        except BaseException as error:
            self._drop(self._alarm or f"{error!r} was raised", fault=isinstance(error, Exception))
            raise

    def run(self, seconds: float, velocity: tuple[float, float, float] | None = None) -> None:
        """Tick for this long, repeating the command if one is given."""
        self._require_open()
        end = self._link.now() + seconds - self._dt / 2
        while self._link.now() < end:
            if velocity is not None:
                self.command(*velocity)
            self.tick()

    def _cycle(self) -> bool:
        """Answer one state message, or the lack of one. True if the control period came round."""
        link = self._link
        machine = self._machine
        fresh = link.receive(min(self._dt / 4, PERIOD))
        now = link.now()
        if fresh is not None:
            self._guards.hear(fresh, machine.skill, now)
        lateness = now - self._due
        ticking = lateness > -1e-6
        if ticking:
            missed = math.floor(lateness / self._dt + 1e-3)
            self._guards.miss(missed, now)
            self._due += (1 + missed) * self._dt
        self._guard(now)
        if ticking and self._open:
            self._think(now)
        reading = self.reading
        order = self._limiter(self._wish, reading, machine.skill) if machine.armed and reading else None
        with self._sending:
            self._sent = order if order and not self._alarmed() else machine.damping()
            if self.mode is not Mode.PASSIVE and not self._dry_run:
                link.send(self._sent)
            self._answered_at = link.now()
        self._beat(Duty.DRIVING if self._engaged else Duty.IDLE)
        if ticking:
            self._delays.append(lateness + self._answered_at - now)
            self._review(now)
        # Fitting dynamics takes every sample there is.
        if ticking or (fresh and isinstance(machine.skill, Sweep) and machine.armed):
            self._record(now, max(lateness, 0.0))
        return ticking

    def _guard(self, now: float) -> None:
        machine = self._machine
        if not machine.armed:
            return
        if fault := self._alarmed() or self._guards.fault(machine.skill, now, True, machine.may_lie):
            self._drop(fault, fault=True)

    def _review(self, now: float) -> None:
        """The checks that can wait until the command is out. A sensor's verdict counts from the next state."""
        machine = self._machine
        guards = self._guards
        rival = self._link.rival()
        if guards.reading is None:
            return
        guards.compare(self._sent if self._engaged else None, machine.skill, now)
        unwatched = self._watchdog is not None and self._watchdog.missing
        gravity_error = guards.sensors.gravity_error
        self._health.judge(guards.reading, machine.skill, self._link.remote, gravity_error, unwatched, now)
        worst = self._health.worst
        machine.restraint = worst.text if worst.level >= Level.STAND else None
        if machine.armed and worst.level is Level.DAMP:
            self._drop(worst.text, fault=True)
        elif machine.armed and rival and not self._dry_run:
            self._drop(self._alarmed() or rival, fault=True)

    def _alarmed(self) -> str | None:
        if self._engaged and self._watchdog and self._watchdog.fired:
            self._alarm = self._alarm or _HUNG
        return self._alarm

    def _beat(self, duty: Duty) -> None:
        if self._watchdog:
            self._watchdog.beat(duty, self._link.model)

    def _think(self, now: float) -> None:
        machine = self._machine
        velocity, actions = self._mux.poll(now, machine.command_ranges)
        for action in actions:
            try:
                self._obey(action)
            except TwinstepError as refusal:
                _log.warning("%s", refusal)
        if machine.armed and self.reading:
            self._wish = machine.tick(self.reading, velocity)
            if not np.isfinite(self._wish.target).all():
                self._drop("the policy's output is not finite", fault=True)
            elif machine.failure:
                self._drop(machine.failure, fault=True)
            elif machine.has_lain_down:
                self._drop("the robot has lain down")

    def _obey(self, action: Action) -> None:
        routine = {
            Action.ARM: self.arm,
            Action.START: self.start,
            Action.STOP: self.stop,
            Action.NEXT: self._selection.choose_next,
            Action.PLAY: self._selection.play_chosen,
            Action.LIE_DOWN: self.lie_down,
            Action.GET_UP: self.get_up,
        }
        routine.get(action, self.emergency_stop)()

    def _drop(self, reason: str, fault: bool = False) -> None:
        engaged = self._engaged
        self._engaged = False
        try:
            if engaged:
                with self._sending:
                    self._alarm = reason
                    self._link.send(self._machine.damping())
        finally:
            if fault and self._machine.armed:
                self.fault = reason
            self._machine.damp(reason)
            if engaged:
                self._link.release()

    def _record(self, now: float, lateness: float) -> None:
        limited = self._limiter.take_flags()
        machine = self._machine
        if self._recorder and self.reading:
            wish: MotorCommand = self._wish if machine.armed else self._sent
            timing = now - self._guards.heard_at, self._answered_at - now, lateness
            counts = self._link.corrupt, int(self._health.worst.level)
            self._recorder.tick(now, machine, self.reading, wish.target, self._sent, limited, timing, counts)

    def _on_signal(self, name: str) -> bool:
        """Later signals are ignored, so that an impatient second Ctrl-C cannot cut the damping short."""
        first = not self._ending
        self._ending = True
        self._alarm = self._alarm or name
        return first

    def _watch(self) -> None:
        with self._sending:
            silence = self._link.now() - self._answered_at
            if self._engaged and silence > (MISSED_TICKS + 1) * self._dt:
                self._alarm = self._alarm or _HUNG
                self._link.send(self._machine.damping())

    def _require_open(self) -> None:
        if not self._open:
            raise TwinstepError("Use the runtime inside its `with` block.")
