"""From a sentence and one picture of the table to an order, or to the reason why there is none.

A tagger finds the verb and the words of the object and its goal, and a finder the things on the table.
SigLIP then says which kind each noun means, and which thing has the colour that was named.
"""

import base64
import hashlib
import json
import re
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from twinstep_deploy.arm.images import Image, fit_image
from twinstep_deploy.arm.orders import Order
from twinstep_deploy.arm.sentences import SentenceEncoder, check_instruction
from twinstep_deploy.arm.siglip import Siglip, shared_siglip, unit
from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.policy import Array, one_thread

GROUNDER_KEY = "twinstep.grounder"
FORMAT = 1
KINDS = ("cube", "cylinder", "tray", "mat", "closed drawer", "open drawer")
VERBS = ("move", "push", "open", "close", "other")
TAGS = ("none", "object colour", "object noun", "goal colour", "goal noun")
ANY_NOUN = ("one", "thing", "object")
MAX_TOKENS = 48
STRIDE = 4
"""Pixels for each cell of the finder."""
COLOUR_PROMPT = "the color {}"
NOUN_PROMPT = "a {}"
_LOOSE = ("cube", "cylinder")
_SURE = 0.3  # of the finder
_ALIKE = 0.15  # the least cosine between a word and what it names
_NEAR_BEST = 0.65  # of the cosine between a colour word and the patch that suits it best
_APART = 0.03  # between two things' cosines, for one to be the one meant
_DAMAGED = "The policy's grounder is damaged. Copy the file again."
_CAN_DO = "It can put an object in the tray, stack it, push it onto the mat, and open or close the drawer."


class Grounding(NamedTuple):
    order: str | None
    """None if the arm is to stay still."""
    message: str
    """What it has understood, or why it will not act."""


class Sighting(NamedTuple):
    kind: str
    place: tuple[float, float]
    colour: Array


class _Phrase(NamedTuple):
    colour: str
    noun: str

    def __str__(self) -> str:
        return f"{self.colour} {self.noun}".strip()


class DeclinedError(Exception):
    """Its text says why the policy will not act."""


def pack(values: Array) -> dict[str, Any]:
    return {"shape": list(values.shape), "data": base64.b64encode(values.astype("<f2").tobytes()).decode()}


def _unpack(record: dict[str, Any]) -> Array:
    return np.frombuffer(base64.b64decode(record["data"]), "<f2").reshape(record["shape"]).astype(np.float32)


