"""The lines that work the simulated robot's gantry, remote and faults."""

import json
import math
from collections.abc import Callable
from typing import NamedTuple

from twinstep.errors import TwinstepError, require, unknown
from twinstep.sim_robot.faults import SENSORS, Part
from twinstep.sim_robot.go2 import Go2Board
from twinstep.sim_robot.simulated import SimulatedRobot
from twinstep.sim_robot.unitree import UnitreeBoard
from twinstep_deploy.unitree.wire import BUTTONS

MAX_DELAY = 1.0
KNOCKS = {"back": (-1, 0), "front": (1, 0), "left": (0, 1), "right": (0, -1)}
HELP = """Type a line to work the robot:
  lower, release, hang      set it on its feet; take the gantry away; put it back, raised
  press BUTTON ...          on the remote: start, A, B, X, Y, up, down, select
  sticks FORWARD LEFT TURN  on the remote, each from -1 to 1
  knock [SIDE]              throw it on its back, front, left or right
  help                      the faults that it can have
  status"""


class Line(NamedTuple):
    usage: str
    """The words that follow it. Those in brackets may be left out."""
    effect: str
    act: Callable[[SimulatedRobot, list[str]], object]


def obey(robot: SimulatedRobot, line: str) -> str:
    """Returns the answer, which most lines do not have."""
    word, *rest = line.split() or ["status"]
    if word not in LINES:
        raise unknown("command", word, LINES)
    usage = LINES[word].usage.split()
    least = sum(not part.startswith(("[", "...")) for part in usage)
    most = math.inf if "..." in usage else len(usage)
    require(least <= len(rest) <= most, f"{word} takes {' '.join(usage) or 'nothing after it'}.")
    answer = LINES[word].act(robot, rest)
    return answer if isinstance(answer, str) else ""


def status(robot: SimulatedRobot) -> dict[str, object]:
    order = robot.order
    data = robot.body.data
    w, x, y, z = data.qpos[3:7].tolist()
    return {
        "time": round(robot.time, 3),
        "motors": "limp" if not order or not order.kd.any() else "stiff" if order.kp.any() else "damping",
        "orders": robot.orders,
        "on_gantry": robot.body.hooked,
        "position": data.qpos[:3].round(3).tolist(),
        "heading": round(math.atan2(2 * w * z, w * w - z * z), 3),
        "tilt": round(2 * math.atan2(math.hypot(x, y), math.hypot(w, z)), 3),
    }


def numbers(name: str, words: list[str], count: int, low: float, high: float) -> list[float]:
    try:
        values = [float(word) for word in words]
    except ValueError:
        values = []
    if len(values) != count or not all(low <= value <= high for value in values):
        raise TwinstepError(
            f"{name} takes {'a number' if count == 1 else f'{count} numbers'} from {low} to {high}."
        )
    return values


def _number(name: str, word: str, low: float, high: float) -> float:
    return numbers(name, [word], 1, low, high)[0]


def _is_on(name: str, word: str) -> bool:
    require(word in ("on", "off"), f"{name} takes on or off.")
    return word == "on"


def _joint(robot: SimulatedRobot, name: str) -> int:
    joints = list(robot.body.robot.motors)
    if name not in joints:
        raise unknown("joint", name, joints)
    return joints.index(name)


def _joints(robot: SimulatedRobot, words: list[str]) -> int | slice:
    return _joint(robot, words[0]) if words else slice(None)


def _part(robot: SimulatedRobot, words: list[str]) -> Part:
    """From SENSOR [JOINT]."""
    if words[0] not in SENSORS:
        raise unknown("sensor", words[0], SENSORS)
    field = SENSORS[words[0]]
    require(len(words) == 1 or field.startswith("joint"), f"The {words[0]} takes no joint.")
    return field, _joint(robot, words[1]) if words[1:] else None


def _unitree(robot: SimulatedRobot, word: str) -> UnitreeBoard:
    if not isinstance(robot.board, UnitreeBoard):
        raise TwinstepError(f"Only Unitree's protocol has {word}. Type help for the other faults.")
    return robot.board


def _g1(robot: SimulatedRobot, word: str) -> UnitreeBoard:
    require(not isinstance(robot.board, Go2Board), f"Only the G1 has {word}. Type help for the other faults.")
    return _unitree(robot, word)


def _press(robot: SimulatedRobot, buttons: list[str]) -> None:
    for button in set(buttons) - set(BUTTONS):
        raise unknown("button", button, BUTTONS)
    robot.press(*buttons)


def _sticks(robot: SimulatedRobot, words: list[str]) -> None:
    forward, leftward, turn = numbers("sticks", words, 3, -1, 1)
    robot.sticks = forward, leftward, turn


def _push(robot: SimulatedRobot, words: list[str]) -> None:
    robot.body.data.qvel[:2] += numbers("push", words, 2, -5, 5)


def _knock(robot: SimulatedRobot, words: list[str]) -> None:
    side = words[0] if words else "back"
    if side not in KNOCKS:
        raise unknown("side", side, KNOCKS)
    robot.body.knock(*KNOCKS[side])


def _delay(robot: SimulatedRobot, words: list[str]) -> None:
    robot.delay = _number("delay", words[0], 0, MAX_DELAY)


def _loss(robot: SimulatedRobot, words: list[str]) -> None:
    robot.loss = _number("loss", words[0], 0, 1)


