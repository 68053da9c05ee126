"""From a sentence to a task."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from twinstep.design import prompts
from twinstep.design.choices import Choices, Need
from twinstep.design.clauses import clauses_of
from twinstep.design.model import (
    MAX_CORRECTIONS,
    Conversation,
    LanguageModel,
    Message,
    Refusal,
    list_of,
    one_of,
    replied,
    said,
    table_of,
)
from twinstep.design.orders import Order, task_of
from twinstep.design.reading import Mention, read_sentence
from twinstep.design.table import Entry, design_objects, entries_of, find_objects, things_of
from twinstep.errors import TwinstepError, require
from twinstep.taskfile.schema import MAX_INSTRUCTION, MAX_OBJECTS, TaskFile, Thing

MAX_STEPS = 12


@dataclass(frozen=True)
class Design:
    task: TaskFile
    exchange: dict[str, Any]
    """The questions that were put to the model, and its replies."""


def tidy_sentence(sentence: str) -> str:
    sentence = " ".join(sentence.split())
    require(
        0 < len(sentence) <= MAX_INSTRUCTION and sentence.isprintable(),
        f"The sentence takes 1 to {MAX_INSTRUCTION} printable characters.",
    )
    return sentence


def design_task(
    sentence: str, model: LanguageModel, *, objects: Sequence[Thing] | None = None, robot: str = "so101"
) -> Design:
    """The task that the sentence asks for, or a `Refusal`. `objects` are what is on the table."""
    sentence = tidy_sentence(sentence)
    require(objects is None or 1 <= len(objects) <= MAX_OBJECTS, f"A task has 1 to {MAX_OBJECTS} objects.")
    conversation = Conversation(model)

    @functools.cache
    def meaning_of(word: str) -> str:
        schema = table_of(meaning=one_of([*prompts.MEANINGS, prompts.IMPOSSIBLE]))
        return str(conversation.ask(prompts.about_word(sentence, word), schema)["meaning"])

    parts = read_sentence(sentence, [thing.name for thing in objects or ()], meaning_of)
    mentions = [part for part in parts if isinstance(part, Mention)]
    if not mentions:
        raise Refusal("The sentence names no object, such as a cube, a ball, a tray or a drawer.")
    try:
        entries = entries_of(objects) if objects else design_objects(parts)
        things = objects or things_of(entries)
        if objects:
            find_objects(parts, objects)
    except TwinstepError as error:
        raise Refusal(str(error)) from error
    choices = Choices(clauses_of(parts, {x.name for x in things if x.shape == "drawer"}), things)
    named = list(dict.fromkeys(name for mention in mentions for name in mention.names))
    starts = [(x.drawer_state, name) for x in mentions if x.drawer_state for name in x.names]
    question = prompts.about_steps(sentence, named)
    messages = question
    orders = _ask(conversation, messages, choices.orders)
    for corrections_left in range(MAX_CORRECTIONS, -1, -1):
        missing = [need for need in choices.needs if not set(need.orders) & set(orders)]
        if missing:
            fault = f'The steps leave out "{missing[0].words}".'
        else:
            try:
                sized = entries if objects else _tall_if_toppled(entries, orders)
                task = task_of(_as_said(orders, choices.needs), sized, sentence, robot, starts)
                return Design(task, conversation.exchange())
            except TwinstepError as error:
                fault = str(error)
        if not corrections_left:
            break
        messages = [*question, replied({"steps": [str(order) for order in orders], "complete": True})]
        if missing:
            wanted = [x for x in choices.orders if any(x in need.orders for need in missing)]
            wanted = [x for x in wanted if not choices.clashes(x, orders)] or wanted
            more = _ask(conversation, [*messages, said(f"{fault} Give the missing steps.")], wanted)
            orders = _merged(orders, more, choices.needs)
        elif len(choices.orders) > 1:
            offered = _without_clashes(choices, orders)
            again = _ask(conversation, [*messages, said(f"{fault} Give all the steps again.")], offered)
            if again == orders:
                break
            orders = again
        else:
            break
    raise Refusal(fault)


def _ask(conversation: Conversation, messages: list[Message], offered: list[Order]) -> list[Order]:
    by_text = {str(order): order for order in offered}
    steps = list_of(one_of(by_text), 1, min(len(offered), MAX_STEPS))
    reply = conversation.ask(messages, table_of(steps=steps, complete={"type": "boolean"}))
    if not reply["complete"]:
        raise Refusal(
            "The model finds that the sentence asks for more than the arm can do with these objects."
        )
    return [by_text[step] for step in dict.fromkeys(reply["steps"])]


def _without_clashes(choices: Choices, orders: list[Order]) -> list[Order]:
    """A small model repeats itself unless the step that it got wrong is withdrawn."""
    certain = {need.orders[0] for need in choices.needs if len(need.orders) == 1}
    for index, order in enumerate(orders):
        if order not in certain and choices.clashes(order, [*certain, *orders[:index]]):
            return [x for x in choices.orders if x != order]
    return choices.orders


def _place(order: Order, orders: list[Order], needs: list[Need]) -> int:
    """Where the sentence has the last words for which this step alone accounts."""
    return max((need.place for need in needs if set(orders) & set(need.orders) == {order}), default=0)


def _merged(orders: list[Order], more: list[Order], needs: list[Need]) -> list[Order]:
    """Each new step goes where the sentence has it."""
    places = {order: _place(order, orders + more, needs) for order in orders + more}
    merged = list(orders)
    for order in more:
        later = (index for index, each in enumerate(merged) if places[each] > places[order])
        merged.insert(next(later, len(merged)), order)
    return merged


def _as_said(orders: list[Order], needs: list[Need]) -> list[Order]:
    """The placings in the sentence's order. A drawer's steps stay, since their order is their meaning."""
    placings = sorted((x for x in orders if x.places), key=lambda order: _place(order, orders, needs))
    return [placings.pop(0) if order.places else order for order in orders]


def _tall_if_toppled(entries: list[Entry], orders: list[Order]) -> list[Entry]:
    toppled = {order.object for order in orders if order.predicate == "toppled"}
    return [
        {"size": "tall"} | entry
        if entry["name"] in toppled and entry["shape"] in ("box", "cylinder")
        else entry
        for entry in entries
    ]
