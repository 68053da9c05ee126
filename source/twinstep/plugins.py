"""Entry points: how tasks, robots, algorithms, formats and subcommands are found, ours and other packages' alike."""

import contextlib
import traceback
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from twinstep.errors import TwinstepError, unknown

Kind = Literal["task", "robot", "command", "algorithm", "format"]


def names(kind: Kind) -> list[str]:
    return sorted(entry_points(group=f"twinstep.{kind}s").names)


def load(kind: Kind, name: str) -> Any:
    """Import one plugin and no other, so that a broken one spoils only itself."""
    found = entry_points(group=f"twinstep.{kind}s", name=name)
    if not found:
        raise unknown(kind, name, names(kind))
    packages = sorted({entry.dist.name for entry in found if entry.dist})
    if len({entry.value for entry in found}) > 1:
        raise TwinstepError(f"The {kind} {name!r} is registered by {' and '.join(packages)}. Uninstall one.")
    try:
        return found[name].load()
    except Exception as error:
        raise TwinstepError(
            f"The {kind} {name!r} of package {', '.join(packages)} failed to load "
            f"({blame(error)}). Repair or uninstall that package."
        ) from error


def blame(error: Exception) -> str:
    """An error in someone's code on one line, with the place that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".py")]
    outside = [frame for frame in frames if _is_users(Path(frame.filename))]
    place = f", at {Path(outside[-1].filename).name} line {outside[-1].lineno}" if outside else ""
    return f"{type(error).__name__}: {error}{place}"


def _is_users(file: Path) -> bool:
    return Path(__file__).parent not in file.parents and "torch" not in file.parts


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Whatever someone's code raises becomes a message that names it."""
    try:
        yield
    except TwinstepError as error:
        if what in str(error):
            raise
        raise TwinstepError(f"In the {what}: {error}") from error
    except Exception as error:
        raise TwinstepError(f"The {what} failed: {blame(error)}") from error