def _freeze(robot: SimulatedRobot, words: list[str]) -> None:
    if not words:
        robot.faults.frozen |= {(field, None) for field in SENSORS.values()}
    elif words[0] in robot.body.robot.motors:
        require(len(words) == 1, "freeze takes nothing after a joint.")
        robot.faults.frozen |= {(field, _joint(robot, words[0])) for field in ("joint_pos", "joint_vel")}
    elif words[0] in SENSORS:
        robot.faults.frozen.add(_part(robot, words))
    else:
        raise unknown("sensor or joint", words[0], [*SENSORS, *robot.body.robot.motors])


def _force(robot: SimulatedRobot, words: list[str]) -> None:
    value = math.nan if words[0] == "nan" else _number("force", words[0], -1000, 1000)
    robot.faults.forced[_part(robot, words[1:])] = value


def _jump(robot: SimulatedRobot, words: list[str]) -> None:
    robot.faults.angle_offset[_joint(robot, words[1])] += _number("jump", words[0], -10, 10)


def _drift(robot: SimulatedRobot, words: list[str]) -> None:
    robot.faults.drift = _number("drift", words[0], -10, 10)


def _heat(robot: SimulatedRobot, words: list[str]) -> None:
    joints = _joints(robot, words[1:])
    degrees = _number("heat", words[0], 0, 200)
    robot.body.temperature[joints] = degrees
    robot.body.winding[joints] = degrees


def _winding(robot: SimulatedRobot, words: list[str]) -> None:
    _g1(robot, "a winding's temperature")
    robot.body.winding[_joints(robot, words[1:])] = _number("winding", words[0], 0, 200)


def _battery(robot: SimulatedRobot, words: list[str]) -> None:
    robot.body.battery = math.nan if words == ["off"] else _number("battery", words[0], 0, 100)


def _error(robot: SimulatedRobot, words: list[str]) -> None:
    _unitree(robot, "error codes")
    robot.faults.motor_error[_joint(robot, words[1])] = _number("error", words[0], 0, 2**32 - 1)


def _lost(robot: SimulatedRobot, words: list[str]) -> None:
    require(type(robot.board) is not UnitreeBoard, "A G1 does not count lost messages. Try error.")
    robot.faults.losing[_joint(robot, words[0])] = True


def _remote(robot: SimulatedRobot, words: list[str]) -> None:
    robot.remote_on = _is_on("remote", words[0])


def _controller(robot: SimulatedRobot, words: list[str]) -> None:
    _unitree(robot, "motion_switcher").controller = _is_on("controller", words[0])


def _crc(robot: SimulatedRobot, words: list[str]) -> None:
    _unitree(robot, "a CRC").sealed = _is_on("crc", words[0])


def _model(robot: SimulatedRobot, words: list[str]) -> None:
    _g1(robot, "mode_machine").state["mode_machine"] = _number("model", words[0], 0, 255)


def _help(robot: SimulatedRobot, words: list[str]) -> str:
    rows = [f"  {f'{word} {line.usage}':<31} {line.effect}" for word, line in LINES.items()]
    return "\n".join([*rows, f"SENSOR is one of: {', '.join(SENSORS)}"])


LINES = {
    "lower": Line("", "set it on its feet", lambda robot, _: robot.body.lower()),
    "release": Line("", "take the gantry away", lambda robot, _: robot.body.release()),
    "hang": Line("", "put it back on the raised gantry", lambda robot, _: robot.body.hang()),
    "lay": Line("", "Go2: put it on the floor, lying upright", lambda robot, _: robot.body.lay()),
    "press": Line("BUTTON ...", "on the remote", _press),
    "sticks": Line("FORWARD LEFT TURN", "on the remote, each from -1 to 1", _sticks),
    "push": Line("X Y", "add these m/s to its base", _push),
    "knock": Line("[SIDE]", "release it, and throw it on its back, front, left or right", _knock),
    "delay": Line("SECONDS", "delay messages, each way", _delay),
    "loss": Line("SHARE", "lose messages, each way", _loss),
    "freeze": Line("[SENSOR] [JOINT]", "repeat all sensors, one, or a joint's encoder", _freeze),
    "force": Line("VALUE SENSOR [JOINT]", "make a sensor read this, which may be nan", _force),
    "jump": Line("RAD JOINT", "shift an encoder's zero", _jump),
    "drift": Line("RAD/S", "roll the orientation away from the true one", _drift),
    "error": Line("CODE JOINT", "G1, Go2: a motor reports this error", _error),
    "lost": Line("JOINT", "T1, Go2: a motor keeps losing messages", _lost),
    "thaw": Line("", "end the six faults above", lambda robot, _: robot.faults.mend()),
    "heat": Line("DEGREES [JOINT]", "set the motors' temperature", _heat),
    "winding": Line("DEGREES [JOINT]", "G1: set only that of their windings", _winding),
    "battery": Line("PERCENT|off", "set its charge, or silence it", _battery),
    "remote": Line("on|off", "switch the remote", _remote),
    "controller": Line("on|off", "G1, Go2: start or end the maker's controller", _controller),
    "crc": Line("on|off", "G1, Go2: off sends no tick or CRC, as unitree_mujoco", _crc),
    "model": Line("NUMBER", "G1: set mode_machine", _model),
    "status": Line("", "print the pose and the motors' state", lambda robot, _: json.dumps(status(robot))),
    "help": Line("", "print this", _help),
}
