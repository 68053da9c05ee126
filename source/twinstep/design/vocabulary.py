"""The words against which a model's answer is checked. The model is asked about any others."""

from twinstep.taskfile.schema import COLOURS, SIZE_WORDS

_VERBS = {
    "put": "put, place, set, move, drop, bring, carry, transfer, lay, position, deposit, store, stow, arrange, "
    "get, deliver, return, sort, tidy, pack, load, fill, gather, collect, pop, stick, relocate, shift, insert, "
    "go, belong, end up, balance, hide, tuck, perch, stash, lower, clear, remove, unload, unstack, "
    "cover, contain",
    "stack": "stack, pile, tower, column",
    "push": "push, slide, slid, roll, nudge, shove, drag, scoot, sweep, pull",
    "lift": "lift, raise, hoist, elevate, hold, held",
    "take": "pick, take, grab, grasp, fetch",
    "topple": "topple, knock, tip, overturn",
    "open": "open",
    "close": "close, shut",
    "leave": "leave, keep, stay, remain",
    "touch": "touch, bump, hit",
    "disturb": "disturb",
}
_PHRASES = {
    "lift": "in the air, into the air, aloft, airborne",
    "topple": "on its side, to its side, onto its side, fall over, falls over, falling over",
    "stack": "on each other, on one another, on top of each other, on top of one another, one on another, "
    "one on top of the other, one on top of another, one on the other",
    "alone": "alone, still, where it is, where they are, in place, as it is, undisturbed, unmoved, stays put",
    "untouched": "untouched",
    "not": "not, don't, dont, never, without, avoid, avoiding, no, mustn't, shouldn't, doesn't, nor, ignore",
    "except": "except, except for, apart from, other than, instead of, rather than",
    "in": "in, into, inside, within, in to",
    "on": "on, onto, upon, atop, on to, on top of, above, in the middle of, in the centre of, in the center of, "
    "rest on, right on, right on top of, right onto",
    "to": "to, towards, toward, over to",
    "near": "near, next to, beside, close to, closer to, by, alongside, adjacent to, nearby, near to, nearer, "
    "side by side, together, against, right next to, right beside, right by, "
    "next to each other, beside each other, near each other, next to one another, close to each other",
    "left_of": "left, to the left, on the left, to its left, on its left, left hand",
    "right_of": "right, to the right, on the right, to its right, on its right, right hand",
    "under": "under, underneath, beneath, below",
    "from": "from, off, out, out of, from inside, from on top of, off the top of, from the top of",
    "over": "over",
    "top": "top, on top, at the top, on the top, topmost, uppermost",
    "bottom": "bottom, at the bottom, on the bottom, base, at the base, lowest",
    "middle": "middle, in the middle, in between",
    "upwards": "from bottom to top, bottom to top, from the bottom up, from the bottom to the top",
    "downwards": "from top to bottom, top to bottom, from the top down, from the top to the bottom",
    "starts": "starts, begins, currently, initially, that is, which is, that's, sitting, lying, that are",
    "table": "table, tabletop, desk, ground",
    "grounded": "keep it on the table, keeping it on the table, keep them on the table",
    "and": "and, plus, as well as, along with, together with",
    "stop": "then, but, while, so, before, after, afterwards, once, until, finally, when",
    "it": "it, them, that one, those, these, they, itself",
    "inexpressible": "behind, in front, between, away from, far, upside down, around, corner, edge, if, unless, "
    "or, twice, times, seconds, minutes, degrees, swap, forwards, forward, backwards, upright, floor, row, circle, "
    "metre, metres, meter, meters, inch, inches, centimetres, millimetres, spin, rotate, twist, flip, turn, shake",
    "filler": "please, now, first, next, last, lastly, also, too, just, up, down, of, with, for, at, as, is, are, "
    "be, should, must, can, could, would, will, you, i, i'd, me, we, want, like, need, needs, has, have, make, "
    "sure, build, create, form, do, that, this, there, its, it's, s, back, again, away, gently, carefully, slowly, "
    "quickly, neatly, directly, exactly, fully, completely, robot, arm, gripper, your, my, use, using, side, "
    "across, along, sit, sits, rests, resting, lies, stand, stands, ends, only, ever, let, letting, "
    "thanks, thank, order, in that order, in this order, in order to, one by one, one at a time, all the way, "
    "in the end, at the end, in the process, high, wooden, plastic, toy, coloured, colored, done, finish, start, "
    "begin, try, help, followed by, goal, task, which, kindly, wide, way, "
    "at the same time, at once, in the order, as well",
}

NOUNS = {
    "cube": ("cube",),
    "die": ("cube",),
    "dice": ("cube",),
    "block": ("cube", "box", "cylinder"),
    "brick": ("box", "cube"),
    "box": ("box",),
    "cuboid": ("box",),
    "cylinder": ("cylinder",),
    "ball": ("ball",),
    "sphere": ("ball",),
    "tray": ("tray",),
    "mat": ("mat",),
    "drawer": ("drawer",),
}
"""The shapes that a noun can stand for. An object that is designed gets the first."""
ANY_NOUN = ("one", "thing", "object", "item", "piece", "shape")
COLOUR_WORDS = {colour: colour for colour in COLOURS} | {
    "gray": "grey",
    "violet": "purple",
    "cyan": "turquoise",
}
SIZES = (
    {word: word for word in SIZE_WORDS}
    | dict.fromkeys(("little", "tiny", "smaller", "smallest"), "small")
    | dict.fromkeys(("big", "bigger", "biggest", "larger", "largest"), "large")
    | dict.fromkeys(("taller", "tallest"), "tall")
)
COUNTS = {"both": 2} | {
    word: count
    for count, name in enumerate(
        ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), 1
    )
    for word in (name, str(count))
}
DETERMINERS = ("the", "a", "an", "any", "all", "each", "every", "another", "other", "remaining")


def _forms(verb: str) -> list[str]:
    """More than English has, which does no harm."""
    head, *rest = verb.split()
    stems = (head.removesuffix("e"), head + head[-1])
    heads = [head, f"{head}s", f"{head}es", *(stem + ending for stem in stems for ending in ("ing", "ed"))]
    return [" ".join([each, *rest]) for each in heads]


CUES = {
    **{form: kind for kind, verbs in _VERBS.items() for verb in verbs.split(", ") for form in _forms(verb)},
    **{phrase: kind for kind, phrases in _PHRASES.items() for phrase in phrases.split(", ")},
    **dict.fromkeys(",.;:!?", "stop"),
}
"""The kind of each phrase."""
VERBS = tuple(_VERBS)
