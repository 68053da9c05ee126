"""The training loop, given a stage's learner and what it learns from, and the files that a run leaves."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from twinstep.env.environment import Env
from twinstep.env.registry import is_file
from twinstep.errors import TwinstepError
from twinstep.files import WriteError, write_whole
from twinstep.learn import team
from twinstep.learn.acceleration import torch_threads
from twinstep.learn.collector import Collector
from twinstep.robot.files import robot_from_record
from twinstep.run.config import UNREGISTERED
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest
from twinstep.run.metrics import Row
from twinstep.run.resources import choose_devices, own_device, require_memory
from twinstep.run.trainer import TrainingLoop
from twinstep.run.training import OnProgress
from twinstep.settings import flatten
from twinstep.sim.backends import simulator_device
from twinstep.view.report import render_report
from twinstep.vla import grid
from twinstep.vla.config import VlaConfig
from twinstep.vla.dataset.reader import Dataset
from twinstep.vla.evaluation import evaluate
from twinstep.vla.imitation import EpisodeStream, Imitation, ImitationSettings
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import FlowPolicy
from twinstep.vla.policies import TorchPolicy, write_policy
from twinstep.vla.pretraining import Pretraining, PretrainSettings
from twinstep.vla.reinforcement import FlowPpo, FlowPpoSettings
from twinstep.vla.worlds import Worlds

_BYTES_PER_PIXEL = 200  # with the small backbone's activations
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VlaResult:
    folder: Path
    policy: Path | None
    """None after pretraining, and for the smolvlm backbone."""
    report: Path
    video: Path | None
    steps: int
    finished: bool


class VlaTrainer(TrainingLoop):
    learner: FlowLearner

    def __init__(self, config: VlaConfig, policy: FlowPolicy, task: str | None) -> None:
        self.config, self._task = config, task
        device = own_device(choose_devices(config.sim, config.device)[1])
        collector = Collector(self._episodes if config.stage == "sft" else lambda: self._worlds(device))
        learner: FlowLearner
        if config.stage == "sft":
            learner = Imitation(config.stored(ImitationSettings(), "learner."), policy, device, config.seed)
        elif config.stage == "pretrain":
            learner = Pretraining(config.stored(PretrainSettings(), "learner."), policy, device, config.seed)
        else:
            settings = config.stored(FlowPpoSettings(), "learner.")
            size = collector.env.spaces.observation_size
            learner = FlowPpo(settings, policy, size, device, config.seed)
        learner.share_done = self.share_done
        super().__init__(config, learner, collector, f"twinstep vla {config.stage}")

    def _episodes(self) -> EpisodeStream:
        config, chunking = self.config, self.config.chunking
        cameras = dict(zip(chunking.cameras, config.data_cameras, strict=True))
        options: dict[str, Any] = {
            "units": chunking.units,
            "cameras": cameras,
            "image_size": chunking.image_size,
        }
        dataset = Dataset(str(config.data), robot_from_record(config.robot), **options)
        return EpisodeStream(dataset, team.own_seed(config.seed))

    def _worlds(self, device: torch.device) -> Worlds:
        config, chunking, sim = self.config, self.config.chunking, self.config.sim
        pixels = config.num_envs * len(chunking.cameras) * chunking.image_size**2
        require_memory([(device, _BYTES_PER_PIXEL * pixels)], host_shares=team.local_size())
        task, place = config.rebuild_task(self._task), simulator_device(sim, device)
        seed = team.own_seed(config.seed)
        env = Env(task, config.num_envs, sim=sim, device=place, seed=seed, threads=config.threads)
        return Worlds(env, sim, chunking.cameras, chunking.image_size)

    def train(
        self, folder: RunFolder, stop: StopRequest, video: bool, on_progress: OnProgress | None
    ) -> VlaResult:
        config, exported, clip = self.config, None, None
        # torch's threads spin on each other, and gain only on a large backbone.
        small, report = config.model.backbone == "small", folder.path / "report.html"
        try:
            with torch_threads(max(1, min(config.threads // 2, 8)) if small else config.threads):
                self.learner.prepare(self.collector, stop)
                if not team.rank():
                    folder.write_config(config)
                    budget = f"{config.steps:,} steps" if config.steps else f"{config.minutes:g} minutes"
                    log.info(
                        "Running %s for %s on %s, into %s", config.stage, budget, config.device, folder.path
                    )
                rows = self.run(folder, stop, on_progress or (lambda progress: None))
            if not team.rank():
                if isinstance(self.learner, FlowPpo) and not self.learner.has_changed_policy:
                    log.warning("The run ended while only the critic was learning. Give it a larger budget.")
                if config.stage != "pretrain" and small:
                    policy = TorchPolicy(config, self.learner.policy, self.learner.steps)
                    write_policy(policy, exported := folder.policy_file)
                    clip = self._try_filming(policy, folder) if video and not (stop or self.stopped) else None
                self._write_report(report, rows, clip)
        except WriteError as error:
            advice = f"Make room, then run: {self.command} --resume {folder.path}"
            raise TwinstepError(f"{error} {advice}") from error
        team.gather(None)  # no rank may start a later stage from this folder before it is whole
        return VlaResult(folder.path, exported, report, clip, self.learner.steps, self.share_done() >= 1)

    def _write_report(self, path: Path, rows: list[Row], clip: Path | None) -> None:
        facts = {"steps": f"{self.learner.steps:,}", "minutes": f"{self.seconds / 60:.1f}"}
        facts |= {key: str(getattr(self.config, key)) for key in ("stage", "device", "seed")}
        settings = flatten(self.config.model, "model.") | self.config.settings
        write_whole(path, render_report(self.config.task, facts, rows, settings, clip).encode())

    def _try_filming(self, policy: TorchPolicy, folder: RunFolder) -> Path | None:
        if not self._task and (self.config.task == UNREGISTERED or is_file(self.config.task)):
            return None
        path, settings = folder.path / "video.mp4", {"exam.splits": "seen"}
        try:
            evaluate(
                policy,
                task=self._task,
                sim=self.config.sim,
                episodes=grid.MOST,
                settings=settings,
                video=path,
            )
        except TwinstepError as error:
            log.warning("There is no video. %s", error)
            return None
        return path
