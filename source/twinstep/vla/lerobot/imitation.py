"""Imitation by a LeRobot policy's expert, and the statistics that it takes from the data set."""

import numpy as np
import torch

from twinstep.learn.collector import Collector
from twinstep.run.interrupts import StopRequest
from twinstep.vla.dataset.layout import ACTION, STATE
from twinstep.vla.dataset.reader import Dataset
from twinstep.vla.imitation import Imitation


class LeRobotImitation(Imitation):
    def prepare(self, collector: Collector, stop: StopRequest) -> None:
        """A frame's cache takes megabytes. Unless all fit, frames are kept, and each batch computes its own."""
        dataset = collector.env.dataset
        episode = dataset[0]
        images = torch.stack([torch.from_numpy(frames[:1]) for frames in episode.images.values()], 1)
        first = (
            images,
            torch.from_numpy(episode.states[:1]),
            self.policy.backbone.read(episode.instructions[:1]),
        )
        row = self.policy.perceive(*(part.to(self.device) for part in first)).nbytes
        row += episode.actions[0].nbytes * self.policy.chunk_shape[0] + 1024
        self._keeps_images = row * dataset.frames > self.settings.buffer_megabytes << 20
        super().prepare(collector, stop)

    def _fit_scales(self, dataset: Dataset) -> None:
        """They came with the run's configuration."""


def statistics(dataset: Dataset) -> dict[str, dict[str, tuple[float, ...]]]:
    """In the data set's units. A number that hardly varies is given some spread, or it would be magnified."""
    episodes = [dataset.without_images(index) for index in range(len(dataset))]
    found = {}
    for key, parts in ((STATE, [x.states for x in episodes]), (ACTION, [x.actions for x in episodes])):
        values = np.concatenate(parts)
        values = dataset.units.from_radians(values) if dataset.units.scale else values
        mean = values.mean(0, np.float64)
        least = max(1e-3, 0.02 * values.std(0).max())
        own = {"mean": mean, "std": values.std(0).clip(min=least)}
        for low, high, share in (("min", "max", 0), ("q01", "q99", 1), ("q10", "q90", 10)):
            own[low] = np.minimum(np.percentile(values, share, 0), mean - least)
            own[high] = np.maximum(np.percentile(values, 100 - share, 0), mean + least)
        found[key] = {name: tuple(each.tolist()) for name, each in own.items()}
    return found
