"""From a task file to a policy that works from pixels: the four stages in turn, with budgets that suit the task."""

import logging
from pathlib import Path
from typing import Any

from twinstep.env.goals.build import plan_of
from twinstep.errors import require
from twinstep.experts.search import with_demonstrator
from twinstep.learn import distributed
from twinstep.robot import load_robot
from twinstep.run.folder import RunFolder
from twinstep.run.launch import TrainResult
from twinstep.run.planning import Changes, require_groups
from twinstep.run.training import resume
from twinstep.settings import within
from twinstep.vla.dataset.reader import Dataset, recorded_robot
from twinstep.vla.demos import record_demonstrations
from twinstep.vla.stages import imitate, pretrain, reinforce

# For a task of one step. Each further step adds half as much again.
_EPISODES = 40
_FRAMES = 36_000
_IMITATED_CHUNKS = 800_000
_PRACTISED_CHUNKS = 40_000
log = logging.getLogger(__name__)


@distributed.joined()
def train_from_file(
    task: str,
    *,
    out: str | Path | None = None,
    robot: str | Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    video: bool = True,
    settings: Changes | None = None,
    **options: Any,
) -> TrainResult:
    """`out` gets the last stage's run, to which `steps`, `minutes` and learner settings apply.

    The earlier stages go into a folder beside it. Called again, it goes on from those.
    """
    changes = require_groups(settings, "task.", "learner.")
    of_task = within(changes, "task.")
    run = distributed.from_leader(lambda: Path(out) if out else _fresh(Path("runs") / Path(task).stem))
    stages = run.absolute().with_name(f"{run.absolute().name}-stages")
    data = stages / "demos"

    def demonstrate() -> float:
        """Returns the factor on the budgets."""
        RunFolder(run).require_unused()
        built = with_demonstrator(task, load_robot(robot) if robot else None)
        scale = (1 + len(plan_of(built).steps)) / 2
        shared = {name: options[name] for name in ("seed", "twin") if name in options}
        if not data.exists():
            episodes = round(_EPISODES * scale)
            record_demonstrations(task, data, robot=robot, episodes=episodes, settings=of_task, **shared)
        kept = [each["task"] for each in Dataset(data, recorded_robot(data)).task_files.values()]
        assert built.definition
        require(
            kept == [built.definition["task"]],
            f"{stages} is from another task or robot. Choose another --out.",
        )
        return scale

    scale = distributed.from_leader(demonstrate)

    def stage(name: str, begin: Any, subject: object, budget: int, **own: Any) -> TrainResult:
        if RunFolder(stages / name).config_file.exists():
            return resume(stages / name, video=False, on_progress=options.get("on_progress"))
        result: TrainResult = begin(
            subject, out=stages / name, steps=round(budget * scale), video=False, **own, **options
        )
        return result

    result = stage("pretrain", pretrain, task, _FRAMES, robot=robot, settings=of_task)
    if result.finished:
        result = stage("sft", imitate, data, _IMITATED_CHUNKS, start=result.folder)
    if not result.finished:
        log.info("To go on, repeat this command with --out %s.", run)
        raise KeyboardInterrupt
    steps = steps or (None if minutes else round(_PRACTISED_CHUNKS * scale))
    return reinforce(
        result.folder, out=run, steps=steps, minutes=minutes, video=video, settings=changes, **options
    )


def _fresh(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}-{number}") for number in range(1, 10**6))
    return next(x for x in numbered if not x.exists() and not x.with_name(f"{x.name}-stages").exists())
