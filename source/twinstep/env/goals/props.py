"""A task file's objects as physics needs them."""

import math

import numpy as np

from twinstep.sim.props import Prop, Shape
from twinstep.taskfile.schema import Thing, Vector

PREFIX = "prop "
"""Before an object's name, which could otherwise be that of one of the robot's bodies."""
DENSITY = 1200.0
HEAVIEST = 0.1
"""In kg. Larger objects are taken to be hollow."""
WALL = 0.003
DRAWER_FLOOR = 0.004
HANDLE_DEPTH = 0.04
"""Of the loop before a drawer, into which shut fingers go."""
HANDLE_WIDTH = 0.05
_HANDLE_HEIGHT = 0.02
_CABINET = (0.3, 0.32, 0.36)


def prop_of(thing: Thing) -> Prop:
    depth, width, height = (side / 2 for side in thing.size)
    name = PREFIX + thing.name
    if thing.shape == "mat":
        return Prop(name, (Shape("box", (depth, width, 0.0005), solid=False),), turns=True)
    if thing.shape == "tray":
        floor = Shape("box", (depth, width, 0.0005), solid=False)
        return Prop(name, (floor, *_walls(depth, width, 0, 2 * height)), turns=True)
    if thing.shape == "drawer":
        return _drawer(name, thing)
    shapes = {
        "ball": Shape("sphere", (depth, 0, 0), rolling_friction=0.0005),
        "cylinder": Shape("cylinder", (depth, height, 0), rolling_friction=0.0002),
        "mesh": Shape("mesh", (0, 0, 0), vertices=_stretched(thing)),
    }
    shape = shapes.get(thing.shape, Shape("box", (depth, width, height)))
    return Prop(name, (shape,), min(HEAVIEST, DENSITY * math.prod(thing.size)), felt=True)


def travel(thing: Thing) -> float:
    return 0.95 * thing.size[0] if thing.shape == "drawer" else 0.0


def rim(thing: Thing) -> float:
    """The height of furniture's highest edge."""
    return thing.size[2] + (DRAWER_FLOOR + WALL if thing.shape == "drawer" else 0)


def radius(thing: Thing) -> float:
    """How far it reaches sideways, however a loose one is turned."""
    if not thing.loose:
        return thing.size[1] / 2 + {"mat": 0, "tray": WALL, "drawer": 3 * WALL}[thing.shape]
    return thing.size[0] / 2 if thing.shape in ("ball", "cylinder") else math.hypot(*thing.size[:2]) / 2


def _stretched(thing: Thing) -> tuple[Vector, ...]:
    if not thing.vertices:
        return ()
    points = np.array(thing.vertices)
    fitted = ((points - points.min(0)) / np.ptp(points, axis=0) - 0.5) * thing.size
    return tuple((x, y, z) for x, y, z in fitted.tolist())


def _box(low: Vector, high: Vector, colour: Vector = (0.5, 0.5, 0.5)) -> Shape:
    (x, y, z), (a, b, c) = np.sort([low, high], axis=0).tolist()
    half = ((a - x) / 2, (b - y) / 2, (c - z) / 2)
    return Shape("box", half, ((a + x) / 2, (b + y) / 2, (c + z) / 2), colour=colour)


def _walls(
    depth: float, width: float, low: float, high: float, colour: Vector = (0.5, 0.5, 0.5)
) -> list[Shape]:
    """Around an inside of these half-lengths. The first is the nearest to the arm."""
    x = depth + WALL
    y = width + WALL
    return [
        *(_box((side * depth, -y, low), (side * x, y, high), colour) for side in (-1, 1)),
        *(_box((-x, side * width, low), (x, side * y, high), colour) for side in (-1, 1)),
    ]


def _drawer(name: str, thing: Thing) -> Prop:
    depth, width, _ = (side / 2 for side in thing.size)
    top = rim(thing)
    front = -depth - WALL
    outer = (depth + 2 * WALL, width + 2 * WALL)
    roof = _box((-depth, -outer[1] - WALL, top - WALL), (outer[0] + WALL, outer[1] + WALL, top), _CABINET)
    sides = [
        _box((-depth, x * outer[1], 0), (outer[0], x * (outer[1] + WALL), top), _CABINET) for x in (-1, 1)
    ]
    back = _box((outer[0], -outer[1] - WALL, 0), (outer[0] + WALL, outer[1] + WALL, top), _CABINET)
    low = max(0.001, top - 2 * _HANDLE_HEIGHT)
    bar = front - HANDLE_DEPTH
    half = HANDLE_WIDTH / 2
    sliding = (
        _box((-depth, -width, -0.004), (depth, width, DRAWER_FLOOR)),  # thick, so that nothing falls through
        _box((front, -outer[1] - WALL, 0.001), (-depth, outer[1] + WALL, top)),
        *_walls(depth, width, 0.001, 0.55 * top)[1:],
        _box((bar - 2 * WALL, -half - WALL, low), (bar, half + WALL, low + _HANDLE_HEIGHT)),
        *(_box((bar, x * half, low), (front, x * (half + WALL), low + _HANDLE_HEIGHT)) for x in (-1, 1)),
    )
    return Prop(name, (roof, *sides, back), turns=True, sliding=sliding, travel=travel(thing), felt=True)
