"""A LeRobot checkpoint, given the configuration that a run of ours would have."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from twinstep.env.adapters.mixture import quotas, short_name, stored_name
from twinstep.env.adapters.outside.task import Interface
from twinstep.errors import require, unknown
from twinstep.records import read_record
from twinstep.robot import Robot
from twinstep.run.config import UNREGISTERED, RunConfig, Source
from twinstep.run.planning import Changes, new_config
from twinstep.run.policies import foreign_format
from twinstep.run.resources import choose_devices
from twinstep.settings import override, within
from twinstep.vla import policies
from twinstep.vla.arenas import arena_of
from twinstep.vla.arenas.base import Survey
from twinstep.vla.dataset.layout import CAMERA, NO_UNITS
from twinstep.vla.dataset.reader import Dataset
from twinstep.vla.lerobot.checkpoint import OWN_NOTES, Checkpoint
from twinstep.vla.lerobot.imitation import statistics
from twinstep.vla.lerobot.loading import Wiring
from twinstep.vla.model import LEROBOT, ModelSettings
from twinstep_deploy.arm.policy import Chunking, ChunkPolicyFile
from twinstep_deploy.arm.units import make_units

T = TypeVar("T")
_USUAL_RATE = 30  # LeRobot's, for a policy that is served with no task to say
_EXPLORATION = {"learning_rate": 5e-6, "noise_level": 0.5, "noise_bounds": (0.08, 0.16)}
_LEARNERS: dict[str, dict[str, Any]] = {
    "sft": {"batch_size": 32, "learning_rate": 1e-4, "context_noise": 0.0, "steps": 640_000},
    "ppo": _EXPLORATION | {"horizon": 8, "minibatch_size": 64, "epochs": 2},
    "grpo": _EXPLORATION | {"max_staleness": 0, "epochs": 2, "pace_noise": 0.0},
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Playing:
    """What may be set under `model.` for any LeRobot policy."""

    image_size: int
    chunk_seconds: float
    denoising_steps: int


@dataclass(frozen=True)
class Guesses:
    """And what a checkpoint does not say, unless twinstep saved it."""

    units: str = "rad"
    cameras: str = ""
    """Pairs such as "front=camera1,wrist=camera2": the task's name, then the policy's."""
    fps: float = 0.0
    """Actions a second on an arm. 0 is the task's own rate."""


def load_policy(
    source: str | Path, *, task: Source = None, settings: Changes | None = None
) -> policies.TorchPolicy | ChunkPolicyFile:
    """A run folder's newest checkpoint, a policy file, a shipped policy, or a LeRobot folder or hub name.

    The last may be given a `task`, and `settings` under `model.`. Without a task it answers in its own units.
    """
    if not foreign_format(source):
        require(not (task or settings), "Only a LeRobot policy takes --task and --model. settings here.")
        return policies.load_policy(source)
    config = foreign_config(str(source), task, settings or {})
    network = policies.new_network(config).to(choose_devices(None, None)[1])
    return policies.TorchPolicy(config, network, 0, Path(source, "model.safetensors"))


def open_for_task(source: str, task: Source, settings: Changes) -> Any:
    """The entry point of the format."""
    require_task(source, task)
    return load_policy(source, task=task, settings=settings)


def suited(algo: str, learner: T, options: dict[str, Any], tasks: str) -> tuple[T, dict[str, Any]]:
    """A stage's defaults for such a policy. A chunk's cache takes megabytes, and a checkpoint a gigabyte."""
    usual = {"num_envs": max(16, 8 * len(quotas(tasks))), "checkpoint_seconds": 600.0}
    return override(learner, _LEARNERS[algo]), usual | options


def require_task(source: str | Path, task: Source) -> None:
    known = task or not foreign_format(source) or Checkpoint(str(source)).read(OWN_NOTES)
    require(known, f"{source} does not say its task. Name one with --task.")


def foreign_config(source: str, task: Source, changes: Changes) -> RunConfig:
    """`changes` may have those of the task too, since they can change what its cameras are."""
    checkpoint = Checkpoint(source)
    notes = checkpoint.read(OWN_NOTES)
    fields = _noted(checkpoint, notes, changes) if notes else _guessed(checkpoint, task, changes)
    return new_config(algo="vla-sft", num_envs=1, seed=0, steps=1, minutes=None, **fields)


def changed(model: ModelSettings, changes: Changes) -> ModelSettings:
    playing = Playing(model.image_size, model.chunk_seconds, model.denoising_steps)
    return dataclasses.replace(model, **vars(override(playing, within(changes, "model."), "model.")))


def refitted(model: ModelSettings, dataset: Dataset, seconds: float) -> tuple[ModelSettings, dict[str, Any]]:
    """For a data set, whose cameras, sizes and statistics it takes on, as in LeRobot's own fine-tuning."""
    checkpoint = Checkpoint(model.encoder)
    sizes = _sizes(dataset.body)
    require(
        all(size <= most for size, most in zip(sizes, checkpoint.widest, strict=True)),
        f"{model.encoder} takes states and actions of at most {checkpoint.widest} numbers, not {sizes}.",
    )
    frames = dataset.frame_shapes()
    wiring = Wiring(tuple(frames), tuple(frames.values()), statistics(dataset))
    seconds = min(seconds, checkpoint.chunk_size / dataset.fps)
    model = dataclasses.replace(model, image_size=_image_size(checkpoint, wiring), chunk_seconds=seconds)
    return model, {LEROBOT: dataclasses.asdict(wiring)}


