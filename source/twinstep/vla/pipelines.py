"""Each stage's part of a run: its learner, and what that learns from. They are registered as algorithms."""

import dataclasses
import logging
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from twinstep.env.adapters.chunked import vision
from twinstep.env.environment import Env
from twinstep.env.task import Task
from twinstep.errors import require
from twinstep.learn import distributed
from twinstep.learn.collector import Collector
from twinstep.robot.files import robot_from_record
from twinstep.run.config import AnyTask, RunConfig, Source
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest
from twinstep.run.pipeline import Pipeline
from twinstep.vla.arenas import arena_of
from twinstep.vla.arenas.arm import new_env
from twinstep.vla.dataset.reader import Dataset
from twinstep.vla.grounding.learner import Grounding, GroundSettings, grounder_record
from twinstep.vla.groups.distillation import DaggerWorker, Distillation, DistillSettings
from twinstep.vla.groups.grpo import Grpo, GrpoSettings
from twinstep.vla.groups.teachers import FlowTeacher, StateTeacher, Teacher
from twinstep.vla.groups.worker import RolloutWorker
from twinstep.vla.imitation import EpisodeStream, Imitation, ImitationSettings
from twinstep.vla.learner import FlowLearner
from twinstep.vla.lerobot.imitation import LeRobotImitation
from twinstep.vla.model import LEROBOT, FlowPolicy
from twinstep.vla.policies import (
    GROUNDER,
    TorchPolicy,
    load_policy,
    model_of,
    new_network,
    trained_network,
    write_lerobot,
    write_policy,
)
from twinstep.vla.pretraining import PretrainSettings
from twinstep.vla.reinforcement import FlowPpo, FlowPpoSettings
from twinstep_deploy.arm.orders import ORDERS
from twinstep_deploy.arm.siglip import shared_siglip

log = logging.getLogger(__name__)