def checksum(record: dict[str, Any]) -> str:
    """The policy file's own covers only its graph."""
    content = json.dumps({key: value for key, value in record.items() if key != "sha256"}, sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def read_grounder(text: str | None, encoder: str | None, siglip: str | None) -> "Grounder | None":
    try:
        return None if text is None else Grounder(json.loads(text), encoder, siglip)
    except (ValueError, RecursionError) as error:
        raise TwinstepError(_DAMAGED) from error


class Grounder:
    def __init__(self, record: dict[str, Any], encoder: str | None = None, siglip: str | None = None) -> None:
        """`encoder` and `siglip` are folders with copies of the two models, for a computer without a network."""
        try:
            if record["format"] != FORMAT:
                raise TwinstepError("The policy's grounder is from a later twinstep. Upgrade.")
            if record["sha256"] != checksum(record):
                raise TwinstepError(_DAMAGED)
            self.camera = str(record["camera"])
            self.size = int(record["size"])
            self._finder, self._tagger = (
                onnxruntime.InferenceSession(
                    base64.b64decode(record[name]), one_thread(), ["CPUExecutionProvider"]
                )
                for name in ("finder", "tagger")
            )
            self._to_table = np.array(record["to_table"], np.float32).reshape(len(KINDS), 3, 3)
            self._base = np.array(record["base"], np.float32).reshape(2)
            self._beyond = np.array(record["beyond"], np.float32).reshape(len(KINDS))
            self._noun_kinds = list(map(str, record["noun_kinds"]))
            self._nouns, self._colour_words, self._patches = (
                _unpack(record[name]) for name in ("nouns", "colour_words", "patches")
            )
            self._sources = (encoder or str(record["encoder"]), siglip or str(record["siglip"]))
        except TwinstepError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise TwinstepError(_DAMAGED) from error
        self._sentences: SentenceEncoder | None = None

    def load(self) -> tuple[SentenceEncoder, Siglip]:
        """The pretrained models, which take some seconds. Call it before the arm moves."""
        self._sentences = self._sentences or SentenceEncoder(self._sources[0])
        return self._sentences, shared_siglip(self._sources[1])

    def __call__(self, frame: Image, sentence: str) -> Grounding:
        """`frame` is from `camera`, with the arm in its start pose, and at least `size` pixels high."""
        try:
            verb, thing, goal = self.parse(check_instruction(sentence))
            seen = self.find(frame)
            if verb in ("open", "close"):
                drawer = self._choose(thing, seen, KINDS[4:])
                if (drawer.kind == "open drawer") == (verb == "open"):
                    raise DeclinedError(f"The {thing} is {drawer.kind.split()[0]} already.")
                return Grounding(
                    str(Order(verb, *drawer.place, *drawer.place)), f"It will {verb} the {thing}."
                )
            moved = self._choose(thing, seen, _LOOSE)
            target = self._choose(goal, [each for each in seen if each is not moved], KINDS)
            job = {"tray": "tray", "mat": "push"}.get(target.kind, "stack")
            if target.kind in KINDS[4:] or (verb == "push" and job != "push"):
                raise DeclinedError(f"It cannot {verb} anything to the {goal}. {_CAN_DO}")
            action = {"tray": "put the {} in", "stack": "stack the {} on", "push": "push the {} onto"}[job]
            return Grounding(
                str(Order(job, *moved.place, *target.place)), f"It will {action.format(thing)} the {goal}."
            )
        except DeclinedError as reason:
            return Grounding(None, str(reason))

    def parse(self, sentence: str) -> tuple[str, _Phrase, _Phrase]:
        states, spans = self.load()[0].tokens(sentence)
        if len(states) > MAX_TOKENS:
            raise DeclinedError("That is too long to follow. Give one job at a time.")
        padded = np.pad(states, ((0, MAX_TOKENS - len(states)), (0, 0)))
        verbs, tags = (each[0] for each in self._tagger.run(None, {"tokens": padded[None]}))
        starts = {start: index for index, (start, end) in enumerate(spans) if end > start}
        words = [
            (x[0].lower(), tags[starts[x.start()]])
            for x in re.finditer(r"\w+", sentence)
            if x.start() in starts
        ]
        verb = VERBS[int(verbs.argmax())]
        if verb == "other" or not words:
            raise DeclinedError(f"It does not understand that as a job that it can do. {_CAN_DO}")
        phrases = []
        for role in ("object", "goal"):
            noun = max(words, key=lambda word: word[1][TAGS.index(f"{role} noun")])[0]
            colour = " ".join(word for word, own in words if TAGS[int(own.argmax())] == f"{role} colour")
            phrases.append(_Phrase(colour, noun))
        return verb, phrases[0], phrases[1]

    def find(self, frame: Image) -> list[Sighting]:
        picture = fit_image(frame, self.size)
        chances, shifts = (each[0] for each in self._finder.run(None, {"image": picture[None]}))
        best = chances.sum(0)
        around = np.lib.stride_tricks.sliding_window_view(np.pad(best, 2), (5, 5)).max((2, 3))
        seen = []
        for row, column in np.argwhere((best >= around) & (best > _SURE))[:64]:
            kind = int(chances[:, row, column].argmax())
            x, y = (np.array([column, row]) + 0.5 + shifts[:, row, column]) * STRIDE
            *scaled, scale = self._to_table[kind] @ [2 * x / self.size - 1, 2 * y / self.size - 1, 1]
            outwards = np.array(scaled) / scale - self._base
            place = self._base + outwards + self._beyond[kind] * unit(outwards)
            top, left = np.clip([int(y) - 1, int(x) - 1], 0, self.size - 3)
            colour = np.median(picture[top : top + 3, left : left + 3], (0, 1))
            seen.append(Sighting(KINDS[kind], (float(place[0]), float(place[1])), colour))
        return seen

    def _choose(self, phrase: _Phrase, seen: list[Sighting], kinds: tuple[str, ...]) -> Sighting:
        meant = self._kinds(phrase.noun, kinds)
        found = [each for each in seen if each.kind in meant]
        scores = self._colour_scores(phrase.colour, found) if phrase.colour and found else [1.0] * len(found)
        ranked = sorted((score, index) for index, score in enumerate(scores) if score > 0)
        if not ranked:
            raise DeclinedError(f"It sees no {phrase}, so it moves nothing.")
        if len(ranked) > 1 and ranked[-1][0] - ranked[-2][0] < _APART:
            raise DeclinedError(f"It sees more than one {phrase}, so it moves nothing. Say which.")
        return found[ranked[-1][1]]

    def _kinds(self, noun: str, possible: tuple[str, ...]) -> list[str]:
        """Those of the nearest noun that it knows. Some of these stand for things that are never there."""
        if noun in ANY_NOUN:
            return [kind for kind in possible if kind in _LOOSE]
        centre = self._nouns.mean(0)
        cosines = unit(self._nouns - centre) @ unit(self.load()[1].read(NOUN_PROMPT.format(noun)) - centre)
        known = [[kind for kind in possible if kind.endswith(name)] for name in self._noun_kinds]
        # A word that it knows keeps its meaning. Another is taken for what it can be here.
        fitting = [
            bool(kinds) or name == "other" for kinds, name in zip(known, self._noun_kinds, strict=True)
        ]
        nearest = int(cosines.argmax() if cosines.max() > 0.99 else np.where(fitting, cosines, -1).argmax())
        return known[nearest] if cosines[nearest] > _ALIKE else []

    def _colour_scores(self, words: str, things: list[Sighting]) -> list[float]:
        """Zero for a thing that is not of that colour."""
        siglip = self.load()[1]
        word = unit(siglip.read(COLOUR_PROMPT.format(words)) - self._colour_words.mean(0))
        centre = self._patches.mean(0)
        cosines = unit(np.stack([siglip.look(thing.colour) for thing in things]) - centre) @ word
        least = max(_ALIKE, _NEAR_BEST * float((unit(self._patches - centre) @ word).max()))
        return [cosine if cosine >= least else 0.0 for cosine in cosines.tolist()]
