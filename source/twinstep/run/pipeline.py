"""An algorithm's part of a run. Each is found by name, so that no algorithm needs a branch in `run/`."""

import dataclasses
import logging
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from twinstep import plugins, settings
from twinstep.env.checks import warn_of_useless_terms
from twinstep.env.environment import Env
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require, unknown
from twinstep.export.check import require_exportable
from twinstep.export.network import write_network
from twinstep.export.writer import write_policy
from twinstep.learn import distributed
from twinstep.learn.algorithms import ALGORITHMS, Settings, find_algorithm, find_maker
from twinstep.learn.base import BaseLearner
from twinstep.learn.collector import Collector, ProcessCollector, ThreadCollector, can_fork
from twinstep.learn.fastsac import FastSac, FastSacSettings
from twinstep.learn.protocol import Iterating, Learner, Spaces
from twinstep.learn.teacher import Teacher
from twinstep.run import fingerprint
from twinstep.run.config import (
    AnyTask,
    RunConfig,
    Source,
    TeacherConfig,
    Trainable,
    restore_learner,
    task_prefix,
    trainable,
)
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest
from twinstep.run.isaaclab import IsaacLabTask
from twinstep.run.resources import present_params, require_memory, share_cores, world_memory
from twinstep.sim.agreement import require_agreement
from twinstep.sim.backends import ON_HOST, require_support

log = logging.getLogger(__name__)


class Pipeline:
    """A subclass builds the learner and what it learns from, and exports the policy."""

    command = "twinstep train"
    torch_threads = 1
    starts_untrained = True
    """Whether a run that died before its first checkpoint can begin again from its configuration."""

    def __init__(self, config: RunConfig, source: Source = None) -> None:
        self.config = config
        self.source = source

    @cached_property
    def tasks(self) -> dict[str, AnyTask]:
        return self.config.rebuild_tasks(self.source)

    def build(self) -> tuple[Iterating, Collector]:
        raise NotImplementedError

    def prepare(self, loop: Any, stop: StopRequest) -> None:
        """Work that comes before the run's clock starts."""

    def export(self, state: dict[str, Any], path: Path) -> None:
        """Write the policy file of a learner's state."""
        raise NotImplementedError

    @property
    def exports(self) -> bool:
        return True

    @property
    def films(self) -> bool:
        return self.exports

    def policy_path(self, folder: RunFolder) -> Path:
        """Where a run leaves what it exports."""
        return folder.policy_file

    def live_policy(self, folder: Path) -> Any:
        """A run's policy, if it is to be taken from the checkpoint and not from the policy file."""

    def task_settings(self) -> dict[str, Any]:
        """As the tasks have them now."""
        return self._by_task(lambda name, task: settings.flatten(task, task_prefix(name, len(self.tasks))))

    def fingerprint(self) -> dict[str, Any]:
        def parts(name: str, task: AnyTask) -> dict[str, Any]:
            found = fingerprint.fingerprint(task) if isinstance(task, Task) else {}
            return {
                f"{name}: {part}" if len(self.tasks) > 1 else part: value for part, value in found.items()
            }

        return self._by_task(parts)

    def stored_config(self) -> RunConfig:
        """With every setting that the tasks have now, and their fingerprint."""
        others = {name: value for name, value in self.config.settings.items() if not name.startswith("task.")}
        return dataclasses.replace(
            self.config, settings=self.task_settings() | others, fingerprint=self.fingerprint()
        )

    def _by_task(self, find: Any) -> dict[str, Any]:
        return {key: value for name, task in self.tasks.items() for key, value in find(name, task).items()}

    def require_unchanged(self, interface_only: bool = False) -> None:
        """The tasks are those that the run was trained on, or at least give its networks the same meaning."""
        remedy = "Put the task back as it was"
        remedy += ", or train a new run." if interface_only else ", or fine-tune with --start RUN."
        known = self.task_settings()
        orphans = [name for name in settings.within(self.config.settings, "task.") if name not in known]
        vital = [
            x for x in orphans if not interface_only or x.startswith(("task.actions.", "task.observations."))
        ]
        require(
            not vital,
            f"The task has changed since this run began: it has no {', '.join(vital[:5])}. {remedy}",
        )
        if orphans:
            log.warning("The task no longer has these settings of the run: %s.", ", ".join(orphans))
        if self.config.fingerprint:
            kinds = fingerprint.INTERFACE if interface_only else ("",)
            fingerprint.require_same(self.config.fingerprint, self.fingerprint(), kinds, remedy)

    def checked_sample(self, task: Task) -> Env:
        """A few worlds, on which the task's terms and the simulator have been tried."""
        config = self.config
        sample = Env(task, 8, seed=config.seed, threads=1)
        params = present_params(sample)
        require_support(config.sim, sample.scene, params)
        sim_device = config.devices()[1]
        if sim_device.type == "cuda" or config.sim == "kernel":
            require_agreement(config.sim, sample.scene, params, sample.sim.qpos.cpu(), sim_device)
        sample.step(torch.zeros(sample.num_envs, sample.spaces.action_size))
        warn_of_useless_terms(sample)
        return sample


