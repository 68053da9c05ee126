"""A run's policy in torch, and the policy file that is exported from it."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from twinstep.env.adapters.outside.task import Interface
from twinstep.errors import TwinstepError, require, require_positive
from twinstep.export.graph import to_onnx
from twinstep.export.writer import ROBOT_KEY, SETTINGS_KEY, TASKS_KEY, describe_robot, sealed
from twinstep.files import replacing
from twinstep.learn.base import seeded_initialisation
from twinstep.records import read_record
from twinstep.robot import Robot
from twinstep.robot.files import robot_from_record, robot_to_record
from twinstep.run import policies
from twinstep.run.config import RunConfig
from twinstep.run.folder import RunFolder
from twinstep.run.resources import choose_devices
from twinstep.settings import within
from twinstep.vla.lerobot import loading
from twinstep.vla.lerobot.network import LeRobotPolicy
from twinstep.vla.model import LEROBOT, Body, FlowPolicy, ModelSettings
from twinstep_deploy.arm.grounding import GROUNDER_KEY, Grounder
from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.orders import EXAMPLE, ORDERS
from twinstep_deploy.arm.policy import Chunking, ChunkPolicyFile
from twinstep_deploy.contract import Joint, read_metadata
from twinstep_deploy.policy import OUTPUTS, Array

MODEL_KEY = "twinstep.model"
GROUNDER = "grounder"
"""In a run's `model`: the record that it has inherited."""
GROUNDING = "vla-ground"
TOLERANCE = 1e-3  # radians. Inverse kinematics magnifies rounding near the edge of the arm's reach.


def model_of(config: RunConfig) -> tuple[ModelSettings, Chunking]:
    require(config.model, f"This run is of {config.algo}. Use `twinstep train` with it.")
    model = config.model or {}
    settings = read_record(ModelSettings, model.get("settings"), "model.settings")
    return settings, read_record(Chunking, model.get("chunking"), "model.chunking")


def model_record(settings: ModelSettings, chunking: Chunking) -> dict[str, Any]:
    return {"settings": dataclasses.asdict(settings), "chunking": dataclasses.asdict(chunking)}


def body_of(config: RunConfig) -> Body:
    if config.robot:
        return robot_from_record(config.robot)
    return read_record(Interface, (config.model or {}).get("interface"), "model.interface")


def body_fields(body: Body, model: dict[str, Any]) -> dict[str, Any]:
    """`robot` and `model`, for a `RunConfig`."""
    if isinstance(body, Robot):
        return {"robot": robot_to_record(body), "model": model}
    return {"robot": {}, "model": model | {"interface": dataclasses.asdict(body)}}


def new_network(config: RunConfig) -> FlowPolicy:
    assert config.control_dt
    with seeded_initialisation(config.seed):
        settings, chunking = model_of(config)
        if settings.backbone == LEROBOT:
            return LeRobotPolicy(settings, chunking, body_of(config), _wiring(config))
        return FlowPolicy(settings, chunking, body_of(config), config.control_dt)


def _wiring(config: RunConfig) -> loading.Wiring:
    return read_record(loading.Wiring, (config.model or {}).get(LEROBOT), "model.lerobot")


def trained_network(
    config: RunConfig, learner_state: dict[str, Any], network: FlowPolicy | None = None
) -> FlowPolicy:
    network = network or new_network(config)
    try:
        network.load_state_dict(learner_state["policy"])
    except (KeyError, RuntimeError) as error:
        raise TwinstepError("The run's checkpoint does not fit its config.json.") from error
    return network


class TorchPolicy:
    """Answers as a policy file does."""

    def __init__(
        self, config: RunConfig, network: FlowPolicy, steps: int, path: Path = Path("policy")
    ) -> None:
        require(
            config.algo != "vla-pretrain",
            "This run has only a backbone. Give it to `twinstep vla sft --start`.",
        )
        assert config.control_dt
        self.config = config
        self.network = network
        self.path = path
        self.chunking = model_of(config)[1]
        self.body = body_of(config)
        record = (config.model or {}).get(GROUNDER)
        self.grounder = Grounder(record) if record else None
        attached = {ROBOT_KEY: config.robot, TASKS_KEY: config.task_files}
        attached[SETTINGS_KEY] = within(config.settings, "task.")
        self.attachments = {key: json.dumps(value) for key, value in attached.items()}
        stage = config.algo.removeprefix("vla-")
        stage = "rl" if stage in ("ppo", "grpo") else stage
        training = {
            "stage": stage,
            "backbone": network.settings.backbone,
            "seed": config.seed,
            "steps": steps,
        }
        about = {"task": config.task, "training": training, "vla": dataclasses.asdict(self.chunking)}
        if isinstance(self.body, Robot):
            self.robot = self.body
            meta = describe_robot(self.robot, "vla", config.control_dt) | about
            self.meta, self.joints = read_metadata(json.dumps(meta))
        else:
            self.meta = {"kind": "vla", "robot": None, "control_dt": config.control_dt} | about
            entries = (f"state_{index}" for index in range(self.body.state_size))
            self.joints = tuple(Joint(name, 0, 0, 0, (-math.inf, math.inf), 0) for name in entries)

    @torch.no_grad()
    def __call__(self, images: Image, joint_pos: Array, instructions: Sequence[str], noise: Array) -> Array:
        inputs = (
            *map(torch.tensor, (images, joint_pos)),
            self.network.backbone.read(instructions),
            torch.tensor(_enough_noise(noise, self.network.chunk_shape)),
        )
        targets: Array = self.network(*(each.to(self.network.codec.scale.device) for each in inputs)).numpy(
            force=True
        )
        return targets


