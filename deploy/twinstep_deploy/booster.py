"""The runtime's link to a T1, through the maker's SDK."""

import contextlib
import fcntl
import logging
import math
import os
import socket
import struct
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

import booster_robotics_sdk_python as sdk
import numpy as np

from twinstep_deploy.controls.gamepad import QUIET_AFTER
from twinstep_deploy.controls.pad import Pad
from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.hardware import Hardware
from twinstep_deploy.link import BATTERY_LASTS, LOOPBACK, Address, MotorCommand, RobotState, Vector

_BUTTONS = {
    "a": "A", "b": "B", "x": "X", "y": "Y", "start": "start", "back": "select",
    "lb": "L1", "lt": "L2", "rb": "R1", "rt": "R2", "hat_u": "up",
}  # fmt: skip
_REMOTE_REMOVED = 0x606
_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_SIOCGIFADDR = 0x8915
# Given 127.0.0.1, the SDK still multicasts. This profile finds peers by unicast on loopback alone.
_LOOPBACK_PROFILE = """<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
<transport_descriptors><transport_descriptor><transport_id>loopback</transport_id><type>UDPv4</type>
<maxInitialPeersRange>64</maxInitialPeersRange>
<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
</transport_descriptor></transport_descriptors>
<participant profile_name="booster_dds" is_default_profile="true"><rtps>
<userTransports><transport_id>loopback</transport_id></userTransports>
<useBuiltinTransports>false</useBuiltinTransports>
<builtin><metatrafficUnicastLocatorList><locator><udpv4><address>127.0.0.1</address></udpv4></locator>
</metatrafficUnicastLocatorList>
<initialPeersList><locator><udpv4><address>127.0.0.1</address></udpv4></locator></initialPeersList></builtin>
</rtps></participant></profiles>"""


