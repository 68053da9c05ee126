"""Training's progress: a live bar on a terminal, and a line now and then in a log."""

import contextlib
import math
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

from twinstep.run.trainer import Progress

_LINE_SECONDS = 15.0


@contextlib.contextmanager
def live_progress() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    bar = progress.Progress(progress.BarColumn(12), "{task.description}", console=console, auto_refresh=False)
    row = bar.add_task("", total=1)
    last_line, episode = -math.inf, "–"

    def show(update: Progress) -> None:
        nonlocal last_line, episode
        figures = update.figures
        if "episode_seconds" in figures:
            episode = f"{figures['episode_seconds']:.1f} s"
        minutes, seconds = divmod(round(update.seconds_left), 60)
        text = (
            f"{update.share_done:4.0%}  {minutes}:{seconds:02d} left  reward {figures['reward']:.2f}  "
            f"episode {episode}  {figures['steps_per_s']:,.0f} steps/s"
        )
        if console.is_terminal:
            bar.start()
            bar.update(row, completed=update.share_done, description=text, refresh=True)
            if update.share_done >= 1:
                bar.stop()
        elif figures["seconds"] - last_line >= _LINE_SECONDS or update.share_done >= 1:
            print(text, flush=True)
            last_line = figures["seconds"]

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