class RlPipeline(Pipeline):
    """One task, and one of the learners that act on its observations."""

    @cached_property
    def task(self) -> Trainable:
        return trainable(next(iter(self.tasks.values())))

    @cached_property
    def settings(self) -> Settings:
        return self.config.learner_settings(default_settings(self.config.algo, self.config.size)[1])

    @cached_property
    def spaces(self) -> Spaces:
        if isinstance(self.task, IsaacLabTask):
            return self.task.make_env(self.config.task, 1, self.config.devices()[1], 0).spaces
        return Env(self.task, 1, threads=1).spaces

    def build(self) -> tuple[Iterating, Collector]:
        config = self.config
        require(
            distributed.size() == 1 or config.algo != "rsl-ppo",
            "rsl-ppo runs on one rank only. Use --algo ppo.",
        )
        require(
            config.teacher or config.algo != "distill",
            "distill needs a teacher. Name its run with --teacher.",
        )
        collector = self._collector()
        try:
            device = config.devices()[0]
            make = find_maker(config.algo, config.recurrent)
            learner = make(self.settings, self._spaces_of(config), config.num_envs, device, config.seed)
            if teacher := config.teacher:
                assert isinstance(learner, BaseLearner)
                network = self._policy_learner(teacher).policy()
                learner.learn_from(Teacher(network, self._spaces_of(teacher), config.num_envs, device))
            if isinstance(learner, FastSac):
                learner.helpers = self.torch_threads - (not self._shares_thread or config.threads == 1)
            if config.sim == "kernel" and not distributed.rank():
                for note in collector.run(attrgetter("uncompiled")):
                    log.warning("%s", note)
            return learner, collector
        except BaseException:
            collector.close()
            raise

    def prepare(self, loop: Any, stop: StopRequest) -> None:
        teacher = self.config.teacher
        if not teacher or loop.learner.teacher.is_restored:
            return
        state = distributed.from_leader(lambda: RunFolder(Path(teacher.run)).load_checkpoint()["learner"])
        trained = self._policy_learner(teacher)
        try:
            trained.load_policy_state(state)
        except (KeyError, RuntimeError) as error:
            raise TwinstepError(
                f"The checkpoint of the teacher {teacher.run} does not fit this task."
            ) from error
        loop.learner.teacher.policy.load_state_dict(trained.policy().state_dict())

    @property
    def exports(self) -> bool:
        return not self.config.privileged

    def _spaces_of(self, run: RunConfig | TeacherConfig) -> Spaces:
        spaces = self.spaces
        return dataclasses.replace(spaces, actor_size=spaces.observation_size) if run.privileged else spaces

    def _policy_learner(self, run: RunConfig | TeacherConfig) -> Learner:
        """An untrained one of a single world on the CPU, which serves only to rebuild a policy."""
        stored = restore_learner(default_settings(run.algo, run.size)[1], run.settings)
        return find_maker(run.algo, run.recurrent)(stored, self._spaces_of(run), 1, torch.device("cpu"), 0)

    @property
    def _shares_thread(self) -> bool:
        """The kernel is so quick that its thread can go on to help with fused updates."""
        config = self.config
        fuses = isinstance(self.settings, FastSacSettings) and self.settings.fuses_on(config.devices()[0])
        return fuses and config.overlap and config.sim == "kernel"

    def _collector(self) -> Collector:
        """The environment runs beside the learner, or in a thread or a process of its own."""
        config = self.config
        task = self.task
        device, sim_device = config.devices()
        seed = distributed.own_seed(config.seed)
        # An Isaac Lab task may run on Isaac Sim, which needs the main thread.
        may_overlap = config.overlap and isinstance(task, Task) and sim_device.type == "cpu"
        overlaps = may_overlap and find_algorithm(config.algo).overlaps
        rows = self.settings.rows_per_update(config.num_envs)
        threads, self.torch_threads = share_cores(config.threads, device, overlaps, rows)
        if isinstance(task, IsaacLabTask):
            collector = Collector(partial(task.make_env, config.task, config.num_envs, sim_device, seed))
            self.spaces = collector.env.spaces
            require_memory([(device, self.settings.memory(self.spaces, config.num_envs))])
            return collector
        sample = self.checked_sample(task)
        self.spaces = sample.spaces
        worlds = world_memory(sample.scene, config.sim) * config.num_envs
        learner = self.settings.memory(self.spaces, config.num_envs)
        require_memory([(sim_device, worlds), (device, learner)], host_shares=distributed.local_size())
        require_exportable(task)
        build = partial(
            Env, task, config.num_envs, sim=config.sim, device=sim_device, seed=seed, threads=threads
        )
        if not overlaps or self._shares_thread:
            return Collector(build)
        # The other engines keep threads and caches that a fork would break.
        return ProcessCollector(build) if can_fork() and config.sim in ON_HOST else ThreadCollector(build)

    def export(self, state: dict[str, Any], path: Path) -> None:
        config = self.config
        learner = self._policy_learner(config)
        try:
            learner.load_policy_state(state)
        except (KeyError, RuntimeError) as error:
            raise TwinstepError("The run's checkpoint does not fit its task. Has that changed?") from error
        training = {key: getattr(config, key) for key in ("algo", "size", "sim", "num_envs", "seed")}
        about = {"task": config.task, "training": training | {"steps": learner.steps}}
        if config.twin:
            about["twin"] = config.twin | {"figures": {}}
        if isinstance(self.task, IsaacLabTask):
            write_network(learner.policy(), self.spaces, path, about)
        else:
            write_policy(self.task, learner.policy(), path, about)


def default_settings(algo: str, size: str) -> tuple[int, Settings]:
    """And the number of worlds that goes with them."""
    sizes = find_algorithm(algo).sizes
    if size not in sizes:
        raise unknown("size", size, sizes)
    return sizes[size]


def open_pipeline(config: RunConfig, source: Source = None) -> Pipeline:
    kind: type[Pipeline] = RlPipeline if config.algo in ALGORITHMS else plugins.load("algorithm", config.algo)
    return kind(config, source)
