"""`twinstep task check`: the checks from the cheapest on, and repairs of what fails."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from twinstep.env.goals.build import described
from twinstep.env.goals.expert import Way
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require, unknown
from twinstep.experts import staging
from twinstep.experts.search import WAYS, Attempt, Search, best_of, keep_expert
from twinstep.experts.trials import trial_worlds
from twinstep.learn.acceleration import torch_threads
from twinstep.randomness import derive_seed
from twinstep.robot import Robot, load_robot
from twinstep.robot.arm_setup import at_table
from twinstep.taskfile.files import is_task_file, read_task_file, write_task_file
from twinstep.taskfile.meaning import require_sense
from twinstep.taskfile.schema import RewardEntry, TaskFile
from twinstep.taskfile.words import absent_words, read_back

MAX_REPAIRS = 3
MAX_WORLDS = 4096
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adviser:
    """What a language model is asked."""

    repair: Callable[[TaskFile, str], TaskFile]
    rewards: Callable[[TaskFile, str], Sequence[tuple[RewardEntry, ...]]]


@dataclass
class Verdict:
    valid: bool = False
    expert_success: float | None = None
    """None if a cheaper check has failed."""
    way: Way | None = None
    passed: list[str] = field(default_factory=list)
    """The names of those checks."""
    failure: str | None = None
    attempts: list[dict[str, object]] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    """The failures that were sent back."""
    read_back: str | None = None
    file: str | None = None
    picture: str | None = None


@torch_threads(1)
def check_task(
    path: str | Path,
    *,
    robot: str | Path | None = None,
    ways: Sequence[str] = WAYS,
    worlds: int = 64,
    seed: int = 0,
    adviser: Adviser | None = None,
    out: str | Path | None = None,
) -> Verdict:
    """The demonstrator and a picture are left beside the file. A repaired task goes to `out`, never over the file."""
    path = Path(path)
    out = Path(out) if out else path.with_suffix(".repaired.json")
    require(path.is_file(), f"There is no task file {path}.")
    require(is_task_file(path.name) and is_task_file(out.name), "A task file's name ends in .json.")
    require(
        not (adviser and out.exists()), f"{out} already exists. Choose another --out for the repaired task."
    )
    require(8 <= worlds <= MAX_WORLDS, f"--worlds must lie between 8 and {MAX_WORLDS:,}.")
    require(0 <= seed < 2**63, "--seed must be a whole number from 0 up.")
    for way in set(ways) - set(WAYS):
        raise unknown("way", way, WAYS)
    given = at_table(load_robot(robot)) if robot else None
    try:
        file = read_task_file(path, sensible=False)
        arm = given or at_table(load_robot(file.robot))
    except TwinstepError as error:
        return Verdict(failure=str(error), file=str(path))
    repaired: list[str] = []
    while True:
        verdict, task, best = _check(file, arm, [way for way in WAYS if way in ways], worlds, seed, adviser)
        if not (adviser and verdict.failure) or absent_words(file) or len(repaired) == MAX_REPAIRS:
            break
        log.info("%s Asking for a repair.", verdict.failure)
        try:
            changed = adviser.repair(file, verdict.failure)
        except TwinstepError as error:
            log.warning("%s", error)
            break
        require(_meaning(changed) == _meaning(file), "A repair may not change what the task asks for.")
        if changed == file:
            break
        repaired.append(verdict.failure)
        file = changed
    if repaired and verdict.valid:
        path = out
        write_task_file(file, path)
    if task and (verdict.valid or not repaired):
        verdict.picture = _picture(task, path, seed)
        if best and best.success:
            keep_expert(path, task, best.expert)
    return dataclasses.replace(verdict, repaired=repaired, file=str(path))


def _meaning(file: TaskFile) -> object:
    things = [(thing.name, thing.shape, thing.colour) for thing in file.objects]
    return things, file.instruction, file.goals, file.starts, file.never


def _check(
    file: TaskFile, robot: Robot, ways: list[Way], worlds: int, seed: int, adviser: Adviser | None
) -> tuple[Verdict, Task | None, Attempt | None]:
    verdict = Verdict(read_back=read_back(file))
    try:
        require_sense(file)
        absent = " and no ".join(absent_words(file))
        require(not absent, f"The instruction names what is not there: the table has no {absent}.")
        task = described(file, robot)
        env = trial_worlds(task, worlds, derive_seed(seed, "staging"))
    except TwinstepError as error:
        return dataclasses.replace(verdict, failure=str(error)), None, None
    verdict.passed.append("meaning")
    for name, check in (("start", staging.start_failure), ("goal", lambda env: staging.goal_failure(env)[0])):
        if failure := check(env):
            return dataclasses.replace(verdict, failure=failure), task, None
        verdict.passed.append(name)
    propose = partial(adviser.rewards, file) if adviser else None
    attempts = Search(task, worlds, seed=seed, propose=propose).cheapest(ways)
    best = best_of(attempts)
    verdict.attempts = [
        {"way": x.way, "success": x.success, "seconds": round(x.seconds, 1)} for x in attempts
    ]
    verdict.passed += ["demonstrator"] * (not best.failure)
    figures = {"expert_success": best.success, "way": best.way, "failure": best.failure}
    return dataclasses.replace(verdict, valid=not best.failure, **figures), task, best  # type: ignore[arg-type]


def _picture(task: Task, path: Path, seed: int) -> str | None:
    picture = path.with_suffix(".check.png")
    try:
        staging.draw(trial_worlds(task, 1, seed), picture)
    except TwinstepError as error:
        log.warning("There is no picture. %s", error)
        return None
    return str(picture)
