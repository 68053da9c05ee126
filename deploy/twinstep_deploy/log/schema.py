"""One tick of the flight log, as a NumPy record and as the ROS 2 message with the same bytes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT = 2
ARM_FORMAT = 3
"""It adds arms. A legged robot's log keeps format 2, which earlier readers open."""
ARM = "arm"
METADATA_NAME = "twinstep"
# Channels.
TICKS = 1
EVENTS = 2
CDR_HEADER = b"\x00\x01\x00\x00"

# The widest fields come first, so CDR needs no padding.
_SCALARS = {
    "time": "float64",
    "mode": "uint32",
    "skill": "uint32",
    "corrupt": "uint32",
    "state_age": "float32",
    "latency": "float32",
    "lateness": "float32",
    "battery": "float32",
    "health": "uint32",
}
_VECTORS = {"imu_quat": 4, "imu_gyro": 3, "imu_acc": 3, "command": 3}
_PER_JOINT = (
    "joint_pos", "joint_vel", "joint_torque", "temperature", "wanted", "target", "kp", "kd", "torque",
    "limited", "winding",
)  # fmt: skip
_CODES = ("motor_error", "lost")
_SINCE_FORMAT_2 = ("battery", "health", "winding", *_CODES)
_ARM_SCALARS = {
    "time": "float64",
    "mode": "uint32",
    "chunk": "uint32",
    "inference": "float32",
    "lateness": "float32",
    "waited": "float32",
    "state_age": "float32",
}
_ARM_PER_JOINT = ("joint_pos", "wanted", "target")


def tick_dtype(joints: int, version: int = FORMAT) -> np.dtype[Any]:
    fields: list[Any] = [(name, np.dtype(kind).newbyteorder("<")) for name, kind in _SCALARS.items()]
    sizes = _VECTORS | dict.fromkeys(_PER_JOINT, joints)
    fields += [(name, "<f4", (size,)) for name, size in sizes.items()]
    fields += [(name, "<u4", (joints,)) for name in _CODES]
    return np.dtype([field for field in fields if version > 1 or field[0] not in _SINCE_FORMAT_2])


def arm_tick_dtype(joints: int) -> np.dtype[Any]:
    fields: list[Any] = [(name, np.dtype(kind).newbyteorder("<")) for name, kind in _ARM_SCALARS.items()]
    return np.dtype(fields + [(name, "<f4", (joints,)) for name in _ARM_PER_JOINT])


def upgraded(ticks: NDArray[Any], joints: int) -> NDArray[Any]:
    """Ticks of any format as the newest. What was not recorded is NaN, or 0 for a code."""
    if ticks.dtype == tick_dtype(joints):
        return ticks
    newest = np.zeros(len(ticks), tick_dtype(joints))
    newest["battery"] = np.nan
    newest["winding"] = np.nan
    for name in ticks.dtype.names or ():
        newest[name] = ticks[name]
    return newest


def tick_definition(joints: Sequence[str]) -> str:
    lines = [f"{kind} {name}" for name, kind in _SCALARS.items()]
    lines += [f"float32[{size}] {name}" for name, size in _VECTORS.items()]
    lines += [f"twinstep/Joints {name}" for name in _PER_JOINT]
    lines += [f"twinstep/JointCodes {name}" for name in _CODES]
    lines += _by_joint("Joints", "float32", joints) + _by_joint("JointCodes", "uint32", joints)
    return "\n".join([*lines, ""])


def arm_tick_definition(joints: Sequence[str]) -> str:
    lines = [f"{kind} {name}" for name, kind in _ARM_SCALARS.items()]
    lines += [f"twinstep/Joints {name}" for name in _ARM_PER_JOINT]
    return "\n".join([*lines, *_by_joint("Joints", "float32", joints), ""])


def _by_joint(message: str, kind: str, joints: Sequence[str]) -> list[str]:
    # ROS allows only lower-case words in a field's name. The metadata keeps the true names.
    names = ["_".join(re.findall("[a-z0-9]+", name.lower())) for name in joints]
    if len(set(names)) < len(names) or not all(name[:1].isalpha() for name in names):
        names = [f"j{index}_{name}".rstrip("_") for index, name in enumerate(names)]
    return ["=" * 80, f"MSG: twinstep/{message}", *(f"{kind} {name}" for name in names)]
