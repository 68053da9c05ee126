"""What the commands share: reading flags, and keeping JSON output clean."""

import contextlib
import json
import sys
from collections.abc import Callable
from typing import TypeVar

import tyro

from twinstep.errors import require

T = TypeVar("T")


def parse(flags: type[T], command: str, arguments: list[str]) -> T:
    options = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return tyro.cli(flags, prog=f"twinstep {command}", args=arguments, config=options)


def split_settings(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Take out the `--task.NAME VALUE` and `--learner.NAME VALUE` flags, which depend on the task."""
    rest, settings, queue = [], {}, list(arguments)
    while queue:
        word = queue.pop(0)
        if not word.startswith(("--task.", "--learner.")):
            rest.append(word)
            continue
        name, equals, value = word[2:].partition("=")
        if not equals:
            require(queue and not queue[0].startswith("--"), f"{word} needs a value.")
            value = queue.pop(0)
        while queue and _is_number(queue[0]):
            value += f",{queue.pop(0)}"
        settings[name] = value
    return rest, settings


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def answer(as_json: bool, work: Callable[[], T], describe: Callable[[T], str]) -> T:
    """Print the result of `work`, for programs or for people. Libraries' chatter goes to stderr."""
    with contextlib.redirect_stdout(sys.stderr):
        result = work()
    print(json.dumps(result, allow_nan=False) if as_json else describe(result))
    return result
