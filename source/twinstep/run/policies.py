"""Finding the policy that a user means, and exporting one from a run."""

import dataclasses
import json
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import twinstep_assets
from twinstep import plugins, settings
from twinstep.env.adapters.outside.task import is_gym
from twinstep.env.registry import kept_task
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require, unknown
from twinstep.export.writer import MOTIONS_KEY, ROBOT_KEY, SETTINGS_KEY, TASKS_KEY
from twinstep.files import write_whole
from twinstep.motion.files import motions_from_record
from twinstep.robot import Robot, load_robot
from twinstep.robot.files import robot_from_record
from twinstep.run.config import Source, is_registered, task_names, task_prefix
from twinstep.run.folder import RunFolder, read_checkpoint
from twinstep.run.pipeline import open_pipeline
from twinstep.run.teaching import require_deployable
from twinstep.twin.config import TwinConfig
from twinstep.twin.sysid import fit_from_record
from twinstep_deploy import PolicyFile
from twinstep_deploy.arm.policy import ChunkPolicyFile
from twinstep_deploy.contract import Joint
from twinstep_deploy.policy import CheckedModel

T = TypeVar("T")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_OURS = (".onnx", ".pt")
_LEROBOT_FILES = ("policy_preprocessor.json", "model.safetensors")


class Described(Protocol):
    """What every policy says of itself, in a file or in a run's checkpoint."""

    path: Path
    meta: dict[str, Any]
    joints: tuple[Joint, ...]
    attachments: dict[str, str]


def load_policy(source: str | Path) -> PolicyFile:
    """A policy file, a run folder's policy, or a shipped policy by its task's name."""
    return PolicyFile(find_policy(source))


def find_policy(source: str | Path) -> Path:
    path = Path(source)
    shipped = twinstep_assets.shipped_policies()
    policy = RunFolder(path).policy_file
    require(
        not (path.is_dir() and foreign_format(path)), f"{path} is a LeRobot policy, and has no policy file."
    )
    if policy.is_file() or RunFolder(path).config_file.is_file():
        if not policy.exists():
            require_deployable(RunFolder(path).read_config(), path)
        export = shlex.join(["twinstep", "export", str(path), "--out", str(policy)])
        require(policy.exists(), f"{path} has no policy yet. Run: {export}")
        return policy
    if path.is_file():
        return path
    if str(source) in shipped:
        return shipped[str(source)]
    require(not path.is_dir(), f"{path} is not a run folder: it has no config.json.")
    require(not path.suffix and len(path.parts) == 1, f"There is no policy file or run folder {path}.")
    raise unknown("policy", str(source), shipped)


def foreign_format(source: object) -> str | None:
    """The entry of `twinstep.formats` that opens it, if it is another toolkit's folder or a name on the hub."""
    if not isinstance(source, str | Path):
        return None
    path = Path(source)
    on_hub = _HUB_NAME.fullmatch(path.as_posix()) and not path.parent.exists() and path.suffix not in _OURS
    return "lerobot" if on_hub or any((path / name).is_file() for name in _LEROBOT_FILES) else None


def open_policy(source: Any, task: Source = None, changes: Mapping[str, object] | None = None) -> Any:
    """A policy of any kind: one that answers each tick, or one that answers with chunks.

    Another toolkit's may need its task, and `changes` under `model.`, to say what its files do not.
    """
    if kind := foreign_format(source):
        return plugins.load("format", kind)(str(source), task, changes or {})
    require(
        not settings.within(changes or {}, "model."), "Only a LeRobot policy takes --model. settings here."
    )
    if not isinstance(source, str | Path):
        return source
    folder = RunFolder(Path(source))
    if folder.config_file.is_file() and (
        live := open_pipeline(folder.read_config()).live_policy(folder.path)
    ):
        return live
    path = find_policy(source)
    return ChunkPolicyFile(path) if CheckedModel(path).meta["kind"] == "vla" else PolicyFile(path)


