"""Reads a flight log, whole or cut off by a crash."""

import contextlib
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.log import mcap, schema

MAX_BYTES = 2 << 30
_PAYLOAD = mcap.MESSAGE_HEAD.size + len(schema.CDR_HEADER)


@dataclass(frozen=True)
class FlightLog:
    joints: tuple[str, ...]
    ticks: NDArray[Any]
    """One record a tick: `ticks["joint_pos"]` has a column for each of `joints`."""
    events: list[tuple[float, str]]
    """Each notice, with the time of the tick before it."""
    meta: dict[str, Any]
    complete: bool
    """False if the runtime did not get to close the file."""

    @property
    def of_arm(self) -> bool:
        """An arm's ticks have other fields than a legged robot's."""
        return self.meta.get("kind") == schema.ARM


def read_log(path: str | Path) -> FlightLog:
    path = Path(path)
    rows = bytearray()
    events = []
    complete = False
    meta: dict[str, Any] = {}
    time = 0.0
    dtype = schema.tick_dtype(1)
    with _records(path) as records:
        for opcode, body in records:
            complete = opcode == mcap.DATA_END
            if opcode == mcap.METADATA and not meta:
                meta = _read_meta(body)
                count = len(meta["joints"])
                of_arm = meta.get("kind") == schema.ARM
                dtype = schema.arm_tick_dtype(count) if of_arm else schema.tick_dtype(count, meta["format"])
            elif opcode == mcap.CHUNK or (opcode == mcap.MESSAGE and not meta):
                raise ValueError("is not a twinstep flight log, or another tool has rewritten it")
            elif opcode == mcap.MESSAGE and mcap.MESSAGE_HEAD.unpack_from(body)[0] == schema.TICKS:
                if len(body) != _PAYLOAD + dtype.itemsize:
                    raise ValueError("is damaged")
                rows += body[_PAYLOAD:]
                time = struct.unpack_from("<d", body, _PAYLOAD)[0]
            elif opcode == mcap.MESSAGE:
                events.append((time, body[_PAYLOAD + 4 : -1].decode(errors="replace")))
        if not meta:
            raise ValueError("is not a twinstep flight log")
    ticks = np.frombuffer(rows, dtype)
    ticks = ticks if of_arm else schema.upgraded(ticks, count)
    return FlightLog(tuple(meta["joints"]), ticks, events, meta, complete)


def repair_log(path: str | Path, out: str | Path) -> None:
    """Copy a log that was cut off, and give the copy the indexes and the ending that MCAP readers ask for."""
    read_log(path)
    try:
        with Path(out).open("xb") as file, _records(Path(path)) as records:
            writer = mcap.Writer(file)
            for opcode, body in records:
                if opcode in (mcap.METADATA, mcap.SCHEMA, mcap.CHANNEL, mcap.MESSAGE):
                    writer.record(opcode, body)
            writer.finish()
    except OSError as error:
        raise TwinstepError(f"Cannot write {out}: {error.strerror}.") from error


def _read_meta(body: bytes) -> dict[str, Any]:
    name, entries = mcap.read_metadata(body)
    if name != schema.METADATA_NAME:
        raise ValueError("is not a twinstep flight log")
    meta = {key: json.loads(text) for key, text in entries.items()}
    newest = schema.ARM_FORMAT if meta.get("kind") == schema.ARM else schema.FORMAT
    if meta["format"] not in range(1, newest + 1):
        raise ValueError(f"has format {meta['format']!r}, and this twinstep reads {newest}: upgrade twinstep")
    return meta


@contextlib.contextmanager
def _records(path: Path) -> Iterator[Iterator[tuple[int, bytes]]]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError("is not a flight log: it is missing, a folder or over 2 GB")
        file = path.open("rb")
    except OSError as error:
        raise TwinstepError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TwinstepError(f"{path} {error}.") from error
    try:
        with file:
            yield mcap.records(file)
    except (KeyError, TypeError, UnicodeError, json.JSONDecodeError, RecursionError, struct.error) as error:
        raise TwinstepError(f"{path} is damaged.") from error
    except ValueError as error:
        raise TwinstepError(f"{path} {error}.") from error
