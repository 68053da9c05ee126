"""One Gymnasium environment, in the terms of a policy that sees, reads and answers with a chunk."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from .wire import UnsuitableError

_USUAL_RATE = 10
_USUAL_LIMIT = 1000
_OWN_STATE = "agent_pos"  # LeRobot's name for what the robot knows of itself


class World:
    """`settings` are the fields of a `GymTask`."""

    def __init__(self, name: str, settings: dict[str, Any], image_size: int) -> None:
        self._name = name
        self._settings = settings
        self._image_size = image_size
        self.env = _make(name, settings["options"])
        pictured = any(_is_image(space) for _, space, _ in _leaves(self.env.observation_space, None))
        if not (pictured or self._hook("camera_images") or self.env.render_mode == "rgb_array"):
            if "rgb_array" not in self.env.metadata.get("render_modes", ()):
                raise UnsuitableError("It has no image among its observations, and cannot render rgb_array.")
            self.env.close()
            self.env = _make(name, {**settings["options"], "render_mode": "rgb_array"})
        if not isinstance(self.env.action_space, (spaces.Box, spaces.Discrete)):
            raise UnsuitableError(
                f"Its actions are {self.env.action_space}. Wrap them as a Box or a Discrete."
            )
        self._progress = self._hook("progress")
        spec = self.env.spec
        self._limit = settings["max_steps"] or (spec and spec.max_episode_steps) or _USUAL_LIMIT
        self._enough = settings["success_return"]
        if math.isinf(self._enough) and spec and spec.reward_threshold is not None:
            self._enough = spec.reward_threshold

    def _hook(self, name: str) -> Any:
        try:
            return self.env.get_wrapper_attr(name)
        except AttributeError:
            return None

    def describe(self) -> dict[str, Any]:
        seen = self.reset(0)
        period = self._hook("dt")
        rate = self.env.metadata.get("render_fps") or (1 / period if period else _USUAL_RATE)
        return {
            "cameras": list(self.look()),
            "state_size": len(seen["state"]),
            "action_size": int(spaces.flatdim(self.env.action_space)),
            "privileged_size": len(seen["privileged"]),
            "rate": max(1, round(float(rate))),
            "has_expert": bool(self._hook("expert_action")),
            "labels": len(self.label()["labels"]) if self._hook("labels") and self._hook("landmarks") else 0,
        }

    def reset(self, seed: int) -> dict[str, Any]:
        self._observation = self.env.reset(seed=seed)[0]
        self._ticks = 0
        self._return = 0.0
        self._level: float | None = None
        return self._seen()

    def play(self, actions: Any) -> dict[str, Any]:
        """Until the episode ends, which a success also does."""
        reward = 0.0
        for action in actions:
            self._observation, own, terminated, truncated, info = self.env.step(self._action(action))
            self._ticks += 1
            self._return += float(own)
            truncated = truncated or self._ticks >= self._limit
            claim = info.get("success", info.get("is_success"))
            if claim is None and math.isfinite(self._enough):
                claim = (terminated or truncated) and self._return >= self._enough
            reward += self._reward(float(own), bool(claim))
            if claim or terminated or truncated:
                break
        ended = bool(claim or terminated)
        outcome = {"success": bool(claim), "judged": claim is not None, "ticks": self._ticks}
        outcome.update(terminated=ended, truncated=bool(truncated) and not ended)
        return {**self._seen(), **outcome, "reward": reward, "return": self._return}

    def _reward(self, own: float, success: bool) -> float:
        kind = self._settings["reward"]
        scale: float = self._settings["reward_scale"]
        level = float(self._progress()) if self._progress else own
        progress = 0.0 if self._level is None else level - self._level
        self._level = level
        return scale * own if kind == "own" else success + scale * progress * (kind == "progress")

    def _action(self, values: Any) -> Any:
        space = self.env.action_space
        if isinstance(space, spaces.Discrete):
            return int(space.start + values.argmax())
        assert isinstance(space, spaces.Box)
        return values.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)

    def _seen(self) -> dict[str, Any]:
        numbers = {}
        sentence = self._hook("instruction") or self._hook("task_description")
        for name, space, value in _leaves(self.env.observation_space, self._observation):
            if isinstance(value, str):
                sentence = value
            elif not _is_image(space):
                numbers[name] = np.asarray(spaces.flatten(space, value), np.float32)
        usual = [_OWN_STATE] if _OWN_STATE in numbers else list(numbers)
        chosen = self._settings["state"].replace(",", " ").split() or usual
        if not set(chosen) <= set(numbers):
            raise UnsuitableError(f"--task.state must name some of: {', '.join(numbers)}.")
        state = _joined([numbers[name] for name in chosen])[: self._settings["state_size"] or None]
        if not isinstance(sentence, str):
            sentence = " ".join(re.split(r"[\W_]+", re.sub(r".*[:/]|-v\d+$", "", self._name)))
        return {
            "state": state,
            "privileged": _joined(list(numbers.values())),
            "instruction": self._settings["instruction"] or sentence,
        }

    def look(self) -> dict[str, Any]:
        """By camera."""
        if draw := self._hook("camera_images"):
            images = draw(self._image_size)
        else:
            leaves = _leaves(self.env.observation_space, self._observation)
            images = {name: value for name, space, value in leaves if _is_image(space)}
        images = images or {"image": self.env.render()}
        return {re.sub(r"^pixels\.", "", name): np.asarray(image, np.uint8) for name, image in images.items()}

    def expert(self) -> Any:
        space = self.env.action_space
        action = self._hook("expert_action")()
        if isinstance(space, spaces.Box):
            action = np.clip(action, space.low, space.high)
        return np.asarray(spaces.flatten(space, action), np.float32)

    def label(self) -> dict[str, Any]:
        return {name: np.asarray(self._hook(name)(), np.float32) for name in ("labels", "landmarks")}


def _make(name: str, options: dict[str, Any]) -> Any:
    suite, _, task = name.partition("/")
    if suite == "metaworld":
        from .metaworld_tasks import MetaWorld

        return MetaWorld(task, **options)
    try:
        return gymnasium.make(name, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv as error:
        raise UnsuitableError(f"{error} If a package registers it, write gym:MODULE:ID.") from error


def _leaves(space: Any, value: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    if not isinstance(space, spaces.Dict):
        yield name or ("image" if _is_image(space) else "observation"), space, value
        return
    for key, inner in space.spaces.items():
        yield from _leaves(inner, None if value is None else value[key], f"{name}.{key}".lstrip("."))


def _is_image(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)


def _joined(parts: list[Any]) -> Any:
    """A network needs at least one input."""
    return np.concatenate(parts) if parts else np.zeros(1, np.float32)
