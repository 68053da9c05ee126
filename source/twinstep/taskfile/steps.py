"""The steps by which a task is carried out, from its own plan or from rules."""

from dataclasses import dataclass

from twinstep.errors import require
from twinstep.taskfile import meaning
from twinstep.taskfile.schema import Condition, PlanEntry, SkillName, TaskFile
from twinstep.taskfile.words import state

_SKILLS: dict[str, SkillName] = {"lifted": "lift", "toppled": "topple", "open": "open", "closed": "close"}
_USUAL_REWARDS = {"reach": 0.25, "grasp": 0.15, "carry": 0.45, "release": 0.15}
_USUAL_REWARDS_WITHOUT_GRASP = {"reach": 0.3, "carry": 0.7}


@dataclass(frozen=True)
class Step:
    skill: SkillName
    """Never `pick`, which is the first half of `place` and of `lift`."""
    goal: Condition
    clearance: float
    rewards: dict[str, float]
    """By term. They add up to 1."""
    until: int | None = None
    """For a drawer that is opened only on the way: the later step that makes this one needless."""

    def __str__(self) -> str:
        return f"{self.skill} (until {state(self.goal)})"


def steps_of(task: TaskFile, widest_grip: float) -> tuple[Step, ...]:
    """`widest_grip` is the widest object that the arm can pick up."""
    entries = _planned(task) if task.plan else _derived(task, widest_grip)
    steps: list[Step] = []
    for entry, goal in entries:
        thing = task.thing(goal.object)
        grasps = entry.skill in ("place", "lift")
        require(
            not grasps or thing.narrowest <= widest_grip,
            f"The {thing.name} is {1000 * thing.narrowest:.0f} mm wide, and the gripper takes "
            f"at most {1000 * widest_grip:.0f} mm.",
        )
        steps.append(Step(entry.skill, goal, entry.clearance, _rewards(task, goal, grasps)))
    for drawer in (thing.name for thing in task.objects if thing.shape == "drawer"):
        users = [index for index, step in enumerate(steps) if meaning.needs_drawer(task, step.goal, drawer)]
        opened = Condition("open", drawer)
        if users and opened not in task.goals and not meaning.starts_open(task, drawer):
            rewards = _rewards(task, opened, grasps=False)
            steps.insert(users[0], Step("open", opened, 0.0, rewards))
    return tuple(_with_end(task, steps, step) for step in steps)


def _with_end(task: TaskFile, steps: list[Step], step: Step) -> Step:
    if step.goal in task.goals:
        return step
    last = max(index for index, x in enumerate(steps) if meaning.needs_drawer(task, x.goal, step.goal.object))
    return Step(step.skill, step.goal, step.clearance, step.rewards, until=last)


def _derived(task: TaskFile, widest_grip: float) -> list[tuple[PlanEntry, Condition]]:
    entries = []
    for goal in meaning.ordered(task):
        too_wide = task.thing(goal.object).narrowest > widest_grip
        pushed = (too_wide or meaning.must_be_pushed(task, goal.object)) and meaning.can_be_pushed(task, goal)
        entries.append((PlanEntry(_SKILLS.get(goal.predicate, "push" if pushed else "place")), goal))
    return entries


def _planned(task: TaskFile) -> list[tuple[PlanEntry, Condition]]:
    entries = []
    picked = None
    for entry in task.plan:
        goal = _goal_of(task, entry)
        require(
            picked is None or (entry.skill in ("place", "lift") and goal and goal.object == picked),
            f"The plan picks the {picked}, so it must place or lift that next.",
        )
        picked = goal.object if goal and entry.skill == "pick" else None
        if goal and not picked:
            suits = entry.skill == _SKILLS.get(goal.predicate, "place")
            pushes = entry.skill == "push" and meaning.can_be_pushed(task, goal)
            require(suits or pushes, f"The skill {entry.skill!r} cannot bring about that {state(goal)}.")
            lifts = entry.skill == "place" and meaning.must_be_pushed(task, goal.object)
            require(not lifts, f"The plan lifts the {goal.object}, which is forbidden. Push it.")
            entries.append((entry, goal))
    if picked:
        lifted = Condition("lifted", picked)
        require(lifted in task.goals, f"The plan picks the {picked}, so it must place or lift that next.")
        entries.append((PlanEntry("lift"), lifted))
    planned = [goal for _, goal in entries]
    for goal in task.goals:
        require(planned.count(goal) == 1, f"The plan needs one step for the goal that {state(goal)}.")
    return entries


def _goal_of(task: TaskFile, entry: PlanEntry) -> Condition | None:
    """None for opening a drawer on the way, which the rules add where it is needed."""
    if entry.goal is not None:
        goal = task.goals[entry.goal]
        require(entry.object in (None, goal.object), f"Goal {entry.goal} is not about the {entry.object}.")
        return goal
    require(entry.object, f"The plan's {entry.skill!r} needs an object or a goal.")
    thing = task.thing(str(entry.object))
    if entry.skill == "open" and thing.shape == "drawer" and Condition("open", thing.name) not in task.goals:
        return None
    goals = [goal for goal in task.goals if goal.object == thing.name]
    require(goals, f"The plan moves the {thing.name}, which has no goal.")
    return goals[0]


def _rewards(task: TaskFile, goal: Condition, grasps: bool) -> dict[str, float]:
    weights: dict[str, float] = {}
    for entry in task.rewards:
        if task.goals[entry.goal] == goal:
            weights[entry.term] = weights.get(entry.term, 0) + entry.weight
    weights = weights or (_USUAL_REWARDS if grasps else _USUAL_REWARDS_WITHOUT_GRASP)
    return {term: weight / sum(weights.values()) for term, weight in weights.items()}
