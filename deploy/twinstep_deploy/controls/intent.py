"""What an operator can ask for."""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol

Sticks = tuple[float, float, float]
"""Forward, leftward and anticlockwise, each from -1 to 1."""
CENTRED: Sticks = (0.0, 0.0, 0.0)


class Action(Enum):
    ARM = "arm"
    START = "start"
    STOP = "stop"
    NEXT = "next"
    PLAY = "play"
    EMERGENCY = "emergency"
    LIE_DOWN = "lie down"
    GET_UP = "get up"


@dataclass(frozen=True)
class Intent:
    sticks: Sticks
    actions: tuple[Action, ...]


class Control(Protocol):
    def poll(self, now: float) -> Intent:
        """The sticks, centred if the source has gone quiet, and the actions since the last call."""
