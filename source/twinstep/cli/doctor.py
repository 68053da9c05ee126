"""`twinstep doctor`."""

import dataclasses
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

    def examine() -> list[dict[str, Any]]:
        from twinstep.run.diagnosis import diagnose

        return [dataclasses.asdict(finding) for finding in diagnose()]

    def describe(findings: list[dict[str, Any]]) -> str:
        return "\n".join("{status:<5} {subject:<15} {detail}".format(**finding) for finding in findings)

    return int(any(finding["status"] == "fail" for finding in answer(flags.json, examine, describe)))