def _noted(checkpoint: Checkpoint, stored: dict[str, Any], changes: Changes) -> dict[str, Any]:
    require(stored.get("format") == 1, f"{checkpoint.source} is from a later twinstep. Upgrade.")
    notes = read_record(policies.SavedNotes, stored, OWN_NOTES)
    model = read_record(ModelSettings, notes.model.get("settings"), "model.settings")
    chunking = read_record(Chunking, notes.model.get("chunking"), "model.chunking")
    wiring = read_record(Wiring, notes.model.get(LEROBOT), "model.lerobot")
    model = changed(dataclasses.replace(model, backbone=LEROBOT, encoder=checkpoint.source), changes)
    length = max(1, round(model.chunk_seconds / notes.control_dt))
    chunking = dataclasses.replace(
        chunking, image_size=model.image_size, length=length, encoder=model.encoder
    )
    record = notes.model | policies.model_record(model, chunking) | {LEROBOT: dataclasses.asdict(wiring)}
    return {
        name: getattr(notes, name) for name in ("task", "settings", "robot", "control_dt", "task_files")
    } | {"model": record}


def _guessed(checkpoint: Checkpoint, task: Source, changes: Changes) -> dict[str, Any]:
    source = checkpoint.source
    told = {key: x for key, x in changes.items() if key.removeprefix("model.") in vars(Guesses())}
    guesses = override(Guesses(), told, "model.")
    require(0 <= guesses.fps <= 1000, "model.fps must lie between 0 and 1,000.")
    survey = _survey(checkpoint, task, changes)
    own = Interface(checkpoint.state_size, checkpoint.action_size)
    theirs = Interface(*_sizes(survey.body))
    remedy = "Fine-tune it on that task's demonstrations with `twinstep vla sft DATA --start`."
    require(own == theirs, f"{source} has {own}, and the task {theirs}. {remedy}")
    units = NO_UNITS
    if isinstance(survey.body, Robot):
        units = make_units(
            guesses.units, {name: survey.body.joint_range(name) for name in survey.body.motors}
        )
    else:
        arms_only = guesses.units != "rad" or (task and guesses.fps)
        require(not arms_only, "model.units and model.fps are for an arm's task. Leave them out.")
    keys = _match_cameras(checkpoint, survey.cameras, guesses.cameras)
    shapes = tuple(checkpoint.images[checkpoint.renamed.get(key, key)] for key in keys.values())
    wiring = Wiring(tuple(keys.values()), shapes)
    control_dt = 1 / guesses.fps if guesses.fps else survey.control_dt
    model = ModelSettings(
        LEROBOT,
        source,
        _image_size(checkpoint, wiring),
        chunk_seconds=min(5.0, checkpoint.played * control_dt),
        denoising_steps=checkpoint.denoising_steps,
    )
    model = changed(model, {key: x for key, x in changes.items() if key not in told})
    length = max(1, round(model.chunk_seconds / control_dt))
    chunking = Chunking(tuple(keys), model.image_size, length, source, survey.start_pose, units)
    record = policies.model_record(model, chunking) | {LEROBOT: dataclasses.asdict(wiring)}
    name = stored_name(task) if isinstance(task, str) else UNREGISTERED
    return {"task": name, "settings": {}, "control_dt": control_dt} | policies.body_fields(
        survey.body, record
    )


def _survey(checkpoint: Checkpoint, task: Source, changes: Changes) -> Survey:
    if task is None:
        cameras = tuple(map(_camera, checkpoint.images))
        return Survey(
            Interface(checkpoint.state_size, checkpoint.action_size), cameras, 1 / _USUAL_RATE, (), NO_UNITS
        )
    if not isinstance(task, str):
        return arena_of(UNREGISTERED).survey({UNREGISTERED: task})
    arena = arena_of(task)
    own = within(changes, "task.")
    return arena.survey({short_name(name): override(arena.load(name), own, "task.") for name in quotas(task)})


def _match_cameras(checkpoint: Checkpoint, cameras: tuple[str, ...], pairs: str) -> dict[str, str]:
    """The key that the preprocessor is given, for each of the task's cameras that the policy looks through."""
    require(checkpoint.images, f"{checkpoint.source} has no camera.")
    earlier = {new: old for old, new in checkpoint.renamed.items()}
    given = {key: earlier.get(key, key) for key in checkpoint.images}
    known = {_camera(name): key for own, key in given.items() for name in (own, key)}
    if pairs:
        require(
            all("=" in pair for pair in pairs.split(",")), "Give cameras as in front=camera1,wrist=camera2."
        )
        chosen = dict(pair.strip().split("=", 1) for pair in pairs.split(","))
        for kind, names, choices in (("task", chosen, cameras), ("policy", chosen.values(), known)):
            for name in set(names) - set(choices):
                raise unknown(f"camera of the {kind}:", name, choices)
        return {ours: known[theirs] for ours, theirs in chosen.items()}
    if alike := {name: known[name] for name in cameras if name in known}:
        return alike
    in_order = dict(zip(cameras, given.values(), strict=False))
    assumed = ",".join(f"{ours}={_camera(key)}" for ours, key in in_order.items())
    log.warning(
        "No camera has the same name in the task and the policy. Assuming --model.cameras %s", assumed
    )
    return in_order


def _camera(key: str) -> str:
    return key.removeprefix(CAMERA).removeprefix("observation.")


def _sizes(body: Robot | Interface) -> tuple[int, int]:
    return (len(body.motors),) * 2 if isinstance(body, Robot) else (body.state_size, body.action_size)


def _image_size(checkpoint: Checkpoint, wiring: Wiring) -> int:
    """No more pixels than it had in training, or than it looks at."""
    return max(16, min(max(map(max, wiring.shapes)), checkpoint.resolution, 512) // 4 * 4)
