"""The training loop: iterate, log and checkpoint until the budget is spent or a stop is asked for.

Every rank of a distributed run goes through it in step, and rank 0 alone touches the run's folder.
"""

import itertools
import logging
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any

import torch

from twinstep.capture.iterations import Iterations, graphs_for
from twinstep.env.adapters.outside.task import names_module
from twinstep.errors import TwinstepError
from twinstep.files import WriteError
from twinstep.learn import distributed
from twinstep.learn.algorithms import ALGORITHMS
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest
from twinstep.run.metrics import MetricsLog, Row
from twinstep.run.pipeline import Pipeline

LOG_SECONDS = 2.0
SHARE_CURRICULA_EVERY = 4
_COUNTS = ("non_finite", "overflow/", "screened/")
_ALARMS = {
    "non_finite_worlds": "{} turned non-finite. The world was reset, and its step left out.",
    "overflow/": "The simulator ran out of room and dropped contacts.",
    "skipped_updates": "A gradient was not finite, and its update was skipped.",
    "saturated_values": "Values have reached the edge of the critics' range. Widen --learner.support.",
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    share_done: float
    seconds_left: float
    metrics: Row

    figures = property(lambda self: self.metrics)  # its earlier name


class TrainingLoop:
    """Close it, since its environment may run in another process."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.config = pipeline.config
        self.learner, self.collector = pipeline.build()
        self.seconds = 0.0
        self.stopped = False
        self._env_states: list[dict[str, Any]] = []
        self._raised: set[str] = set()

    def close(self) -> None:
        self.collector.close()

    def restore(self, folder: RunFolder) -> None:
        self.load(distributed.from_leader(lambda: folder.load_checkpoint(tidy=True)))
        if distributed.size() == 1 and (experience := folder.load_replay(self.learner.steps)):
            self.learner.load_experience(experience)
        elif self.learner.steps and self.learner.experience() is not None and not distributed.rank():
            log.info(
                "The replay was not saved at this checkpoint, so it is refilled before learning goes on."
            )

    def load(self, state: dict[str, Any]) -> None:
        """Take up a checkpoint, without its replay."""
        try:
            envs = [state["env"], *state["other_envs"]] if "env" in state else []
            if distributed.rank() < len(envs):  # a rank that is new to the run starts fresh worlds
                self._ask_env("load_state_dict", envs[distributed.rank()])
            self.learner.load_state_dict(state["learner"])
            self.seconds = state["seconds"]
        except (KeyError, RuntimeError, ValueError) as error:
            raise TwinstepError("The run's checkpoint does not fit its task. Has that changed?") from error

    def how_to_resume(self, folder: RunFolder) -> str:
        return resume_command(self.pipeline.command, folder.path, self.pipeline.source)

    def budget_in_words(self) -> str:
        return f"{self.config.steps:,} steps" if self.config.steps else f"{self.config.minutes:g} minutes"

    def share_done(self) -> float:
        if self.config.steps is not None:
            return self.learner.steps / self.config.steps
        assert self.config.minutes is not None
        return self.seconds / (60 * self.config.minutes)

    def run(self, folder: RunFolder, stop: StopRequest, on_progress: Callable[[Progress], None]) -> list[Row]:
        """Returns the run's metrics, on rank 0."""
        history = None if distributed.rank() else MetricsLog(folder.path, self.learner.steps)

        def report(progress: Progress) -> None:
            if history:
                self._raise_alarms(progress.metrics)
                history.add(progress.metrics)
                on_progress(progress)

        self._save(folder)
        try:
            self._loop(folder, stop, report)
        except WriteError:
            raise
        except Exception as error:
            advice = f"{self._rescue(folder)} Continue with: {self.how_to_resume(folder)}"
            if isinstance(error, TwinstepError):
                raise TwinstepError(f"{error} {advice}") from error
            error.add_note(advice)
            raise
        self._save(folder)
        return history.rows if history else []

    def iterations(self) -> Iterations:
        built_in = self.config.algo in ALGORITHMS  # another's may read counts that a graph would freeze
        return Iterations(
            self.learner, self.collector, graphs_for(self.learner, self.collector) if built_in else None
        )

    def _loop(self, folder: RunFolder, stop: StopRequest, report: Callable[[Progress], None]) -> None:
        began = saved = logged = self.seconds
        origin = time.monotonic() - began
        first_share = self.share_done()
        logged_steps = self.learner.steps
        iterate = self.iterations()
        for iteration in itertools.count(1):
            if self.stopped or self.share_done() >= 1:
                break
            iterate()
            if distributed.size() > 1 and iteration % SHARE_CURRICULA_EVERY == 0:
                self._ask_env(
                    "set_curricula", [distributed.average(each) for each in self._ask_env("curricula")]
                )
            # Ranks must log, save and stop together, so they agree on the time and on the request.
            own = torch.tensor([time.monotonic() - origin, bool(stop)], dtype=torch.float64)
            now, asked = distributed.average(own).tolist()
            self.seconds = now
            self.stopped = asked > 0
            share = min(1.0, self.share_done())
            if now - logged >= LOG_SECONDS or self.stopped or share == 1:
                with iterate.reading():
                    metrics = self._take_metrics((self.learner.steps - logged_steps) / (now - logged))
                report(Progress(share, (now - began) * (1 - share) / (share - first_share), metrics))
                logged = now
                logged_steps = self.learner.steps
                self.stopped |= distributed.size() == 1 and bool(stop)  # `report` may have asked
            if now - saved >= self.config.checkpoint_seconds:
                with iterate.reading():
                    self._save(folder)
                saved = now

    def save_experience(self, folder: RunFolder) -> None:
        # Each rank has its own, and together they are too large to gather.
        if distributed.size() == 1 and (experience := self.learner.experience()):
            try:
                folder.save_replay(self.learner.steps, experience)
            except WriteError as error:
                log.warning("%s A resumed run will refill its replay instead.", error)

    def _ask_env(self, method: str, *arguments: Any) -> Any:
        return self.collector.run(methodcaller(method, *arguments))

    def _save(self, folder: RunFolder) -> None:
        self._env_states = distributed.gather(_on_host(self._ask_env("state_dict")))
        self._write_checkpoint(folder)

    def _write_checkpoint(self, folder: RunFolder) -> None:
        if not distributed.rank():
            envs = {"env": self._env_states[0], "other_envs": self._env_states[1:]}
            state = {"seconds": self.seconds, "learner": self.learner.state_dict()} | envs
            folder.save_checkpoint(self.learner.steps, state, self.config.kept_checkpoints)

    def _rescue(self, folder: RunFolder) -> str:
        """Save the learner as it stands, with the worlds as they were at the last checkpoint."""
        try:
            self._write_checkpoint(folder)
        except Exception:  # the failure may have taken the device with it
            return "The last checkpoint is whole."
        return (
            "Rank 0 has the checkpoints." if distributed.rank() else f"Saved at {self.learner.steps:,} steps."
        )

    def _take_metrics(self, rate: float) -> Row:
        metrics = {"steps": self.learner.steps, "seconds": self.seconds, "steps_per_s": rate}
        rows = distributed.gather(self._ask_env("take_statistics"))
        for name in dict.fromkeys(itertools.chain(*rows)):
            values = [row[name] for row in rows if name in row]
            metrics[name] = sum(values) / (1 if name.startswith(_COUNTS) else len(values))
        return metrics | self.learner.take_statistics()

    def _raise_alarms(self, metrics: Row) -> None:
        terms = [name.partition("/")[2] for name in metrics if name.startswith("non_finite/")]
        culprit = f"The {' and the '.join(terms)}" if terms else "A world's state"
        for prefix, message in _ALARMS.items():
            if prefix not in self._raised and any(
                x for name, x in metrics.items() if name.startswith(prefix)
            ):
                self._raised.add(prefix)
                log.warning("%s The metrics count it under %s.", message.format(culprit), prefix.rstrip("/"))


def resume_command(command: str, folder: Path, task: object) -> str:
    """As it can be pasted into a shell."""
    runs_code = isinstance(task, str) and (".py" in task or any(map(names_module, task.split(","))))
    named = [*["--task"] * ("vla" in command), str(task)] if runs_code else []
    return f"{command} {shlex.join([*named, '--resume', str(folder)])}"


def _on_host(state: Any) -> Any:
    """A tensor that reached another rank on its own GPU would open that GPU there."""
    if isinstance(state, dict):
        return {name: _on_host(value) for name, value in state.items()}
    return state.cpu() if isinstance(state, torch.Tensor) else state
