"""`twinstep task new` and `twinstep task propose`."""

import json
import logging
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse
from twinstep.errors import require
from twinstep.files import write_whole

if TYPE_CHECKING:
    from twinstep.design import Design
    from twinstep.taskfile.schema import Thing

log = logging.getLogger("twinstep")


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    model: str  # Its name at the endpoint. Without one, a name on the Hugging Face hub or a folder.
    endpoint: str | None = None  # An OpenAI-compatible server. Its key is read from TWINSTEP_LLM_API_KEY.
    timeout: float = 120  # In seconds, for each reply of the endpoint.
    robot: str = "so101"  # A name, or a description's file.
    force: bool = False  # Overwrite files that exist.
    json: bool = False  # Print one JSON object.


@dataclass(frozen=True, kw_only=True)
class NewFlags(ModelFlags):
    """Have a language model turn a sentence into a task file."""

    sentence: Positional[str]
    out: Path  # FILE.json. The exchange with the model is kept in FILE.exchange.json.
    objects: str | None = None  # What is on the table, as in "red cube, tray", or a task file that has them.


@dataclass(frozen=True, kw_only=True)
class ProposeFlags(ModelFlags):
    """Have a language model design varied tasks for a set of objects."""

    objects: str  # What is on the table, as in "red cube, tray", or a task file that has them.
    out: Path  # A folder, for task-01.json and so on.
    count: int = 5
    seed: int = 0


def new(arguments: list[str]) -> None:
    flags = parse(NewFlags, "task new", arguments)

    def work() -> dict[str, Any]:
        from twinstep.design import design_task, open_model
        from twinstep.design.sentences import tidy_sentence

        sentence = tidy_sentence(flags.sentence)
        require(flags.out.suffix.lower() == ".json", "--out names a task file, which ends in .json.")
        _require_writable(flags.out, flags.force)
        objects = None if flags.objects is None else _objects(flags.objects)
        robot = _robot(flags.robot)
        model = open_model(flags.model, flags.endpoint, flags.timeout)
        return _write(design_task(sentence, model, objects=objects, robot=robot), flags.out)

    answer(flags.json, work, lambda saved: f"{saved['read_back']}\nWrote {saved['file']}. {_next(saved)}")


def propose(arguments: list[str]) -> None:
    flags = parse(ProposeFlags, "task propose", arguments)

    def work() -> dict[str, Any]:
        from twinstep.design import open_model, propose_tasks
        from twinstep.design.proposals import MAX_TASKS

        require(1 <= flags.count <= MAX_TASKS, f"--count must lie between 1 and {MAX_TASKS}.")
        paths = [flags.out / f"task-{number:02}.json" for number in range(1, flags.count + 1)]
        for path in paths:
            _require_writable(path, flags.force)
        objects = _objects(flags.objects)
        robot = _robot(flags.robot)
        model = open_model(flags.model, flags.endpoint, flags.timeout)
        designs = propose_tasks(objects, model, flags.count, robot=robot, seed=flags.seed)
        if len(designs) < flags.count:
            log.warning("Only %d different tasks were found for these objects.", len(designs))
        return {"tasks": [_write(design, path) for design, path in zip(designs, paths, strict=False)]}

    def describe(result: dict[str, Any]) -> str:
        lines = [f"{saved['file']}: {saved['instruction']}" for saved in result["tasks"]]
        return "\n".join([*lines, _next(result["tasks"][0])])

    answer(flags.json, work, describe)


def _exchange_path(path: Path) -> Path:
    return path.with_suffix(".exchange.json")


def _require_writable(path: Path, force: bool) -> None:
    for file in (path, _exchange_path(path)):
        require(not file.is_dir(), f"{file} is a folder. Name a file.")
    require(force or not path.exists(), f"{path} exists. Name another, or overwrite it with --force.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    require(folder.is_dir() and os.access(folder, os.W_OK), f"Cannot write in {folder}. Name another --out.")


def _objects(given: str) -> "tuple[Thing, ...]":
    from twinstep.design import things_named
    from twinstep.taskfile.files import is_task_file, read_task_file

    if is_task_file(given):
        return read_task_file(given).objects
    return things_named([name for name in given.split(",") if name.strip()])


def _robot(given: str) -> str:
    from twinstep.robot import load_robot

    load_robot(given)
    return str(Path(given).resolve()) if Path(given).suffix else given


def _write(design: "Design", path: Path) -> dict[str, Any]:
    from twinstep.taskfile.files import task_to_record, write_task_file
    from twinstep.taskfile.words import read_back

    write_whole(_exchange_path(path), json.dumps(design.exchange, indent=1, ensure_ascii=False).encode())
    write_task_file(design.task, path)
    return {
        "file": str(path),
        "exchange": str(_exchange_path(path)),
        "instruction": design.task.instruction,
        "read_back": read_back(design.task),
        "task": task_to_record(design.task),
    }


def _next(saved: dict[str, Any]) -> str:
    return f"Next: twinstep task check {shlex.quote(saved['file'])}"
