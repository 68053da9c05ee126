"""The stages of training a flow policy. Each builds a configuration, and launches it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinstep.env.adapters.mixture import quotas, short_name, stored_name
from twinstep.env.adapters.outside.task import is_gym
from twinstep.env.registry import definitions, load_task
from twinstep.errors import require, unknown
from twinstep.learn import distributed
from twinstep.robot import Robot, load_robot
from twinstep.run.config import UNREGISTERED, RunConfig, how_to_name, task_prefix
from twinstep.run.launch import TrainResult, launch
from twinstep.run.pipeline import open_pipeline
from twinstep.run.planning import Changes, new_config, require_groups
from twinstep.run.policies import foreign_format
from twinstep.settings import flatten, override, restore, within
from twinstep.sim.scanned_scene import read_record
from twinstep.taskfile.files import is_task_file
from twinstep.twin.config import TwinConfig
from twinstep.vla import foreign, imitation
from twinstep.vla.arenas import arena_of
from twinstep.vla.dataset.reader import Dataset, own_notes
from twinstep.vla.grounding.learner import GroundSettings
from twinstep.vla.groups.distillation import DistillSettings
from twinstep.vla.groups.grpo import GrpoSettings
from twinstep.vla.groups.teachers import assign_teachers
from twinstep.vla.model import LEROBOT, Body, ModelSettings
from twinstep.vla.pipelines import FlowPipeline
from twinstep.vla.pointed import usual_encoder
from twinstep.vla.policies import body_fields, body_of, model_of, model_record
from twinstep.vla.pretraining import PretrainSettings
from twinstep.vla.recovery import read_start
from twinstep.vla.reinforcement import FlowPpoSettings
from twinstep_deploy.arm.policy import Chunking

USUAL_WORLDS = 128
RL_SETTINGS = {"ppo": FlowPpoSettings, "grpo": GrpoSettings}
OPTIONS = (
    *("out", "scene", "twin", "steps", "minutes", "sim", "device", "num_envs", "seed", "threads"),
    *("checkpoint_seconds", "video", "on_progress"),
)
"""What every stage takes by keyword, beside `settings`. They are the flags of `twinstep vla`."""


@distributed.joined()
def pretrain(
    task: str, *, robot: str | Path | None = None, settings: Changes | None = None, **options: Any
) -> TrainResult:
    """Train the small backbone on a task's simulated labels. Give the run to `imitate` as its start."""
    changes = require_groups(settings, "task.", "learner.", "model.")
    arena = arena_of(task)
    given = load_robot(robot) if robot else None
    tasks = {short_name(name): _changed(arena.load(name, given), changes, "task.") for name in quotas(task)}
    survey = arena.survey(tasks)
    labels = arena.labels(tasks) + (len(tasks) if len(tasks) > 1 else 0)
    model = _model(ModelSettings(features=labels, encoder=usual_encoder(tasks.values())), changes)
    require(model.features == labels, "In pretraining, the task's labels decide model.features.")
    chunking = Chunking(survey.cameras, model.image_size, 1, model.encoder, survey.start_pose, survey.units)
    usual = PretrainSettings(**arena.usual_learner("pretrain"))
    values = _flattened(tasks, _changed(usual, changes, "learner."))
    fields = {"model": model_record(model, chunking), "control_dt": survey.control_dt, "settings": values}
    return _launch(
        "pretrain", task, task, survey.body, None, {}, options, task_files=definitions(tasks), **fields
    )


