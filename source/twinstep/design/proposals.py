"""Varied tasks for a set of objects.

A seed draws the kind of each step and a few candidates, and the model picks the one that makes most sense.
The instruction is made of the steps, so it cannot disagree with the goals.
"""

import random
from collections import Counter
from collections.abc import Sequence

from twinstep.design.model import Conversation, LanguageModel, one_of, prompt, table_of
from twinstep.design.orders import Order, task_of
from twinstep.design.sentences import Design
from twinstep.design.table import entries_of
from twinstep.errors import TwinstepError, require
from twinstep.taskfile.schema import MAX_OBJECTS, Condition, Predicate, TaskFile, Thing

MAX_TASKS = 100
_LENGTHS = (1, 2, 1, 3, 2)
_CANDIDATES = 4
_DRAWS_PER_TASK = 20
_PLACINGS: tuple[Predicate, ...] = ("in", "on", "near", "left_of", "right_of")
_STATES: tuple[Predicate, ...] = ("lifted", "toppled", "open", "closed")
_RULES = "Design a useful task for a robot arm, step by step. Choose the next step that makes most sense."
_FORM = "Objects: {}\nSo far: {}\nChoices: {}"
_EXAMPLES = [
    (
        _FORM.format(
            "pink cube, grey cube, tray",
            "put the pink cube in the tray",
            "put the grey cube next to the tray; put the grey cube in the tray",
        ),
        {"step": "put the grey cube in the tray"},
    )
]


def propose_tasks(
    objects: Sequence[Thing], model: LanguageModel, count: int, *, robot: str = "so101", seed: int = 0
) -> list[Design]:
    """Tasks that differ from each other. There are fewer than `count` if the objects allow no more."""
    require(1 <= count <= MAX_TASKS, f"Ask for 1 to {MAX_TASKS} tasks.")
    require(1 <= len(objects) <= MAX_OBJECTS, f"A task has 1 to {MAX_OBJECTS} objects.")
    proposer = _Proposer(objects, robot, random.Random(seed))
    require(proposer.steps, "These objects allow no task. Add a loose object or a drawer.")
    designs = []
    for draw in range(_DRAWS_PER_TASK * count):
        conversation = Conversation(model)
        if task := proposer.propose(conversation, _LENGTHS[draw % len(_LENGTHS)]):
            designs.append(Design(task, conversation.exchange()))
        if len(designs) == count:
            break
    return designs


class _Proposer:
    def __init__(self, objects: Sequence[Thing], robot: str, generator: random.Random) -> None:
        self._names = [thing.name for thing in objects]
        self._entries = entries_of(objects)
        self._robot = robot
        self._random = generator
        self._uses: Counter[tuple[str, str]] = Counter()
        self._seen: set[tuple[frozenset[Condition], ...]] = set()
        steps = [Order("make", state, name) for name in self._names for state in _STATES]
        steps += [
            Order(verb, predicate, name, target)
            for name in self._names
            for target in self._names
            for verb in ("put", "push")
            for predicate in _PLACINGS
            if verb == "put" or predicate in ("on", "near")
        ]
        self.steps = [step for step in steps if self._task([step])]

    def propose(self, conversation: Conversation, length: int) -> TaskFile | None:
        orders: list[Order] = []
        while len(orders) < length and (candidates := self._candidates(orders, len(orders) + 1 == length)):
            by_text = {str(order): order for order in candidates}
            chosen = str(candidates[0])
            if len(candidates) > 1:
                question = _FORM.format(
                    ", ".join(self._names), _said(orders) or "nothing", "; ".join(by_text)
                )
                schema = table_of(step=one_of(by_text))
                chosen = conversation.ask(prompt(_RULES, _EXAMPLES, question), schema)["step"]
            orders.append(by_text[chosen])
        task = self._task(orders) if orders else None
        if task is None or _essence(task) in self._seen:
            return None
        self._seen.add(_essence(task))
        self._uses.update(map(_kind, orders))
        return task

    def _candidates(self, orders: list[Order], last: bool) -> list[Order]:
        """A first step is of the kind least used so far. A later one shares an object with those before."""
        used = {name for order in orders for name in (order.object, order.target) if name}
        shut = {order.object for order in orders if order.predicate == "closed"}
        steps = [
            step
            for step in self._random.sample(self.steps, len(self.steps))
            if (not orders or used & {step.object, step.target})
            and (step.object not in used or (step.predicate == "closed" and _fills(orders, step.object)))
            and step.target not in shut
            and (last or step.predicate not in ("lifted", "closed"))
            and not (orders and step.predicate == "open")
        ]
        if not orders:
            steps.sort(key=lambda step: self._uses[_kind(step)])
        candidates: list[Order] = []
        for step in steps:
            if not orders and candidates and _kind(step) != _kind(candidates[0]):
                continue
            task = self._task([*orders, step])
            if task and not (last and _essence(task) in self._seen):
                candidates.append(step)
            if len(candidates) == _CANDIDATES:
                break
        return candidates

    def _task(self, orders: list[Order]) -> TaskFile | None:
        sentence = _said(orders)
        try:
            return task_of(orders, self._entries, f"{sentence[0].upper()}{sentence[1:]}.", self._robot)
        except TwinstepError:
            return None


def _said(orders: list[Order]) -> str:
    return ", then ".join(map(str, orders))


def _kind(order: Order) -> tuple[str, str]:
    return (order.verb, "" if order.verb == "push" else order.predicate.replace("left", "right"))


def _fills(orders: list[Order], drawer: str) -> bool:
    return any((order.predicate, order.target) == ("in", drawer) for order in orders)


def _essence(task: TaskFile) -> tuple[frozenset[Condition], ...]:
    return frozenset(task.goals), frozenset(task.never)
