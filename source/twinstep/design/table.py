"""Which objects a sentence mentions, among those that are given or those that it calls for."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from twinstep.design.model import Refusal
from twinstep.design.reading import Mention, Part, absent
from twinstep.design.vocabulary import ANY_NOUN, NOUNS
from twinstep.errors import require
from twinstep.taskfile.files import things_from_record
from twinstep.taskfile.schema import COLOURS, FURNITURE, MAX_OBJECTS, Thing, usual_size

Entry = dict[str, Any]
"""An object as a task file has it."""
_UNCOUNTED = 3
_OTHER = ("another", "other", "others", "rest", "remaining")
_ORDINALS = ("", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


def things_named(names: Sequence[str]) -> tuple[Thing, ...]:
    """From names such as "small red cube" and "tray"."""
    return things_of([{"name": name} for name in names])


def things_of(entries: list[Entry]) -> tuple[Thing, ...]:
    things = things_from_record(entries)
    require(
        any(x.loose or x.shape == "drawer" for x in things), "The table needs a drawer or a loose object."
    )
    return things


def entries_of(things: Sequence[Thing]) -> list[Entry]:
    """Furniture of the usual size is left without one, so that it grows to hold what goes in it."""
    entries = [{key: x for key, x in dataclasses.asdict(thing).items() if x != ()} for thing in things]
    for thing, entry in zip(things, entries, strict=True):
        if not thing.loose and thing.size == usual_size(thing.shape):
            del entry["size"]
    return entries


def find_objects(parts: list[Part], things: Sequence[Thing]) -> None:
    """Gives each mention its names."""
    mentions = [part for part in parts if isinstance(part, Mention)]
    taken: list[str] = []
    for mention in sorted(mentions, key=lambda x: x.has(*_OTHER, "a", "any") and not x.described):
        found = _sized(mention, _matching(mention, things))
        fresh = [thing for thing in found if thing.name not in taken]
        if mention.has(*_OTHER):
            found = fresh
        if len(found) < (mention.count or 1):
            raise absent(mention.text)
        if mention.has("a", "an", "any", "another") or (
            mention.count and mention.words[0] not in ("the", "all", "both")
        ):
            found = sorted(found, key=lambda thing: thing not in fresh)[: mention.count or 1]
        elif not mention.plural and len(found) > 1:
            found = _likeliest(mention, mentions, found, taken)
        elif mention.count and len(found) > mention.count:
            found = [thing for thing in found if thing.name in _named_singly(mentions, things)]
        if not found or len(found) != (mention.count or (len(found) if mention.plural else 1)):
            raise Refusal(f'It is unclear which of the objects "{mention.text}" means.')
        mention.names = tuple(thing.name for thing in found)
        taken += mention.names


def _named_singly(mentions: list[Mention], things: Sequence[Thing]) -> set[str]:
    return {thing.name for x in mentions if x.described and not x.plural for thing in _matching(x, things)}


def _matching(mention: Mention, things: Sequence[Thing]) -> list[Thing]:
    found = [
        thing
        for thing in things
        if mention.colour in (None, thing.colour, *thing.name.split())
        and all(label in (thing.name, *thing.name.replace("-", " ").split()) for label in mention.labels)
    ]
    if mention.noun not in NOUNS:
        loose = [thing for thing in found if thing.loose]
        return found if mention.labels or (mention.described and not loose and not mention.plural) else loose
    for shape in NOUNS[mention.noun]:
        if shaped := [x for x in found if x.shape == shape or mention.noun in x.name.split()]:
            return shaped
    return []


def _sized(mention: Mention, things: list[Thing]) -> list[Thing]:
    if mention.length:
        side = max(things_of([{"name": "cube", "size": mention.length}])[0].size)
        things = [thing for thing in things if math.isclose(max(thing.size), side, abs_tol=0.001)]
    if not mention.size or not things:
        return things
    if named := [thing for thing in things if mention.size in thing.name.split()]:
        return named
    if mention.size == "tall":
        return [thing for thing in things if thing.size[2] >= 1.5 * thing.narrowest]
    volumes = sorted(math.prod(thing.size) for thing in things)
    volume = volumes[{"small": 0, "medium": len(volumes) // 2, "large": -1}[mention.size]]
    return [x for x in things if math.prod(x.size) == volume and not {"small", "large"} & set(x.name.split())]


def _likeliest(
    mention: Mention, mentions: list[Mention], found: list[Thing], taken: list[str]
) -> list[Thing]:
    """ "The green one" is of the kind last named, and "the cube" is the one already spoken of."""
    if mention.noun in NOUNS or mention.labels:
        exact = [thing for thing in found if mention.text.removeprefix("the ") == thing.name]
        return exact or [thing for thing in found if thing.name in taken]
    return [thing for thing in found if thing.shape in _shapes_nearby(mention, mentions)]


def _shapes_nearby(mention: Mention, mentions: list[Mention]) -> tuple[str, ...]:
    place = next(index for index, each in enumerate(mentions) if each is mention)
    before = mentions[:place][::-1]
    after = mentions[place:]
    nouns = [x.noun for x in (before + after if mention.noun else after + before) if x.noun in NOUNS]
    return next((NOUNS[noun] for noun in nouns if noun not in FURNITURE), ("cube",))


def design_objects(parts: list[Part]) -> list[Entry]:
    """Gives each mention its names, and returns the objects that they call for."""
    mentions = [part for part in parts if isinstance(part, Mention)]
    spoken = {mention.colour for mention in mentions}
    free = [colour for colour in COLOURS if colour not in spoken]
    topples = any(part.kind in ("topple", "over") for part in parts)
    entries: list[Entry] = []
    for mention in sorted(mentions, key=lambda x: x.plural and not x.described):
        shapes = _shapes(mention, parts, mentions)
        shape = "box" if "box" in shapes and (topples or mention.size == "tall") else shapes[0]
        vague = mention.noun in ANY_NOUN and mention.plural and not mention.described
        size = mention.length or mention.size
        same = [
            entry
            for entry in entries
            if (entry["shape"] not in FURNITURE if vague else entry["shape"] in shapes)
            and mention.colour in (None, entry.get("colour"))
            and size in (None, entry.get("size"))
        ]
        if mention.has(*_OTHER) or (mention.has("a") and not mention.described):
            same = []
        if vague and not same:
            raise Refusal(f'Name the objects that "{mention.text}" means, or give them with --objects.')
        several = mention.plural and not (mention.described and _is_last_of_list(mention, parts))
        count = mention.count or (1 if not several else len(same) if len(same) > 1 else _UNCOUNTED)
        if len(same) > count:
            raise Refusal(f'It is unclear which of the objects "{mention.text}" means.')
        if len(entries) + count - len(same) > MAX_OBJECTS:
            raise Refusal(f"A task has at most {MAX_OBJECTS} objects.")
        while len(same) < count:
            alike = count > 1 or any(entry["shape"] == shape for entry in entries)
            colour = mention.colour or (free.pop(0) if alike and not size and free else None)
            name = " ".join(word for word in (size, colour, shape) if word)
            twins = sum(entry["name"] in [f"{x} {name}".strip() for x in _ORDINALS] for entry in entries)
            entry = {
                "name": f"{_ORDINALS[twins]} {name}".strip(),
                "shape": shape,
                "colour": colour,
                "size": size,
            }
            same.append({key: value for key, value in entry.items() if value})
            entries.append(same[-1])
        mention.names = tuple(entry["name"] for entry in same)
    return entries


def _shapes(mention: Mention, parts: list[Part], mentions: list[Mention]) -> tuple[str, ...]:
    if mention.noun in NOUNS:
        return NOUNS[mention.noun]
    # "The white tray" lends its noun to "the black one" only if that is a place too.
    place = next(index for index, part in enumerate(parts) if part is mention)
    earlier = [x.noun for x in parts[:place] if isinstance(x, Mention) and x.noun in FURNITURE and x.colour]
    link = parts[place - 1].kind
    if earlier and link in (("on", "to") if earlier[-1] == "mat" else ("in", "to")):
        return NOUNS[str(earlier[-1])]
    return _shapes_nearby(mention, mentions)


def _is_last_of_list(mention: Mention, parts: list[Part]) -> bool:
    """As in "the red and blue cubes", where there is one of each."""
    place = next(index for index, part in enumerate(parts) if part is mention)
    earlier = [part for part in parts[:place] if part.kind not in ("and", "stop")]
    return bool(earlier) and isinstance(earlier[-1], Mention) and earlier[-1].noun is None
