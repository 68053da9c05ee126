"""The T1's side of the maker's SDK: state, commands, the battery, and the service that changes modes."""

import json
import math
import struct
from typing import Any

import numpy as np
from cyclonedds.idl import make_idl_struct, types

from twinstep.sim_robot.discovery import DiscoveryRelay
from twinstep.sim_robot.server import BATTERY_PERIOD, roll_pitch_yaw
from twinstep_deploy.controls.intent import Sticks
from twinstep_deploy.dds import DdsBus, encoded_struct, idl_struct
from twinstep_deploy.hardware import Hardware
from twinstep_deploy.link import MotorCommand, RobotState

DAMPING, PREPARE, WALKING, CUSTOM = range(4)
_CHANGE_MODE = 2000
_GET_MODE = 2017
_DONE = 0
_BAD_REQUEST = 400
_BAD_TRANSITION = 502
_STATE = "rt/low_state"
_COMMAND = "rt/joint_ctrl"
_REQUEST = "rt/LocoApiTopicReq"
_RESPONSE = "rt/LocoApiTopicResp"
_HEADER = b"\x00\x01\x00\x00"
_SERIAL = 1
_REMOTE = "rt/remote_controller_state"
_REMOTE_STATE = struct.Struct("<I4f12?x?10x")  # of the hat, only hat_u
_AXIS_MOVED = 0x600
_REMOVED = 0x606
_BATTERY = "rt/battery_state"
_VOLTS = 48.0
_BUTTONS = {
    "a": "A", "b": "B", "x": "X", "y": "Y", "lb": "L1", "rb": "R1", "lt": "L2", "rt": "R2", "ls": "",
    "rs": "", "back": "select", "start": "start",
}  # fmt: skip
_PRESSED = [*_BUTTONS.values(), "up"]
_HAT = [f"hat_{way}" for way in ("c", "u", "d", "l", "r", "lu", "ld", "ru", "rd")]

_MOTOR_STATE = np.dtype(
    [("mode", "u1"), ("q", "<f4"), ("dq", "<f4"), ("ddq", "<f4"), ("tau_est", "<f4"), ("temperature", "u1"),
     ("lost", "<u4"), ("reserve", "<u4", 2)], align=True,
)  # fmt: skip
_MOTOR_COMMAND = np.dtype(
    [("mode", "u1"), *((name, "<f4") for name in ("q", "dq", "tau", "kp", "kd", "weight"))], align=True
)

_LOW = "booster_interface.msg.dds_."
_RPC = "booster_msgs.msg.dds_."
_U8 = types.byte
_U32 = types.uint32
_F32 = types.float32
_TRIPLE = types.array[types.float32, 3]
_MotorState = idl_struct(
    _LOW + "MotorState_", mode=_U8, q=_F32, dq=_F32, ddq=_F32, tau_est=_F32, temperature=_U8, lost=_U32,
    reserve=types.array[_U32, 2],
)  # fmt: skip
_MotorCmd = idl_struct(_LOW + "MotorCmd_", mode=_U8, q=_F32, dq=_F32, tau=_F32, kp=_F32, kd=_F32, weight=_F32)
_LowState = encoded_struct(
    _LOW + "LowState_", imu_state=idl_struct(_LOW + "ImuState_", rpy=_TRIPLE, gyro=_TRIPLE, acc=_TRIPLE),
    motor_state_parallel=types.sequence[_MotorState], motor_state_serial=types.sequence[_MotorState],
)  # fmt: skip
_LowCmd = encoded_struct(_LOW + "LowCmd_", cmd_type=_U32, motor_cmd=types.sequence[_MotorCmd])
_RemoteState = encoded_struct(
    _LOW + "RemoteControllerState_", event=_U32, **dict.fromkeys(("lx", "ly", "rx", "ry"), _F32),
    **dict.fromkeys([*_BUTTONS, *_HAT], bool), reserved=_U8,
)  # fmt: skip
_BatteryState = encoded_struct(
    _LOW + "BatteryState_", **dict.fromkeys(("voltage", "current", "soc", "average_voltage"), _F32)
)
_CALL = {"uuid": str, "header": str, "body": str}
_Call = make_idl_struct("Call", "Call", _CALL)  # calls are rare, so the stock serialiser will do
_READS = {_COMMAND: _LowCmd, _REQUEST: encoded_struct(_RPC + "RpcReqMsg_", **_CALL)}
_WRITES = {
    _STATE: _LowState,
    _REMOTE: _RemoteState,
    _BATTERY: _BatteryState,
    _RESPONSE: encoded_struct(_RPC + "RpcRespMsg_", **_CALL),
}