@distributed.joined()
def imitate(
    data: str | Path,
    *,
    start: str | Path | None = None,
    backbone: str | None = None,
    task: str | None = None,
    robot: str | Path | None = None,
    units: str | None = None,
    calibration: str | Path | None = None,
    cameras: Mapping[str, str] | None = None,
    settings: Changes | None = None,
    **options: Any,
) -> TrainResult:
    """Imitate a LeRobotDataset. `start` is a policy whose backbone to keep, frozen unless the settings say not.

    It may be a LeRobot policy, whose expert is fine-tuned. `cameras` maps the policy's names to the data set's.
    """
    changes = require_groups(settings, "learner.", "model.")
    require(not (start and backbone), "--start decides the backbone. Leave --backbone out.")
    arena = arena_of(task or own_notes(Path(data))["task"] or UNREGISTERED)
    arm = arena.demonstrated(robot, Path(data))
    parent, weights = read_start(start) if start else (None, {})
    dataset = Dataset(data, arm, units=units, calibration=calibration, cameras=cameras)
    usual = model_of(parent)[0] if parent else ModelSettings.usual(backbone or "small")
    seconds = arena.chunk_seconds(1 / dataset.fps)
    learner = imitation.FROZEN if parent or usual.backbone != "small" else imitation.ImitationSettings()
    wiring: dict[str, Any] = {}
    if usual.backbone == LEROBOT:
        usual, wiring = foreign.refitted(usual, dataset, seconds or ModelSettings.chunk_seconds)
        model = foreign.changed(usual, changes)
        learner, options = foreign.suited("sft", learner, options, UNREGISTERED)
    else:
        model = _model(dataclasses.replace(usual, chunk_seconds=seconds or usual.chunk_seconds), changes)
        weights = within(weights, "backbone.")
        if parent:
            _fit_to_start(start, parent, model, dataset)
    learner = _changed(learner, changes, "learner.")
    require(
        model.backbone == "small" or not learner.train_backbone,
        f"The {model.backbone} backbone stays frozen.",
    )
    require(not (wiring and learner.context_noise), "A LeRobot policy takes no --learner.context-noise.")
    dataset.require_videos()
    if options.get("scene"):
        read_record(Path(options["scene"]))  # it is not needed until the training is over
    firsts = [dataset.without_images(index).states[0] for index in range(min(len(dataset), 100))]
    length = max(1, round(model.chunk_seconds * dataset.fps))
    pose = tuple(np.mean(firsts, 0).tolist())
    chunking = Chunking(tuple(dataset.cameras), model.image_size, length, model.encoder, pose, dataset.units)
    fields = {
        "model": model_record(model, chunking) | wiring,
        "control_dt": 1 / dataset.fps,
        "settings": _flattened({}, learner),
    }
    fields |= {"data": str(Path(data).resolve()), "data_cameras": tuple(dataset.cameras.values())}
    files = {name: load_task(name, arm) for name in quotas(task) if is_task_file(name)} if task else {}
    fields["task_files"] = definitions(files) if task else dataset.task_files
    return _launch(
        "sft", task or dataset.task or UNREGISTERED, task, dataset.body, parent, weights, options, **fields
    )


def _fit_to_start(start: object, parent: RunConfig, model: ModelSettings, dataset: Dataset) -> None:
    settings, chunking = model_of(parent)
    body = body_of(parent)
    own = dataset.body
    arms = isinstance(body, Robot) and isinstance(own, Robot) and list(body.motors) == list(own.motors)
    named = [each.name if isinstance(each, Robot) else each for each in (body, own)]
    require(arms or body == own, f"{start} is for {named[0]}, and the data set for {named[1]}.")
    for name in ("backbone", "encoder", "image_size", "features"):
        require(getattr(model, name) == getattr(settings, name), f"--start decides model.{name}.")
    dataset.choose_cameras(chunking.cameras)


def reinforce(
    start: str | Path,
    *,
    task: str | None = None,
    sampler: str | None = None,
    algo: str = "ppo",
    **options: Any,
) -> TrainResult:
    """Improve a run's policy, a policy file or a shipped policy by PPO or GRPO, on its own tasks or on others."""
    if algo not in RL_SETTINGS:
        raise unknown("algorithm", algo, RL_SETTINGS)
    usual = RL_SETTINGS[algo]() if sampler is None else RL_SETTINGS[algo](sampler)
    return _continue(algo, start, task, usual, options)


def distill(
    start: str | Path, teachers: Sequence[str], *, task: str | None = None, **options: Any
) -> TrainResult:
    """Teach a policy what the teachers can do. `task` gives quotas.

    A teacher is a run, a policy file or a shipped policy, or `TASK=NAME` for one of a task's state policies.
    """
    assigned = assign_teachers([teachers] if isinstance(teachers, str) else list(map(str, teachers)), task)
    by_name = {Path(name).name: source for name, source in assigned.items()}
    return _continue(
        "distill", start, task or ",".join(assigned), DistillSettings(), options, teachers=by_name
    )


def ground(start: str | Path, *, task: str | None = None, **options: Any) -> TrainResult:
    """Teach a policy that acts on orders to read sentences. Its skills stay as they are."""
    return _continue("ground", start, task, GroundSettings(), options)


