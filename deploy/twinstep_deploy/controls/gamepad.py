"""A gamepad with the Xbox layout, through Linux's joystick device."""

import logging
import os
import stat
import struct
from pathlib import Path

from twinstep_deploy.controls.intent import CENTRED, Intent
from twinstep_deploy.controls.pad import Pad
from twinstep_deploy.errors import TwinstepError

QUIET_AFTER = 2.0  # s. A pad reports only changes, so one out of range looks like one held still.
EVENT = struct.Struct("IhBB")  # the kernel's js_event: time, value, type, number
_BUTTON = 0x01
_AXIS = 0x02
_AT_OPENING = 0x80
_BUTTONS = {0: "A", 1: "B", 2: "X", 3: "Y", 6: "select", 7: "start"}
_AXES = {1: 0, 0: 1, 3: 2}  # left stick down, left stick right, right stick right
_CROSS_DOWN = 7  # an axis
_CROSS = {"down": 1, "up": -1}


class Gamepad:
    """A control, to be used in a `with` block."""

    def __init__(self, device: str | Path) -> None:
        try:
            self._file = os.open(device, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise TwinstepError(f"Cannot open the gamepad {device}: {error.strerror}.") from error
        mode = os.fstat(self._file).st_mode
        # An event device has records of another size, which would read as button presses.
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode) or not Path(device).resolve().name.startswith("js"):
            os.close(self._file)
            raise TwinstepError(f"{device} is not a joystick device. Name one like /dev/input/js0.")
        self._pad = Pad(QUIET_AFTER, frozenset())
        self._sticks = list(CENTRED)
        self._lost = False
        self._down: frozenset[str] = frozenset()

    def poll(self, now: float) -> Intent:
        for _, value, kind, number in EVENT.iter_unpack(self._read()):
            if kind & ~_AT_OPENING == _AXIS and number in _AXES:
                self._sticks[_AXES[number]] = -value / 32767
            elif kind == _AXIS and number == _CROSS_DOWN:
                held = {name for name, sign in _CROSS.items() if sign * value > 0}
                self._down = self._down.difference(_CROSS) | held
            elif kind == _BUTTON and number in _BUTTONS:  # one that is held at opening is not a press
                self._down = self._down | {_BUTTONS[number]} if value else self._down - {_BUTTONS[number]}
            forward, leftward, turn = self._sticks
            self._pad.update(now, self._down, (forward, leftward, turn))
        intent = self._pad.poll(now)
        return Intent(CENTRED, intent.actions) if self._lost else intent

    def _read(self) -> bytes:
        if self._lost:
            return b""
        try:
            data = os.read(self._file, 256 * EVENT.size)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data or len(data) % EVENT.size:
            self._lost = True
            logging.getLogger(__name__).warning(
                "The gamepad is gone: its sticks and its stop button are dead."
            )
            return b""
        return data

    def __enter__(self) -> "Gamepad":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)
