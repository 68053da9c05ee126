"""Calls one hook of all the events that have it."""

from collections.abc import Mapping
from typing import Any

from twinstep.env.task import Event
from twinstep.plugins import blaming


class Hooks:
    def __init__(self, events: Mapping[str, Event]) -> None:
        self._events = events
        self._found: dict[str, list[tuple[str, Any]]] = {}
        self.checking = True
        """Whether an exception is turned into an error that names its event."""

    def overriders(self, hook: str) -> list[tuple[str, Any]]:
        if hook not in self._found:
            events = self._events.items()
            own = [(name, x) for name, x in events if getattr(type(x), hook) is not getattr(Event, hook)]
            self._found[hook] = [(name, getattr(event, hook)) for name, event in own]
        return self._found[hook]

    @property
    def between_substeps(self) -> bool:
        return bool(self.overriders("before_substep") or self.overriders("actuate_substep"))

    def call(self, hook: str, env: Any, *arguments: Any) -> list[Any]:
        answers = []
        for name, method in self.overriders(hook):
            env.random.term = f"{hook} {name}"
            if self.checking:
                with blaming(f"event {name!r}"):
                    answers.append(method(env, *arguments))
            else:
                answers.append(method(env, *arguments))
        env.random.term = ""
        return answers
