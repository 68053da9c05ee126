"""Every number in a task or learner has a dotted name, by which a flag can change it.

Names follow the structure: fields of dataclasses, keys of dictionaries, and keyword options of
term functions, as in `rewards.foot_swing.height`.
"""

import dataclasses
import functools
import inspect
import math
import typing
from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeVar

from twinstep.errors import TwinstepError, require, unknown
from twinstep.randomness import Range

T = TypeVar("T")
Value = bool | int | float | str | tuple[float, ...]
RENAMED = {
    "rate": "learning_rate",
    "final_rate": "final_learning_rate",
    "critic_rate": "critic_learning_rate",
    "widths": "hidden_dims",
    "actor_widths": "actor_hidden_dims",
    "critic_widths": "critic_hidden_dims",
}
"""Earlier endings of settings' names, which flags and stored runs may still use."""
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_FIXED = ("robot", "kind", "motions", "exam", "algo", "tuning", "vision", "catalogue", "definition")


def flatten(node: object, prefix: str = "") -> dict[str, Value]:
    return {name: value for name, value, _, _ in _leaves(node, prefix)}


def override(node: T, changes: Mapping[str, object], prefix: str = "") -> T:
    """A copy with the changes, which may be values or the text of flags."""
    leaves = {name: (value, owner, key) for name, value, owner, key in _leaves(node, prefix)}
    spelled = {_plain(name): name for name in leaves}
    values = {}
    for given, value in changes.items():
        plain = current_name(_plain(given), spelled)
        if plain not in spelled:
            raise unknown("setting", given, leaves)
        name = spelled[plain]
        current, owner, key = leaves[name]
        values[name] = _parse(name, value, current, _annotation(owner, key))
    rebuilt: T = _rebuild(node, values, prefix)
    return rebuilt


def restore(node: T, stored: Mapping[str, Any], prefix: str) -> T:
    """A copy with the values that `flatten` once gave, exactly. Those that have no home are left out."""
    current = flatten(node, prefix)
    values = {}
    for name, value in stored.items():
        if name in current:
            value = tuple(value) if isinstance(value, list) else value
            fits = _is_value(value) and _family(value) is _family(current[name])
            require(fits, f"The stored setting {name} is {value!r:.60}, unlike the task's {current[name]!r}.")
            values[name] = value
    rebuilt: T = _rebuild(node, values, prefix)
    return rebuilt


def within(changes: Mapping[str, T], prefix: str) -> dict[str, T]:
    return {name: value for name, value in changes.items() if name.startswith(prefix)}


def current_name(name: str, known: Container[str]) -> str:
    group, dot, ending = name.rpartition(".")
    return name if name in known else group + dot + RENAMED.get(ending, ending)


def _plain(name: str) -> str:
    return name.replace("-", "_")


def _is_value(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(isinstance(item, int | float) for item in value)
    return isinstance(value, bool | int | float | str)


def _family(value: object) -> type:
    return next((kind for kind in (str, tuple) if isinstance(value, kind)), float)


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


def _path(prefix: str, key: str) -> str:
    # A reward's options read better beside its weight than under `function`.
    return prefix if key == "function" else f"{prefix}{key}."


def _leaves(node: object, prefix: str) -> Iterator[tuple[str, Value, Any, Any]]:
    """Each setting's name and value, what holds it, and its key there."""
    for key, child in _children(node).items():
        if _is_value(child):
            yield _path(prefix, key)[:-1], child, node, key
        else:
            yield from _leaves(child, _path(prefix, key))


def _rebuild(node: Any, values: dict[str, Value], prefix: str) -> Any:
    changed = {}
    for key, child in _children(node).items():
        path = _path(prefix, key)
        new = values.get(path[:-1], child) if _is_value(child) else _rebuild(child, values, path)
        if new is not child:
            changed[key] = new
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


def _annotation(owner: Any, key: str) -> Any:
    """None where there is none, or where it names something that only a type checker imports."""
    if isinstance(owner, dict):
        return None
    annotated = type(owner) if dataclasses.is_dataclass(owner) else getattr(owner, "func", owner)
    try:
        return typing.get_type_hints(annotated, include_extras=True).get(key)
    except (NameError, TypeError):
        return None


def _parse(name: str, given: object, current: Value, annotation: Any) -> Value:
    if isinstance(current, bool):
        require(str(given).lower() in _BOOLEANS, f"{name} takes true or false, not {given!r:.60}.")
        return _BOOLEANS[str(given).lower()]
    if isinstance(current, str):
        return str(given)
    if not isinstance(current, tuple):
        return _parse_number(name, given, current, annotation)
    words = given if isinstance(given, list | tuple) else str(given).strip("[]()").replace(",", " ").split()
    require(words, f"{name} takes one number or more.")
    if Range in (annotation, *typing.get_args(annotation)):
        ends = tuple(_parse_number(name, word, max(current, key=abs), float) for word in words)
        require(len(ends) == 2 and ends[0] <= ends[1], f"{name} takes two numbers, the lower first.")
        return ends
    kinds = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else (None, ...)
    require(... in kinds or len(words) == len(kinds), f"{name} takes {len(kinds)} numbers.")
    return tuple(_parse_number(name, word, max(current, key=abs), kinds[0]) for word in words)


def _parse_number(name: str, given: object, current: float, annotation: Any) -> float:
    try:
        number = float(str(given))
    except ValueError:
        number = math.nan
    allowed = math.isfinite(number) or (math.isinf(number) and math.isinf(current))
    require(allowed, f"{name} takes a number, not {given!r:.60}.")
    if annotation in (int, int | None):
        require(number.is_integer(), f"{name} takes a whole number, not {given!r:.60}.")
    whole = annotation is not float and isinstance(current, int) and number.is_integer()
    return int(number) if whole else number