class FlowPipeline(Pipeline):
    defaults: ClassVar[Any]
    """Of the learner's settings."""
    starts_untrained = False

    def __init__(self, config: RunConfig, source: Source = None) -> None:
        super().__init__(config, source)
        self.model, self.chunking = model_of(config)
        # torch's threads spin on each other, and gain only on a large backbone.
        self.torch_threads = (
            max(1, min(config.threads // 2, 8)) if self.model.backbone == "small" else config.threads
        )
        self._of_lerobot = self.model.backbone == LEROBOT
        self.arena = arena_of(config.task)
        self._seed = distributed.own_seed(config.seed)

    def __getstate__(self) -> dict[str, Any]:
        """A worker's process builds its own tasks and network."""
        return {name: value for name, value in vars(self).items() if name not in ("tasks", "network")}

    @cached_property
    def network(self) -> FlowPolicy:
        return new_network(self.config)

    @property
    def settings(self) -> Any:
        return self.config.learner_settings(self.defaults)

    @property
    def exports(self) -> bool:
        return self._of_lerobot or (self.model.backbone == "small" and bool(self.config.robot))

    @property
    def films(self) -> bool:
        return self.exports and not self._of_lerobot  # on a CPU, that would take most of an hour

    def policy_path(self, folder: RunFolder) -> Path:
        return folder.path / LEROBOT if self._of_lerobot else folder.policy_file

    def prepare(self, loop: Any, stop: StopRequest) -> None:
        loop.learner.share_done = loop.share_done
        loop.learner.prepare(loop.collector, stop)

    def export(self, state: dict[str, Any], path: Path) -> None:
        if self._of_lerobot:
            write_lerobot(self.config, trained_network(self.config, state, self.network), path)
        else:
            write_policy(TorchPolicy(self.config, trained_network(self.config, state), state["steps"]), path)

    def live_policy(self, folder: Path) -> Any:
        return load_policy(folder)

    def task_settings(self) -> dict[str, Any]:
        bare = dataclasses.replace(self.config, twin=None, scene=None)
        return Pipeline(bare, self.source).task_settings() if self.tasks else {}

    def _learner(self, kind: Any, *arguments: Any) -> FlowLearner:
        config = self.config
        learner: FlowLearner = kind(self.settings, self.network, *arguments, config.devices()[0], config.seed)
        return learner

    def _with_worlds(
        self, may_mix: bool, learner: Callable[[Any], FlowLearner]
    ) -> tuple[FlowLearner, Collector]:
        collector = self.arena.worlds(self, may_mix)
        try:
            return learner(collector.env), collector
        except BaseException:
            collector.close()
            raise


class PretrainPipeline(FlowPipeline):
    command = "twinstep vla pretrain"
    defaults = PretrainSettings()
    exports = False

    def build(self) -> tuple[FlowLearner, Collector]:
        return self._with_worlds(True, lambda worlds: self._learner(self.arena.pretraining))


class SftPipeline(FlowPipeline):
    command = "twinstep vla sft"
    defaults = ImitationSettings()

    @cached_property
    def tasks(self) -> dict[str, AnyTask]:
        return {}

    def build(self) -> tuple[FlowLearner, Collector]:
        config = self.config
        chunking = self.chunking
        cameras = dict(zip(chunking.cameras, config.data_cameras, strict=True))
        robot = robot_from_record(config.robot) if config.robot else None
        dataset = Dataset(
            str(config.data), robot, units=chunking.units, cameras=cameras, image_size=chunking.image_size
        )
        return self._learner(LeRobotImitation if self._of_lerobot else Imitation), Collector(
            partial(EpisodeStream, dataset, self._seed)
        )


class PpoPipeline(FlowPipeline):
    command = "twinstep vla rl"
    defaults = FlowPpoSettings()

    def build(self) -> tuple[FlowLearner, Collector]:
        return self._with_worlds(False, lambda worlds: self._learner(FlowPpo, worlds.spaces.observation_size))

    def export(self, state: dict[str, Any], path: Path) -> None:
        if state["ticks"] <= self.settings.critic_only_iterations * self.settings.horizon:
            log.warning("The run ended while only the critic was learning. Give it a larger budget.")
        super().export(state, path)


class GrpoPipeline(FlowPipeline):
    command = "twinstep vla rl"
    defaults = GrpoSettings()

    def build(self) -> tuple[FlowLearner, Collector]:
        learner = self._learner(Grpo, self.arena.graders(self))
        return learner, self.arena.episodes(
            self, self.settings.smallest_group, self._worker, not self._of_lerobot
        )

    def _worker(self, tables: dict[str, Any]) -> RolloutWorker:
        # A second copy would take gigabytes. The worker takes turns with the learner, so they can share one.
        network = self.network if self._of_lerobot else new_network(self.config)
        return self.arena.worker(tables, network, self.config.devices()[0], self._seed)


class DistillPipeline(FlowPipeline):
    command = "twinstep vla distill"
    defaults = DistillSettings()

    def build(self) -> tuple[FlowLearner, Collector]:
        self.arena.graders(self)
        return self._learner(Distillation), self.arena.episodes(self, 1, self._worker, True)

    def _worker(self, tables: dict[str, Any]) -> DaggerWorker:
        worker = DaggerWorker(tables, new_network(self.config), self.config.devices()[0], self._seed)
        worker.teachers = {name: self._teacher(name, worlds.env) for name, worlds in tables.items()}
        worker.saved = {}
        return worker

    def _teacher(self, task: str, env: Env) -> Teacher:
        source = self.config.teachers[task]
        if policy := vision(env.task).teachers.get(source):
            return StateTeacher(policy, new_env(self.config, task, env.task, env.num_envs, auto_reset=False))
        return FlowTeacher(source, self.config)


class GroundPipeline(FlowPipeline):
    command = "twinstep vla ground"
    defaults = GroundSettings()

    def build(self) -> tuple[FlowLearner, Collector]:
        require(self.model.encoder == ORDERS, "This policy reads sentences itself, and needs no grounder.")
        shared_siglip(self.settings.siglip)  # it is not needed until the training is over
        return self._with_worlds(False, lambda worlds: self._learner(Grounding, worlds.env))

    def export(self, state: dict[str, Any], path: Path) -> None:
        task = next(iter(self.tasks.values()))
        assert isinstance(task, Task)
        record = grounder_record(self.settings, state["grounder"], Env(task, 1, sim="cpu", threads=1))
        config = dataclasses.replace(self.config, model=(self.config.model or {}) | {GROUNDER: record})
        write_policy(TorchPolicy(config, trained_network(config, state), state["steps"]), path)

    def live_policy(self, folder: Path) -> None:
        """Only the policy file has the grounder whole."""