class BoosterLink:
    now = staticmethod(time.monotonic)

    def __init__(self, hardware: Hardware, interface: str, domain: int, listen: bool = True) -> None:
        """Without `listen` it is the watchdog's, which releases a robot that another transport engaged."""
        self._listen = listen
        self.address: Address | None = None
        self.model = 0
        self._battery = (math.nan, -math.inf)  # with its time, since the SDK's thread sets both
        self._slots = list(hardware.slots.values())
        self.remote = Pad(QUIET_AFTER, frozenset())
        self.corrupt = 0
        self._newest: RobotState | None = None
        self._arrived = threading.Condition()
        self._motor_count = 0
        self._releasing: threading.Thread | None = None
        self._asked_for_custom = False
        _start_dds(interface, domain)
        self._publisher = sdk.B1LowCmdPublisher()
        self._client = sdk.B1LocoClient()
        self._channels = [self._publisher]
        if listen:
            self._channels += [
                sdk.B1LowStateSubscriber(self._on_state),
                sdk.B1RemoteControllerStateSubscriber(self._on_remote),
                sdk.B1BatteryStateSubscriber(self._on_battery),
            ]
        for channel in self._channels:
            channel.InitChannel()
        self._client.Init()
        self._command = sdk.LowCmd()
        self._command.cmd_type = sdk.LowCmdType.SERIAL  # joints, which the robot maps to the ankles' motors
        self._command.resize_motor_cmd(max(self._slots) + 1)
        self._motors = [self._command.motor_cmd_at(slot) for slot in self._slots]

    def _on_state(self, state: Any) -> None:
        motors = state.motor_state_serial
        imu = state.imu_state
        # A robot with too few motors still yields a reading, so that `mismatch` gets to explain it.
        rows = [(m.q, m.dq, m.tau_est, m.temperature, m.lost) for m in motors]
        rows += [(0, 0, 0, 0, 0)] * (max(self._slots) + 1 - len(rows))
        angle, speed, torque, heat, lost = np.array([rows[slot] for slot in self._slots], float).T
        charge, charge_at = self._battery
        with self._arrived:
            if self._motor_count not in (0, len(motors)) or not motors:
                self.corrupt += 1
                return
            self._motor_count = len(motors)
            self._newest = RobotState(
                joint_pos=angle,
                joint_vel=speed,
                joint_torque=torque,
                temperature=heat,
                imu_quat=quaternion(imu.rpy),
                imu_gyro=np.array(imu.gyro),
                imu_acc=np.array(imu.acc),
                lost=lost.astype(np.uint32),
                battery=charge if self.now() - charge_at < BATTERY_LASTS else math.nan,
            )
            self._arrived.notify()

    def _on_remote(self, pad: Any) -> None:
        down = frozenset(name for field, name in _BUTTONS.items() if getattr(pad, field))
        if pad.event == _REMOTE_REMOVED:
            self.remote.lose(self.now())
        else:
            self.remote.update(self.now(), down, (-pad.ly, -pad.lx, -pad.rx))

    def _on_battery(self, battery: Any) -> None:
        if battery.voltage and 0 <= battery.soc <= 100:  # a blank message is no report
            self._battery = (battery.soc, self.now())

    def receive(self, timeout: float) -> RobotState | None:
        with self._arrived:
            self._arrived.wait_for(lambda: self._newest, timeout)
            reading = self._newest
            self._newest = None
        return reading

    def mismatch(self) -> str | None:
        if self._motor_count and sorted(self._slots) != list(range(self._motor_count)):
            return f"this robot has {self._motor_count} joints, which are not the policy's {len(self._slots)}"
        return None

    def rival(self) -> str | None:
        """The SDK cannot listen to others' commands. `engage` asks for the robot's mode instead."""
        return None

    def release_controller(self) -> None:
        raise TwinstepError(
            "A T1's controller is released by its own remote. Switch the robot to PREP or DAMP."
        )

    def engage(self, first: MotorCommand) -> None:
        self._finish_releasing()
        try:
            mode = self._client.GetMode().mode
            if mode not in (sdk.RobotMode.kPrepare, sdk.RobotMode.kDamping):
                raise TwinstepError(
                    f"Refusing to arm: another controller has the robot, which is in mode {mode.name}. "
                    "End it, and switch the robot to PREP or DAMP."
                )
            self.send(first)  # custom mode begins with the last command that the robot has heard
        except RuntimeError as error:
            raise TwinstepError(f"Refusing to arm: the robot does not tell its mode ({error}).") from error
        self._asked_for_custom = True
        try:
            self._client.ChangeMode(sdk.RobotMode.kCustom)
        except RuntimeError as error:
            self.release()  # only the answer may have been lost
            raise TwinstepError(f"Refusing to arm: the robot did not enter custom mode ({error}).") from error

    def send(self, order: MotorCommand) -> None:
        columns = order.target.tolist(), order.kp.tolist(), order.kd.tolist(), order.torque.tolist()
        for motor, target, kp, kd, torque in zip(self._motors, *columns, strict=True):
            motor.q = target
            motor.kp = kp
            motor.kd = kd
            motor.tau = torque
        self._publisher.Write(self._command)

    def release(self) -> None:
        # A call can take seconds, and the damping commands must go on meanwhile.
        busy = self._releasing and self._releasing.is_alive()
        if self._asked_for_custom or not (self._listen or busy):
            self._asked_for_custom = False
            self._releasing = threading.Thread(target=self._ask_for_damping)
            self._releasing.start()

    def _ask_for_damping(self) -> None:
        with contextlib.suppress(RuntimeError):
            if self._client.GetMode().mode not in (sdk.RobotMode.kCustom, sdk.RobotMode.kUnknown):
                return  # the operator has given the robot back to its own software
        try:
            self._client.ChangeMode(sdk.RobotMode.kDamping)
        except RuntimeError as error:
            logging.getLogger(__name__).warning("The robot did not confirm its damping mode (%s).", error)

    def _finish_releasing(self) -> None:
        if self._releasing:
            self._releasing.join()

    def close(self) -> None:
        self._finish_releasing()
        for channel in self._channels:
            channel.CloseChannel()


def quaternion(rpy: Sequence[float]) -> Vector:
    """Of a yaw about z, then a pitch about the new y, then a roll about the new x."""
    if not all(map(math.isfinite, rpy)):
        return np.full(4, np.nan)
    (cr, sr), (cp, sp), (cy, sy) = ((math.cos(angle / 2), math.sin(angle / 2)) for angle in rpy)
    w = cp * cr
    x = cp * sr
    y = sp * cr
    z = -sp * sr
    return np.array([cy * w - sy * z, cy * x - sy * y, cy * y + sy * x, cy * z + sy * w])


def _start_dds(interface: str, domain: int) -> None:
    factory = sdk.ChannelFactory.Instance()
    if interface != LOOPBACK:
        factory.Init(domain, _address(interface))
    elif _PROFILE_VARIABLE in os.environ:
        factory.Init(domain, "")
    else:
        with tempfile.NamedTemporaryFile("w", suffix=".xml") as profile:
            profile.write(_LOOPBACK_PROFILE)
            profile.flush()
            os.environ[_PROFILE_VARIABLE] = profile.name
            try:
                factory.Init(domain, "")
            finally:
                del os.environ[_PROFILE_VARIABLE]


def _address(interface: str) -> str:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            return socket.inet_ntoa(
                fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", interface.encode()))[20:24]
            )
    except OSError as error:
        raise TwinstepError(f"The interface {interface} has no IPv4 address. Give it one.") from error
