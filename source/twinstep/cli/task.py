"""`twinstep task`."""

import dataclasses
import functools
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional

from twinstep.cli import task_design
from twinstep.cli.parsing import answer, parse, pick_action
from twinstep.errors import require

if TYPE_CHECKING:
    from twinstep.experts.checking import Adviser

_REWARD_CANDIDATES = 2


@dataclass(frozen=True)
class CheckFlags:
    """Check a task file's meaning, start and goal, find its demonstrator, and read it back with a picture."""

    file: Positional[Path]
    robot: str | None = None  # An arm's name, TOML file or MJCF model, in place of the task's own.
    way: str | None = None  # Only vipr, vipr-rl or vipr-eureka. By default the cheapest that works.
    worlds: int = 64
    seed: int = 0
    model: str | None = None  # A language model, to which failures are sent for repair.
    endpoint: str | None = None  # Its OpenAI-compatible server. Without one it runs here.
    out: Path | None = None  # For a repaired task. FILE.repaired.json by default.
    json: bool = False  # Print one JSON object.


def task(arguments: list[str]) -> int:
    """Design an arm's task from a sentence, and check it."""
    action = pick_action("task", arguments, "new", "propose", "check")
    if action != "check":
        getattr(task_design, action)(arguments[1:])
        return 0
    flags = parse(CheckFlags, "task check", arguments[1:])
    verdict = answer(flags.json, lambda: _check(flags), _describe)
    if not verdict["valid"]:
        print(f"error: {verdict['failure']}", file=sys.stderr)
    return int(not verdict["valid"])


def _check(flags: CheckFlags) -> dict[str, Any]:
    require(flags.model or not flags.endpoint, "--endpoint needs the name of a --model.")
    from twinstep.experts.checking import check_task
    from twinstep.experts.search import WAYS

    verdict = check_task(
        flags.file,
        robot=flags.robot,
        ways=[flags.way] if flags.way else WAYS,
        worlds=flags.worlds,
        seed=flags.seed,
        adviser=_adviser(flags.model, flags.endpoint) if flags.model else None,
        out=flags.out,
    )
    return dataclasses.asdict(verdict)


def _adviser(name: str, endpoint: str | None) -> "Adviser":
    from twinstep import design
    from twinstep.experts.checking import Adviser

    model = functools.cache(lambda: design.open_model(name, endpoint))  # most tasks never need it
    return Adviser(
        lambda file, failure: design.repair_task(file, failure, model()),
        lambda file, report: design.propose_rewards(file, report, model(), _REWARD_CANDIDATES),
    )


def _describe(verdict: dict[str, Any]) -> str:
    lines = [verdict["read_back"]] if verdict["read_back"] else []
    lines.append(f"Checks passed: {', '.join(verdict['passed']) or 'none'}.")
    if verdict["way"]:
        lines.append(
            f"The demonstrator ({verdict['way']}) succeeds in {verdict['expert_success']:.0%} of the worlds."
        )
    if verdict["picture"]:
        lines.append(f"Picture: {verdict['picture']}")
    if verdict["valid"]:
        lines += [f"Repaired: {verdict['file']}"] * bool(verdict["repaired"])
        lines.append("If that is what you meant, give the file to `twinstep train`.")
    return "\n".join(lines)
