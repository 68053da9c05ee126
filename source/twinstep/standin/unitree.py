"""The G1's side of `rt/lowstate` and `rt/lowcmd`, as in debug mode."""

import numpy as np

from twinstep.errors import require
from twinstep.standin.board import roll_pitch_yaw
from twinstep_deploy.controls.intent import Sticks
from twinstep_deploy.hardware import Hardware
from twinstep_deploy.link import Order, Reading
from twinstep_deploy.unitree import wire
from twinstep_deploy.unitree.link import Bus


class UnitreeBoard:
    def __init__(self, hardware: Hardware, bus: Bus) -> None:
        slots = list(hardware.slots.values())
        require(max(slots) < wire.SLOTS, f"A Unitree robot has only {wire.SLOTS} motor slots.")
        self._bus, self._slots, self.state = bus, np.array(slots), wire.STATE.blank()
        self.state["mode_machine"] = next((mode for mode, has in wire.MODELS.items() if has == set(slots)), 0)
        self.state["motor_state"]["mode"][slots], self.state["motor_state"]["vol"][slots] = 1, 48

    def publish(self, reading: Reading, time: float) -> None:
        state, slots = self.state, self._slots
        motors, imu = state["motor_state"], state["imu_state"]
        state["tick"] = round(time * 1000) % (1 << 32)
        motors["q"][slots], motors["dq"][slots] = reading.joint_pos, reading.joint_vel
        motors["tau_est"][slots], motors["temperature"][slots] = (
            reading.joint_torque,
            reading.temperature[:, None],
        )
        imu["quaternion"], imu["rpy"] = reading.imu_quat, roll_pitch_yaw(reading.imu_quat)
        imu["gyroscope"], imu["accelerometer"] = reading.imu_gyro, reading.imu_acc
        self._bus.write(wire.STATE_TOPIC, wire.STATE.encode(state))

    def take(self, timeout: float) -> Order | None:
        """An order with a bad CRC, for another model or for the linkages' own motors is ignored."""
        data = self._bus.take(wire.COMMAND_TOPIC, timeout)
        command = wire.COMMAND.decode(data) if data else None
        if command is None or command["mode_pr"] or command["mode_machine"] != self.state["mode_machine"]:
            return None
        motors = command["motor_cmd"][self._slots]
        q, dq, kp, kd, tau = np.array([motors[name] for name in ("q", "dq", "kp", "kd", "tau")], float)
        enabled = motors["mode"] == 1
        return Order(q, kp * enabled, kd * enabled, (tau + kd * dq) * enabled)

    def hold(self, buttons: frozenset[str], sticks: Sticks) -> None:
        self.state["wireless_remote"] = np.frombuffer(wire.encode_remote(buttons, sticks), np.uint8)

    def close(self) -> None:
        self._bus.close()
