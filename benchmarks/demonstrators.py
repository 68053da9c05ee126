"""How often the demonstrator of each task file succeeds, on each arm and by each way.

python benchmarks/demonstrators.py FOLDER                # the cheapest way that works
python benchmarks/demonstrators.py FOLDER --every-way    # all three, on the same tasks
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tyro

from twinstep import load_robot, load_task
from twinstep.experts.checking import check_task
from twinstep.experts.search import WAYS, Search


@dataclass(frozen=True)
class Flags:
    folder: tyro.conf.Positional[Path]  # Of task files, as from benchmarks/sentences.py --out.
    robots: tuple[str, ...] = ("so101", "panda")
    every_way: bool = False
    seed: int = 0


def measure(path: Path, robot: str, flags: Flags) -> dict:
    if flags.every_way:
        search = Search(load_task(str(path), load_robot(robot)), seed=flags.seed)
        attempts = [search.attempt(way) for way in WAYS]
        return {x.way: {"success": x.success, "seconds": round(x.seconds)} for x in attempts}
    with tempfile.TemporaryDirectory() as scratch:
        verdict = check_task(shutil.copy(path, scratch), robot=robot, seed=flags.seed)
    return {name: getattr(verdict, name) for name in ("valid", "expert_success", "attempts", "failure")}


def main(flags: Flags) -> None:
    rows = {}
    for path in sorted(path for path in flags.folder.glob("*.json") if len(path.suffixes) == 1):
        rows[path.stem] = {robot: measure(path, robot, flags) for robot in flags.robots}
        print(path.stem, rows[path.stem], file=sys.stderr, flush=True)
    solved = sum(all(each.get("valid") for each in row.values()) for row in rows.values())
    print(json.dumps({"tasks": rows} | ({} if flags.every_way else {"solved_on_all": solved / len(rows)})))


if __name__ == "__main__":
    main(tyro.cli(Flags))
