"""What a task file may say. Every word comes from a closed list, and every number has bounds."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, get_args

from twinstep.errors import require, unknown

Vector = tuple[float, float, float]
ShapeName = Literal["cube", "box", "cylinder", "ball", "mesh", "tray", "mat", "drawer"]
Predicate = Literal[
    "in", "on", "near", "left_of", "right_of", "lifted", "toppled", "open", "closed", "moved", "touched"
]
SkillName = Literal["pick", "place", "push", "lift", "topple", "open", "close"]
RewardName = Literal["reach", "grasp", "carry", "release"]

SHAPES: tuple[ShapeName, ...] = get_args(ShapeName)
PREDICATES: tuple[Predicate, ...] = get_args(Predicate)
FURNITURE = ("tray", "mat", "drawer")
PLACINGS = ("in", "on", "near", "left_of", "right_of")
"""The predicates that have a target."""
ONLY_FORBIDDEN = ("moved", "touched")
MAX_OBJECTS = 8
MAX_ENTRIES = 32
MAX_INSTRUCTION = 500
MAX_VERTICES = 256
SMALLEST = 0.01
LARGEST = 0.2
COLOURS: dict[str, Vector] = {
    "red": (0.9, 0.1, 0.1),
    "green": (0.1, 0.75, 0.15),
    "blue": (0.1, 0.25, 0.95),
    "yellow": (0.95, 0.9, 0.1),
    "orange": (1.0, 0.5, 0.05),
    "purple": (0.55, 0.1, 0.8),
    "pink": (1.0, 0.5, 0.75),
    "turquoise": (0.1, 0.85, 0.85),
    "white": (0.97, 0.97, 0.97),
    "black": (0.06, 0.06, 0.06),
    "grey": (0.5, 0.5, 0.5),
    "brown": (0.36, 0.18, 0.06),
}
USUAL_SIZES: dict[str, Vector] = {
    "cube": (0.025, 0.025, 0.025),
    "box": (0.025, 0.045, 0.02),
    "cylinder": (0.025, 0.025, 0.025),
    "ball": (0.028, 0.028, 0.028),
    "tray": (0.08, 0.08, 0.016),
    "mat": (0.07, 0.07, 0.001),
    "drawer": (0.065, 0.075, 0.036),
}
SIZE_WORDS: dict[str, Vector] = {
    "small": (0.8, 0.8, 0.8),
    "medium": (1.0, 1.0, 1.0),
    "large": (1.25, 1.25, 1.25),
    "tall": (1.0, 1.0, 2.4),
}
"""Factors on a shape's usual size."""


@dataclass(frozen=True)
class Thing:
    name: str
    shape: ShapeName
    colour: str
    size: Vector
    """In metres: depth, width and height. Of the inside, for a tray or a drawer."""
    vertices: tuple[Vector, ...] = ()
    """Of a mesh's convex hull, which is stretched to the size."""

    def __post_init__(self) -> None:
        require(self.name and len(self.name) <= 60, "An object's name takes 1 to 60 characters.")
        require(self.name.isprintable(), f"The name {self.name!r} has a character that cannot be printed.")
        if self.colour not in COLOURS:
            raise unknown("colour", self.colour, COLOURS)
        sides = self.size[:2] if self.shape == "mat" else self.size
        require(
            min(self.size) > 0 and min(sides) >= SMALLEST and max(self.size) <= LARGEST,
            f"Each side of the {self.name} must lie between {SMALLEST} and {LARGEST} m. "
            'A number is in metres: write 0.03, or "3 cm".',
        )
        equal = {"cube": 3, "ball": 3, "cylinder": 2}.get(self.shape, 1)
        require(
            len(set(self.size[:equal])) == 1,
            f"The {self.name} is a {self.shape}, so {equal} of its sides are equal. Make it a box.",
        )
        require(
            4 <= len(self.vertices) <= MAX_VERTICES if self.shape == "mesh" else not self.vertices,
            f'The {self.name} needs both "shape": "mesh" and a "mesh" file, or neither.',
        )

    @property
    def loose(self) -> bool:
        return self.shape not in FURNITURE

    @property
    def narrowest(self) -> float:
        """What a gripper from above has to span."""
        return min(self.size[:2])


@dataclass(frozen=True)
class Condition:
    predicate: Predicate
    object: str
    target: str | None = None

    def __post_init__(self) -> None:
        needed = self.predicate in PLACINGS
        require(
            needed == (self.target is not None),
            f"{self.predicate!r} {'needs a' if needed else 'takes no'} target, in what is said of the {self.object}.",
        )


@dataclass(frozen=True)
class PlanEntry:
    skill: SkillName
    object: str | None = None
    goal: int | None = None
    """An index into the goals."""
    clearance: float = 0.003
    """In metres, from which `place` lets go."""

    def __post_init__(self) -> None:
        require(0 <= self.clearance <= 0.03, "A plan's clearance must lie between 0 and 0.03 m.")


@dataclass(frozen=True)
class RewardEntry:
    term: RewardName
    goal: int
    weight: float

    def __post_init__(self) -> None:
        require(0 < self.weight <= 100, "A reward's weight must lie above 0, and be at most 100.")


@dataclass(frozen=True)
class TaskFile:
    objects: tuple[Thing, ...]
    goals: tuple[Condition, ...]
    instruction: str = ""
    """The goals in plain words, if not given."""
    robot: str = "so101"
    starts: tuple[Condition, ...] = ()
    never: tuple[Condition, ...] = ()
    plan: tuple[PlanEntry, ...] = ()
    rewards: tuple[RewardEntry, ...] = ()

    def __post_init__(self) -> None:
        require(1 <= len(self.objects) <= MAX_OBJECTS, f"A task has 1 to {MAX_OBJECTS} objects.")
        require(self.goals, "A task needs at least one goal.")
        for name in ("goals", "starts", "never", "plan", "rewards"):
            require(
                len(getattr(self, name)) <= MAX_ENTRIES, f"{name} may have {MAX_ENTRIES} entries at most."
            )
        require(
            len(self.instruction) <= MAX_INSTRUCTION and self.instruction.isprintable(),
            f"The instruction is one line of at most {MAX_INSTRUCTION} characters.",
        )
        require_distinct(self.objects)
        for condition in (*self.goals, *self.starts, *self.never):
            self.thing(condition.object)
            self.thing(condition.target or condition.object)
        entries: tuple[PlanEntry | RewardEntry, ...] = (*self.plan, *self.rewards)
        for entry in entries:
            require(
                entry.goal is None or 0 <= entry.goal < len(self.goals),
                f"There is no goal {entry.goal}. They count from 0 to {len(self.goals) - 1}.",
            )

    def thing(self, name: str) -> Thing:
        for thing in self.objects:
            if thing.name == name:
                return thing
        raise unknown("object", name, (thing.name for thing in self.objects))

    def resized(self, name: str, size: Vector) -> "TaskFile":
        changed = dataclasses.replace(self.thing(name), size=size)
        return dataclasses.replace(
            self, objects=tuple(changed if x.name == name else x for x in self.objects)
        )


def require_distinct(things: tuple[Thing, ...]) -> None:
    names = [thing.name for thing in things]
    for name in names:
        require(names.count(name) == 1, f"Two objects are named {name!r}. Give each its own name.")


def usual_size(shape: str, word: str = "medium") -> Vector:
    depth, width, height = (
        round(side * factor, 4) for side, factor in zip(USUAL_SIZES[shape], SIZE_WORDS[word], strict=True)
    )
    return depth, width, height
