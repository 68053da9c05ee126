"""Splits of language that a policy which only spots words will fail."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from twinstep.env.goals.tidying import SPLITS, Tidying
from twinstep.env.task import Task
from twinstep.errors import require
from twinstep.evaluation.evaluators import TabletopEvaluator


@dataclass(frozen=True)
class LanguageEvaluator(TabletopEvaluator):
    splits: str = ",".join(SPLITS)
    job: str = ""
    """Only this one. An instruction of the user's own is taken for `tray`, unless this names another."""
    oracle: bool = False
    """Give a grounded policy the true job and places, to judge its skills alone."""

    def cases(self, task: Task, meta: dict[str, Any]) -> dict[str, Task]:
        require(
            not self.name_another, "Here no word alone tells an object, so --exam.name-another is not needed."
        )
        first_only = (self.instruction or self.oracle or self.job) and self.splits == LanguageEvaluator.splits
        return {
            split: self.on_split(task, split)
            for split in (SPLITS[:1] if first_only else self.splits.split(","))
        }

    def on_split(self, task: Task, split: str) -> Task:
        job = self.job or ("tray" if self.instruction else "")
        events = {
            name: dataclasses.replace(event, split=split, job=job or event.job, phrasing=self.instruction)
            for name, event in task.events.items()
            if isinstance(event, Tidying)
        }
        return dataclasses.replace(task, events=task.events | events)
