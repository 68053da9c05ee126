"""The viewer's controls and plots. Browser events only set values, which the simulation polls."""

import re
import threading
from collections import deque
from collections.abc import Sequence

import numpy as np
import viser
from viser import uplot

_AXES = ("Forward, m/s", "Leftward, m/s", "Turn, rad/s")
_PLOT_POINTS = 100


class Panel:
    def __init__(
        self, gui: viser.GuiApi, command_ranges: Sequence[Sequence[float]], terms: Sequence[str]
    ) -> None:
        self._status = gui.add_markdown("")
        self._sliders = [
            gui.add_slider(label, min(low, 0), max(high, 0.05), 0.05, 0.0)
            for label, (low, high) in zip(_AXES, command_ranges, strict=False)
        ]
        self._push_speed = gui.add_slider("Push, m/s", 0.1, 2.0, 0.1, 0.5)
        self._pushed = threading.Event()
        self._restarted = threading.Event()
        gui.add_button("Push").on_click(lambda _: self._pushed.set())
        gui.add_button("Restart").on_click(lambda _: self._restarted.set())
        self._terms = list(terms)
        self._term = gui.add_dropdown("Reward term", self._terms)
        self._history: deque[list[float]] = deque(maxlen=_PLOT_POINTS)
        series = (
            uplot.Series(label="s"),
            uplot.Series(label="total", stroke="#1668c7"),
            uplot.Series(label="term", stroke="#d9730d"),
        )
        self._plot = gui.add_uplot(
            (np.zeros(1),) * 3,
            series,
            title="Reward per second",
            scales={"x": uplot.Scale(time=False)},
            aspect=1.5,
        )

    def command(self) -> list[float]:
        return [slider.value for slider in self._sliders]

    def take_push(self) -> float:
        """The speed of a push that was asked for since the last call, or zero."""
        return self._push_speed.value * take(self._pushed)

    def take_restart(self) -> bool:
        return take(self._restarted)

    def report(self, policy: str, state: str, seconds: float, metrics: dict[str, float]) -> None:
        self._status.content = f"`{_plain(policy)}`\n\n{_plain(state)}"
        self._history.append(
            [seconds, metrics["reward"], *(metrics[f"reward/{name}"] for name in self._terms)]
        )
        times, total, *terms = np.array(self._history).T
        self._plot.data = (times, total, terms[self._terms.index(self._term.value)])


def take(event: threading.Event) -> bool:
    if happened := event.is_set():
        event.clear()
    return happened


def _plain(text: str) -> str:
    """A task's name comes from a file, and must not become markup."""
    return re.sub(r"[^\w .,/-]", "?", text)
