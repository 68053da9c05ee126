"""Whether the runtime may take over the motors: to arm a robot that is upright, or to get up one that lies."""

from dataclasses import dataclass

from twinstep_deploy.guards import Guards
from twinstep_deploy.health import Health
from twinstep_deploy.link import Transport
from twinstep_deploy.posture import why_not_lying
from twinstep_deploy.skills import Rise, Skill
from twinstep_deploy.watchdog import Watchdog


@dataclass(frozen=True)
class Readiness:
    link: Transport
    guards: Guards
    health: Health
    watchdog: Watchdog | None

    def refusal(self, skill: Skill, beside_rival: bool = False) -> str | None:
        """Only what is wrong now counts, so the fault that dropped the robot does not, once it has passed."""
        guards = self.guards
        rising = isinstance(skill, Rise)
        fault = guards.fault(skill, self.link.now(), armed=False, may_lie=rising)
        if self.watchdog and self.watchdog.damping:
            fault = fault or "the watchdog is still damping: try again in a second"
        if refusal := self.link.mismatch() or fault or self.health.refusal():
            return refusal
        rival = None if beside_rival else self.link.rival()
        posture = why_not_lying(guards.reading, guards.still_for) if rising and guards.reading else None
        return rival or posture
