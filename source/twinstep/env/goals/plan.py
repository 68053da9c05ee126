"""A task file's steps as numbers, and the room on the table that they need."""

from functools import cached_property
from typing import NamedTuple

from twinstep.env.goals import props
from twinstep.env.goals.agenda import REWARDS, SKILLS
from twinstep.env.goals.table import BESIDE, Things
from twinstep.errors import require
from twinstep.taskfile.meaning import SLOT_GAP
from twinstep.taskfile.schema import PREDICATES, Condition, TaskFile, Thing
from twinstep.taskfile.steps import Step

WIDEST_ROW = 0.48
_GAP = 0.016  # between neighbours
_BESIDE = 0.01  # between a thing and what it is put next to
_PUSH = 0.04  # the way that a thing is pushed at least, and the room for the fingers behind it
Ends = dict[str, tuple[str, float]]
"""By thing: the root, which stands on the table and stays, at whose left it ends up, and how far left."""
Spans = dict[str, list[float]]
"""By root: how far to its right and left there must be room."""


class Cluster(NamedTuple):
    """Things that keep their places beside each other."""

    places: dict[int, float]
    """Leftwards from the cluster's middle, by thing."""
    width: float
    mirrors: bool = True


def lane(thing: Thing) -> float:
    return 2 * props.radius(thing) + _GAP


class Plan:
    """A task file with its steps, and the room that they need."""

    def __init__(self, file: TaskFile, steps: tuple[Step, ...]) -> None:
        self.file = file
        self.steps = steps
        self.things = Things(file.objects)
        self.clusters = self._clusters()

    def leftwards(self, condition: Condition, among: tuple[Condition, ...]) -> float:
        """From the target to the thing's place. Things that share a target take turns."""
        task = self.file
        if condition.target is None:
            return 0.0
        sharing = [
            x.object for x in among if (x.predicate, x.target) == (condition.predicate, condition.target)
        ]
        turn = sharing.index(condition.object)
        if condition.predicate in ("in", "on"):
            pitch = max(max(task.thing(name).size[:2]) for name in sharing) + SLOT_GAP
            return (turn - (len(sharing) - 1) / 2) * pitch
        left_taken = any((x.predicate, x.target) == ("left_of", condition.target) for x in among)
        side = {"left_of": 1, "right_of": -1}.get(condition.predicate, -1 if turn or left_taken else 1)
        return side * (
            props.radius(task.thing(condition.object)) + props.radius(task.thing(condition.target)) + _BESIDE
        )

    def _clusters(self) -> list[Cluster]:
        """Each thing with room for all that comes to it, and with what is pushed there in line."""
        ends, spans = self._room()
        sided = {
            ends[goal.object][0] for goal in self.file.goals if goal.predicate in ("left_of", "right_of")
        }
        clusters = []
        for root, places in self._line_up(ends, spans).items():
            low, high = spans[root]
            centred = {thing: place - (low + high) / 2 for thing, place in places.items()}
            clusters.append(Cluster(centred, high - low, mirrors=root not in sided))
        row = sum(cluster.width for cluster in clusters)
        require(
            row <= WIDEST_ROW,
            f"Side by side the objects need {100 * row:.0f} cm, and the arm's table has {100 * WIDEST_ROW:.0f}. "
            "Use fewer or smaller ones.",
        )
        return clusters

    def _room(self) -> tuple[Ends, Spans]:
        task = self.file
        ends = {thing.name: (thing.name, 0.0) for thing in task.objects}
        for start in self.stacked:
            root, offset = ends[str(start.target)]
            ends[start.object] = root, offset + self.leftwards(start, task.starts)
        neighboured = {x.target for x in (*task.goals, *task.never) if x.predicate == "near"}
        spans = {}
        for thing in task.objects:
            if ends[thing.name][0] == thing.name:
                half = lane(thing) / 2 + BESIDE * (thing.name in neighboured)  # lest `near` hold by chance
                spans[thing.name] = [-half, half]
        for goal in (step.goal for step in self.steps if step.goal.target):
            root, offset = ends[str(goal.target)]
            offset += self.leftwards(goal, task.goals)
            ends[goal.object] = root, offset
            half = lane(task.thing(goal.object)) / 2
            spans[root] = [min(spans[root][0], offset - half), max(spans[root][1], offset + half)]
        return ends, spans

    def _line_up(self, ends: Ends, spans: Spans) -> dict[str, dict[int, float]]:
        """By root, each member's place. What is pushed joins its goal's root, whose span grows."""
        index = self.things.index
        members = {name: {index(name): 0.0} for name in spans}
        for name in (step.goal.object for step in self.steps if step.skill == "push"):
            root, offset = ends[name]
            if name in members and root in members and root != name and len(members[name]) == 1:
                side = int(offset > 0 or (offset == 0 and len(members[root]) % 2 == 1))
                sign = 2 * side - 1
                half = props.radius(self.file.thing(name))
                members[root][index(name)] = spans[root][side] + sign * (_PUSH / 2 + half)
                spans[root][side] += sign * (1.3 * _PUSH + 2 * half)
                del members[name]
        return members

    @cached_property
    def stacked(self) -> list[Condition]:
        """The starts that put a thing in or on another, from the bottom up."""
        starts = {start.object: start for start in self.file.starts if start.target}

        def level(start: Condition) -> int:
            return 1 + level(starts[start.target]) if start.target in starts else 0

        return sorted(starts.values(), key=level)

    @cached_property
    def highest_start(self) -> float:
        tops = {thing.name: thing.size[2] for thing in self.file.objects}
        for start in self.stacked:
            tops[start.object] += tops[str(start.target)] * self.file.thing(str(start.target)).loose
        return max(tops.values())

    @cached_property
    def rows(self) -> list[float]:
        task = self.file
        steps = self.steps
        index = self.things.index
        values: list[float] = []
        for number, step in enumerate(steps):
            goal = step.goal
            homes = [
                task.thing(str(x.target)).shape
                for x in task.starts
                if (x.predicate, x.object) == ("in", goal.object)
            ]
            values += [SKILLS.index(step.skill), PREDICATES.index(goal.predicate), index(goal.object)]
            values += [index(goal.target or goal.object), self.leftwards(goal, task.goals), step.clearance]
            values += [number if step.until is None else step.until, len(homes) + ("drawer" in homes)]
            values += [step.rewards.get(term, 0.0) for term in REWARDS]
        return values
