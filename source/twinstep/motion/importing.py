"""Converts other tools' motion files: retargeted CSV, and the NPZ layouts of holosoma and mjlab."""

import copy
import dataclasses
from pathlib import Path
from typing import Any, Literal

import mujoco
import numpy as np

from twinstep.errors import TwinstepError, require
from twinstep.motion.clip import Array, Motion
from twinstep.motion.columns import Columns
from twinstep.motion.files import load_motions, read_arrays
from twinstep.motion.spreadsheet import read_table
from twinstep.robot import Robot

DEFAULT_FPS = 30.0


def import_motion(
    source: str | Path,
    robot: Robot,
    *,
    fps: float | None = None,
    angles: Literal["rad", "deg"] | None = None,
    quaternion: Literal["xyzw", "wxyz"] | None = None,
) -> Motion:
    """Unless told, CSV is taken as radians and xyzw at 30 frames a second, and refused if it looks otherwise."""
    path = Path(source)
    try:
        if path.suffix.lower() == ".npz":
            require(
                not (angles or quaternion),
                "NPZ layouts fix the units and quaternion order. Drop those flags.",
            )
            motion = _from_npz(path, robot)
            motion = motion if fps is None else dataclasses.replace(motion, fps=fps)
        else:
            motion = _from_csv(path, robot, fps, angles, quaternion)
        height = float(np.median(motion.poses(robot, 1 / motion.fps)[:, 2]))
        require(
            0 < height < 3 * robot.standing_height,
            f"The root is typically at z = {height:.3g}. Positions must be in metres, with z up from the floor.",
        )
    except TwinstepError as error:
        raise TwinstepError(f"{path}: {error}") from error
    return motion


def _from_csv(path: Path, robot: Robot, fps: float | None, angles: str | None, order: str | None) -> Motion:
    table = read_table(path)
    columns = Columns(table.header, table.values, robot)
    position, quat, joints = map(table.numbers, (columns.position, columns.quat, columns.joints))
    if angles == "deg" or (angles is None and columns.degrees):
        joints = np.radians(joints)
    if columns.time is not None and fps is None:
        steps = np.diff(table.numbers([columns.time])[:, 0])
        even = len(steps) and steps.min() > 0 and np.ptp(steps) < 0.5 * steps.mean()
        require(
            even, "The time column does not rise evenly. Resample the motion, or give --fps to ignore it."
        )
        fps = round(float(1 / steps.mean()), 2)
    wxyz = quat if order == "wxyz" and not columns.quat_named else np.roll(quat, 1, axis=1)
    motion = Motion(
        path.stem,
        DEFAULT_FPS if fps is None else fps,
        position,
        wxyz,
        robot.joints(),
        joints,
    )
    if angles is None:
        _require_within_ranges(motion, robot)
    if order is None and not columns.quat_named:
        require(
            _uprightness(wxyz) > min(0.9, _uprightness(quat) - 0.1),
            "Read as xyzw, the root leans more than it does as wxyz. Say which with --quaternion xyzw or wxyz.",
        )
    return motion


def _uprightness(wxyz: Array) -> float:
    return float(np.mean(1 - 2 * (wxyz[:, 1] ** 2 + wxyz[:, 2] ** 2)))


def _require_within_ranges(motion: Motion, robot: Robot) -> None:
    low, high = np.array([robot.joint_range(name) for name in motion.joint_names]).T
    excess = np.maximum(low - motion.joint_pos, motion.joint_pos - high)
    frame, joint = np.unravel_index(excess.argmax(), excess.shape)
    require(
        excess.max() < 0.5,
        f"{motion.joint_names[joint]} is {motion.joint_pos[frame, joint]:.3g} at frame {frame + 1}, far outside "
        f"its range in radians. If the file is in degrees, add --angles deg. If not, check the joints' order, "
        "or add --angles rad to accept it.",
    )


def _from_npz(path: Path, robot: Robot) -> Motion:
    arrays = read_arrays(path)
    if "format" in arrays:
        return load_motions(path)[0]
    try:
        fps, joints = float(np.ravel(arrays["fps"])[0]), np.asarray(arrays["joint_pos"], float)
        names = tuple(map(str, arrays.get("joint_names", robot.joints())))
        extra = joints.shape[1] - len(names)
        require(
            extra in (0, 7),
            f"joint_pos has {joints.shape[1]} columns, and {robot.name} {len(robot.motors)} joints.",
        )
        if extra:
            motion = Motion(path.stem, fps, joints[:, :3], joints[:, 3:7], names, joints[:, 7:])
        else:
            bodies = list(map(str, arrays.get("body_names", [robot.roles.base])))
            root = bodies.index(robot.roles.base)
            position, quat = (
                np.asarray(arrays[key], float)[:, root] for key in ("body_pos_w", "body_quat_w")
            )
            motion = Motion(path.stem, fps, position, quat, names, joints)
        return motion if "joint_names" in arrays else _in_proven_order(motion, robot, arrays["body_pos_w"])
    except KeyError as error:
        raise TwinstepError(
            f"It lacks the array {error}, so it is in neither holosoma's nor mjlab's layout."
        ) from error
    except (IndexError, TypeError, ValueError) as error:
        raise TwinstepError(f"Its arrays are in neither holosoma's nor mjlab's layout ({error}).") from error


def _in_proven_order(motion: Motion, robot: Robot, bodies: Any) -> Motion:
    """Unnamed joints run depth-first from MuJoCo and breadth-first from Isaac Lab. The bodies show which."""
    model, data = robot.model, copy.copy(robot.standing)
    depth_first = tuple(model.joint(index).name for index in range(1, model.njnt))
    breadth_first = sorted(
        depth_first, key=lambda name: len(robot.chain(model.body(model.joint(name).bodyid[0]).name))
    )
    for names in (depth_first, tuple(breadth_first)):
        gaps = []
        for frame in np.linspace(0, len(motion.root_pos) - 1, 10).astype(int):
            data.qpos[:7] = np.r_[motion.root_pos[frame], motion.root_quat[frame]]
            data.qpos[[model.joint(name).qposadr[0] for name in names]] = motion.joint_pos[frame]
            mujoco.mj_kinematics(model, data)
            gaps.append(np.linalg.norm(data.xpos[1:, None] - bodies[frame], axis=2).min(1).mean())
        if np.mean(gaps) < 0.01:
            return dataclasses.replace(motion, joint_names=names)
    raise TwinstepError(
        f"Its joints are unnamed, and its bodies fit no known order of {robot.name}'s. Add joint_names."
    )
