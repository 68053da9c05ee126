"""A worker's loop: each request calls one method on some of its worlds."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from . import wire


def main(parent: int) -> None:
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever an environment prints or reads must stay off the pipes.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform != "win32":
        threading.Thread(target=_outlive_nobody, args=(parent,), daemon=True).start()
    worlds: dict[int, Any] = {}
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            wire.send(replies, _answer(worlds, wire.receive(requests)))
    for world in worlds.values():
        world.env.close()


def _answer(worlds: dict[int, Any], request: dict[str, Any]) -> dict[str, Any]:
    results = []
    for index, arguments in request["worlds"]:
        try:
            if request["call"] == "open":
                from .world import World  # here, so that a missing Gymnasium is reported

                worlds[index] = World(*arguments)
                results.append(worlds[index].describe())
            else:
                results.append(getattr(worlds[index], request["call"])(*arguments))
        except Exception as error:
            return {"world": index, "error": _blame(error)}
    return {"results": results}


def _blame(error: Exception) -> str:
    if isinstance(error, wire.UnsuitableError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        remedy = "Install it there, or name another interpreter in TWINSTEP_GYM_PYTHON."
        return f"{sys.executable} lacks a package ({error}). {remedy}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (at {Path(frame.filename).name} line {frame.lineno})."


def _outlive_nobody(parent: int) -> None:
    """A closed pipe ends an idle worker. This ends one that is stuck in a step when the trainer is killed."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        while True:
            os.kill(parent, 0)
            time.sleep(1)
    os.killpg(0, signal.SIGKILL)
