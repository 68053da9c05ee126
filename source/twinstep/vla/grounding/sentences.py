"""Sentences for the tagger to learn from. Any word may stand for a colour or a noun, so it learns their places."""

import random
import re
from typing import NamedTuple

from PIL import ImageColor

from twinstep.env.goals.tidying import Wording
from twinstep_deploy.arm.grounding import ANY_NOUN, TAGS, VERBS

_VERBS = {"tray": "move", "stack": "move", "push": "push", "open": "open", "close": "close"}
_GOALS = {"tray": ("tray",), "stack": ("cube", "cylinder"), "push": ("mat",)}
_SHADES = ("light", "dark", "bright", "little", "big")


class Example(NamedTuple):
    sentence: str
    verb: int
    tags: list[int]
    """Of each character."""


class Sentences:
    def __init__(self, wording: Wording, vocabulary: list[str], seed: int) -> None:
        self._wording = wording
        self._draw = random.Random(seed)
        synonyms = (word for words in wording.unseen_synonyms.values() for word in words)
        unseen = re.compile("|".join([*wording.unseen_colours, *wording.unseen_other_nouns, *synonyms]))
        self._any_word = sorted(
            x for x in vocabulary if re.fullmatch("[a-z]{4,9}", x) and not unseen.search(x)
        )
        self._any_colour = [name for name in ImageColor.colormap if len(name) < 9 and not unseen.search(name)]

    def draw(self) -> Example:
        draw = self._draw
        wording = self._wording
        job = draw.choice([*_GOALS, *_VERBS])
        phrasing = draw.choice(wording.phrasings[job])
        verb = _VERBS[job]
        around = draw.choices([("{order}",), wording.asides, wording.refusals], (0.45, 0.33, 0.22))[0]
        verb = "other" if around is wording.refusals else verb
        template = draw.choice(around).replace("{order}", phrasing.rstrip("?"))
        template = re.sub(
            r"\bthe (?={)", lambda _: draw.choices(["the ", "that ", "a ", ""], (17, 1, 1, 1))[0], template
        )
        template = draw.choices(["", "please ", "now ", "robot, "], (14, 1, 1, 1))[0] + template
        template += draw.choices(["", ".", "!", " for me", ", thanks"], (12, 4, 1, 1, 1))[0]
        kinds = {
            "object": ("cube", "cylinder") if job in _GOALS else ("drawer",),
            "goal": _GOALS.get(job, ("tray",)),
            "other": ("cube", "cylinder"),
        }
        sentence = ""
        tags: list[int] = []
        for index, part in enumerate(re.split(r"{(\w+)}", template)):
            pieces = self._phrase(part, draw.choice(kinds[part])) if index % 2 else [(part, "none")]
            for text, tag in pieces:
                sentence += text
                tags += [TAGS.index(tag) if tag in TAGS else 0] * len(text)
        return Example(sentence, VERBS.index(verb), tags)

    def _phrase(self, role: str, kind: str) -> list[tuple[str, str]]:
        draw = self._draw
        wording = self._wording
        loose = kind in ("cube", "cylinder")
        own = wording.colours if loose else ("white", "black")
        colours = draw.choices([own, self._any_colour, self._any_word, ()], (4, 2, 2, 1 if loose else 7))[0]
        nouns = [wording.nouns[kind][:1], wording.nouns[kind], wording.other_nouns, self._any_word, ANY_NOUN]
        noun = draw.choice(draw.choices(nouns, (4, 2, 1, 2 * loose, 0.5 * loose))[0])
        words = [draw.choice(_SHADES)] * (draw.random() < 0.05) + ([draw.choice(colours)] if colours else [])
        return [*((f"{word} ", f"{role} colour") for word in words), (noun, f"{role} noun")]