class BoosterBoard:
    """The ankles are plain joints here. In any mode but custom the motors only damp."""

    def __init__(self, hardware: Hardware, interface: str, domain: int) -> None:
        self._introducer = DiscoveryRelay(domain)
        self._slots = np.array(list(hardware.slots.values()))
        self._bus = DdsBus(interface, domain, _READS, _WRITES, self._introducer.address)
        self._motors = np.zeros(self._slots.max() + 1, _MOTOR_STATE)
        self._damping = MotorCommand.damping(len(self._slots), hardware.damping_kd)
        self._heard = self._damping
        self._battery_at = -math.inf
        self.mode = DAMPING

    def publish(self, reading: RobotState, time: float) -> None:
        motors = self._motors
        slots = self._slots
        motors["q"][slots] = reading.joint_pos
        motors["dq"][slots] = reading.joint_vel
        motors["tau_est"][slots] = reading.joint_torque
        motors["temperature"][slots] = reading.temperature
        motors["lost"][slots] = 0 if reading.lost is None else reading.lost
        if time - self._battery_at >= BATTERY_PERIOD and not math.isnan(reading.battery):
            self._battery_at = time
            self._bus.write(_BATTERY, _HEADER + struct.pack("<4f", _VOLTS, 0, reading.battery, _VOLTS))
        imu = struct.pack("<9f", *roll_pitch_yaw(reading.imu_quat), *reading.imu_gyro, *reading.imu_acc)
        self._bus.write(_STATE, _HEADER + imu + 2 * (struct.pack("<I", len(motors)) + motors.tobytes()))

    def take(self, timeout: float) -> MotorCommand | None:
        before = self.mode
        self._serve()
        if self._hear(self._bus.take(_COMMAND, timeout)) or self.mode != before:
            return self._heard if self.mode == CUSTOM else self._damping
        return None

    def hold(self, buttons: frozenset[str], sticks: Sticks) -> None:
        forward, leftward, turn = sticks
        flags = [name in buttons for name in _PRESSED]
        self._bus.write(
            _REMOTE, _HEADER + _REMOTE_STATE.pack(_AXIS_MOVED, -leftward, -forward, -turn, 0, *flags)
        )

    def lose_remote(self) -> None:
        self._bus.write(_REMOTE, _HEADER + _REMOTE_STATE.pack(_REMOVED, 0, 0, 0, 0, *[False] * len(_PRESSED)))

    def _hear(self, data: bytes | None) -> bool:
        """Only a command for all the serial joints counts."""
        count = len(self._motors)
        if not data or data[:12] != _HEADER + struct.pack("<II", _SERIAL, count):
            return False
        motors = np.frombuffer(data, _MOTOR_COMMAND, count, 12)[self._slots]
        q, dq, kp, kd, tau = np.array([motors[name] for name in ("q", "dq", "kp", "kd", "tau")], float)
        self._heard = MotorCommand(q, kp, kd, tau + kd * dq)
        return True

    def _serve(self) -> None:
        """Answer a call to the mode service, if one is waiting."""
        if data := self._bus.take(_REQUEST, 0):
            call = _Call.deserialize(data)
            try:
                status, body = self._answer(json.loads(call.header)["api_id"], json.loads(call.body or "{}"))
            except (KeyError, TypeError, ValueError):
                status = _BAD_REQUEST
                body = {}
            self._bus.write(
                _RESPONSE, _Call(call.uuid, json.dumps({"status": status}), json.dumps(body)).serialize()
            )

    def _answer(self, service: int, request: Any) -> tuple[int, dict[str, int]]:
        if service == _GET_MODE:
            return _DONE, {"mode": self.mode}
        if service != _CHANGE_MODE or request["mode"] not in (DAMPING, PREPARE, WALKING, CUSTOM):
            return _BAD_REQUEST, {}
        if {self.mode, request["mode"]} == {WALKING, CUSTOM}:
            return _BAD_TRANSITION, {}
        self.mode = request["mode"]
        return _DONE, {}

    def close(self) -> None:
        self._bus.close()
        self._introducer.close()
