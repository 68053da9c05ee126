"""How the mentions of a sentence hang on its verbs and prepositions."""

from dataclasses import dataclass, field

from twinstep.design.model import Refusal
from twinstep.design.reading import Cue, Mention, Part
from twinstep.design.vocabulary import VERBS

RELATIONS = ("in", "on", "to", "near", "left_of", "right_of", "under", "from")
_LEVELS = ("top", "bottom", "middle")
_CARRYING = ("put", "stack", "push")


@dataclass
class Action:
    place: int
    kind: str
    text: str
    negated: bool
    objects: list[str] = field(default_factory=list)
    """Empty if a pronoun, or nothing, stands for them."""


@dataclass
class Relation:
    place: int
    kind: str
    text: str
    negated: bool
    subjects: tuple[str, ...]
    """Empty if no mention comes straight before."""
    targets: tuple[str, ...]
    """Empty if a pronoun, or nothing, stands for them."""
    reach: list[str]
    """The objects of which it may be said."""


@dataclass
class Clauses:
    actions: list[Action] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)
    mentions: list[tuple[int, Mention]] = field(default_factory=list)
    excepted: set[str] = field(default_factory=set)
    """As in "but not the red one"."""


def clauses_of(parts: list[Part], drawers: set[str]) -> Clauses:
    parts = _with_objects_first(_without_table(parts))
    clauses = Clauses()
    negated = False
    action = None
    for place, part in enumerate(parts):
        before = parts[place - 1] if place else Cue("stop", "")
        after = parts[place + 1] if place + 1 < len(parts) else Cue("stop", "")
        if isinstance(part, Mention):
            if negated and before.kind not in RELATIONS and not (action and action.negated):
                clauses.excepted.update(part.names)
                continue
            clauses.mentions.append((place, part))
            if action and before.kind not in RELATIONS and (after.kind not in VERBS or not action.objects):
                action.objects += part.names
        elif part.kind in ("not", "except") or (part.text == "but" and _is_all(before)):
            negated = True
            action = None if part.kind != "not" or isinstance(after, Mention) else action
        elif part.kind == "stop" or (part.kind == "and" and after.kind in VERBS):
            negated = False
            action = action if part.text == "," and action and not action.negated else None
        elif part.kind in ("alone", "untouched"):
            spared: list[str] = action.objects if action and action.kind == "leave" else []
            action = Action(place, "disturb" if part.kind == "alone" else "touch", part.text, True, spared)
            action.objects = spared or list(_subjects(parts, place))
            clauses.actions.append(action)
            action = None
        elif part.kind == "grounded":
            clauses.actions.append(Action(place, "lift", part.text, True))
        elif (
            part.kind == "over"
            and action
            and (action.kind in ("push", "topple"))
            and _ends(parts, place, action)
        ):
            action.kind = "topple"
        elif part.kind in VERBS:
            subjects = (
                [] if isinstance(after, Mention) or after.kind == "it" else list(_subjects(parts, place))
            )
            action = Action(place, part.kind, part.text, negated, subjects)
            clauses.actions.append(action)
        elif part.kind in (*RELATIONS, *_LEVELS, "over", "upwards", "downwards"):
            # An exception reaches no further than its objects: "all but the red one in the tray".
            negated = negated and not (isinstance(before, Mention) and set(before.names) <= clauses.excepted)
            if relation := _relation(parts, place, action, negated, drawers):
                clauses.relations.append(relation)
    return clauses


def _is_all(part: Part) -> bool:
    return isinstance(part, Mention) and part.plural


def _ends(parts: list[Part], place: int, action: Action) -> bool:
    """Whether "over" ends "push it over" or "push over the box", and does not lead to a place."""
    following = parts[place + 1].kind
    return place == action.place + 1 or following not in (*RELATIONS, "mention")


