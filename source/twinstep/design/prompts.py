"""The two questions that are asked about a sentence."""

from collections.abc import Iterable

from twinstep.design.model import Message, prompt

IMPOSSIBLE = "impossible"
_STEP_RULES = """Rewrite the task as plain steps for a robot arm. Add nothing and leave nothing out. The steps are:
put/push the A in/on/next to/to the left of/to the right of the B
take the A out of/off the B
lift/knock over/open/close the A
leave the A alone
do not touch/lift/knock over/open/close/put the A
"complete" is false if the task asks for something that the steps cannot say."""
_INCOMPLETE = (
    "white cube, tray",
    "Put the cube in the tray and bake it.",
    ["put the white cube in the tray"],
)
_STEP_EXAMPLES = [
    _INCOMPLETE,
    (
        "pink cube, grey box, mat",
        "Slide the box onto the mat, and set the pink one beside it.",
        ["push the grey box on the mat", "put the pink cube next to the grey box"],
    ),
    (
        "brown ball, drawer",
        "Pull the drawer out, drop the ball inside and shut it.",
        ["open the drawer", "put the brown ball in the drawer", "close the drawer"],
    ),
    (
        "black cube, pink cube, white cube",
        "Make a tower: pink at the bottom, then white, then black.",
        ["put the white cube on the pink cube", "put the black cube on the white cube"],
    ),
    (
        "grey cube, brown cube, pink ball, tray",
        "Both cubes belong in the tray. Don't move the ball.",
        ["put the grey cube in the tray", "put the brown cube in the tray", "leave the pink ball alone"],
    ),
    (
        "orange cylinder, tray, mat",
        "Move the cylinder from the tray to the mat.",
        ["take the orange cylinder out of the tray", "put the orange cylinder on the mat"],
    ),
]
MEANINGS = ("object", "colour", "move", "push", "lift", "topple", "open", "close", "near", "unimportant")
_WORD_RULES = f"""A robot arm can only move, push, lift or topple blocks, and open or close a drawer.
Say what the word means in the task: {", ".join(MEANINGS)}, or impossible if the arm cannot do it."""
_WORD_EXAMPLES = [
    ("Put the spoon in the tray.", "spoon", "object"),
    ("Ferry the cube to the mat.", "ferry", "move"),
    ("Weld the cube to the box.", "weld", IMPOSSIBLE),
    ("Cautiously lift the ball.", "cautiously", "unimportant"),
    ("Hurl the ball into the tray.", "hurl", IMPOSSIBLE),
    ("Lift the beige cube.", "beige", "colour"),
    ("Bulldoze the box onto the mat.", "bulldoze", "push"),
    ("Put the cube on the laptop.", "laptop", "object"),
    ("Your job is to lift the cube.", "job", "unimportant"),
    ("Crush the ball on the mat.", "crush", IMPOSSIBLE),
]


def about_steps(sentence: str, names: Iterable[str]) -> list[Message]:
    form = "Objects: {}\nTask: {}"
    examples = [
        (form.format(table, task), {"steps": steps, "complete": (table, task, steps) != _INCOMPLETE})
        for table, task, steps in _STEP_EXAMPLES
    ]
    return prompt(_STEP_RULES, examples, form.format(", ".join(names), sentence))


def about_word(sentence: str, word: str) -> list[Message]:
    form = "{}\nWord: {}"
    examples = [(form.format(task, each), {"meaning": meaning}) for task, each, meaning in _WORD_EXAMPLES]
    return prompt(_WORD_RULES, examples, form.format(sentence, word))