def export_policy(source: str | Path, out: str | Path, *, task: Source = None) -> Path:
    """Write the policy of a run's newest checkpoint, of one checkpoint file, or a shipped policy, to `out`."""
    out = Path(out)
    path = Path(source)
    checkpoint = path if path.suffix == ".pt" and path.is_file() else None
    folder = RunFolder(path.absolute().parent.parent if checkpoint else path)
    misnamed = f"A policy file's name ends in .onnx, unlike {out.name!r}."
    if not checkpoint and not folder.config_file.is_file():
        require(out.suffix == ".onnx", misnamed)
        write_whole(out, CheckedModel(find_policy(source)).path.read_bytes())
        return out
    pipeline = open_pipeline(folder.read_config(), task)
    require(out.suffix == ".onnx" or pipeline.policy_path(folder) != folder.policy_file, misnamed)
    require_deployable(pipeline.config, folder.path)
    if not pipeline.config.model:  # such a policy owes nothing to its task's code
        pipeline.require_unchanged()
    state = read_checkpoint(checkpoint) if checkpoint else folder.load_checkpoint()
    pipeline.export(state["learner"], out)
    return out


def policy_tasks(
    policy: Described, task: Source, scene: str | Path | None = None, twin: str | Path | None = None
) -> dict[str, Task]:
    """The tasks to run a policy in: on its own robot, with the settings and in the twin that it trained with."""
    outside = is_gym(task) or is_gym(policy.meta["task"])
    require(not outside, "A gym: task cannot be played here. Film it with `twinstep eval --video`.")
    robot = policy_robot(policy)
    sees = policy.meta["kind"] == "vla"
    own = task_names(policy.meta["task"], sees)
    # A file may not name code to run.
    kept = {} if task else _attached(policy, TASKS_KEY, dict) or {}
    registered = task is not None or all(is_registered(name) or name in kept for name in own)
    require(
        registered,
        f"This policy's task, {policy.meta['task']}, is not registered. Name one, or its file, with --task.",
    )
    folder = RunFolder(policy.path if policy.path.is_dir() else policy.path.parent)
    of_run = policy.path in (folder.path, folder.policy_file) and folder.config_file.is_file()
    run = folder.read_config() if of_run else None
    stored = run.settings if run else _attached(policy, SETTINGS_KEY, dict) or {}
    try:
        fit = fit_from_record(policy.meta["twin"]) if "twin" in policy.meta else None
    except TwinstepError as error:
        raise TwinstepError(f"Cannot use the twin inside {policy.path}: {error}") from error
    place = (run.twin_config() if run else TwinConfig(fit=fit)).changed(scene, twin)
    if isinstance(task, Task):
        tasks = {own[0]: TwinConfig().changed(scene, twin).around(task)}
    else:
        motions = _attached(policy, MOTIONS_KEY, motions_from_record) or ()
        tasks = {}
        for source in task_names(task, sees) if task else own:
            name = Path(source).name
            built = kept_task(source, kept, robot, motions)
            values = stored if name in own else {}  # another task keeps its own
            prefix = task_prefix(name, len(own))
            if sees or twin:
                tasks[name] = place.around(settings.restore(built, values, prefix))
            else:
                tasks[name] = settings.restore(place.around(built), values, prefix)
    for built in tasks.values():
        same = set(built.robot.actuators) == set(robot.actuators)
        require(same, f"{policy.path} is for {robot.name}, and the task for {built.robot.name}.")
        require(
            built.kind == policy.meta["kind"],
            f"{policy.path} is not a {built.kind} policy, as the task needs.",
        )
    return {name: dataclasses.replace(built, robot=robot) for name, built in tasks.items()}


def policy_task(policy: Described, task: Source, scene: str | Path | None = None) -> Task:
    """The first of them."""
    return next(iter(policy_tasks(policy, task, scene).values()))


def _attached(policy: Described, key: str, read: Callable[[Any], T]) -> T | None:
    try:
        return read(json.loads(policy.attachments[key])) if key in policy.attachments else None
    except (TwinstepError, TypeError, ValueError) as error:
        raise TwinstepError(
            f"The {key.partition('.')[2]} inside {policy.path} cannot be read: {error}"
        ) from error


def policy_robot(policy: Described) -> Robot:
    """Its joints come in the file's order, so that sensors and targets line up with the graph."""
    robot = _attached(policy, ROBOT_KEY, robot_from_record) or load_robot(Path(policy.meta["robot"]).stem)
    differing = sorted(robot.motors.keys() ^ {joint.name for joint in policy.joints})
    require(not differing, f"{policy.path} and the robot {robot.name} differ in: {', '.join(differing)}.")
    motors = {
        joint.name: dataclasses.replace(
            robot.motors[joint.name],
            kp=joint.kp,
            kd=joint.kd,
            default=joint.default,
            torque_limit=joint.torque_limit,
        )
        for joint in policy.joints
    }
    return dataclasses.replace(robot, motors=motors)
