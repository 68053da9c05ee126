"""Keys from a terminal or a pipe. Neither reports releases, so a key counts as held while it repeats."""

import contextlib
import math
import os
import re
import select
from typing import Any

from twinstep_deploy.controls.intent import CENTRED, Action, Intent

QUIET_AFTER = 0.7  # s, a little over the usual wait before a held key repeats
HELP = (
    "Keys: r arm, g start, w/s a/d q/e walk (capitals: full speed), x stop, n choose, p play, "
    "l lie down, u get up, SPACE emergency stop"
)
_ACTIONS = {
    "r": Action.ARM, "g": Action.START, "x": Action.STOP, "n": Action.NEXT, "p": Action.PLAY,
    "l": Action.LIE_DOWN, "u": Action.GET_UP, " ": Action.EMERGENCY,
}  # fmt: skip
_MOVES = {"w": (1, 0, 0), "s": (-1, 0, 0), "a": (0, 1, 0), "d": (0, -1, 0), "q": (0, 0, 1), "e": (0, 0, -1)}
_ESCAPES = re.compile(r"\x1b(\[[0-9;]*|O)?[!-~]")  # arrows and function keys end in letters


class Keyboard:
    """A control, to be used in a `with` block. It reads standard input unless given another descriptor."""

    def __init__(self, descriptor: int = 0) -> None:
        self._file = descriptor
        self._open = True
        self._sticks = CENTRED
        self._heard_at = -math.inf
        self._terminal_settings: Any = None

    def __enter__(self) -> "Keyboard":
        if os.isatty(self._file):
            with contextlib.suppress(OSError):
                # A background job that touched its terminal would be suspended, commands and all.
                self._open = os.tcgetpgrp(self._file) == os.getpgrp()
            if self._open:
                import termios  # here, since Windows has neither, and the commands for arms and logs run there
                import tty

                self._terminal_settings = termios.tcgetattr(self._file)
                tty.setcbreak(self._file)  # this also discards what was typed before
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal_settings is not None:
            import termios

            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._file, termios.TCSANOW, self._terminal_settings)

    def poll(self, now: float) -> Intent:
        actions = []
        for key in _ESCAPES.sub("", self._read()):
            if key.lower() in _MOVES:
                forward, leftward, turn = (x * (1.0 if key.isupper() else 0.5) for x in _MOVES[key.lower()])
                self._sticks = (forward, leftward, turn)
                self._heard_at = now
            elif key.lower() in _ACTIONS:
                actions.append(_ACTIONS[key.lower()])
                self._sticks = CENTRED
        return Intent(self._sticks if now - self._heard_at <= QUIET_AFTER else CENTRED, tuple(actions))

    def _read(self) -> str:
        try:
            if not self._open or not select.select([self._file], [], [], 0)[0]:
                return ""
            data = os.read(self._file, 1024)
        except OSError:
            data = b""
        self._open = bool(data)
        return data.decode("ascii", "ignore")
