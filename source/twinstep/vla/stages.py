"""The stages of training a flow policy. Each builds a configuration, and launches it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinstep.env.adapters.chunked import vision
from twinstep.env.adapters.mixture import quotas, require_alike, stored_name
from twinstep.env.environment import Env
from twinstep.env.registry import definitions, kept_task, load_task
from twinstep.env.task import Task
from twinstep.errors import require, unknown
from twinstep.learn import distributed
from twinstep.robot import Robot, load_robot
from twinstep.robot.arm_setup import at_table
from twinstep.robot.files import robot_from_record, robot_to_record
from twinstep.run.config import UNREGISTERED, RunConfig, is_registered, task_prefix
from twinstep.run.launch import TrainResult, launch
from twinstep.run.pipeline import open_pipeline
from twinstep.run.planning import Changes, new_config, require_groups
from twinstep.settings import flatten, override, restore, within
from twinstep.sim.cameras import camera_names
from twinstep.sim.scanned_scene import read_record
from twinstep.taskfile.files import is_task_file
from twinstep.twin.config import TwinConfig
from twinstep.vla import imitation
from twinstep.vla.dataset.reader import Dataset, recorded_robot
from twinstep.vla.groups.distillation import DistillSettings
from twinstep.vla.groups.grpo import GrpoSettings
from twinstep.vla.groups.teachers import assign_teachers
from twinstep.vla.model import ModelSettings
from twinstep.vla.pipelines import FlowPipeline
from twinstep.vla.pointed import usual_encoder
from twinstep.vla.policies import model_of, model_record
from twinstep.vla.pretraining import PretrainSettings
from twinstep.vla.recovery import load_start
from twinstep.vla.reinforcement import FlowPpoSettings
from twinstep_deploy.arm.policy import Chunking
from twinstep_deploy.arm.units import make_units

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
    given = load_robot(robot) if robot else None
    tasks = {Path(name).name: _changed(load_task(name, given), changes, "task.") for name in quotas(task)}
    built = require_alike(tasks)
    sizes = {vision(each).labels(Env(each, 1, sim="cpu", threads=1)).shape[1] for each in tasks.values()}
    require(len(sizes) == 1, "Tasks that are pretrained together must have equally many labels.")
    labels = sizes.pop() + (len(tasks) if len(tasks) > 1 else 0)
    model = _model(ModelSettings(features=labels, encoder=usual_encoder(tasks.values())), changes)
    require(model.features == labels, "In pretraining, the task's labels decide model.features.")
    arm = built.robot
    units = make_units("rad", {name: arm.joint_range(name) for name in arm.motors})
    pose = tuple(motor.default for motor in arm.motors.values())
    chunking = Chunking(camera_names(arm), model.image_size, 1, model.encoder, pose, units)
    values = _flattened(tasks, _changed(PretrainSettings(), changes, "learner."))
    fields = {"model": model_record(model, chunking), "control_dt": built.control_dt, "settings": values}
    return _launch("pretrain", task, task, arm, None, {}, options, task_files=definitions(tasks), **fields)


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

    `cameras` maps the policy's names to the data set's.
    """
    changes = require_groups(settings, "learner.", "model.")
    require(not (start and backbone), "--start decides the backbone. Leave --backbone out.")
    arm = at_table(load_robot(robot)) if robot else recorded_robot(Path(data)) or load_robot("so101")
    parent, network = load_start(start) if start else (None, None)
    model = _model(network.settings if network else ModelSettings.usual(backbone or "small"), changes)
    dataset = Dataset(
        data, arm, units=units, calibration=calibration, cameras=cameras, image_size=model.image_size
    )
    inherited = {}
    if parent and network:
        same = list(parent.robot["motors"]) == list(arm.motors)
        require(same, f"{start} is for {parent.robot['name']}, and the data set for {arm.name}.")
        for name in ("backbone", "encoder", "image_size", "features"):
            require(getattr(model, name) == getattr(network.settings, name), f"--start decides model.{name}.")
        dataset.choose_cameras(model_of(parent)[1].cameras)
        inherited = within(network.state_dict(), "backbone.")
    frozen = parent or model.backbone != "small"
    learner = _changed(imitation.FROZEN if frozen else imitation.ImitationSettings(), changes, "learner.")
    require(model.backbone == "small" or not learner.train_backbone, "The smolvlm backbone stays frozen.")
    dataset.require_videos()
    if options.get("scene"):
        read_record(Path(options["scene"]))  # it is not needed until the training is over
    firsts = [dataset.without_images(index).states[0] for index in range(min(len(dataset), 100))]
    length = max(1, round(model.chunk_seconds * dataset.fps))
    pose = tuple(np.mean(firsts, 0).tolist())
    chunking = Chunking(tuple(dataset.cameras), model.image_size, length, model.encoder, pose, dataset.units)
    fields = {
        "model": model_record(model, chunking),
        "control_dt": 1 / dataset.fps,
        "settings": _flattened({}, learner),
    }
    fields |= {"data": str(Path(data).resolve()), "data_cameras": tuple(dataset.cameras.values())}
    files = {name: load_task(name, arm) for name in quotas(task) if is_task_file(name)} if task else {}
    fields["task_files"] = definitions(files) if task else dataset.task_files
    return _launch(
        "sft", task or dataset.task or UNREGISTERED, task, arm, parent, inherited, options, **fields
    )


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


