"""How often a language model turns a fixed list of sentences into the right goals, or rightly refuses."""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from twinstep.design import LanguageModel, Refusal, design_task, open_model, things_named
from twinstep.errors import TwinstepError
from twinstep.taskfile.files import write_task_file
from twinstep.taskfile.schema import Condition, TaskFile

VERDICTS = ("right", "rightly refused", "wrongly refused", "wrongly accepted")


def matches(task: TaskFile, condition: Condition, expected: list[str]) -> bool:
    """An expected name is a colour and a shape, or a shape of any colour."""
    things = [task.thing(name) for name in (condition.object, condition.target) if name]
    predicate, *names = expected
    return (
        predicate == condition.predicate
        and len(names) == len(things)
        and all(name in (x.shape, f"{x.colour} {x.shape}") for name, x in zip(names, things, strict=True))
    )


def is_right(task: TaskFile, case: dict[str, Any]) -> bool:
    goals = case["goals"] or []
    return (
        len(task.goals) == len(goals)
        and all(any(matches(task, goal, each) for goal in task.goals) for each in goals)
        and all(any(matches(task, goal, each) for each in goals) for goal in task.goals)
        and all(any(matches(task, x, each) for x in task.never) for each in case.get("never", ()))
    )


def judge(case: dict[str, Any], model: LanguageModel, file: Path | None) -> dict[str, Any]:
    objects = things_named(case["objects"]) if "objects" in case else None
    row = {"kind": case["kind"], "sentence": case["sentence"]}
    try:
        design = design_task(case["sentence"], model, objects=objects)
    except Refusal as refusal:
        verdict = "rightly refused" if case["goals"] is None else "wrongly refused"
        return row | {"verdict": verdict, "answer": str(refusal)}
    if file:
        write_task_file(design.task, file)
    lists = {key: getattr(design.task, key) for key in ("goals", "starts", "never")}
    answer = {
        key: [[x for x in vars(each).values() if x] for each in value]
        for key, value in lists.items()
        if value
    }
    verdict = "right" if is_right(design.task, case) else "wrongly accepted"
    return row | {"verdict": verdict, "answer": answer, "questions": len(design.exchange["questions"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--endpoint")
    parser.add_argument("--sentences", type=Path, default=Path(__file__).with_suffix(".json"))
    parser.add_argument("--out", type=Path, help="a folder for the tasks that are accepted")
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    model = open_model(flags.model, flags.endpoint, timeout=600)
    rows = []
    start = time.perf_counter()
    for number, case in enumerate(json.loads(flags.sentences.read_text())["sentences"], 1):
        rows.append(judge(case, model, flags.out and flags.out / f"{number:02}.json"))
        line = "{verdict:<16} {sentence} -> {answer}".format_map(rows[-1])
        print(f"{number:2} {line}", file=sys.stderr if flags.json else sys.stdout, flush=True)
    counts = Counter(row["verdict"] for row in rows)
    summary = {verdict: counts[verdict] for verdict in VERDICTS}
    summary |= {"seconds a sentence": round((time.perf_counter() - start) / len(rows), 1)}
    if flags.json:
        print(
            json.dumps({key.replace(" ", "_"): value for key, value in summary.items()} | {"sentences": rows})
        )
    else:
        print(", ".join(f"{value} {key}" for key, value in summary.items()))


if __name__ == "__main__":
    try:
        main()
    except TwinstepError as error:
        sys.exit(f"error: {error}")
