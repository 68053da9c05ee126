"""Gymnasium's environments, named `gym:ID`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinstep.env.adapters.mixture import quotas, share_out
from twinstep.env.adapters.outside.pool import Pool
from twinstep.env.adapters.outside.task import Description, GymTask, Interface, load_gym_task
from twinstep.env.adapters.outside.worlds import GymWorlds
from twinstep.env.grading import Grader, Rubric
from twinstep.errors import require
from twinstep.learn import distributed
from twinstep.learn.collector import Collector
from twinstep.robot import Robot
from twinstep.run.outside import require_own_simulator
from twinstep.run.pipeline import Pipeline
from twinstep.vla.arenas.base import Survey
from twinstep.vla.dataset.layout import NO_UNITS
from twinstep.vla.groups.worker import RolloutWorker
from twinstep.vla.model import Body
from twinstep.vla.outside.pretraining import GymPretraining
from twinstep.vla.outside.worker import GymRolloutWorker
from twinstep.vla.policies import body_of, model_of
from twinstep.vla.pretraining import Pretraining

_CHUNK_TICKS = 5
# Each world is a whole environment, so there are fewer, and each plays longer between updates.
_LEAST_WORLDS = 32
_WORLDS_A_TASK = 8
_USUAL: dict[str, dict[str, Any]] = {
    "pretrain": {"updates": 6, "batch_size": 32},
    "ppo": {"horizon": 48},
    "grpo": {"pace_noise": 0.0},
}


class GymArena:
    pretraining: type[Pretraining] = GymPretraining
    worker: type[RolloutWorker] = GymRolloutWorker

    def load(self, source: str, body: Body | None = None, kept: dict[str, Any] | None = None) -> GymTask:
        require(
            not isinstance(body, Robot),
            f"{source} brings its own robot. Give it no arm or arm's policy.",
        )
        return load_gym_task(source)

    def demonstrated(self, robot: str | Path | None, data: Path) -> Robot | None:
        require_own_simulator(robot, None, None)
        return None

    def survey(self, tasks: dict[str, Any]) -> Survey:
        about = _describe(tasks)
        return Survey(about.interface, about.cameras, 1 / about.rate, (), NO_UNITS)

    def labels(self, tasks: dict[str, Any]) -> int:
        about = _describe(tasks)
        require(
            about.labels and about.has_expert,
            f"Pretraining needs the methods `labels`, `landmarks` and `expert_action`, and {next(iter(tasks))} "
            "lacks some. Use `vla sft` without --start.",
        )
        return about.labels

    def require_alike(self, tasks: dict[str, Any]) -> object:
        return None

    def chunk_seconds(self, control_dt: float) -> float | None:
        return _CHUNK_TICKS * control_dt

    def usual_learner(self, algo: str) -> dict[str, Any]:
        return _USUAL.get(algo, {})

    def options(self, tasks: str, given: dict[str, Any]) -> dict[str, Any]:
        require_own_simulator(*(given.get(name) for name in ("sim", "scene", "twin")))
        worlds = max(_LEAST_WORLDS, _WORLDS_A_TASK * len(quotas(tasks)))
        return {"num_envs": worlds} | given | {"sim": "cpu"}

    def graders(self, pipeline: Pipeline) -> dict[str, Grader]:
        return dict.fromkeys(pipeline.tasks, Rubric())

    def worlds(self, pipeline: Pipeline, may_mix: bool) -> Collector:
        return _PoolCollector(pipeline, 1, lambda pool: _worlds(pipeline, pool, None))

    def episodes(
        self, pipeline: Pipeline, unit: int, worker: Callable[[dict[str, Any]], Any], may_overlap: bool
    ) -> Collector:
        def build(pool: Pool) -> Any:
            return worker({name: _worlds(pipeline, pool, name) for name in pipeline.tasks})

        return _PoolCollector(pipeline, unit, build)


class _PoolCollector(Collector):
    def __init__(self, pipeline: Pipeline, unit: int, build: Callable[[Pool], Any]) -> None:
        config = pipeline.config
        tasks = {name: task for name, task in pipeline.tasks.items() if isinstance(task, GymTask)}
        counts = share_out(config.task, config.num_envs, unit, "--num-envs")
        self._pool = Pool(tasks, counts, model_of(config)[1].image_size, config.threads)
        try:
            super().__init__(lambda: build(self._pool))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._pool.close()


def _worlds(pipeline: Pipeline, pool: Pool, task: str | None) -> GymWorlds:
    config = pipeline.config
    body = body_of(config)
    assert isinstance(body, Interface)
    seed = distributed.own_seed(config.seed)
    worlds = GymWorlds(pool, seed, task=task, cameras=model_of(config)[1].cameras, auto_reset=task is None)
    worlds.require_fit(body)
    return worlds


def _describe(tasks: dict[str, Any]) -> Description:
    with Pool(tasks, dict.fromkeys(tasks, 1), 16, 1) as pool:
        return pool.description
