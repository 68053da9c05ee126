"""The parameters that make a simulated robot differ from its description."""

import fnmatch
import tomllib
from pathlib import Path
from typing import Any

from twinstep.errors import TwinstepError, require, unknown
from twinstep.records import read_record
from twinstep.robot import Robot
from twinstep.sim.dynamics import Dynamics
from twinstep.sim_robot.flaws import PER_JOINT, FlawedDynamics

MAX_BYTES = 1 << 20


def read_hidden(path: str | Path, robot: Robot) -> Dynamics:
    """From TOML. A table under `joints` is named by a pattern, and later tables overrule earlier ones."""
    try:
        require(Path(path).stat().st_size <= MAX_BYTES, "It is over 1 MB.")
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
        hidden = _from_table(table, robot)
        hidden.require_fit_for(robot)
    except OSError as error:
        raise TwinstepError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError, TwinstepError) as error:
        raise TwinstepError(f"Cannot use {path}: {error}") from error
    return hidden


def _from_table(table: dict[str, Any], robot: Robot) -> Dynamics:
    joints = _by_joint(table.get("joints", {}), robot)
    flaws = {}
    for kind in PER_JOINT:
        require(
            kind not in table, f'{kind} belongs to joints. Put it in a table such as [joints."*_knee_*"].'
        )
        flaws[kind] = {name: entries.pop(kind) for name, entries in joints.items() if kind in entries}
    rigid = table | {"joints": joints}
    if any(flaws.values()) or "ground_sink" in table:
        return read_record(FlawedDynamics, rigid | flaws)
    return read_record(Dynamics, rigid)


def _by_joint(tables: Any, robot: Robot) -> dict[str, dict[str, Any]]:
    joints: dict[str, dict[str, Any]] = {}
    for pattern, entries in read_record(dict[str, dict[str, Any]], tables, "joints").items():
        if not (names := fnmatch.filter(robot.motors, pattern)):
            raise unknown("joint", pattern, robot.motors)
        for name in names:
            joints[name] = joints.get(name, {}) | entries
    return joints
