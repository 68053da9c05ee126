"""Pretraining of the small backbone on the labels that a Gymnasium environment offers."""

from typing import Any

import torch
from torch import Tensor

from twinstep.env.adapters.outside.worlds import GymWorlds
from twinstep.learn.collector import Collector
from twinstep.run.interrupts import StopRequest
from twinstep.vla.plain import ScaledBackbone
from twinstep.vla.pretraining import Pretraining

_TICKS_BETWEEN_FRAMES = 4
_CALIBRATION_FRAMES = 16
_DETOUR = 3.5  # in RMS actions of the expert, at its largest


class GymPretraining(Pretraining):
    """Its frames come from the environment's expert, led astray so that they also show what a poor policy sees."""

    def prepare(self, collector: Collector, stop: StopRequest) -> None:
        assert isinstance(self.backbone, ScaledBackbone)
        self._detour = torch.zeros_like(collector.env.target)
        if not self.steps:
            self.backbone.calibrate(
                torch.cat([self._stray(collector.env) for _ in range(_CALIBRATION_FRAMES)])
            )

    @torch.no_grad()
    def _collect(self, worlds: Any, index: int) -> None:
        labels, landmarks = worlds.labels()
        # In a mixture, the features after the labels say which task is meant.
        features = torch.cat([labels, worlds.which], 1)[:, : self.backbone.size]
        instruction = self.backbone.read(worlds.instructions())
        row = (worlds.views().images, instruction, worlds.joint_pos, features, landmarks)
        self._frames.add(*(part.to(self.device) for part in row))
        self._stray(worlds)

    def _stray(self, worlds: GymWorlds) -> Tensor:
        """Returns the states that it leads to."""
        random = self.random
        actions = worlds.expert()
        fresh = _DETOUR * random.normal(*actions.shape) * random.uniform(len(actions), 1) ** 2
        self._detour = fresh.cpu().where(random.uniform(len(actions), 1).cpu() < 0.4, self._detour)
        strayed = actions + self._detour * actions.square().mean(0).sqrt()
        worlds.play(strayed[:, None].expand(-1, _TICKS_BETWEEN_FRAMES, -1))
        return worlds.joint_pos
