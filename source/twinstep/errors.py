"""Errors for users' mistakes."""

import difflib
from collections.abc import Iterable

from twinstep_deploy.errors import TwinstepError

__all__ = ["TwinstepError", "require", "require_positive", "require_shares", "unknown"]


def unknown(kind: str, name: str, known: Iterable[str]) -> TwinstepError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    close = difflib.get_close_matches(name[:200], names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 16 else ""
    return TwinstepError(f"Unknown {kind} {name[:200]!r}.{hint}{choices}")


def require(condition: object, message: str) -> None:
    if not condition:
        raise TwinstepError(message)


def require_positive(settings: object, *names: str) -> None:
    """Each of these attributes, a number or a tuple of numbers, is above zero."""
    for name in names:
        value = getattr(settings, name)
        require(min(value if isinstance(value, tuple) else (value,)) > 0, f"{name} must be above 0.")


def require_shares(settings: object, *names: str) -> None:
    for name in names:
        require(0 <= getattr(settings, name) <= 1, f"{name} must lie between 0 and 1.")
