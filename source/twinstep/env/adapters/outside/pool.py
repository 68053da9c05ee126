"""The worker processes that hold a job's environments."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from twinstep.env.adapters.outside.task import PREFIX, Description, GymTask
from twinstep.env.adapters.outside.worker import wire
from twinstep.errors import TwinstepError, require
from twinstep.records import read_record

PYTHON_VARIABLE = "TWINSTEP_GYM_PYTHON"
"""Names the workers' interpreter. It is no setting, so that no run's files can name a program."""
TIMEOUT_VARIABLE = "TWINSTEP_GYM_TIMEOUT"
_USUAL_TIMEOUT = 300
_SECONDS_TO_CLOSE = 2
# Loads the worker's folder as a package of its own, since the interpreter may not have twinstep.
_BOOT = """import importlib, sys, types
package = sys.modules["twinstep_worker"] = types.ModuleType("twinstep_worker")
package.__path__ = [sys.argv[1]]
sys.path = [entry for entry in sys.path if entry] + ["."] * int(sys.argv[3])
importlib.import_module("twinstep_worker.serve").main(int(sys.argv[2]))
"""


class Pool:
    """`counts` has each task's worlds, which are numbered in that order. Close it."""

    def __init__(
        self, tasks: Mapping[str, GymTask], counts: Mapping[str, int], image_size: int, processes: int
    ) -> None:
        self.names = [name for name in tasks for _ in range(counts[name])]
        """Of each world's task."""
        self.image_size = image_size
        self.timeout = _timeout()
        self._workers: list[_Worker] = []
        self.close = weakref.finalize(self, _close, self._workers)
        try:
            # A module that the user has named may lie in the working directory.
            local = any(":" in name.removeprefix(PREFIX) for name in tasks)
            self._workers.extend(_Worker(local) for _ in range(min(processes, len(self.names))))
            self.description = self._open(tasks)
        except BaseException:
            self.close()
            raise

    def _open(self, tasks: Mapping[str, GymTask]) -> Description:
        settings = {name: dataclasses.asdict(x) | {"options": x.keywords()} for name, x in tasks.items()}
        arguments = [(name.removeprefix(PREFIX), settings[name], self.image_size) for name in self.names]
        replies = self.call("open", range(len(self.names)), arguments)
        found = [read_record(Description, reply) for reply in replies]
        for name, other in zip(self.names, found, strict=True):
            require(
                other == found[0],
                f"{name} cannot be mixed with {self.names[0]}: they differ in cameras, sizes, rate or hooks.",
            )
        return found[0]

    def call(self, method: str, worlds: Sequence[int], arguments: Sequence[Any] | None = None) -> list[Any]:
        """A method of `worker.world.World` in each of these worlds, with its own tuple of arguments."""
        require(self.close.alive, "The environments' workers have been closed.")
        shares: dict[_Worker, list[tuple[int, Any]]] = {}
        for world, own in zip(worlds, [()] * len(worlds) if arguments is None else arguments, strict=True):
            shares.setdefault(self._workers[world % len(self._workers)], []).append((world, own))
        results: dict[int, Any] = {}
        with self._deadline() as late:
            try:
                for worker, share in shares.items():
                    wire.send(worker.requests, {"call": method, "worlds": share})
                for worker, share in shares.items():
                    reply = wire.receive(worker.replies)
                    if "error" in reply:
                        raise TwinstepError(f"In {self.names[reply['world']]}: {reply['error']:.1500}")
                    results.update(zip((world for world, _ in share), reply["results"], strict=True))
            except (EOFError, OSError, ValueError) as error:
                raise self._loss(worker, self.names[share[0][0]], method, late.is_set()) from error
        return [results[world] for world in worlds]

    @contextlib.contextmanager
    def _deadline(self) -> Iterator[threading.Event]:
        """Killing the workers is what ends a wait on their pipes."""
        late = threading.Event()

        def give_up() -> None:
            late.set()
            for worker in self._workers:
                worker.kill()

        timer = threading.Timer(self.timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            yield late
        except BaseException:
            self.close()  # other workers' replies are still on their way
            raise
        finally:
            timer.cancel()

    def _loss(self, worker: "_Worker", name: str, method: str, late: bool) -> TwinstepError:
        if late:
            return TwinstepError(
                f"A worker of {name} gave no answer to `{method}` in {self.timeout:g} s, and was ended. "
                f"If it is only slow, raise {TIMEOUT_VARIABLE}."
            )
        return TwinstepError(
            f"A worker of {name} {worker.fate()} during `{method}`.{worker.last_words()} "
            f"Check that the environment runs alone under {worker.python}."
        )

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Worker:
    def __init__(self, local: bool) -> None:
        self.python = os.environ.get(PYTHON_VARIABLE) or sys.executable
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        folder = Path(wire.__file__).parent
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {"LP_NUM_THREADS": "0"}
        try:
            # In a session of its own, Ctrl-C passes it by, and its children can be ended with it.
            self._process = subprocess.Popen(
                [self.python, "-c", _BOOT, str(folder), str(os.getpid()), str(int(local))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
                env=one_thread | os.environ,
                start_new_session=True,
            )
        except OSError as error:
            self._output.close()
            raise TwinstepError(
                f"Cannot start {self.python}: {error.strerror}. Set {PYTHON_VARIABLE} to a Python interpreter."
            ) from error
        assert self._process.stdin
        assert self._process.stdout
        self.requests = self._process.stdin
        self.replies = self._process.stdout

    def fate(self) -> str:
        try:
            status = self._process.wait(_SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            return "sent something that is no reply"
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    def last_words(self) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 300))
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return f" It last said {lines[-1]!r}." if lines else ""

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def hang_up(self) -> None:
        for pipe in (self.requests, self.replies):
            with contextlib.suppress(OSError):
                pipe.close()

    def end(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CLOSE)
        self.kill()
        self._process.wait()
        self._output.close()


def _close(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.hang_up()
    for worker in workers:
        worker.end()


def _timeout() -> float:
    try:
        seconds = float(os.environ.get(TIMEOUT_VARIABLE, _USUAL_TIMEOUT))
    except ValueError:
        seconds = 0
    require(
        0 < seconds < 1e6, f"{TIMEOUT_VARIABLE} must be a number of seconds, above 0 and below a million."
    )
    return seconds
