"""Messages on a pipe: a length, JSON, and the bytes of the arrays that the JSON stands in for. No pickle."""

from __future__ import annotations

import json
import math
import struct
from typing import IO, Any

import numpy as np

_MARK = b"TWS1"  # its digit is the protocol's version
_HEAD = struct.Struct("<4sI")
_DTYPES = ("uint8", "float32")
_MAX_BYTES = 1 << 28


class UnsuitableError(Exception):
    """Its message goes to the user as it is."""


def send(pipe: IO[bytes], message: Any) -> None:
    arrays: list[bytes] = []

    def stand_in(array: Any) -> dict[str, Any]:
        arrays.append(array.tobytes())
        return {"$array": array.dtype.name, "shape": array.shape}

    text = json.dumps(message, default=stand_in).encode()
    pipe.write(b"".join([_HEAD.pack(_MARK, len(text)), text, *arrays]))
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError if the other side has gone, and ValueError if it sends anything else."""

    def filled(entry: dict[str, Any]) -> Any:
        if "$array" not in entry:
            return entry
        dtype = np.dtype(_DTYPES[_DTYPES.index(entry["$array"])])
        content = _read(pipe, math.prod(entry["shape"]) * dtype.itemsize)
        return np.frombuffer(content, dtype).reshape(entry["shape"])

    mark, length = _HEAD.unpack(_read(pipe, _HEAD.size))
    if mark != _MARK:
        raise ValueError(mark)
    return json.loads(_read(pipe, length), object_hook=filled)


def _read(pipe: IO[bytes], count: int) -> bytes:
    if not 0 <= count <= _MAX_BYTES:
        raise ValueError(count)
    content = pipe.read(count)
    if len(content) < count:
        raise EOFError
    return content
