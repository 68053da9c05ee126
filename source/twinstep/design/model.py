"""What is asked of a language model, and how its replies are read and kept."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from twinstep.errors import TwinstepError

Message = dict[str, str]
Schema = dict[str, Any]
EXCHANGE_FORMAT = 1
MAX_CORRECTIONS = 3
"""How often a failure of meaning goes back to the model."""


class LanguageModel(Protocol):
    name: str

    def reply(self, messages: list[Message], schema: Schema) -> Any:
        """A JSON value that obeys the schema."""


class Refusal(TwinstepError):  # noqa: N818
    """The sentence asks for something impossible or absent, or its meaning is in doubt."""


class BadReplyError(TwinstepError):
    """Its text never quotes the reply, in which a server could have echoed the key."""


@dataclass
class Conversation:
    """Keeps every question and its reply."""

    model: LanguageModel
    questions: list[dict[str, Any]] = field(default_factory=list)

    def ask(self, messages: list[Message], schema: Schema) -> Any:
        reply = self.model.reply(messages, schema)
        require_schema(reply, schema)
        self.questions.append({"messages": list(messages), "schema": schema, "reply": reply})
        return reply

    def exchange(self) -> dict[str, Any]:
        return {"format": EXCHANGE_FORMAT, "model": self.model.name, "questions": self.questions}


def read_reply(text: str, schema: Schema) -> Any:
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL)
    try:
        # NaN would pass any bounds as a number, so it is read as text.
        reply = json.loads(fenced[1] if fenced else text, parse_constant=str)
    except (ValueError, RecursionError):
        raise BadReplyError("the reply is not JSON") from None
    require_schema(reply, schema)
    return reply


def require_schema(reply: Any, schema: Schema) -> None:
    import jsonschema  # it takes a tenth of a second

    if not jsonschema.Draft202012Validator(schema).is_valid(reply):
        raise BadReplyError("the reply does not follow the schema")


def prompt(rules: str, examples: Iterable[tuple[str, Any]], question: str) -> list[Message]:
    """The question comes last, so that all before it can be cached."""
    messages = [{"role": "system", "content": rules}]
    for asked, reply in examples:
        messages += [said(asked), replied(reply)]
    return [*messages, said(question)]


def said(text: str) -> Message:
    return {"role": "user", "content": text}


def replied(reply: Any) -> Message:
    return {"role": "assistant", "content": json.dumps(reply, ensure_ascii=False)}


def table_of(**fields: Schema) -> Schema:
    """Strict servers want every field required, and no others allowed."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def list_of(items: Schema, least: int, most: int) -> Schema:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def one_of(choices: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(choices)}


def whole_number(least: int, most: int) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}
