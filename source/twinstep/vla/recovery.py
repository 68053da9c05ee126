"""A flow policy's network, recovered from its policy file so that it can be trained on."""

import json
from pathlib import Path
from typing import Any

import onnx
import torch

from twinstep.errors import TwinstepError, require
from twinstep.export.writer import SETTINGS_KEY, TASKS_KEY
from twinstep.records import read_record
from twinstep.robot.files import robot_to_record
from twinstep.run.config import RunConfig
from twinstep.run.folder import RunFolder
from twinstep.run.planning import Changes, new_config
from twinstep.run.policies import find_policy, foreign_format, policy_robot
from twinstep.vla import policies
from twinstep.vla.foreign import foreign_config
from twinstep.vla.model import LEROBOT, FlowPolicy, ModelSettings
from twinstep_deploy.arm.grounding import GROUNDER_KEY
from twinstep_deploy.arm.policy import ChunkPolicyFile


def load_start(source: str | Path) -> tuple[RunConfig, FlowPolicy]:
    """From a run folder, a policy file or a shipped policy."""
    if policies.is_live_run(source):
        return policies.load_run(Path(source))[:2]
    file = ChunkPolicyFile(find_policy(source))
    failure = f"The network cannot be recovered from {file.path}. Start from the run that it came from."
    try:
        config, network = _recover(file)
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise TwinstepError(failure) from error
    difference = policies.largest_difference(file, policies.TorchPolicy(config, network, 0))
    require(difference <= policies.TOLERANCE, failure)
    return config, network


def read_start(
    source: str | Path, task: str | None = None, changes: Changes | None = None
) -> tuple[RunConfig, dict[str, Any]]:
    """As `load_start`, or from LeRobot. It gives the weights, since LeRobot's network is too large to build twice."""
    if foreign_format(source):
        return foreign_config(str(source), task, changes or {}), {}
    folder = RunFolder(Path(source))
    if (
        folder.config_file.is_file()
        and policies.model_of(config := folder.read_config())[0].backbone == LEROBOT
    ):
        return config, folder.load_checkpoint()["learner"]["policy"]
    config, network = load_start(source)
    return config, network.state_dict()


def _recover(file: ChunkPolicyFile) -> tuple[RunConfig, FlowPolicy]:
    tensors = onnx.load(file.path, load_external_data=False).graph.initializer
    named = [tensor for tensor in tensors if tensor.name.startswith("network.") and not tensor.external_data]
    weights = {x.name.removeprefix("network."): torch.tensor(onnx.numpy_helper.to_array(x)) for x in named}
    unseen = json.loads(file.attachments.get(policies.MODEL_KEY, "{}"))
    layers = [
        len(x) for name, x in weights.items() if name.startswith("expert.0.") and name.endswith("weight")
    ]
    by_shapes = {
        "encoder": file.chunking.encoder,
        "image_size": file.chunking.image_size,
        "features": len(weights["backbone.head.1.weight"]),
        "hidden_dims": layers,
    }
    grounder = {policies.GROUNDER: json.loads(file.attachments[GROUNDER_KEY])} if file.grounder else {}
    config = new_config(
        task=file.meta["task"],
        algo="vla-sft",
        num_envs=1,
        seed=0,
        steps=1,
        minutes=None,
        settings=json.loads(file.attachments.get(SETTINGS_KEY, "{}")),
        task_files=json.loads(file.attachments.get(TASKS_KEY, "{}")),
        robot=robot_to_record(policy_robot(file)),
        control_dt=file.control_dt,
        model=grounder
        | policies.model_record(
            read_record(ModelSettings, by_shapes | unseen.get("settings", {})), file.chunking
        ),
    )
    network = policies.new_network(config)
    if "pace" in unseen:
        weights["codec.pace"] = torch.tensor(unseen["pace"])
    network.load_state_dict(weights, strict=False)  # the caller compares the two's answers
    return config, network
