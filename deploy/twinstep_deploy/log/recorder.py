"""Writes the flight log from a thread of its own, so that a slow or full disk never holds up the robot."""

import contextlib
import json
import logging
import os
import queue
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.link import MotorCommand, RobotState, Vector
from twinstep_deploy.log import mcap, schema
from twinstep_deploy.machine import Mode, StateMachine
from twinstep_deploy.skills import Skill

MAX_WAITING = 10_000  # records; with the disk further behind than this, new ones are dropped
SYNC_PERIOD = 0.25  # s of records that a power cut may cost
_log = logging.getLogger("twinstep_deploy")
_File = TypeVar("_File", bound="LogFile")


class LogFile(logging.Handler):
    """It keeps the runtime's notices as events. A subclass adds its robot's ticks."""

    def __init__(
        self, path: Path, about: Mapping[str, Any], message: str, definition: str, now: float
    ) -> None:
        super().__init__()
        self._path = path
        self._start = now
        self._seconds = 0.0
        self._epoch = time.time_ns()
        self._dropped = 0
        self._waiting: queue.SimpleQueue[tuple[int, int, bytes] | None] = queue.SimpleQueue()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb")
            self._writer = mcap.Writer(self._file)
            self._writer.metadata(schema.METADATA_NAME, {key: json.dumps(x) for key, x in about.items()})
            self._writer.channel(schema.TICKS, "/tick", message, definition)
            self._writer.channel(schema.EVENTS, "/events", "std_msgs/msg/String", "string data\n")
            self._file.flush()
        except OSError as error:
            raise TwinstepError(f"Cannot write the log {path}: {error.strerror}. Name another.") from error
        self._thread = threading.Thread(target=self._write, name="flight log", daemon=True)

    def __enter__(self: _File) -> _File:
        self._thread.start()
        self._level = _log.level
        _log.setLevel(min(logging.INFO, _log.getEffectiveLevel()))
        # Python prints warnings by itself only while there is no handler, and this is one.
        self._handlers: list[logging.Handler] = (
            [self] if _log.hasHandlers() or not logging.lastResort else [self, logging.lastResort]
        )
        for handler in self._handlers:
            _log.addHandler(handler)
        return self

    def __exit__(self, *_: object) -> None:
        for handler in self._handlers:
            _log.removeHandler(handler)
        _log.setLevel(self._level)
        self._waiting.put(None)
        self._thread.join()
        if self._dropped:
            _log.warning("%d records are missing from %s: the disk fell behind.", self._dropped, self._path)

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())

    def note(self, event: str) -> None:
        text = event.encode(errors="replace") + b"\0"
        self._put(schema.EVENTS, struct.pack("<I", len(text)) + text)

    def _put(self, channel: int, data: bytes) -> None:
        if self._waiting.qsize() < MAX_WAITING:
            self._waiting.put((channel, self._epoch + round(self._seconds * 1e9), schema.CDR_HEADER + data))
        else:
            self._dropped += 1

    def _write(self) -> None:
        synced_at = time.monotonic()
        try:
            while message := self._waiting.get():
                self._writer.message(*message)
                self._file.flush()  # from here on it survives this process
                if time.monotonic() - synced_at > SYNC_PERIOD:
                    os.fsync(self._file.fileno())
                    synced_at = time.monotonic()
            self._writer.finish()
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            _log.warning("The log %s ends here: %s. The robot carries on.", self._path, error.strerror)
        finally:
            with contextlib.suppress(OSError):
                self._file.close()


class Recorder(LogFile):
    """For a legged robot."""

    def __init__(self, path: Path, skills: Sequence[Skill], now: float, dry_run: bool) -> None:
        about = {
            "format": schema.FORMAT,
            "joints": skills[0].joints,
            "modes": [mode.name.lower() for mode in Mode],
            "skills": [skill.name for skill in skills],
            "policies": {skill.policy.path.name: skill.policy.meta for skill in skills},
            "dry_run": dry_run,
        }
        super().__init__(path, about, "twinstep/msg/Tick", schema.tick_definition(skills[0].joints), now)
        self._dtype = schema.tick_dtype(len(skills[0].joints))

    def tick(
        self,
        now: float,
        machine: StateMachine,
        reading: RobotState,
        wanted: Vector,
        sent: MotorCommand,
        limited: Sequence[int],
        timing: tuple[float, float, float],
        counts: tuple[int, int],
    ) -> None:
        """`timing` is the state's age, the latency and the lateness; `counts` are `corrupt` and `health`."""
        corrupt, health = counts
        winding, motor_error, lost = (
            absent if values is None else values
            for values, absent in ((reading.winding, np.nan), (reading.motor_error, 0), (reading.lost, 0))
        )
        self._seconds = now - self._start
        row = (
            self._seconds, machine.mode.value, machine.skills.index(machine.skill), corrupt, *timing,
            reading.battery, health,
            reading.imu_quat, reading.imu_gyro, reading.imu_acc, machine.velocity,
            reading.joint_pos, reading.joint_vel, reading.joint_torque, reading.temperature,
            wanted, sent.target, sent.kp, sent.kd, sent.torque, limited, winding, motor_error, lost,
        )  # fmt: skip
        self._put(schema.TICKS, np.array(row, self._dtype).tobytes())
