"""Task files on disk, as people write them, and inside runs and policy files."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from twinstep.errors import TwinstepError, require, unknown
from twinstep.files import write_whole
from twinstep.records import read_record
from twinstep.taskfile.meaning import SLOT_GAP, require_sense
from twinstep.taskfile.meshes import read_hull
from twinstep.taskfile.schema import (
    COLOURS,
    FURNITURE,
    MAX_OBJECTS,
    SHAPES,
    SIZE_WORDS,
    TaskFile,
    Thing,
    Vector,
    require_distinct,
    usual_size,
)

FORMAT = 1
SUFFIX = ".json"
MAX_BYTES = 1 << 20
_SPELLINGS = {"color": "colour", "gray": "grey", "sphere": "ball"}
_CLOSED_LISTS = ("shape", "colour", "predicate", "skill", "term")
_UNITS = {"mm": 1000, "cm": 100, "m": 1}


def is_task_file(name: str) -> bool:
    return name.lower().endswith(SUFFIX)


def read_task_file(path: str | Path, sensible: bool = True) -> TaskFile:
    """Its meshes and its robot's description are looked for beside it."""
    path = Path(path)
    require(path.is_file(), f"There is no task file {path}.")
    try:
        return task_from_record(read_json(path, MAX_BYTES), path.parent, sensible)
    except TwinstepError as error:
        raise TwinstepError(f"{path}: {error}") from error