@distributed.joined()
def _continue(
    algo: str, start: str | Path, task: str | None, usual: Any, options: dict[str, Any], **fields: Any
) -> TrainResult:
    groups = ("task.", "learner.", *["model."] * bool(foreign_format(start)))
    changes = require_groups(options.pop("settings", None), *groups)
    foreign.require_task(start, task)
    parent, weights = read_start(start, task, changes)
    backbone = model_of(parent)[0].backbone
    require(
        parent.algo != "vla-pretrain",
        f"{start} has only a backbone. Give it to `twinstep vla sft --start` first.",
    )
    own = quotas(parent.task)
    require(
        task or parent.knows_its_tasks(),
        f"This run's task is {parent.task}. {how_to_name(parent.task)}"
        if is_gym(parent.task)
        else "This run has no registered task. Name one, or its file, with --task.",
    )
    arena = arena_of(task or parent.task)
    robot = body_of(parent)
    plain = isinstance(robot, Robot) and backbone != LEROBOT
    require(algo in RL_SETTINGS or plain, "Distillation takes neither gym: tasks nor a LeRobot student.")
    tasks = {}
    for source in quotas(task or parent.task):
        name = short_name(source)
        inherited = parent.settings if name in own else {}  # another task keeps its own
        built = arena.load(source, robot, None if task else parent.task_files)
        tasks[name] = _changed(restore(built, inherited, task_prefix(name, len(own))), changes, "task.")
    arena.require_alike(tasks)
    usual = dataclasses.replace(usual, **arena.usual_learner(algo))
    if backbone == LEROBOT:
        usual, options = foreign.suited(algo, usual, options, task or parent.task)
    if algo in RL_SETTINGS and backbone == "smolvlm":
        usual = dataclasses.replace(
            usual, learning_rate=5e-6
        )  # with a thousand inputs, a usual step wrecks it
    fields |= {"model": parent.model, "control_dt": parent.control_dt, "task_files": definitions(tasks)}
    fields["settings"] = _flattened(tasks, _changed(usual, changes, "learner."))
    return _launch(algo, task or parent.task, task, robot, parent, weights, options, **fields)


def _launch(
    algo: str,
    name: str,
    source: str | None,
    body: Body,
    parent: RunConfig | None,
    weights: dict[str, Any],
    options: dict[str, Any],
    **fields: Any,
) -> TrainResult:
    for option in options.keys() - OPTIONS:
        raise TypeError(f"unexpected keyword argument {option!r}")
    given: dict[str, Any] = {"num_envs": USUAL_WORLDS, "seed": 0, "steps": None, "minutes": None}
    given |= arena_of(name).options(name, options)
    out = given.pop("out", None)
    reporting: dict[str, Any] = {key: given.pop(key) for key in ("video", "on_progress") if key in given}
    twin = (parent.twin_config() if parent else TwinConfig()).changed(
        given.pop("scene", None), given.pop("twin", None)
    )
    if given["steps"] is given["minutes"] is None:  # more worlds give as many iterations, with more data each
        worlds = USUAL_WORLDS if algo == "sft" else max(USUAL_WORLDS, given["num_envs"])
        given["steps"] = fields["settings"]["learner.steps"] * worlds * distributed.size() // USUAL_WORLDS
    fields |= {"scene": twin.scene, "twin": dataclasses.asdict(twin.fit) if twin.fit else None}
    fields |= body_fields(body, fields["model"])
    config = new_config(task=stored_name(name), algo=f"vla-{algo}", **given, **fields)
    pipeline = open_pipeline(config, source)
    assert isinstance(pipeline, FlowPipeline)
    pipeline.network.load_state_dict(pipeline.network.state_dict() | weights)
    return launch(pipeline, out, **reporting)


def _changed(node: Any, changes: Changes, prefix: str) -> Any:
    return override(node, within(changes, prefix), prefix)


def _model(usual: ModelSettings, changes: Changes) -> ModelSettings:
    """An encoder's folder is made absolute, since the run may be opened from elsewhere."""
    model: ModelSettings = _changed(usual, changes, "model.")
    folder = Path(model.encoder)
    return dataclasses.replace(model, encoder=str(folder.resolve())) if folder.is_dir() else model


def _flattened(tasks: dict[str, Any], learner: object) -> dict[str, Any]:
    values = flatten(learner, "learner.")
    for name, task in tasks.items():
        values |= flatten(task, task_prefix(name, len(tasks)))
    return values
