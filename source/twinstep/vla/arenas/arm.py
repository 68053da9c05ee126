"""twinstep's own tasks for arms."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from twinstep.env.adapters.chunked import Worlds, vision
from twinstep.env.adapters.mixture import Mixture, require_alike, share_out
from twinstep.env.environment import Env
from twinstep.env.grading import Grader, Rubric
from twinstep.env.registry import kept_task, load_task
from twinstep.env.task import SUCCESS, Task
from twinstep.errors import require
from twinstep.evaluation.rollout import with_success_checks
from twinstep.learn import distributed
from twinstep.learn.collector import Collector, FreshProcessCollector, can_spawn
from twinstep.randomness import derive_seed
from twinstep.robot import Robot, load_robot
from twinstep.robot.arm_setup import at_table
from twinstep.run.config import RunConfig
from twinstep.run.pipeline import Pipeline
from twinstep.run.resources import require_memory
from twinstep.sim.cameras import camera_names
from twinstep.vla.arenas.base import Survey
from twinstep.vla.dataset.reader import recorded_robot
from twinstep.vla.groups.worker import RolloutWorker
from twinstep.vla.model import Body
from twinstep.vla.policies import model_of
from twinstep.vla.pretraining import Pretraining
from twinstep_deploy.arm.units import make_units

_BYTES_PER_PIXEL = 200  # with the small backbone's activations


class ArmArena:
    pretraining = Pretraining
    worker = RolloutWorker

    def load(self, source: str, body: Body | None = None, kept: dict[str, Any] | None = None) -> Task:
        require(body is None or isinstance(body, Robot), f"This policy is for gym: tasks, unlike {source}.")
        return kept_task(source, kept or {}, body) if isinstance(body, Robot) else load_task(source)

    def demonstrated(self, robot: str | Path | None, data: Path) -> Robot | None:
        return at_table(load_robot(robot)) if robot else recorded_robot(data) or load_robot("so101")

    def survey(self, tasks: dict[str, Any]) -> Survey:
        built = require_alike(tasks)
        robot = built.robot
        units = make_units("rad", {name: robot.joint_range(name) for name in robot.motors})
        pose = tuple(motor.default for motor in robot.motors.values())
        return Survey(robot, camera_names(robot), built.control_dt, pose, units)

    def labels(self, tasks: dict[str, Any]) -> int:
        sizes = {vision(each).labels(Env(each, 1, sim="cpu", threads=1)).shape[1] for each in tasks.values()}
        require(len(sizes) == 1, "Tasks that are pretrained together must have equally many labels.")
        return sizes.pop()

    def require_alike(self, tasks: dict[str, Any]) -> object:
        return require_alike(tasks)

    def chunk_seconds(self, control_dt: float) -> float | None:
        return None

    def usual_learner(self, algo: str) -> dict[str, Any]:
        return {}

    def options(self, tasks: str, given: dict[str, Any]) -> dict[str, Any]:
        return given

    def graders(self, pipeline: Pipeline) -> dict[str, Grader]:
        config = pipeline.config
        chunking = model_of(config)[1]
        pixels = config.num_envs * len(chunking.cameras) * chunking.image_size**2
        require_memory(
            [(config.devices()[0], _BYTES_PER_PIXEL * pixels)], host_shares=distributed.local_size()
        )
        tasks = _own_tasks(pipeline)
        return {name: pipeline.checked_sample(task).task.rubric or Rubric() for name, task in tasks.items()}

    def worlds(self, pipeline: Pipeline, may_mix: bool) -> Collector:
        count = len(self.graders(pipeline))
        require(may_mix or count == 1, "PPO takes one task. Choose it with --task, or add --algo grpo.")
        tables = _tables(pipeline, 1, by_episode=False)
        return Collector(lambda: Mixture(tables) if len(tables) > 1 else next(iter(tables.values())))

    def episodes(
        self, pipeline: Pipeline, unit: int, worker: Callable[[dict[str, Any]], Any], may_overlap: bool
    ) -> Collector:
        config = pipeline.config
        on_host = config.sim == "cpu" and config.device == "cpu"
        # A fork or a thread would share the process's OpenGL context, which neither may.
        apart = may_overlap and on_host and config.threads > 1 and can_spawn()
        return (FreshProcessCollector if apart else Collector)(partial(_worker, pipeline, unit, worker))


def _worker(pipeline: Pipeline, unit: int, worker: Callable[[dict[str, Any]], Any]) -> Any:
    return worker(_tables(pipeline, unit, by_episode=True))


def _own_tasks(pipeline: Pipeline) -> dict[str, Task]:
    return {name: task for name, task in pipeline.tasks.items() if isinstance(task, Task)}


def _tables(pipeline: Pipeline, unit: int, by_episode: bool) -> dict[str, Worlds]:
    config = pipeline.config
    chunking = model_of(config)[1]
    counts = share_out(config.task, config.num_envs, unit, "--num-envs")
    tables = {}
    for name, task in _own_tasks(pipeline).items():
        require(SUCCESS in task.endings or not by_episode, f"{name} needs a test of `success`.")
        played = with_success_checks(task) if by_episode else task
        env = new_env(config, name, played, counts[name], not by_episode)
        tables[name] = Worlds(env, config.sim, chunking.cameras, chunking.image_size)
    return tables


def new_env(config: RunConfig, name: str, task: Task, count: int, auto_reset: bool) -> Env:
    seed = distributed.own_seed(config.seed)
    return Env(
        task,
        count,
        sim=config.sim,
        device=config.devices()[1],
        seed=seed if count == config.num_envs else derive_seed(seed, name),
        threads=config.threads,
        auto_reset=auto_reset,
    )
