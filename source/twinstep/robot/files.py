"""Robot descriptions on disk, and inside runs and policy files."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

from twinstep import plugins
from twinstep.errors import TwinstepError, require
from twinstep.records import read_record
from twinstep.robot.description import Robot

FORMAT = 1
MAX_BYTES = 4 << 20


def load_robot(source: str | Path) -> Robot:
    """A registered robot by name, or the one that a TOML file describes."""
    path = Path(source)
    require(
        path.suffix.lower() not in (".urdf", ".xml", ".mjcf", ".xacro"),
        f"{path} is a model. Name the TOML description that `twinstep robot import` makes of it.",
    )
    if path.suffix.lower() != ".toml":
        registered = plugins.load("robot", str(source))
        require(
            isinstance(registered, str | Path),
            f"The entry point of the robot {str(source)!r} must name a variable that holds a TOML file's path.",
        )
        path = Path(registered)
    try:
        table = tomllib.loads(read_text(path))
        model = table.pop("model", None)
        require(isinstance(model, str), 'Name the MJCF file, as in model = "robot.xml".')
        return robot_from_record(table | {"mjcf": read_text(path.parent / model)})
    except (TwinstepError, tomllib.TOMLDecodeError) as error:
        raise TwinstepError(f"{path}: {error}") from error


def robot_to_record(robot: Robot) -> dict[str, Any]:
    """The whole robot, model included, as JSON data."""
    return {"format": FORMAT} | dataclasses.asdict(robot)


def robot_from_record(record: dict[str, Any]) -> Robot:
    fields = dict(record)
    version = fields.pop("format", None)
    require(version is not None, f"The robot has no format. Add the line: format = {FORMAT}")
    require(not isinstance(version, str), f"The format is a number, without quotes: format = {FORMAT}")
    require(version == FORMAT, f"The robot has format {version!r}, not {FORMAT}. Upgrade twinstep.")
    robot = read_record(Robot, fields)
    try:
        robot.check()
    except ValueError as error:
        raise TwinstepError(
            f"MuJoCo cannot load the robot's model: {' '.join(str(error).split())}"
        ) from error
    return robot


def read_text(path: Path) -> str:
    """A small text file in UTF-8, or in UTF-16 as Windows tools save it."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        require(len(content) <= MAX_BYTES, f"{path.name} is over the limit of {MAX_BYTES >> 20} MB.")
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise TwinstepError(f"Cannot read {path.name}: {error.strerror}.") from error
    except UnicodeError as error:
        raise TwinstepError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")
