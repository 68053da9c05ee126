"""Every number in a task or learner has a dotted name, by which a flag can change it.

Names follow the structure: fields of dataclasses, keys of dictionaries, and keyword options of
term functions, as in `rewards.foot_swing.height`.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from twinstep.errors import TwinstepError, require, unknown

T = TypeVar("T")
Value = bool | int | float | str | tuple[float, ...]
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_FIXED = ("robot", "kind", "motions", "exam", "tuning", "vision", "catalogue")


def flatten(node: object, prefix: str = "") -> dict[str, Value]:
    found: dict[str, Value] = {}
    for name, child in _children(node).items():
        # A reward's options read better beside its weight than under `function`.
        path = prefix if name == "function" else f"{prefix}{name}."
        found |= {path[:-1]: child} if _is_value(child) else flatten(child, path)
    return found


def override(node: T, changes: Mapping[str, object], prefix: str = "") -> T:
    """A copy with the changes, which may be values or the text of flags."""
    current = flatten(node, prefix)
    spelled = {_plain(name): name for name in current}
    values = {}
    for given, value in changes.items():
        if _plain(given) not in spelled:
            raise unknown("setting", given, current)
        name = spelled[_plain(given)]
        values[name] = _parse(name, value, current[name])
    rebuilt: T = _rebuild(node, values, prefix)
    return rebuilt


def _plain(name: str) -> str:
    return name.replace("-", "_")


def _is_value(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(isinstance(item, int | float) for item in value)
    return isinstance(value, bool | int | float | str)


def _children(node: object) -> dict[str, Any]:
    if dataclasses.is_dataclass(node):
        fields = [field.name for field in dataclasses.fields(node) if field.init and field.name not in _FIXED]
        return {name: getattr(node, name) for name in fields}
    if isinstance(node, dict):
        return node
    if inspect.isfunction(node) or isinstance(node, functools.partial):
        parameters = inspect.signature(node).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}
    return {}


def _rebuild(node: Any, values: dict[str, Value], prefix: str) -> Any:
    changed = {}
    for name, child in _children(node).items():
        path = prefix if name == "function" else f"{prefix}{name}."
        new = values.get(path[:-1], child) if _is_value(child) else _rebuild(child, values, path)
        if new is not child:
            changed[name] = new
    if not changed:
        return node
    if isinstance(node, dict):
        return node | changed
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return functools.partial(node, **changed)
    try:
        return dataclasses.replace(node, **changed)
    except TwinstepError as error:
        raise TwinstepError(f"{prefix[:-1]}: {error}") from error


def _parse(name: str, given: object, like: Value) -> Value:
    if isinstance(like, tuple):
        words = (
            given if isinstance(given, list | tuple) else str(given).strip("[]()").replace(",", " ").split()
        )
        items = tuple(_parse_number(name, word, like[0]) for word in words)
        require(items, f"{name} takes one number or more.")
        if isinstance(like[0], float) and len(like) == 2:
            require(len(items) == 2 and items[0] <= items[1], f"{name} takes two numbers, the lower first.")
        return items
    if isinstance(like, bool):
        require(str(given).lower() in _BOOLEANS, f"{name} takes true or false, not {given!r:.60}.")
        return _BOOLEANS[str(given).lower()]
    return str(given) if isinstance(like, str) else _parse_number(name, given, like)


def _parse_number(name: str, given: object, like: float) -> float:
    try:
        number = float(str(given))
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f"{name} takes a number, not {given!r:.60}.")
    if isinstance(like, float):
        return number
    require(number.is_integer(), f"{name} takes a whole number, not {given!r:.60}.")
    return int(number)
