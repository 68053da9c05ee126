"""Flow matching on demonstrations, which stream through a buffer of bounded size."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from twinstep.errors import require, require_positive
from twinstep.learn import distributed
from twinstep.learn.collector import Collector
from twinstep.learn.optimiser import Optimiser
from twinstep.randomness import Random, derive_seed
from twinstep.run.interrupts import StopRequest
from twinstep.vla import flow
from twinstep.vla.backbone import SmallBackbone
from twinstep.vla.dataset.layout import Episode
from twinstep.vla.dataset.reader import Dataset
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import FlowPolicy
from twinstep.vla.plain import ScaledBackbone
from twinstep.vla.replay_buffer import ReplayBuffer

_UPDATES = 10
_ROWS_AT_ONCE = 256
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImitationSettings:
    train_backbone: bool = True
    """If not, each frame's features are computed once and kept."""
    batch_size: int = 64
    learning_rate: float = 1e-3
    context_noise: float = 0.1
    """On the expert's inputs, so that a few demonstrations are not learned by heart."""
    buffer_megabytes: int = 1000
    steps: int = 400_000
    """Chunks in a default run."""

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "learning_rate", "buffer_megabytes", "steps")


FROZEN = ImitationSettings(train_backbone=False, batch_size=256, steps=800_000)


class EpisodeStream:
    """A data set's episodes in a shuffled round, in the place that worlds have in other runs."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self.dataset = dataset
        self.position = 0
        self._order = (
            Random(derive_seed(seed, "episodes"), torch.device("cpu")).permutation(len(dataset)).tolist()
        )

    def take(self) -> Episode:
        self.position = (self.position + 1) % len(self._order)
        return self.dataset[self._order[self.position]]

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]

    def take_statistics(self) -> dict[str, float]:
        return {}

    def curricula(self) -> list[Tensor]:
        return []

    def set_curricula(self, values: list[Tensor]) -> None:
        pass


class Imitation(FlowLearner):
    def __init__(
        self, settings: ImitationSettings, policy: FlowPolicy, device: torch.device, seed: int
    ) -> None:
        super().__init__(policy, device, seed)
        self.settings = settings
        self._frames = ReplayBuffer(settings.buffer_megabytes)
        self._keeps_images = settings.train_backbone
        trained = policy if settings.train_backbone else policy.expert
        self.optimiser = self.parts["optimiser"] = Optimiser(
            trained.parameters(), settings.learning_rate, max_norm=1.0
        )

    def prepare(self, collector: Collector, stop: StopRequest) -> None:
        stream = collector.env
        told = time.monotonic()
        for count in range(1, len(stream.dataset) + 1):
            if stop:
                raise KeyboardInterrupt
            self._take_in(stream.take())
            if self._frames.full:
                break
            if time.monotonic() - told > 15 and not distributed.rank():
                log.info("Read %d of %d episodes.", count, len(stream.dataset))
                told = time.monotonic()
        if not self.steps:
            self._fit_scales(stream.dataset)

    def iterate(self, collector: Collector) -> None:
        if self._frames.full:
            self._take_in(collector.env.take())
        self.lower_rate(self.optimiser, self.settings.learning_rate, 0.02)
        losses = []
        for _ in range(_UPDATES):
            losses.append(self._loss(*self._frames.sample(self.settings.batch_size, self.random)))
            self.optimiser.step(losses[-1])
        self.note(loss=torch.stack(losses).mean())
        self.steps += _UPDATES * self.settings.batch_size * distributed.size()

    @torch.no_grad()
    def _take_in(self, episode: Episode) -> None:
        angles, chunks, within = _chunked(episode, self.policy.chunk_shape[0])
        images = torch.stack([torch.from_numpy(frames) for frames in episode.images.values()], 1)
        seen = [images, self.policy.backbone.read(episode.instructions)]
        if not self._keeps_images:
            parts = zip(
                *(each.to(self.device).split(_ROWS_AT_ONCE) for each in (images, angles, seen[1])),
                strict=True,
            )
            seen = [torch.cat([self.policy.perceive(*part) for part in parts]).cpu()]
        fits = len(angles) <= self._frames.capacity(angles, chunks, within, *seen)
        require(fits, f"An episode of {len(angles):,} frames does not fit. Raise --learner.buffer-megabytes.")
        self._frames.add(angles, chunks, within, *seen)

    @torch.no_grad()
    def _fit_scales(self, dataset: Dataset) -> None:
        policy = self.policy
        codec = self.policy.codec
        totals = torch.stack(list(self._moments(dataset))).sum(0)
        codec.fit(*(totals[1:] / totals[0]))
        angles, _, _, *seen = self._frames.rows()
        if self.settings.train_backbone:
            assert isinstance(policy.backbone, SmallBackbone)
            if not policy.backbone.usual_instruction.any():
                policy.backbone.usual_instruction.copy_(distributed.average(seen[1].mean(0)))
            if isinstance(policy.backbone, ScaledBackbone):
                policy.backbone.calibrate(angles)
            known = codec.coordinates(angles)
            least = torch.tensor(codec.least_spread)
        else:
            known = seen[0]
            least = torch.tensor([0.1] * policy.backbone.size + list(codec.least_spread))
        policy.context_centre[-len(least) :] = distributed.average(known.mean(0))
        policy.context_spread[-len(least) :] = distributed.average(known.std(0, correction=0).maximum(least))

    def _moments(self, dataset: Dataset) -> Iterator[Tensor]:
        for index in range(len(dataset)):
            angles, chunks, within = _chunked(dataset.without_images(index), self.policy.chunk_shape[0])
            moves = self.policy.codec.moves(chunks, angles)[within].to(self.device)
            yield torch.stack([torch.ones_like(moves), moves, moves.square()]).sum(1)

    def _loss(self, angles: Tensor, chunks: Tensor, within: Tensor, *seen: Tensor) -> Tensor:
        policy = self.policy
        perceived = policy.perceive(seen[0], angles, seen[1]) if self._keeps_images else seen[0]
        context = policy.context(perceived) + self.settings.context_noise * self.random.normal(
            *perceived.shape
        )
        action = policy.codec.encode(chunks, angles)
        errors = flow.matching_errors(policy.field(context), action.flatten(1), self.random)
        unpadded = errors.view_as(action)[..., : chunks.shape[2]]
        return (unpadded.mean(2) * within).sum() / within.sum()


def _chunked(episode: Episode, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each frame's angles, the chunk that begins there, and which of its targets lie within the episode."""
    actions = torch.from_numpy(episode.actions)
    ticks = torch.arange(len(actions))[:, None] + torch.arange(length)
    return torch.from_numpy(episode.states), actions[ticks.clamp(max=len(actions) - 1)], ticks < len(actions)
