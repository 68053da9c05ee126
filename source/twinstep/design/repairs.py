"""Changes to how a task is carried out. What it asks for is never the model's to change."""

import dataclasses
import json
import math
import re
from typing import Any, get_args

from twinstep.design.model import (
    MAX_CORRECTIONS,
    Conversation,
    LanguageModel,
    Schema,
    list_of,
    one_of,
    prompt,
    replied,
    said,
    table_of,
    whole_number,
)
from twinstep.errors import TwinstepError, require
from twinstep.taskfile.meaning import require_sense
from twinstep.taskfile.schema import (
    LARGEST,
    SMALLEST,
    PlanEntry,
    RewardEntry,
    RewardName,
    SkillName,
    TaskFile,
    Thing,
    Vector,
)
from twinstep.taskfile.steps import steps_of
from twinstep.taskfile.words import state

MAX_CANDIDATES = 32
MAX_REPORT = 2000
_TERMS: tuple[RewardName, ...] = get_args(RewardName)
_SKILLS = [skill for skill in get_args(SkillName) if skill != "pick"]
_OWN_HEIGHT = ("box", "cylinder", "tray", "drawer")
_MOST_CHANGES = 3
_NUMBERS = "Give the new values."
_REPAIR_RULES = """A robot's task failed a check. Change as little as you can so that it passes.
You may shrink or enlarge an object, change the plan or change the rewards.
A plan has one skill for each goal, and place lets go from its clearance.
Rewards weigh the terms for learning a goal."""
_REPAIR_EXAMPLES: list[tuple[str, Any]] = [
    (
        "Objects, width x height in mm: grey ball 28 x 28, tray 80 x 16\nGoal 0: the grey ball is in the tray\n"
        "Failure: In 50% of the worlds the plan fails at place, and misses by 9 mm.",
        {"changes": ["change the plan"]},
    ),
    (_NUMBERS, {"plan": [{"skill": "place", "goal": 0, "clearance_mm": 1}]}),
    (
        "Objects, width x height in mm: pink cube 70 x 70, mat 90 x 1\nGoal 0: the pink cube is on the mat\n"
        "Failure: The pink cube is 70 mm wide, and the gripper takes at most 40 mm.",
        {"changes": ["shrink the pink cube"]},
    ),
    (_NUMBERS, {"the pink cube": {"width_mm": 30}}),
]
_REWARD_RULES = """Weigh the terms of a robot's reward for learning a goal, each from 1 to 9.
reach: the hand nears the object. grasp: it holds it. carry: the object nears the goal. release: it lets go there.
Raise the term of the stage at which learning stalls. Give weights that have not been tried."""
_REWARD_EXAMPLES = [
    (
        "Goal: the pink box is on the mat\nReport: The hand reaches the box, and never holds it.\nTried: 3 2 5 2",
        {"reach": 2, "grasp": 6, "carry": 4, "release": 1},
    )
]


def repair_task(task: TaskFile, failure: str, model: LanguageModel) -> TaskFile:
    """The task with other sizes, another plan or other rewards, in answer to a check that it failed."""
    sizes = ", ".join(f"{x.name} {1000 * x.narrowest:.0f} x {1000 * x.size[2]:.0f}" for x in task.objects)
    lines = [f"Objects, width x height in mm: {sizes}"]
    lines += [f"Goal {index}: {state(goal)}" for index, goal in enumerate(task.goals)]
    lines += [f"Never: {state(condition)}" for condition in task.never]
    for key in ("plan", "rewards"):
        if entries := getattr(task, key):
            lines.append(f"The {key} so far: {json.dumps([dataclasses.asdict(entry) for entry in entries])}")
    lines.append(f"Failure: {failure[:MAX_REPORT]}")
    messages = prompt(_REPAIR_RULES, _REPAIR_EXAMPLES, "\n".join(lines))
    changes = _narrowing(task, failure) or _changes(task)
    conversation = Conversation(model)
    # Asked for everything at once, a small model copies the old values. So it first says what to change.
    for _ in range(1 + MAX_CORRECTIONS):
        chosen = conversation.ask(messages, table_of(changes=list_of(one_of(changes), 1, _MOST_CHANGES)))
        messages = [*messages, replied(chosen), said(_NUMBERS)]
        reply = conversation.ask(messages, table_of(**dict(changes[x] for x in chosen["changes"])))
        try:
            return _repaired(task, reply)
        except TwinstepError as error:
            fault = str(error)
        messages = [*messages, replied(reply), said(f"{fault} Try again.")]
    raise TwinstepError(f"{model.name} could not repair the task. {fault}")


def _narrowing(task: TaskFile, failure: str) -> dict[str, tuple[str, Schema]]:
    """The one change that helps an object that is too wide. Offered others, a small model takes them."""
    for thing in task.objects:
        found = re.search(rf"(?i)the {re.escape(thing.name)} is \d+ mm wide.* at most (\d+) mm", failure)
        # The limit in the sentence is rounded, perhaps upwards.
        if found and 1000 * SMALLEST < int(found[1]) <= 1000 * LARGEST:
            return _resizing("shrink", thing, round(1000 * SMALLEST), int(found[1]) - 1)
    return {}


