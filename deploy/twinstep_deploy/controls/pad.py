"""Buttons and sticks, which mean the same on every remote and gamepad."""

import math
from collections import deque

from twinstep_deploy.controls.intent import CENTRED, Action, Intent, Sticks

DEAD_ZONE = 0.1
_ACTIONS = {
    "start": Action.ARM,
    "A": Action.START,
    "B": Action.STOP,
    "Y": Action.NEXT,
    "X": Action.PLAY,
    "down": Action.LIE_DOWN,
    "up": Action.GET_UP,
}
_CHORDS = {"L1", "L2", "R1", "R2"}  # with one of these held, a button is meant for the robot's own software


class Pad:
    def __init__(self, quiet_after: float, down: frozenset[str] | None = None) -> None:
        """Unless `down` says which buttons are held, those in the first update count as held, not pressed."""
        self._quiet_after = quiet_after
        self._heard_at = -math.inf
        self._sticks = CENTRED
        self._down = down
        self._actions: deque[Action] = deque(maxlen=64)  # an SDK's thread may fill it
        self.off_since = math.inf
        """When the robot began to report that it has no remote."""
        self.expected = False
        """Whether the operator has had this remote, and so may count on its emergency stop."""

    def update(self, now: float, down: frozenset[str], sticks: Sticks) -> None:
        # L2+B is the makers' chord for damping, which a startled operator may reach for.
        if "select" in down or {"L2", "B"} <= down:
            self._actions.append(Action.EMERGENCY)
        elif self._down is not None and down != self._down and not down & _CHORDS:
            self._actions.extend(action for name, action in _ACTIONS.items() if name in down - self._down)
        self._down = down
        self._sticks = sticks
        self._heard_at = now
        self.off_since = math.inf
        self.expected = True

    def lose(self, now: float) -> None:
        self._down = frozenset()
        self._sticks = CENTRED
        self.off_since = min(self.off_since, now)

    def poll(self, now: float) -> Intent:
        actions = tuple(self._actions.popleft() for _ in range(len(self._actions)))
        if now - self._heard_at > self._quiet_after:
            return Intent(CENTRED, actions)
        forward, leftward, turn = map(_beyond_dead_zone, self._sticks)
        return Intent((forward, leftward, turn), actions)


def _beyond_dead_zone(stick: float) -> float:
    if not DEAD_ZONE < abs(stick) < math.inf:
        return 0.0
    return math.copysign(min(1.0, (abs(stick) - DEAD_ZONE) / (1 - DEAD_ZONE)), stick)