def read_json(path: Path, max_bytes: int) -> Any:
    require(path.stat().st_size <= max_bytes, f"It is over the limit of {max_bytes >> 20} MB.")
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_table)
    except UnicodeError as error:
        raise TwinstepError("It is not Unicode text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise TwinstepError(f"It is not JSON: {error}.") from error


def write_task_file(task: TaskFile, path: str | Path) -> None:
    """One entry a line."""
    lines = []
    for key, value in task_to_record(task).items():
        text = json.dumps(value, ensure_ascii=False)
        if isinstance(value, list):
            rows = ",\n".join(f"    {json.dumps(entry, ensure_ascii=False)}" for entry in value)
            text = f"[\n{rows}\n  ]"
        lines.append(f'  "{key}": {text}')
    write_whole(Path(path), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def task_to_record(task: TaskFile) -> dict[str, Any]:
    """Whole: it names no mesh file."""
    record: dict[str, Any] = {"format": FORMAT, "robot": task.robot, "instruction": task.instruction}
    for key, entries in dataclasses.asdict(task).items():
        if isinstance(entries, tuple) and entries:
            record[key] = [{name: x for name, x in entry.items() if x not in (None, ())} for entry in entries]
    return record


def task_from_record(record: object, folder: Path | None = None, sensible: bool = True) -> TaskFile:
    """Without a folder, it may name no file. Sizes and colours that are left out get their usual values.

    A task that need not be `sensible` is only well formed, so that it can be repaired.
    """
    require(isinstance(record, dict), "A task file is one JSON object, with format, objects and goals.")
    assert isinstance(record, dict)
    fields = _tidied(record)
    version = fields.pop("format", None)
    require(version is not None, f'The task has no format. Add "format": {FORMAT}.')
    require(type(version) in (int, float), f'The format is a number, without quotes: "format": {FORMAT}.')
    require(version == FORMAT, f"The task has format {version}, not {FORMAT}. Upgrade twinstep.")
    for key, entries in fields.items():
        if isinstance(entries, list):
            fields[key] = [_tidied(entry) if isinstance(entry, dict) else entry for entry in entries]
    given = fields.get("objects")
    unsized = []
    if isinstance(given, list) and all(isinstance(entry, dict) for entry in given):
        require(len(given) <= MAX_OBJECTS, f"A task has 1 to {MAX_OBJECTS} objects.")
        unsized = [index for index, entry in enumerate(given) if "size" not in entry]
        fields["objects"] = _coloured([_completed(entry, folder) for entry in given])
    robot = fields.get("robot")
    if folder and isinstance(robot, str) and Path(robot).suffix:
        fields["robot"] = str(folder.resolve() / robot)
    task = read_record(TaskFile, fields)
    for index in unsized:
        task = _with_room(task, task.objects[index].name)
    if sensible:
        require_sense(task)
    return task


def things_from_record(entries: list[dict[str, Any]]) -> tuple[Thing, ...]:
    """Objects alone, with the usual values for what they leave out."""
    require(1 <= len(entries) <= MAX_OBJECTS, f"A task has 1 to {MAX_OBJECTS} objects.")
    things = read_record(
        tuple[Thing, ...], _coloured([_completed(_tidied(x), None) for x in entries]), "objects"
    )
    require_distinct(things)
    return things


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        require(key not in table, f"{key!r:.60} is given twice. Keep one.")
        table[key] = value
    return table


def _word(text: str) -> str:
    word = re.sub(r"[\s-]+", "_", text.strip().lower())
    return _SPELLINGS.get(word, word)


def _tidied(table: dict[str, Any]) -> dict[str, Any]:
    """In one letter case and spelling, and without entries that are null."""
    tidy = _table([(_word(key), value) for key, value in table.items() if value is not None])
    for key, value in tidy.items():
        if isinstance(value, str) and key in _CLOSED_LISTS:
            tidy[key] = _word(value)
        elif isinstance(value, str) and key in ("name", "object", "target"):
            tidy[key] = " ".join(value.lower().split())
        elif isinstance(value, str) and key == "instruction":
            tidy[key] = " ".join(value.split())
    return tidy


def _completed(entry: dict[str, Any], folder: Path | None) -> dict[str, Any]:
    """A name such as "small red cube" gives the shape, the colour and the size."""
    entry = dict(entry)
    name = entry.get("name")
    require(isinstance(name, str), 'Each object needs a name, as in "name": "red cube".')
    words = [_word(word) for word in str(name).split()]
    if "mesh" in entry:
        file = entry.pop("mesh")
        require(folder and isinstance(file, str), f"The mesh of the {name} must be a file beside the task.")
        assert folder
        entry["vertices"] = read_hull(folder / file)
    named = {"shape": SHAPES, "colour": COLOURS, "size": SIZE_WORDS}
    if "vertices" in entry:
        entry.setdefault("shape", "mesh")
        del named["size"]
    for key, known in named.items():
        if found := [word for word in words if word in known]:
            entry.setdefault(key, found[-1])
    require("shape" in entry, f"The {name} needs a shape. Choose from: {', '.join(SHAPES)}.")
    if entry["shape"] not in SHAPES:
        raise unknown("shape", str(entry["shape"]), SHAPES)
    return entry | {"size": _size(entry)}


def _size(entry: dict[str, Any]) -> list[Any]:
    """From a word, from the longest side, or from all three."""
    given = entry.get("size")
    shape = entry["shape"]
    if isinstance(given, list | tuple):
        return [_metres(side) for side in given]
    word = _word(given) if isinstance(given, str) else None
    if shape != "mesh" and (given is None or word in SIZE_WORDS):
        tall = word == "tall"
        require(not tall or shape in ("box", "cylinder"), f"Only a box or a cylinder is tall, not a {shape}.")
        return list(usual_size(shape, word or "medium"))
    usual = _extents(entry) if shape == "mesh" else usual_size(shape)
    longest = max(usual) if given is None else _metres(given)
    size = [round(side * longest / max(usual), 5) for side in usual]
    return [*size[:2], usual[2]] if shape in ("tray", "mat") else size


def _extents(entry: dict[str, Any]) -> list[float]:
    vertices = read_record(tuple[Vector, ...], entry.get("vertices", ()), "vertices")
    require(len(vertices) >= 4, f'The {entry["name"]} needs a file, as in "mesh": "mug.stl".')
    extents = [max(along) - min(along) for along in zip(*vertices, strict=True)]
    require(min(extents) > 0, f"The mesh of the {entry['name']} is flat.")
    return extents


def _metres(length: object) -> float:
    if isinstance(length, str) and (
        match := re.fullmatch(r"(\d*[.,]?\d+) ?([mc]?m)", length.strip().lower())
    ):
        return round(float(match[1].replace(",", ".")) / _UNITS[match[2]], 9)
    require(
        type(length) in (int, float),
        f'A size is in metres, or like "3 cm", or one of {", ".join(SIZE_WORDS)}; not {length!r:.60}.',
    )
    return read_record(float, length, "size")


def _coloured(objects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An object without a colour gets one that no other has."""
    free = [colour for colour in COLOURS if all(entry.get("colour") != colour for entry in objects)]
    for entry in objects:
        if "colour" not in entry:
            plain = [colour for colour in free if colour in ("white", "black")]
            entry["colour"] = (plain if plain and entry["shape"] in FURNITURE else free)[0]
            free.remove(entry["colour"])
    return objects


def _with_room(task: TaskFile, name: str) -> TaskFile:
    """Furniture without a size grows to hold what goes in it, side by side."""
    thing = task.thing(name)
    held = {x.object for x in (*task.goals, *task.starts) if x.target == name and x.predicate in ("in", "on")}
    sizes = [task.thing(each).size for each in held]
    if thing.loose or not sizes:
        return task
    pitch = max(max(size[:2]) for size in sizes) + SLOT_GAP
    depth, width, height = thing.size
    if thing.shape == "drawer":
        height = max(height, max(size[2] for size in sizes) + 0.008)
    sides = (max(depth, pitch + SLOT_GAP), max(width, len(sizes) * pitch + SLOT_GAP), height)
    return task.resized(name, (round(sides[0], 4), round(sides[1], 4), round(sides[2], 4)))
