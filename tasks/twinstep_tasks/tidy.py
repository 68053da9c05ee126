"""An arm places, stacks, pushes or works a drawer, among objects that share their colours and shapes."""

import dataclasses

from twinstep import Robot, Task, load_robot
from twinstep.env.goals import tidying
from twinstep.env.goals.build import goal_task
from twinstep.env.goals.expert import Demonstrator, Expert
from twinstep.evaluation.language import LanguageEvaluator
from twinstep.robot.arm_setup import at_table
from twinstep_tasks.tidy_words import WORDING


def so101_tidy(robot: Robot | None = None) -> Task:
    """An SO-101 does one of five jobs with the named ones of two cubes and two cylinders."""
    table = tidying.Tidying(tidying.THINGS, WORDING)
    demonstrator = Demonstrator(frozenset(tidying.JOBS.values()), Expert())
    task = goal_task(at_table(robot or load_robot("so101")), table, demonstrator, (), seconds=10.0)
    assert task.vision
    return dataclasses.replace(
        task,
        vision=dataclasses.replace(task.vision, landmarks=tidying.landmarks),
        terminations=task.terminations | {"declined": tidying.wrongly_declined},
        events=task.events | {"job": dataclasses.replace(task.events["job"], done=tidying.done)},  # type: ignore[type-var]
        exam=LanguageEvaluator(),
    )
