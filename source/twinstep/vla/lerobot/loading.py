"""Between a checkpoint and LeRobot's own objects. Unlike LeRobot's loaders, this forgives nothing."""

import contextlib
import io
import json
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from twinstep.errors import TwinstepError, require
from twinstep.files import WriteError
from twinstep.vla.dataset.layout import ACTION, STATE
from twinstep.vla.lerobot.checkpoint import OWN_NOTES, Checkpoint


@dataclass(frozen=True)
class Wiring:
    """How a run uses its checkpoint: `model.lerobot` in its config.json."""

    keys: tuple[str, ...]
    """LeRobot's name for each of the policy's cameras."""
    shapes: tuple[tuple[int, int], ...]
    """The rows and columns of the frames that each had in training."""
    statistics: dict[str, dict[str, tuple[float, ...]]] | None = None
    """Of a data set that it imitated here. Its features then take the place of the checkpoint's."""
    format: int = 1

    def __post_init__(self) -> None:
        require(self.format == 1, "This policy is from a later twinstep. Upgrade.")


class Loaded(NamedTuple):
    policy: Any
    preprocessor: Any
    postprocessor: Any


def load(checkpoint: Checkpoint, wiring: Wiring) -> Loaded:
    """In float32, on the CPU. In bfloat16 most steps of RL would be rounded away, and no ratio would be 1."""
    try:
        with _quiet():
            loaded = _build(checkpoint, wiring)
            _load_weights(checkpoint, loaded.policy)
    except TwinstepError:
        raise
    except Exception as error:  # those of LeRobot, transformers and the hub share no narrower base class
        reason = " ".join(str(error).split())
        raise TwinstepError(
            f"Cannot load {checkpoint.source} ({type(error).__name__}: {reason:.300}). "
            "Copy it again, and check that LeRobot 0.7 loads it."
        ) from error
    _require_statistics(checkpoint, loaded)
    return loaded


def _build(checkpoint: Checkpoint, wiring: Wiring) -> Loaded:
    from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    kind = get_policy_class(checkpoint.config["type"])
    config = PreTrainedConfig.from_pretrained(checkpoint.source)
    # The checkpoint holds the backbone too, so that need not be fetched.
    plain = {"device": "cpu", "dtype": torch.float32, "compile_model": False, "load_vlm_weights": False}
    for name, value in plain.items():
        if hasattr(config, name):
            setattr(config, name, value)
    before: dict[str, Any] = {"device_processor": {"device": "cpu"}}
    after: dict[str, Any] = {}
    if wiring.statistics:
        stats = {
            key: {x: torch.tensor(y) for x, y in each.items()} for key, each in wiring.statistics.items()
        }
        images = zip(wiring.keys, wiring.shapes, strict=True)
        config.input_features = {key: PolicyFeature(FeatureType.VISUAL, (3, *shape)) for key, shape in images}
        config.input_features[STATE] = PolicyFeature(FeatureType.STATE, (len(stats[STATE]["mean"]),))
        config.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (len(stats[ACTION]["mean"]),))}
        features = config.input_features | config.output_features
        before["normalizer_processor"] = {"stats": stats, "features": features}
        before["rename_observations_processor"] = {"rename_map": {}}
        after["unnormalizer_processor"] = {"stats": stats, "features": config.output_features}
    with _no_remote_code():
        processors = make_pre_post_processors(
            config, checkpoint.source, preprocessor_overrides=before, postprocessor_overrides=after
        )
        return Loaded(kind(config).float().eval().requires_grad_(False), *processors)


def _load_weights(checkpoint: Checkpoint, policy: Any) -> None:
    from safetensors.torch import load_file

    own = policy.state_dict()
    filled = set()
    strangers = []
    for file in policy._resolve_weight_files(checkpoint.source):
        weights = checkpoint.family.current_names(policy, load_file(file))
        strangers += policy.load_state_dict(weights, strict=False).unexpected_keys
        filled |= {own[name].data_ptr() for name in weights if name in own}  # tied weights are stored once
    faults = {
        "missing": [name for name, value in own.items() if value.data_ptr() not in filled],
        "not the model's": strangers,
        "not finite": [name for name, value in own.items() if not value.sum().isfinite()],
    }
    for fault, names in faults.items():
        if names:
            raise TwinstepError(
                f"In {checkpoint.source}, {len(names)} weights are {fault}, such as {names[0]:.120}. "
                "Copy it again, or save it with LeRobot 0.7."
            )


def _require_statistics(checkpoint: Checkpoint, loaded: Loaded) -> None:
    """Without them, LeRobot passes values through with no word."""
    modes = loaded.policy.config.normalization_mapping
    for key, kind, steps in ((STATE, "STATE", loaded.preprocessor), (ACTION, "ACTION", loaded.postprocessor)):
        known = any(key in (getattr(step, "stats", None) or {}) for step in steps.steps)
        require(
            known or modes.get(kind, "IDENTITY") == "IDENTITY",
            f"{checkpoint.source} has no statistics of {key}, as is usual for a base model. "
            "Give it to `twinstep vla sft DATA --start` first.",
        )


def save(loaded: Loaded, notes: dict[str, Any], folder: Path) -> None:
    """It takes the place only of an empty folder, or of one that was saved here before."""
    ours = folder.is_dir() and ((folder / OWN_NOTES).is_file() or not any(folder.iterdir()))
    require(ours or not folder.exists(), f"{folder} already exists. Choose another --out.")
    folder = folder.absolute()
    temporary = folder.with_name(f".unfinished-{folder.name}")
    try:
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.mkdir(parents=True)
        with _quiet():
            for part in loaded:
                part.save_pretrained(temporary)
        (temporary / OWN_NOTES).write_text(json.dumps(notes, indent=1))
        folder.mkdir(exist_ok=True)
        for part in temporary.iterdir():
            shutil.rmtree(folder / part.name, ignore_errors=True)
            part.replace(folder / part.name)
    except Exception as error:  # safetensors reports a full disk with an error of its own
        raise WriteError(folder, error if isinstance(error, OSError) else OSError(str(error))) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def _no_remote_code() -> Iterator[None]:
    """transformers would ask whether to run the code that a backbone or a tokenizer names. This refuses it."""
    from transformers import dynamic_module_utils

    patience = dynamic_module_utils.TIME_OUT_REMOTE_CODE
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    try:
        yield
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = patience
