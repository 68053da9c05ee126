"""`twinstep doctor`."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twinstep.cli.parsing import answer, parse


@dataclass(frozen=True)
class Flags:
    """Check what works on this computer, and say how to mend what does not."""

    json: bool = False
    """Print one JSON list."""


def doctor(arguments: list[str]) -> int:
    """Check that this computer can train, and say what it will use."""
    flags = parse(Flags, "doctor", arguments)

    from twinstep.run.diagnosis import diagnose

    return report_findings(flags.json, diagnose)


def report_findings(as_json: bool, find: Callable[[], list[Any]]) -> int:
    """Print them, and return the exit status."""

    def examine() -> list[dict[str, Any]]:
        return [dataclasses.asdict(finding) for finding in find()]

    def describe(findings: list[dict[str, Any]]) -> str:
        return "\n".join("{status:<5} {subject:<18} {detail}".format(**finding) for finding in findings)

    return int(any(finding["status"] == "fail" for finding in answer(as_json, examine, describe)))
