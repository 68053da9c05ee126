"""What an arm's runtime puts in the flight log."""

import enum
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twinstep_deploy.log import schema
from twinstep_deploy.log.recorder import LogFile
from twinstep_deploy.policy import Array


class ArmMode(enum.Enum):
    HOLDING = 0
    APPROACHING = 1
    PLAYING = 2


class ChunkTiming(NamedTuple):
    """Of the chunk that a target is from. All are zero for other targets."""

    chunk: int = 0
    inference: float = 0.0
    lateness: float = 0.0
    waited: float = 0.0


class ArmRecorder(LogFile):
    def __init__(
        self, path: Path, joints: Sequence[str], policies: Mapping[str, Any], instruction: str, now: float
    ) -> None:
        about = {
            "format": schema.ARM_FORMAT,
            "kind": schema.ARM,
            "joints": joints,
            "modes": [mode.name.lower() for mode in ArmMode],
            "policies": policies,
            "instruction": instruction,
        }
        super().__init__(path, about, "twinstep/msg/ArmTick", schema.arm_tick_definition(joints), now)
        self._dtype = schema.arm_tick_dtype(len(joints))

    def tick(
        self,
        now: float,
        mode: ArmMode,
        timing: ChunkTiming,
        read_at: float,
        angles: Array,
        wanted: Array,
        target: Array,
    ) -> None:
        self._seconds = now - self._start
        row = (self._seconds, mode.value, *timing, now - read_at, angles, wanted, target)
        self._put(schema.TICKS, np.array(row, self._dtype).tobytes())
