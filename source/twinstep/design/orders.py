"""The plain steps in which a model answers, and the task that they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from twinstep.taskfile.files import FORMAT, task_from_record
from twinstep.taskfile.schema import Predicate, TaskFile

Verb = Literal["put", "push", "take", "make", "never"]
_RELATIONS = {"near": "next to", "left_of": "to the left of", "right_of": "to the right of"}
_ACTIONS = {"lifted": "lift", "toppled": "knock over", "open": "open", "closed": "close", "touched": "touch"}


@dataclass(frozen=True)
class Order:
    verb: Verb
    """`take` says where an object starts, and `make` is a goal without a target."""
    predicate: Predicate
    object: str
    target: str | None = None

    def __str__(self) -> str:
        if self.predicate == "moved":
            return f"leave the {self.object} alone"
        if self.verb == "take":
            return f"take the {self.object} {'out of' if self.predicate == 'in' else 'off'} the {self.target}"
        text = f"{_ACTIONS.get(self.predicate, 'push' if self.verb == 'push' else 'put')} the {self.object}"
        if self.target:
            text += f" {_RELATIONS.get(self.predicate, self.predicate)} the {self.target}"
        return f"do not {text}" if self.verb == "never" else text

    @property
    def places(self) -> bool:
        return self.verb in ("put", "push")


def task_of(
    orders: Sequence[Order],
    objects: list[dict[str, Any]],
    instruction: str,
    robot: str,
    starts: Sequence[tuple[str, str]] = (),
) -> TaskFile:
    """`starts` are states of drawers, each a predicate and a name."""
    lists: dict[str, list[tuple[str | None, ...]]] = {"goals": [], "starts": [*starts], "never": []}
    for index, order in enumerate(orders):
        later = [
            x for x in orders[index + 1 :] if x.object == order.object and x.verb not in ("never", "take")
        ]
        placed = any(x.places and x.object == order.object for x in orders)
        condition = (order.predicate, order.object, order.target)
        if order.verb == "never":
            lists["never"].append(condition)
        elif order.verb == "take":
            lists["starts"].append(condition)
            if not placed:
                lists["goals"].append(("lifted", order.object, None))
        elif order.predicate in ("open", "closed") and later:
            lists["starts"].append(("closed" if order.predicate == "open" else "open", order.object))
        else:
            lists["goals"].append(condition)
        if order.verb == "push":
            lists["never"].append(("lifted", order.object, None))
    record = {"format": FORMAT, "robot": robot, "instruction": instruction, "objects": objects}
    for key, conditions in lists.items():
        record[key] = [
            dict(zip(("predicate", "object", "target"), x, strict=False)) for x in dict.fromkeys(conditions)
        ]
    return task_from_record(record)