@distributed.joined()
def _continue(
    algo: str, start: str | Path, task: str | None, usual: Any, options: dict[str, Any], **fields: Any
) -> TrainResult:
    changes = require_groups(options.pop("settings", None), "task.", "learner.")
    parent, network = load_start(start)
    require(
        parent.algo != "vla-pretrain",
        f"{start} has only a backbone. Give it to `twinstep vla sft --start` first.",
    )
    own = quotas(parent.task)
    require(
        task or all(is_registered(name) or name in parent.task_files for name in own),
        "This run has no registered task. Name one, or its file, with --task.",
    )
    robot = robot_from_record(parent.robot)
    tasks = {}
    for source in quotas(task or parent.task):
        name = Path(source).name
        inherited = parent.settings if name in own else {}  # another task keeps its own
        built = kept_task(source, {} if task else parent.task_files, robot)
        tasks[name] = _changed(restore(built, inherited, task_prefix(name, len(own))), changes, "task.")
    require_alike(tasks)
    if algo in RL_SETTINGS and network.settings.backbone == "smolvlm":
        usual = dataclasses.replace(
            usual, learning_rate=5e-6
        )  # with a thousand inputs, a usual step wrecks it
    fields |= {"model": parent.model, "control_dt": parent.control_dt, "task_files": definitions(tasks)}
    fields["settings"] = _flattened(tasks, _changed(usual, changes, "learner."))
    return _launch(algo, task or parent.task, task, robot, parent, network.state_dict(), options, **fields)


def _launch(
    algo: str,
    name: str,
    source: str | None,
    robot: Robot,
    parent: RunConfig | None,
    weights: dict[str, Any],
    options: dict[str, Any],
    **fields: Any,
) -> TrainResult:
    for option in options.keys() - OPTIONS:
        raise TypeError(f"unexpected keyword argument {option!r}")
    given: dict[str, Any] = {"num_envs": USUAL_WORLDS, "seed": 0, "steps": None, "minutes": None} | options
    out = given.pop("out", None)
    reporting: dict[str, Any] = {key: given.pop(key) for key in ("video", "on_progress") if key in given}
    twin = (parent.twin_config() if parent else TwinConfig()).changed(
        given.pop("scene", None), given.pop("twin", None)
    )
    if given["steps"] is given["minutes"] is None:  # more worlds give as many iterations, with more data each
        worlds = USUAL_WORLDS if algo == "sft" else max(USUAL_WORLDS, given["num_envs"])
        given["steps"] = fields["settings"]["learner.steps"] * worlds * distributed.size() // USUAL_WORLDS
    fields |= {"scene": twin.scene, "twin": dataclasses.asdict(twin.fit) if twin.fit else None}
    config = new_config(
        task=stored_name(name), algo=f"vla-{algo}", robot=robot_to_record(robot), **given, **fields
    )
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


def _flattened(tasks: dict[str, Task], learner: object) -> dict[str, Any]:
    values = flatten(learner, "learner.")
    for name, task in tasks.items():
        values |= flatten(task, task_prefix(name, len(tasks)))
    return values