def _with_objects_first(parts: list[Part]) -> list[Part]:
    """Turns "take out the cube" into "take the cube out"."""
    parts = list(parts)
    for place in range(1, len(parts) - 1):
        verb, particle, following = parts[place - 1 : place + 2]
        if verb.kind in VERBS and particle.text == "out" and isinstance(following, Mention):
            parts[place : place + 2] = [following, particle]
    return parts


def _without_table(parts: list[Part]) -> list[Part]:
    """The table may say where things are. It cannot be a goal."""
    kept: list[Part] = []
    for place, part in enumerate(parts):
        if part.kind != "table":
            kept.append(part)
            continue
        link = kept.pop() if kept and kept[-1].kind in (*RELATIONS, "over") else None
        verb = next((x for x in reversed(kept) if x.kind in VERBS), Cue("", ""))
        goes_on = parts[place + 1].kind in RELATIONS
        if link and verb.kind == "leave":
            kept.append(
                Cue("grounded" if verb.text.startswith(("keep", "stay")) else "alone", "on the table")
            )
        elif link and verb.kind in (*_CARRYING, "topple") and not goes_on:
            raise Refusal(
                f'No goal of a task can say "{link.text} the table": name a mat, a tray or an object.'
            )
    return kept


def _subjects(parts: list[Part], place: int) -> tuple[str, ...]:
    """The mention before, unless that is itself where something goes or comes from."""
    earlier = [x for x in parts[:place] if x.kind not in ("starts", "leave")]
    if earlier and earlier[-1].kind in ("put", "not"):
        earlier.pop()  # "the cube goes in the tray", "the cube must not move"
    if not earlier or not isinstance(earlier[-1], Mention):
        return ()
    link = earlier[-2].kind if len(earlier) > 1 else None
    return () if link in (*RELATIONS, "not", "except") else earlier[-1].names


def _reach(parts: list[Part], place: int) -> list[str]:
    """The objects under the same verb, or all so far if a pronoun, or nothing, stands for them."""
    verbs = [index for index, part in enumerate(parts) if part.kind in VERBS]
    mentions = {index: part for index, part in enumerate(parts) if isinstance(part, Mention)}
    subject = max((index for index in mentions if index < place), default=None)
    if subject is None:
        return [name for mention in mentions.values() for name in mention.names]
    start = max((index for index in verbs if index < subject), default=0)
    end = min((index for index in verbs if index > place), default=len(parts))
    moved = {index: x for index, x in mentions.items() if parts[index - 1].kind not in RELATIONS}
    if _subjects(parts, place) and not any(part.kind == "it" for part in parts[start:subject]):
        return [name for index, x in moved.items() if start <= index < end for name in x.names]
    fronted = parts[place - 1].kind in ("stop", "and")  # "and inside it, put the cube"
    reached = [
        x for index, x in mentions.items() if index < place or (index in moved and (fronted or index < end))
    ]
    return [name for mention in reached for name in mention.names]


def _relation(
    parts: list[Part], place: int, action: Action | None, negated: bool, drawers: set[str]
) -> Relation | None:
    kind = parts[place].kind
    after = parts[place + 1]
    targets = after.names if isinstance(after, Mention) and kind in (*RELATIONS, "over") else ()
    subjects = _subjects(parts, place)
    if not targets and kind in ("to", "over"):
        return None
    if kind in ("in", "from") and subjects and set(subjects) <= drawers and not targets:
        return None  # "pull the drawer out"
    if kind in ("in", "on", "from") and after.kind in RELATIONS:
        return None  # "on to the left of"
    if kind in ("in", "on"):
        goes_on = any(x.kind in (*_CARRYING, *RELATIONS) for x in parts[place + 1 :])
        fetched = action and (action.kind == "take" or (action.kind == "lift" and goes_on))
        described = parts[place - 1].kind == "starts" and goes_on
        if targets and (described or (fetched and parts[place].text in ("in", "on", "inside"))):
            kind = "from"
    text = f"{parts[place].text} {after.text}" if targets or after.kind == "it" else parts[place].text
    return Relation(
        place, "on" if kind == "over" else kind, text, negated, subjects, targets, _reach(parts, place)
    )
