"""Whether a task makes sense, before anything is simulated. Each fault is one sentence."""

from graphlib import CycleError, TopologicalSorter

from twinstep.errors import TwinstepError, require
from twinstep.taskfile.schema import ONLY_FORBIDDEN, PLACINGS, Condition, TaskFile
from twinstep.taskfile.words import state

SLOT_GAP = 0.014
"""Between things that share a tray, a mat or a drawer."""
_DRAWER_STATES = ("open", "closed")


def require_sense(task: TaskFile) -> None:
    for condition in (*task.goals, *task.starts, *task.never):
        _require_kinds(task, condition)
    for goal in task.goals:
        require(goal.predicate not in ONLY_FORBIDDEN, f"{goal.predicate!r} belongs in never, not in goals.")
        require(task.goals.count(goal) == 1, f"That {state(goal)} is a goal twice.")
        require(goal not in task.never, f"That {state(goal)} is both a goal and forbidden.")
        _require_allowed(task, goal)
    for start in task.starts:
        require(
            start.predicate in ("in", "on", *_DRAWER_STATES),
            f"A start is in, on, open or closed, not {start.predicate!r}.",
        )
        require(start not in task.never, f"That {state(start)} is both the start and forbidden.")
    require(set(task.goals) - set(task.starts), "The goals hold from the start, so there is nothing to do.")
    lifted = [goal for goal in task.goals if goal.predicate == "lifted"]
    require(len(lifted) <= 1, "One gripper cannot hold up two objects.")
    for conditions in (task.goals, task.starts):
        _require_arrangement(task, conditions)
    ordered(task)


def ordered(task: TaskFile) -> list[Condition]:
    """The goals as they are given, but with each after those that it rests on."""
    goals = list(task.goals)
    graph = TopologicalSorter({x: [y for y in goals if y != x and _precedes(task, y, x)] for x in goals})
    try:
        graph.prepare()
    except CycleError as error:
        circle = " and ".join(map(state, error.args[1][1:]))
        raise TwinstepError(f"These goals depend on each other in a circle: {circle}.") from error
    order: list[Condition] = []
    ready: list[Condition] = []
    while graph.is_active():
        ready = sorted([*ready, *graph.get_ready()], key=goals.index)
        order.append(ready.pop(0))
        graph.done(order[-1])
    return order


def needs_drawer(task: TaskFile, goal: Condition, drawer: str) -> bool:
    """Whether the goal's object goes into this drawer, or comes out of it."""
    inside = Condition("in", goal.object, drawer)
    return (goal == inside) != (inside in task.starts)


def starts_open(task: TaskFile, drawer: str) -> bool:
    """Unless the task says, a drawer starts open, but for one that is to be opened."""
    said = [x.predicate for x in task.starts if x.object == drawer]
    return said == ["open"] if said else Condition("open", drawer) not in (*task.goals, *task.never)


def must_be_pushed(task: TaskFile, name: str) -> bool:
    return Condition("lifted", name) in task.never


def can_be_pushed(task: TaskFile, goal: Condition) -> bool:
    """Whether the object starts on the table or a mat, and ends there."""
    steps = [x for x in (goal, *task.starts) if x.object == goal.object and x.predicate in ("in", "on")]
    return goal.predicate in PLACINGS and all(task.thing(str(x.target)).shape == "mat" for x in steps)


def _precedes(task: TaskFile, first: Condition, then: Condition) -> bool:
    if then.predicate == "lifted" or (then.target == first.object and first.predicate != "closed"):
        return True
    if first.predicate == "open":
        return needs_drawer(task, then, first.object)
    if then.predicate == "closed":
        return needs_drawer(task, first, then.object)
    covered = (Condition("on", first.object, name) for name in (then.object, then.target) if name)
    return first not in task.starts and any(each in task.starts for each in covered)


def _require_kinds(task: TaskFile, condition: Condition) -> None:
    thing = task.thing(condition.object)
    predicate = condition.predicate
    if predicate in _DRAWER_STATES:
        require(thing.shape == "drawer", f"Only a drawer can be {predicate}, not the {thing.name}.")
        return
    require(thing.loose, f"The {thing.name} is fixed to the table, so it cannot be that {state(condition)}.")
    require(
        predicate != "toppled" or thing.size[2] >= 1.5 * thing.narrowest,
        f"The {thing.name} is not tall enough to topple.",
    )
    if condition.target is None:
        return
    target = task.thing(condition.target)
    require(target != thing, f"The {thing.name} cannot be {predicate} itself.")
    hollow = target.shape in ("tray", "drawer")
    require(predicate != "in" or hollow, f"Nothing goes in the {target.name}, which is a {target.shape}.")
    require(predicate != "on" or not hollow, f'Things go "in" the {target.name}, not "on" it.')
    require(
        predicate != "on" or target.shape != "ball", f"Nothing stays on the {target.name}, which is round."
    )


def _require_allowed(task: TaskFile, goal: Condition) -> None:
    if goal in task.starts:
        return
    for forbidden in ONLY_FORBIDDEN:
        require(
            not any(x.predicate == forbidden and x.object == goal.object for x in task.never),
            f"That {state(goal)} is a goal, yet the {goal.object} must never be {forbidden}.",
        )
    require(
        goal.predicate == "toppled" or can_be_pushed(task, goal) or not must_be_pushed(task, goal.object),
        f"That {state(goal)} cannot come about without lifting it.",
    )
    moved = {each.object for each in task.goals if each not in task.starts}
    for start in task.starts:
        needed = (goal.object, goal.target) if goal.predicate == "on" else (goal.object,)
        covers = start.predicate == "on" and start.target in needed and task.thing(str(start.target)).loose
        require(
            not covers or start.object in moved,
            f"At the start {state(start)}, which is in the way. Give it a goal too.",
        )


def _require_arrangement(task: TaskFile, conditions: tuple[Condition, ...]) -> None:
    for thing in task.objects:
        own = [state(x) for x in conditions if x.object == thing.name]
        require(len(own) <= 1, f"It cannot be that {' and '.join(own)}.")
        for predicate in ("on", "in", "left_of", "right_of", "near"):
            held = [
                task.thing(x.object) for x in conditions if (x.predicate, x.target) == (predicate, thing.name)
            ]
            names = " and the ".join(each.name for each in held)
            if held and not thing.loose and predicate in ("on", "in"):
                pitch = max(max(each.size[:2]) for each in held) + SLOT_GAP
                low = thing.shape != "drawer" or max(each.size[2] for each in held) + 0.003 <= thing.size[2]
                fits = low and pitch <= thing.size[0] + 1e-6 and len(held) * pitch <= thing.size[1] + 1e-6
                require(fits, f"The {thing.name} is too small for the {names}.")
            else:
                require(
                    len(held) <= 1 + (predicate == "near"),
                    f"The {names} cannot all be {predicate} the {thing.name}.",
                )
    supports = {x.object: [str(x.target)] for x in conditions if x.predicate == "on"}
    try:
        TopologicalSorter(supports).prepare()
    except CycleError as error:
        raise TwinstepError(
            f"The {' and the '.join(error.args[1][1:])} cannot each be on the other."
        ) from error
