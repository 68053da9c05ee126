"""A task read back in plain words, and the words of its instruction that it leaves out."""

import re

from twinstep.taskfile.schema import COLOURS, Condition, TaskFile, Thing

_STATES = {
    "left_of": "to the left of",
    "right_of": "to the right of",
    "near": "next to",
    "lifted": "held up",
    "toppled": "lying on its side",
}
_ORDERS = {
    "lifted": "lift the {}",
    "toppled": "knock over the {}",
    "open": "open the {}",
    "closed": "close the {}",
}
_NOUNS = {
    "cube": ("cube",),
    "block": ("cube", "box", "cylinder"),
    "cylinder": ("cylinder",),
    "ball": ("ball",),
    "sphere": ("ball",),
    "tray": ("tray",),
    "mat": ("mat",),
    "drawer": ("drawer",),
}
"""The shapes that a word of a sentence can stand for."""


def state(condition: Condition) -> str:
    """Such as "the red cube is in the tray"."""
    return f"the {condition.object} is {_relation(condition)}"


def instruction(task: TaskFile) -> str:
    return task.instruction or ", then ".join(
        _ORDERS.get(goal.predicate, "put the {} {}").format(goal.object, _relation(goal))
        for goal in task.goals
    )


def read_back(task: TaskFile) -> str:
    lines = [f"On the table: {'; '.join(map(_described, task.objects))}."]
    if task.starts:
        lines.append(f"At the start, {' and '.join(map(state, task.starts))}.")
    lines.append(f"It is done when {' and '.join(map(state, task.goals))}.")
    if task.never:
        forbidden = (state(x).replace("is held up", "is lifted") for x in task.never)
        lines.append(f"It fails if {' or '.join(forbidden)}.")
    return "\n".join(lines)


def absent_words(task: TaskFile) -> list[str]:
    """The colours and objects that the instruction names, and that are not on the table."""
    words = re.findall(r"[a-z]+", task.instruction.lower().replace("gray", "grey"))
    absent = []
    for before, word in zip(["", *words], words, strict=False):
        noun = word.removesuffix("s")
        things = [x for x in task.objects if x.shape in _NOUNS.get(noun, ()) or noun in x.name.split()]
        if word in COLOURS and not any(_is_coloured(thing, word) for thing in task.objects):
            absent.append(word)
        elif noun in _NOUNS and not things:
            absent.append(noun)
        elif noun in _NOUNS and before in COLOURS and not any(_is_coloured(x, before) for x in things):
            absent = [*(each for each in absent if each != before), f"{before} {noun}"]
    return list(dict.fromkeys(absent))


def _is_coloured(thing: Thing, colour: str) -> bool:
    return colour == thing.colour or colour in thing.name.split()


def _relation(condition: Condition) -> str:
    relation = _STATES.get(condition.predicate, condition.predicate)
    return f"{relation} the {condition.target}" if condition.target else relation


def _described(thing: Thing) -> str:
    unsaid = [word for word in (thing.colour, thing.shape) if word not in thing.name.split()]
    sides = " × ".join(f"{1000 * side:.0f}" for side in thing.size)
    return f"the {thing.name} ({', '.join([*unsaid, f'{sides} mm'])})"
