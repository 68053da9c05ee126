"""The training loop: iterate, log and checkpoint until the budget is spent or a stop is asked for."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from twinstep.env.environment import Env
from twinstep.env.task import Task
from twinstep.errors import TwinstepError
from twinstep.files import WriteError
from twinstep.learn.algorithms import find_algorithm
from twinstep.run.config import RunConfig
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest
from twinstep.run.metrics import MetricsLog, Row
from twinstep.run.resources import require_memory, share_cores, world_memory
from twinstep.sim.agreement import require_agreement

CHECKPOINT_SECONDS = 30.0
LOG_SECONDS = 2.0
_ALARMS = {
    "non_finite_worlds": "A world's state or reward turned non-finite. It was reset, and its step left out.",
    "overflow/": "The simulator ran out of room and dropped contacts.",
    "skipped_updates": "A gradient was not finite, and its update was skipped.",
    "saturated_values": "Values have reached the edge of the critics' range. Widen --learner.support.",
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    share_done: float
    seconds_left: float
    figures: Row


class Trainer:
    def __init__(self, config: RunConfig, task: Task) -> None:
        self.config, self.seconds = config, 0.0
        algorithm, settings = find_algorithm(config.algo), config.learner_settings()
        device = torch.device(config.device)
        sim_device = device if config.sim == "warp" else torch.device("cpu")
        physics_threads, self.torch_threads = share_cores(config.threads, device, algorithm.overlaps)
        sample = Env(task, 4, seed=config.seed, threads=1)
        sample.step(torch.zeros(4, sample.spaces.action_size))  # a faulty term shows before a folder is made
        worlds = world_memory(sample.scene, config.sim) * config.num_envs
        require_memory([(sim_device, worlds), (device, settings.memory(sample.spaces, config.num_envs))])
        if sim_device.type == "cuda":
            require_agreement(config.sim, sample.scene, sample.variation, sim_device)
        self.env = Env(
            task,
            config.num_envs,
            sim=config.sim,
            device=sim_device,
            seed=config.seed,
            threads=physics_threads,
        )
        self.learner = algorithm.make(settings, self.env.spaces, config.num_envs, device, config.seed)
        self._raised: set[str] = set()

    def restore(self, folder: RunFolder) -> None:
        state = folder.load_checkpoint(tidy=True)
        try:
            self.env.load_state_dict(state["env"])
            self.learner.load_state_dict(state["learner"])
            self.seconds = state["seconds"]
        except (KeyError, RuntimeError, ValueError) as error:
            raise TwinstepError(
                f"The checkpoint in {folder.path} does not fit its task. Has that changed?"
            ) from error
        if experience := folder.load_replay(self.learner.steps):
            self.learner.load_experience(experience)
        elif self.learner.steps and self.learner.experience() is not None:
            log.info(
                "The replay was not saved at this checkpoint, so it is refilled before learning goes on."
            )

    def share_done(self) -> float:
        if self.config.steps is not None:
            return self.learner.steps / self.config.steps
        assert self.config.minutes is not None
        return self.seconds / (60 * self.config.minutes)

    def run(self, folder: RunFolder, stop: StopRequest, on_progress: Callable[[Progress], None]) -> list[Row]:
        metrics = MetricsLog(folder.path, self.learner.steps)
        self._save(folder)
        began = saved = logged = time.monotonic()
        origin, first_share, logged_steps = began - self.seconds, self.share_done(), self.learner.steps
        while not stop and self.share_done() < 1:
            self.learner.iterate(self.env)
            now = time.monotonic()
            self.seconds = now - origin
            share = min(1.0, self.share_done())
            if now - logged >= LOG_SECONDS or stop or share == 1:
                figures = self._take_figures((self.learner.steps - logged_steps) / (now - logged))
                metrics.add(figures)
                on_progress(Progress(share, (now - began) * (1 - share) / (share - first_share), figures))
                logged, logged_steps = now, self.learner.steps
            if now - saved >= CHECKPOINT_SECONDS:
                self._save(folder)
                saved = now
        self._save(folder)
        return metrics.rows

    def save_experience(self, folder: RunFolder) -> None:
        if experience := self.learner.experience():
            try:
                folder.save_replay(self.learner.steps, experience)
            except WriteError as error:
                log.warning("%s A resumed run will refill its replay instead.", error)

    def _save(self, folder: RunFolder) -> None:
        state = {"seconds": self.seconds, "env": self.env.state_dict(), "learner": self.learner.state_dict()}
        folder.save_checkpoint(self.learner.steps, state)

    def _take_figures(self, rate: float) -> Row:
        figures = {"steps": self.learner.steps, "seconds": self.seconds, "steps_per_s": rate}
        figures |= self.env.take_statistics() | self.learner.take_statistics()
        for prefix, message in _ALARMS.items():
            if prefix not in self._raised and any(
                x for name, x in figures.items() if name.startswith(prefix)
            ):
                self._raised.add(prefix)
                log.warning("%s The metrics count it under %s.", message, prefix.rstrip("/"))
        return figures
