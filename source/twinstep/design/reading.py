"""A sentence as a row of cues and of mentions of objects."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from twinstep.design.model import Refusal
from twinstep.design.vocabulary import ANY_NOUN, COLOUR_WORDS, COUNTS, CUES, DETERMINERS, NOUNS, SIZES

MAX_UNKNOWN_WORDS = 12
_LENGTH = r"\d*\.?\d+ ?[cm]m\b"
_LONGEST_PHRASE = 6
_KINDS_OF_MEANINGS = {"move": "put", "unimportant": "filler"}
_BEFORE_OBJECTS = (
    "in",
    "on",
    "to",
    "near",
    "under",
    "from",
    "put",
    "push",
    "lift",
    "take",
    "topple",
    "stack",
)


@dataclass
class Cue:
    kind: str
    text: str


@dataclass
class Mention:
    """Such as "all the small cubes"."""

    words: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """Words of the names that were given."""
    noun: str | None = None
    colour: str | None = None
    size: str | None = None
    length: str | None = None
    drawer_state: str | None = None
    count: int | None = None
    plural: bool = False
    names: tuple[str, ...] = ()
    """The objects that it stands for, once the table is known."""
    kind = "mention"

    @property
    def text(self) -> str:
        return " ".join(self.words)

    @property
    def described(self) -> bool:
        return bool(self.colour or self.size or self.length or self.labels)

    def has(self, *words: str) -> bool:
        return any(word in self.words for word in words)


Part = Cue | Mention


def read_sentence(sentence: str, names: Iterable[str], meaning_of: Callable[[str], str]) -> list[Part]:
    """`meaning_of` is asked about each word that is neither in the vocabulary nor in one of the names."""
    names = list(names)
    words = _phrases(sentence, names)
    labels = {word for name in names for word in _split(name) if word not in CUES} | set(names)
    parts: list[Part] = []
    mention = Mention()
    unknown = 0
    for word, following in zip(words, [*words[1:], "."], strict=True):
        if _extend(mention, word, following, labels):
            if mention.noun or (word in names and not _is_descriptive(following, labels)):
                parts.append(mention)
                mention = Mention()
            continue
        kind = CUES.get(word)
        if kind is None:
            unknown += 1
            if unknown > MAX_UNKNOWN_WORDS:
                raise Refusal(
                    f"The sentence has over {MAX_UNKNOWN_WORDS} unfamiliar words, so say it more plainly."
                )
            _require_no_object(word, following, mention, parts, labels)
            opens_clause = not mention.words and (not parts or parts[-1].kind in ("stop", "and"))
            kind = _kind(word, following, opens_clause, meaning_of(word))
        if kind == "inexpressible":
            raise Refusal(f'No goal of a task can say "{word}".')
        if kind in ("open", "close") and parts and parts[-1].kind == "starts" and _starts(parts, kind):
            continue
        if kind == "filler" and (not mention.described or _is_descriptive(following, labels)):
            if word != "of" and not _is_descriptive(following, labels):
                mention = Mention()
            continue
        _end_without_noun(mention, word, parts)
        mention = Mention()
        if kind != "filler":
            parts.append(Cue(kind, word))
    return parts


def _split(text: str) -> list[str]:
    return re.findall(
        rf"{_LENGTH}|\w+(?:'t|'d|(?<=that)'s|(?<=it)'s)?|[,.;:!?]", text.lower().replace("\u2019", "'")
    )


def _phrases(sentence: str, names: list[str]) -> list[str]:
    """The longest that are known. A name counts as one where a word of it would be taken for a cue."""
    known = {" ".join(_split(name)): name for name in names if any(word in CUES for word in _split(name))}
    words = [*_split(re.sub(r"(?i)\beverything\b", "all things", sentence)), "."]
    phrases = []
    while words:
        starts = (" ".join(words[:length]) for length in range(_LONGEST_PHRASE, 1, -1))
        phrase = next((start for start in starts if start in CUES or start in known), words[0])
        phrases.append(known.get(phrase, phrase))
        del words[: 1 if phrase == words[0] else len(phrase.split())]
    return phrases


def _singular(word: str, known: Iterable[str]) -> str | None:
    return next((x for x in (word, word.removesuffix("s"), word.removesuffix("es")) if x in known), None)


def _is_descriptive(word: str, labels: set[str]) -> bool:
    return bool(word in COLOUR_WORDS or word in SIZES or _singular(word, {*NOUNS, *labels}))


def _extend(mention: Mention, word: str, following: str, labels: set[str]) -> bool:
    """Whether the word belongs to the mention."""
    if word in COUNTS and not (word == "one" and mention.words):
        mention.count = COUNTS[word]
    elif noun := _singular(word, (*NOUNS, *ANY_NOUN)):
        mention.noun = noun
        mention.plural = noun != word or mention.has("each", "every")
    elif word in ("others", "rest") and mention.words:
        mention.noun = "thing"
        mention.plural = True
    elif word in COLOUR_WORDS:
        if mention.colour:
            raise Refusal(f"An object cannot be both {mention.colour} and {word}.")
        mention.colour = COLOUR_WORDS[word]
    elif word in SIZES:
        mention.size = SIZES[word]
    elif re.fullmatch(_LENGTH, word):
        mention.length = word
    elif (
        word in ("open", "opened", "closed", "shut") and mention.words and _is_descriptive(following, labels)
    ):
        mention.drawer_state = "open" if word.startswith("open") else "closed"
    elif label := _singular(word, labels):
        mention.labels.append(label)
        mention.plural = label != word
    elif word not in DETERMINERS:
        return False
    mention.words.append(word)
    return True


def _end_without_noun(mention: Mention, following: str, parts: list[Part]) -> None:
    """As in "red on blue", or in "the red and the blue cube"."""
    if mention.length:
        raise Refusal(f'No goal of a task can say "{mention.length}".')
    if mention.text in ("the orange", "an orange") and following not in ("and", ","):
        raise absent(mention.text)
    if mention.described or mention.has("another", "other"):
        parts.append(mention)


def _require_no_object(
    word: str, following: str, mention: Mention, parts: list[Part], labels: set[str]
) -> None:
    """Where only an object or its description can stand, no model may explain a word away."""
    governed = parts and parts[-1].kind in _BEFORE_OBJECTS
    if (mention.words or governed) and (_is_descriptive(following, labels) or following == "one"):
        raise absent(f"{mention.text} {word} {following}".strip())
    if mention.has(*DETERMINERS) and (mention.described or governed):
        raise absent(f"{mention.text} {word}")


def _starts(parts: list[Part], kind: str) -> bool:
    """Notes "the drawer, which starts closed" as if it were "the closed drawer"."""
    drawers = [part for part in parts if isinstance(part, Mention) and part.noun == "drawer"]
    if drawers:
        drawers[-1].drawer_state = "open" if kind == "open" else "closed"
        parts.pop()
    return bool(drawers)


def _kind(word: str, following: str, opens_clause: bool, meaning: str) -> str:
    if meaning in ("object", "colour"):
        raise absent(word)
    if meaning == "impossible":
        raise Refusal(f'"{word.capitalize()}" asks for something that the arm cannot do.')
    # A small model calls too much unimportant, so not a word that stands where a verb or a count would.
    acts = following in (*DETERMINERS, "it", "them") or word.isdigit()
    alone = opens_clause and following == "."
    if (alone or (acts and meaning == "unimportant")) and not word.endswith("ly"):
        raise Refusal(f'It is unclear what "{word}" asks of the arm.')
    return _KINDS_OF_MEANINGS.get(meaning, meaning)


def absent(words: str) -> Refusal:
    return Refusal(f'Nothing on the table can be "{words}".')
