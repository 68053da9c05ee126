"""The viewer's controls for an arm. Browser events only set values, which the simulation polls."""

import html
import threading

import viser

from twinstep.view.panel import take


class InstructionPanel:
    def __init__(self, gui: viser.GuiApi) -> None:
        self.instruction = gui.add_text("Instruction", "", multiline=True)
        self.run_asked = threading.Event()
        self.table_asked = threading.Event()
        gui.add_button("Run").on_click(lambda _: self.run_asked.set())
        gui.add_button("New table").on_click(lambda _: self.table_asked.set())
        self._text = gui.add_html("")
        self.message = ""
        self.outcome = ""

    def suggest(self, sentence: str) -> None:
        self.instruction.value = sentence  # type: ignore[misc]  # viser's setter is hidden from mypy

    def take_instruction(self) -> str | None:
        """The text, if it was asked to be run since the last call."""
        return " ".join(self.instruction.value.split()) if take(self.run_asked) else None

    def take_new_table(self) -> bool:
        return take(self.table_asked)

    def report(self, message: str, outcome: str) -> None:
        """A message can quote the user, so it is escaped."""
        self.message = message
        self.outcome = outcome
        style = "margin: 0.6em 0.9em; font-size: 0.9em; overflow-wrap: anywhere"
        self._text.content = "".join(
            f'<p style="{style}">{html.escape(text)}</p>' for text in (message, outcome)
        )