def _enough_noise(noise: Array, shape: tuple[int, int]) -> Array:
    """Callers draw a number for each tick and joint. For a network that needs more, those seed the rest."""
    if noise.shape[1] == shape[0] and noise.shape[2] >= shape[1]:
        return noise[..., : shape[1]]
    seeds = np.ascontiguousarray(noise, np.float32).reshape(len(noise), -1).view(np.uint32)
    return np.stack([np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in seeds])


def load_policy(source: str | Path) -> TorchPolicy | ChunkPolicyFile:
    """A run folder's newest checkpoint, a policy file, or a shipped policy by its task's name."""
    if not is_live_run(source):
        return ChunkPolicyFile(policies.find_policy(source))
    config, network, steps = load_run(Path(source))
    return TorchPolicy(config, network.to(choose_devices(None, None)[1]), steps, Path(source))


def is_live_run(source: str | Path) -> bool:
    """Whether it is a run whose checkpoint has all of its policy."""
    folder = RunFolder(Path(source))
    return folder.config_file.is_file() and folder.read_config().algo != GROUNDING


def load_run(run: Path) -> tuple[RunConfig, FlowPolicy, int]:
    """Its configuration, its newest network, and its steps."""
    folder = RunFolder(run)
    config = folder.read_config()
    model_of(config)
    state = folder.load_checkpoint()["learner"]
    return config, trained_network(config, state), state["steps"]


def export_policy(run: str | Path, out: str | Path) -> Path:
    """Write the policy file of a run's newest checkpoint."""
    return policies.export_policy(run, out)


@dataclasses.dataclass(frozen=True)
class SavedNotes:
    """What LeRobot's files have no place for, in a folder that twinstep saved."""

    task: str
    settings: dict[str, Any]
    robot: dict[str, Any]
    control_dt: float
    model: dict[str, Any]
    task_files: dict[str, Any]
    format: int = 1

    def __post_init__(self) -> None:
        require_positive(self, "control_dt")


def write_lerobot(config: RunConfig, network: FlowPolicy, folder: Path) -> None:
    assert isinstance(network, LeRobotPolicy)
    assert config.model
    assert config.control_dt
    # The folder is its own source now, and has the statistics itself.
    settings = dataclasses.replace(model_of(config)[0], encoder=".")
    chunking = dataclasses.replace(model_of(config)[1], encoder=".")
    wiring = dataclasses.replace(_wiring(config), statistics=None)
    model = config.model | model_record(settings, chunking) | {LEROBOT: dataclasses.asdict(wiring)}
    notes = SavedNotes(
        config.task,
        within(config.settings, "task."),
        config.robot,
        config.control_dt,
        model,
        config.task_files,
    )
    loading.save(network.loaded, dataclasses.asdict(notes), folder)


class _Graph(nn.Module):
    def __init__(self, network: FlowPolicy) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        *images, joint_pos, instruction, noise, state = inputs
        return self.network(torch.stack(images, 1), joint_pos, instruction, noise), state + 0


def write_policy(policy: TorchPolicy, path: Path) -> None:
    """It is refused if it does not act as the network does."""
    require(
        policy.config.robot,
        "Only an arm's policy fits in a policy file. Run this one with `twinstep vla serve RUN`.",
    )
    require(
        policy.network.settings.backbone == "small",
        "Only the small backbone fits in a policy file. Run this one with `twinstep vla serve RUN`.",
    )
    network = policy.network.cpu()
    examples = _examples(policy)
    images, angles, noise = (torch.from_numpy(examples[index][:2]) for index in (0, 1, 3))
    tensors = (
        *(each.clone() for each in images.unbind(1)),
        angles,
        network.backbone.read(examples[2][:2]),
        noise,
    )
    names = [
        *(f"image_{name}" for name in policy.chunking.cameras),
        "joint_pos",
        "instruction",
        "noise",
        "state",
    ]
    model = to_onnx(_Graph(network), (*tensors, torch.zeros(2, 1)), names, OUTPUTS)
    # What the graph does not show, so that the file can be trained on.
    unseen = {"settings": dataclasses.asdict(network.settings), "pace": network.codec.pace.tolist()}
    attached = {SETTINGS_KEY: within(policy.config.settings, "task."), MODEL_KEY: unseen}
    attached[TASKS_KEY] = policy.config.task_files
    attached[GROUNDER_KEY] = (policy.config.model or {}).get(GROUNDER, {})
    with replacing(path) as temporary:
        temporary.write_bytes(sealed(model, policy.meta, policy.robot, attached=attached))
        difference = largest_difference(ChunkPolicyFile(temporary), policy)
        require(
            difference <= TOLERANCE,
            f"The exported policy differs from the trained one by {difference:.2g}, so {path} was not written.",
        )


def largest_difference(file: ChunkPolicyFile, policy: TorchPolicy) -> float:
    examples = _examples(policy)
    return float(np.abs(file(*examples) - policy(*examples)).max())


def _examples(policy: TorchPolicy, count: int = 32) -> tuple[Any, ...]:
    chunking = policy.chunking
    random = np.random.default_rng(0)
    blocks = random.integers(64, 192, (count, len(chunking.cameras), 4, 4, 3), np.uint8)
    images = blocks.repeat(chunking.image_size // 4, 2).repeat(chunking.image_size // 4, 3)
    angles = (chunking.start_pose + random.uniform(-0.3, 0.3, (count, len(policy.joints)))).astype(np.float32)
    noise = random.standard_normal((count, chunking.length, len(policy.joints)), np.float32)
    said = [EXAMPLE if chunking.encoder == ORDERS else f"move thing {index}" for index in range(count)]
    return images, angles, said, noise
