"""The steps that a sentence's words allow, and those that they call for.

The model chooses among the first. Its answer is accepted only if it covers the second.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from twinstep.design.clauses import Action, Clauses, Relation
from twinstep.design.model import Refusal
from twinstep.design.orders import Order, Verb
from twinstep.taskfile.schema import Predicate, Thing

_Test = Callable[[Order], bool]
_BESIDE: dict[str, Predicate] = {"near": "near", "left_of": "left_of", "right_of": "right_of"}
_STATES: dict[str, Predicate] = {
    "lift": "lifted",
    "take": "lifted",
    "topple": "toppled",
    "open": "open",
    "close": "closed",
}
_FORBIDDEN: dict[str, Predicate] = {**_STATES, "touch": "touched"}
_LEVELS = ("top", "bottom", "middle", "upwards", "downwards")


@dataclass(frozen=True)
class Need:
    """Words of the sentence, and the steps of which any one accounts for them."""

    place: int
    words: str
    orders: tuple[Order, ...]


class Choices:
    def __init__(self, clauses: Clauses, things: Sequence[Thing]) -> None:
        self._clauses = clauses
        self._things = {thing.name: thing for thing in things}
        self._named = list(dict.fromkeys(name for _, x in clauses.mentions for name in x.names))
        self._named = [name for name in self._named if name not in clauses.excepted]
        self._loose = [name for name in self._named if self._things[name].loose]
        self._drawers = [name for name in self._named if self._things[name].shape == "drawer"]
        self._tests: list[tuple[int, str, _Test]] = []
        self._orders: list[Order] = []
        self._limits: list[_Test] = []
        self._carried_at: dict[Order, int] = {}
        for relation in clauses.relations:
            self._add_relation(relation)
        for action in clauses.actions:
            (self._add_ban if action.negated else self._add_action)(action)
        for place, mention in clauses.mentions:
            for name in (name for name in mention.names if name in self._named):
                self._need(place, f"the {name}", _involving(name))
        self._orders += [
            Order("never", "moved", name) for name in clauses.excepted if self._things[name].loose
        ]
        ways = dict.fromkeys(way for order in self._orders for way in self._ways(order))
        self.orders = [x for x in ways if not x.places or all(limit(x) for limit in self._limits)]
        self._prune()
        self.needs = [
            Need(place, words, tuple(filter(test, self.orders))) for place, words, test in self._tests
        ]
        for need in self.needs:
            if not need.orders:
                raise Refusal(
                    f'No step that the arm can take with these objects accounts for "{need.words}".'
                )
        if not self.orders:
            raise Refusal("The sentence asks for nothing that the arm can do with an object.")

    def _prune(self) -> None:
        """Withdraws what cannot go with a step that is called for, unless that is called for too."""
        while True:
            covering = [list(filter(test, self.orders)) for _, _, test in self._tests]
            certain = [orders[0] for orders in covering if len(orders) == 1]
            rivals = [x for x in self.orders if x not in certain and self.clashes(x, certain)]
            if not rivals:
                return
            self.orders.remove(rivals[0])

    def clashes(self, order: Order, others: Iterable[Order]) -> bool:
        """Whether it would put one object in two places, two objects on one, or close a circle."""
        placings = [x for x in others if x.places and x != order and order.places]
        stacks = order.predicate == "on" and order.target in self._loose
        if any(
            x.object == order.object or (stacks and (x.predicate, x.target) == ("on", order.target))
            for x in placings
        ):
            return True
        targets = {x.object: x.target for x in placings}
        name = order.target
        while name in targets:
            name = targets.pop(name)
        return name == order.object

    def _need(self, place: int, words: str, test: _Test) -> None:
        self._tests.append((place, words, test))

    def _offer(self, place: int, words: str, orders: Iterable[Order]) -> None:
        """The words allow these steps, and call for one of them."""
        offered = list(orders)
        self._orders += offered
        self._need(place, words, lambda order: _as_put(order) in offered)

    def _ways(self, order: Order) -> list[Order]:
        """An object that the sentence pushes is only pushed."""
        pushes = [x for x in self._clauses.actions if x.kind == "push" and not x.negated]
        pushed = Order("push", order.predicate, order.object, order.target)
        if order.verb != "put":
            return [order]
        if any(order.object in action.objects for action in pushes):
            return [pushed]
        return [order, pushed] if any(not action.objects for action in pushes) else [order]

    def _resting(self, verb: Verb, objects: Iterable[str], targets: Iterable[str]) -> list[Order]:
        return [
            Order(verb, "in" if self._things[target].shape in ("tray", "drawer") else "on", name, target)
            for target in targets
            for name in objects
            if name != target and self._things[name].loose
        ]

    def _placings(self, relation: Relation, objects: Sequence[str], targets: Sequence[str]) -> list[Order]:
        kind = relation.kind
        verb: Verb = "never" if relation.negated else "take" if kind == "from" else "put"
        if kind == "under":
            return [
                x
                for x in self._resting(verb, targets, objects)
                if self._things[str(x.target)].shape != "drawer"
            ]
        shapes = {"in": ("tray", "drawer"), "on": ("cube", "box", "cylinder", "ball", "mesh", "tray", "mat")}
        beside = [x for x in targets if kind in _BESIDE or (kind == "to" and self._things[x].loose)]
        holders = [
            x
            for x in targets
            if x not in beside and self._things[x].shape in shapes.get(kind, self._things[x].shape)
        ]
        return self._resting(verb, objects, holders) + [
            Order(verb, _BESIDE.get(kind, "near"), name, target)
            for target in beside
            for name in objects
            if name != target and name in self._loose
        ]

    def _add_relation(self, relation: Relation) -> None:
        place = relation.place
        subjects = [name for name in relation.subjects if name in self._named]
        if relation.kind in _LEVELS:
            self._add_level(relation, subjects)
            return
        # A pronoun stands for something earlier.
        earlier = [
            name for at, x in self._clauses.mentions if at < place for name in x.names if name in self._named
        ]
        targets = relation.targets or earlier or self._named
        if (
            relation.kind == "from"
            and not relation.targets
            and not self._placings(relation, self._loose, targets)
        ):
            return  # "lift it off", of the table
        if not relation.targets and relation.text.endswith(("other", "side by side", "together")):
            subjects = []
        stacks = any(x.kind == "stack" and x.place < place for x in self._clauses.actions)
        if not relation.targets and relation.kind == "on" and (stacks or "top" in relation.text):
            targets = [name for name in targets if name in self._loose and name not in subjects] or targets
        everyone = [name for name in self._named if name in relation.reach]
        self._orders += self._placings(relation, everyone, targets)
        if not relation.negated:
            self._carried_at |= dict.fromkeys(self._placings(relation, everyone, targets), place)
        if not subjects:
            self._offer(place, relation.text, self._placings(relation, everyone, targets))
        for name in subjects:
            own = self._placings(relation, [name], targets)
            if name in relation.targets and len(subjects) > 1:
                continue
            self._offer(place, f"the {name} {relation.text}", own)
            if relation.kind not in ("from", "under") and not relation.negated:
                self._limit(name, own)

    def _limit(self, name: str, own: list[Order]) -> None:
        """An object goes only where the sentence sends it."""
        self._limits.append(lambda order: order.object != name or _as_put(order) in own)

    def _add_level(self, relation: Relation, subjects: list[str]) -> None:
        place = relation.place
        kind = relation.kind
        stackings = self._resting("put", self._loose, self._loose)
        if kind in ("upwards", "downwards"):
            self._orders += stackings
            listed = [x.names[0] for _, x in self._clauses.mentions if len(x.names) == 1] or self._loose
            for lower, upper in pairwise(listed if kind == "upwards" else listed[::-1]):
                self._offer(place, relation.text, self._resting("put", [upper], [lower]))
            return
        self._offer(place, relation.text, stackings)
        for name in subjects if len(subjects) == 1 else ():
            words = f"the {name} {relation.text}"
            if kind != "bottom":
                self._offer(place, words, (x for x in stackings if x.object == name))
            if kind != "top":
                self._offer(place, words, (x for x in stackings if x.target == name))
            if kind == "bottom":
                self._limit(name, [x for x in self._orders if x.object == name and x not in stackings])

    def _add_action(self, action: Action) -> None:
        place = action.place
        kind = action.kind
        objects = [name for name in dict.fromkeys(action.objects) if name in self._named]
        words = f"{action.text} the {objects[0]}" if len(objects) == 1 else action.text
        kinds = {x.kind for x in self._clauses.actions}
        if kind in ("open", "close"):
            drawers = [name for name in objects if name in self._drawers]
            for group in [[name] for name in drawers] or [objects[:1] or self._drawers]:
                self._offer(
                    place, words, (Order("make", _STATES[kind], x) for x in group if x in self._drawers)
                )
        elif kind == "push" and self._drawers and not set(objects) & set(self._loose):
            if not kinds & {"open", "close"}:
                states = [
                    Order("make", state, name) for name in self._drawers for state in ("open", "closed")
                ]
                self._orders += states
                self._need(place, words, lambda order: order.verb == "push" or order in states)
        elif kind == "push":
            self._need(place, words, lambda order: order.verb == "push")
        elif kind in ("lift", "take", "topple"):
            self._add_handling(action, objects)
        elif kind in ("put", "stack"):
            self._add_placing(action, objects, words)
        elif kind in ("touch", "disturb") and not self._clauses.relations:
            self._need(place, action.text, lambda _: False)

    def _add_handling(self, action: Action, objects: list[str]) -> None:
        predicate = _STATES[action.kind]
        for group in [[name] for name in objects] or [self._loose]:
            orders = [Order("make", predicate, name) for name in group if name in self._loose]
            # To be picked up on the way to a place is no goal of its own.
            carried = [
                x for x, place in self._carried_at.items() if place > action.place and x.object in group
            ]
            words = f"{action.text} the {group[0]}" if objects else action.text
            self._offer(action.place, words, carried if carried and predicate == "lifted" else orders)

    def _add_placing(self, action: Action, objects: list[str], words: str) -> None:
        placed = {x.kind for x in self._clauses.relations if not x.negated} - {"from"}
        if action.kind == "stack":
            self._add_tower(action, objects, words, placed)
        elif not placed and action.text.startswith(("fill", "load", "pack", "contain", "cover")):
            holders = [name for name in self._named if name not in self._loose] or objects[:1]
            self._offer(action.place, words, self._resting("put", self._loose, holders))
        elif action.text.startswith(("remov", "get", "unload", "unstack", "clear")):
            self._need(action.place, words, lambda order: order.verb != "never")
        else:
            self._need(action.place, words, lambda order: order.places)

    def _add_tower(self, action: Action, objects: list[str], words: str, placed: set[str]) -> None:
        stackings = self._resting("put", self._loose, self._loose)
        sent = {name for x in self._clauses.relations if x.kind in ("on", "under") for name in x.subjects}
        if placed & {"on", "under"} and (len(objects) < 2 or set(objects) <= sent):
            self._need(action.place, words, lambda order: order.places)
            return
        self._offer(action.place, words, stackings)
        # It is one tower only if, however the objects are split in two, some step joins the parts.
        for size in range(1, len(objects) // 2 + 1) if not sent else ():
            for part in combinations(objects, size):
                joins = [x for x in stackings if (x.object in part) != (x.target in part)]
                self._offer(action.place, f"{action.text} the {part[0]}", joins)

    def _add_ban(self, action: Action) -> None:
        predicate = _FORBIDDEN.get(action.kind, "moved")
        following = [x for x in self._clauses.relations if x.negated and x.place > action.place]
        if predicate == "moved" and following and action.kind != "disturb":
            return  # "do not put it in the tray"
        able = self._drawers if predicate in ("open", "closed") else self._loose
        for group in [[name] for name in action.objects] or [able]:
            if (
                action.objects
                and predicate == "moved"
                and group[0] not in able
                and group[0] not in self._drawers
            ):
                self._named = [name for name in self._named if name != group[0]]  # it is fixed anyway
                continue
            words = f"not {action.text} the {group[0]}" if action.objects else f"not {action.text}"
            if action.kind in ("disturb", "touch") or predicate == "moved":
                words = f"leave the {group[0]} alone" if action.objects else words
                self._limits += [_sparing(name) for name in action.objects]
            self._offer(action.place, words, (Order("never", predicate, x) for x in group if x in able))


def _as_put(order: Order) -> Order:
    return Order("put", order.predicate, order.object, order.target) if order.verb == "push" else order


def _involving(name: str) -> _Test:
    return lambda order: name in (order.object, order.target)


def _sparing(name: str) -> _Test:
    return lambda order: order.object != name
