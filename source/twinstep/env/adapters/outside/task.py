"""The settings of a `gym:ID` task, and what its environment says of itself."""

import math
import re
from dataclasses import dataclass
from typing import Any

from twinstep.errors import require, require_positive, unknown

PREFIX = "gym:"
REWARDS = ("own", "progress", "success")
_NAME = re.compile(r"gym:([A-Za-z_][\w.]*:)?([\w.-]+/)?\w[\w.-]*")
# These come back from a run's config.json, so none may be a path or something to import.
_OPTION = re.compile(r"[A-Za-z]\w*=([A-Za-z]\w*|-?\d+(\.\d+)?)")


def is_gym(name: object) -> bool:
    return isinstance(name, str) and name.startswith(PREFIX)


def names_module(name: str) -> bool:
    """Whether Gymnasium would import a module for it, as it does for gym:MODULE:ID."""
    return is_gym(name) and name.count(":") > 1


@dataclass(frozen=True)
class GymTask:
    options: str = ""
    """Keywords for the environment, such as "obs_type=pixels_agent_pos gravity=9.8"."""
    instruction: str = ""
    """In place of the environment's own sentence."""
    state: str = ""
    """The entries of a Dict observation that the policy is given, with commas between."""
    state_size: int = 0
    """Give it only the first so many numbers. 0 is all."""
    max_steps: int = 0
    """Of an episode, if that is to be shorter than the environment's own limit."""
    reward: str = "own"
    """For PPO. `success` pays 1 for it, and `progress` adds the rise in `progress()`, or else in the reward."""
    reward_scale: float = 1.0
    """A factor on the environment's own."""
    success_return: float = math.inf
    """The return that counts as a success where the environment reports none. By default its `reward_threshold`."""

    def __post_init__(self) -> None:
        require_positive(self, "reward_scale")
        require(min(self.state_size, self.max_steps) >= 0, "state_size and max_steps cannot be negative.")
        if self.reward not in REWARDS:
            raise unknown("reward", self.reward, REWARDS)
        for word in self.options.split():
            remedy = "Write NAME=VALUE, with a number or a plain word."
            require(_OPTION.fullmatch(word), f"Cannot use the option {word!r:.60}. {remedy}")

    def keywords(self) -> dict[str, Any]:
        return {name: _value(text) for name, text in (word.split("=") for word in self.options.split())}


# Meta-World pays up to 10 at every step, which would make a policy put off the success that ends its episode.
_SUITES = {"gym:metaworld": GymTask(max_steps=150, reward="progress", reward_scale=0.1)}


def load_gym_task(name: str) -> GymTask:
    require(_NAME.fullmatch(name), f"Cannot read {name!r:.200}. Write gym:ID or gym:MODULE:ID.")
    return _SUITES.get(name.partition("/")[0], GymTask())


def _value(text: str) -> object:
    if text[0].isalpha():
        return {"true": True, "false": False}.get(text.lower(), text)
    return float(text) if "." in text else int(text)


@dataclass(frozen=True)
class Interface:
    """What stands in for a robot, in a policy for such tasks."""

    state_size: int
    action_size: int
    format: int = 1

    def __post_init__(self) -> None:
        require(self.format == 1, "This policy is from a later twinstep. Upgrade.")
        sizes = (self.state_size, self.action_size)
        require(all(1 <= size <= 4096 for size in sizes), "A state or an action may have 1 to 4,096 numbers.")

    def __str__(self) -> str:
        return f"a state of {self.state_size} and an action of {self.action_size} numbers"


@dataclass(frozen=True)
class Description:
    cameras: tuple[str, ...]
    state_size: int
    action_size: int
    privileged_size: int
    rate: int
    """Steps a second."""
    has_expert: bool
    labels: int

    @property
    def interface(self) -> Interface:
        return Interface(self.state_size, self.action_size)
