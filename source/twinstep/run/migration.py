"""Brings a stored run of an earlier format up to the current one, in memory."""

from typing import Any

from twinstep.errors import require
from twinstep.settings import current_name, flatten

FORMAT = 3
# What earlier formats had no setting for, at the values that give their behaviour.
_FASTSAC_IN_1 = {"learner.critics": 2, "learner.horizon": 1}
_GRPO_IN_1 = {"learner.grade_between": [0.0, 0.0]}
_TASK_ENDINGS = {
    ".actions.smoothing": 0.0,
    ".actions.centre_smoothing": 0.0,
    ".physics.collisions": "feet",
    ".settle_seconds": 0.0,
    ".rewards.forward_speed.weight": 0.0,
    ".rewards.standing_steps.weight": 0.0,
    ".rewards.saturation.weight": 0.0,
    ".rewards.overspeed.weight": 0.0,
}


def require_readable(stored: object) -> None:
    version = stored.get("format") if isinstance(stored, dict) else None
    require(version is not None, "twinstep did not write it.")
    known = version in range(1, FORMAT + 1)
    require(
        known, f"It has format {version!r:.60}, and this twinstep reads up to {FORMAT}. Upgrade twinstep."
    )


def current_config(stored: dict[str, Any]) -> dict[str, Any]:
    settings = stored.get("settings")
    if stored.get("kind") == "vla":
        return _from_vla(stored)
    if stored["format"] > 1 or not isinstance(settings, dict):
        return stored | {"format": FORMAT}
    added: dict[str, Any] = dict(_FASTSAC_IN_1) if stored.get("algo") == "fastsac" else {}
    if stored.get("algo") == "ppo" and "learner.target_kl" in settings:
        added["learner.final_kl"] = settings["learner.target_kl"]
    return stored | {"format": FORMAT, "settings": added | settings}


def _from_vla(stored: dict[str, Any]) -> dict[str, Any]:
    """These had a config.json of their own."""
    require(stored["format"] == 1, f"It is a vla run of format {stored['format']}, not 1. Upgrade twinstep.")
    fields = {name: value for name, value in stored.items() if name != "kind"}
    stage = fields.pop("stage")
    twin = fields.pop("surroundings", {})
    model = {current_name(name, ()): value for name, value in fields["model"].items()}
    fields["model"] = {"settings": model, "chunking": fields.pop("chunking")}
    fields["algo"] = "vla-" + (fields.get("algo", "ppo") if stage == "rl" else stage)
    if fields["algo"] == "vla-grpo":
        fields["settings"] = _GRPO_IN_1 | fields["settings"]
    return fields | {"format": FORMAT, "twin": twin.get("fit"), "scene": twin.get("scene")}


def earlier_values(task: object, prefix: str) -> dict[str, Any]:
    """For a run from before fingerprints, which may lack some of its task's settings."""
    names = flatten(task, prefix)
    return {name: old for name in names for ending, old in _TASK_ENDINGS.items() if name.endswith(ending)}


def current_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    if state["format"] > 1:
        return state
    learner = state["learner"]
    worlds = len(state["env"]["observation"])
    return state | {"learner": learner | {"ticks": learner["steps"] // worlds}, "other_envs": []}
