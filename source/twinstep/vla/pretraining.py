"""Teaches the small backbone to find what an instruction names, from the simulator's own labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.adapters.mixture import Mixture
from twinstep.env.planner import Planner, Variant
from twinstep.errors import require, require_positive
from twinstep.learn import distributed
from twinstep.learn.collector import Collector
from twinstep.learn.optimiser import Optimiser
from twinstep.vla.backbone import SmallBackbone
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import FlowPolicy
from twinstep.vla.pointed import PointedBackbone, recoloured, tint_tables
from twinstep.vla.replay_buffer import ReplayBuffer

_DETOUR = (0.2, 0.03, 0.02, 0.1, 0.15, 0.4)  # by pose coordinate, at its largest
_TICKS_BETWEEN_FRAMES = 2


@dataclass(frozen=True)
class PretrainSettings:
    batch_size: int = 64
    updates: int = 8
    """After each frame of all worlds."""
    learning_rate: float = 3e-3
    keypoint_weight: float = 0.1
    instruction_noise: float = 0.2
    """So that it leans on meaning that other phrasings share."""
    buffer_megabytes: int = 400
    steps: int = 60_000
    """Frames in a default run, for each 128 worlds."""

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "updates", "learning_rate", "buffer_megabytes", "steps")


class Pretraining(FlowLearner):
    """Its frames come from the task's planner, led astray so that they also show what a poor policy sees."""

    def __init__(
        self, settings: PretrainSettings, policy: FlowPolicy, device: torch.device, seed: int
    ) -> None:
        super().__init__(policy, device, seed)
        require(isinstance(policy.backbone, SmallBackbone), "Only the small backbone can be pretrained.")
        assert isinstance(policy.backbone, SmallBackbone)
        self.settings = settings
        self.backbone = policy.backbone
        self._frames = ReplayBuffer(settings.buffer_megabytes)
        self.optimiser = self.parts["optimiser"] = Optimiser(
            self.backbone.parameters(), settings.learning_rate, max_norm=1.0
        )
        self._reads = True
        self._planners: dict[int, Planner] = {}

    def iterate(self, collector: Collector) -> None:
        settings = self.settings
        env = collector.env
        tables = list(env.tables.values()) if isinstance(env, Mixture) else [env]
        if not self.steps:
            sentences = [sentence for worlds in tables for sentence in worlds.instructions()]
            self.backbone.usual_instruction.copy_(distributed.average(self.backbone.read(sentences).mean(0)))
            if len(tables) == 1 and isinstance(env, Worlds) and len(env.vision.instructions) == 1:
                self._ignore_wording(sentences[0])
        # An order's numbers are exact, and weights that are to stay zero must see no noise.
        self._reads = not isinstance(self.backbone, PointedBackbone) and bool(self._first_layer.any())
        for index, worlds in enumerate(tables):
            self._collect(worlds, index)
        self.lower_rate(self.optimiser, settings.learning_rate, 0.01)
        for _ in range(settings.updates):
            self.optimiser.step(self._loss(*self._frames.sample(settings.batch_size, self.random)))
        self.steps += sum(worlds.num_envs for worlds in tables) * distributed.size()

    @property
    def _first_layer(self) -> Tensor:
        return next(self.backbone.queries.parameters())

    @torch.no_grad()
    def _ignore_wording(self, sentence: str) -> None:
        """With one sentence there is nothing to read, and another wording would only lead it astray."""
        self.backbone.usual_instruction.copy_(self.backbone.read([sentence])[0])
        self._first_layer.zero_()

    @torch.no_grad()
    def _collect(self, worlds: Worlds, index: int) -> None:
        env = worlds.env
        vision = worlds.vision
        if index not in self._planners:
            variants = env.random.around_zero(env.num_envs, len(Variant._fields), reach=0.6)
            self._planners[index] = Planner(env, vision.demonstrator, variants)
        # Without being told a colour, it must find things of any. Half the worlds keep their true looks.
        varied = slice(env.num_envs // 2 if isinstance(self.backbone, PointedBackbone) else 0)
        if varied.stop:
            tint_tables(env, varied)
        views = worlds.views()
        if varied.stop:
            views.images[varied] = recoloured(views.images, env.random)[varied].clamp(max=255).byte()
        instruction = self.backbone.read(worlds.instructions())
        # In a mixture, the features after the task's own labels say which task is meant.
        labels = vision.labels(env)
        meant = torch.arange(self.backbone.size - labels.shape[1], device=env.device) == index
        row = (
            views.images,
            instruction,
            worlds.joint_pos,
            torch.cat([labels, meant.expand(env.num_envs, -1)], 1),
            views.project(vision.landmarks(env)),
        )
        self._frames.add(*(part.to(self.device) for part in row))
        detour = env.buffer("detour", len(_DETOUR))
        random = env.random
        largest = env.constant([_DETOUR[0] * env.scene.arm.arc, *_DETOUR[1:]])
        fresh = random.normal(*detour.shape) * largest * random.uniform(env.num_envs, 1) ** 3
        detour.copy_(fresh.where(random.uniform(env.num_envs, 1) < 0.4, detour))
        for _ in range(_TICKS_BETWEEN_FRAMES):
            env.step_targets(self._planners[index].targets(detour))

    def _loss(
        self, images: Tensor, instruction: Tensor, angles: Tensor, labels: Tensor, places: Tensor
    ) -> Tensor:
        spread = self.settings.instruction_noise * self._reads
        noise = spread * self.random.normal(*instruction.shape)
        sight = self.backbone.look(images, instruction + noise / instruction.shape[1] ** 0.5, angles)
        # Each landmark is shared between the cells around it, so that their mean is exactly its place.
        grid = self.backbone.grid
        near = (1 - (places[..., None, :] - grid).abs() / (grid[1, 0] - grid[0, 0])).clamp(min=0).prod(-1)
        wanted = torch.cat([near, 1 - near.sum(3, keepdim=True)], 3)
        keypoint_error = -(wanted * sight.attention[:, :, : places.shape[2]]).sum(3).mean()
        label_error = functional.smooth_l1_loss(sight.features, labels, beta=0.1)
        self.note(loss=label_error, keypoint_error=keypoint_error)
        return label_error + self.settings.keypoint_weight * keypoint_error