def _resizing(verb: str, thing: Thing, least: int, most: int) -> dict[str, tuple[str, Schema]]:
    sides = {"width_mm": whole_number(least, most)}
    if thing.shape in _OWN_HEIGHT:
        sides["height_mm"] = whole_number(round(1000 * SMALLEST), round(1000 * LARGEST))
    return {f"{verb} the {thing.name}": (f"the {thing.name}", table_of(**sides))} if least <= most else {}


def _changes(task: TaskFile) -> dict[str, tuple[str, Schema]]:
    """For each, the field that holds its new values, and their schema."""
    changes: dict[str, tuple[str, Schema]] = {}
    for thing in task.objects:
        width = round(1000 * thing.narrowest)
        margin = 0 if thing.shape in _OWN_HEIGHT else 1
        changes |= _resizing("shrink", thing, round(1000 * SMALLEST), width - margin)
        changes |= _resizing("enlarge", thing, width + margin, round(1000 * LARGEST))
    count = len(task.goals)
    goal = whole_number(0, count - 1)
    step = table_of(skill=one_of(_SKILLS), goal=goal, clearance_mm=whole_number(0, 30))
    reward = table_of(term=one_of(_TERMS), goal=goal, weight=whole_number(1, 9))
    changes["change the plan"] = ("plan", list_of(step, count, count))
    changes["change the rewards"] = ("rewards", list_of(reward, 1, len(_TERMS) * count))
    return changes


def _repaired(task: TaskFile, reply: dict[str, Any]) -> TaskFile:
    """Made from the task itself, so that only sizes, the plan and the rewards can differ."""
    plan = [
        PlanEntry(x["skill"], None, int(x["goal"]), x["clearance_mm"] / 1000) for x in reply.get("plan", ())
    ]
    rewards = [RewardEntry(x["term"], int(x["goal"]), float(x["weight"])) for x in reply.get("rewards", ())]
    repaired = dataclasses.replace(
        task, plan=tuple(plan or task.plan), rewards=tuple(rewards or task.rewards)
    )
    for thing in task.objects:
        if size := reply.get(f"the {thing.name}"):
            repaired = repaired.resized(thing.name, _size(thing, size))
    require(repaired != task, "That changes nothing.")
    require_sense(repaired)
    steps_of(repaired, widest_grip=math.inf)
    return repaired


def _size(thing: Thing, given: dict[str, int]) -> Vector:
    depth, width, height = (
        round(side * given["width_mm"] / 1000 / thing.narrowest, 5) for side in thing.size
    )
    if thing.shape in _OWN_HEIGHT:
        height = given["height_mm"] / 1000
    return depth, width, thing.size[2] if thing.shape == "mat" else height


def propose_rewards(
    task: TaskFile, report: str, model: LanguageModel, count: int
) -> list[tuple[RewardEntry, ...]]:
    """Distinct candidates for the task's rewards. There are fewer than `count` if the model runs out of ideas."""
    require(1 <= count <= MAX_CANDIDATES, f"Ask for 1 to {MAX_CANDIDATES} candidates.")
    conversation = Conversation(model)
    steps = {step.goal: step for step in steps_of(task, widest_grip=math.inf)}
    tried: list[list[tuple[int, ...]]] = [[] for _ in task.goals]
    candidates: dict[tuple[float, ...], tuple[RewardEntry, ...]] = {}
    for attempt in range(count + MAX_CORRECTIONS):
        entries: list[RewardEntry] = []
        shares: list[float] = []
        for index, goal in enumerate(task.goals):
            terms = _TERMS if steps[goal].skill in ("place", "lift") else ("reach", "carry")
            fields = {term: whole_number(1, 9) if term in terms else whole_number(0, 0) for term in _TERMS}
            if attempt:  # greedy decoding repeats itself, so each later candidate must shift one term
                shifted = terms[attempt % len(terms)]
                used = {weights[_TERMS.index(shifted)] for weights in tried[index]}
                fields[shifted] = {
                    "type": "integer",
                    "enum": [x for x in range(1, 10) if x not in used] or [1],
                }
            earlier = ", ".join(" ".join(map(str, weights)) for weights in tried[index]) or "none"
            question = f"Goal: {state(goal)}\nReport: {report[:MAX_REPORT] or 'None yet.'}\nTried: {earlier}"
            reply = conversation.ask(prompt(_REWARD_RULES, _REWARD_EXAMPLES, question), table_of(**fields))
            tried[index].append(tuple(int(reply[term]) for term in _TERMS))
            entries += [RewardEntry(term, index, float(reply[term])) for term in _TERMS if reply[term]]
            shares += [weight / sum(tried[index][-1]) for weight in tried[index][-1]]
        candidates.setdefault(tuple(shares), tuple(entries))
        if len(candidates) == count:
            break
    return list(candidates.values())
