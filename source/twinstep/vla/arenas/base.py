"""All that the stages and their pipelines know of a kind of task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from twinstep.env.grading import Grader
from twinstep.learn.collector import Collector
from twinstep.robot import Robot
from twinstep.run.pipeline import Pipeline
from twinstep.vla.groups.worker import RolloutWorker
from twinstep.vla.model import Body
from twinstep.vla.pretraining import Pretraining
from twinstep_deploy.arm.units import Units


class Survey(NamedTuple):
    """What a new policy must know of its tasks."""

    body: Body
    cameras: tuple[str, ...]
    control_dt: float
    start_pose: tuple[float, ...]
    units: Units


class Arena(Protocol):
    pretraining: type[Pretraining]
    worker: type[RolloutWorker]

    def load(self, source: str, body: Body | None = None, kept: dict[str, Any] | None = None) -> Any:
        """One task, for this body if one is given. `kept` has a run's copies of its task files."""

    def demonstrated(self, robot: str | Path | None, data: Path) -> Robot | None:
        """Whose joints a data set is read by."""

    def survey(self, tasks: dict[str, Any]) -> Survey: ...

    def labels(self, tasks: dict[str, Any]) -> int:
        """How many numbers pretraining teaches."""

    def require_alike(self, tasks: dict[str, Any]) -> object:
        """As far as that can be told before any world is built."""

    def chunk_seconds(self, control_dt: float) -> float | None:
        """The usual length of a chunk, if it is not the model's."""

    def usual_learner(self, algo: str) -> dict[str, Any]:
        """Settings that suit these tasks better than the learner's own."""

    def options(self, tasks: str, given: dict[str, Any]) -> dict[str, Any]:
        """A stage's options, checked, with those that suit these tasks where none are given."""

    def graders(self, pipeline: Pipeline) -> dict[str, Grader]:
        """By task, once each has been tried."""

    def worlds(self, pipeline: Pipeline, may_mix: bool) -> Collector:
        """Of worlds that reset themselves. Unless they `may_mix`, they must answer as one task's do."""

    def episodes(
        self, pipeline: Pipeline, unit: int, worker: Callable[[dict[str, Any]], Any], may_overlap: bool
    ) -> Collector:
        """Of a `worker`, given each task's share of the worlds in whole `unit`s, fit for `rollout`."""
