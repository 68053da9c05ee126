"""Runs in LeRobot's environment: `twinstep-deploy` through LeRobot's driver, to servos on a pseudo-terminal."""

import json
import os
import pty
import sys
import threading
import tty
from types import SimpleNamespace

import numpy as np
from lerobot.robots.so_follower import so_follower
from lerobot.utils.constants import HF_LEROBOT_CALIBRATION

from twinstep_deploy.cli import main

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
MODEL, LOWEST, HIGHEST, TORQUE, GOAL, PRESENT = 3, 9, 11, 40, 42, 56  # Feetech's registers
READ, WRITE, SYNC_READ, SYNC_WRITE = 2, 3, 0x82, 0x83
memory, goals = {servo: bytearray(256) for servo in range(1, 7)}, []
for registers, start in zip(memory.values(), (2048, 1900, 2200, 2900, 2048, 1500), strict=True):
    for address, value in {MODEL: 777, LOWEST: 896, HIGHEST: 3200, PRESENT: start}.items():
        registers[address : address + 2] = value.to_bytes(2, "little")


def be_servos(line):
    def reply(servo, data=b""):
        body = bytes([servo, len(data) + 2, 0, *data])
        line.write(b"\xff\xff" + body + bytes([~sum(body) & 255]))
        line.flush()

    while True:
        _, _, servo, length = line.read(4)
        order, *rest, _ = line.read(length)
        if order == SYNC_WRITE:
            assert rest[:2] == [GOAL, 2]
            for each, low, high in np.reshape(rest[2:], (-1, 3)).tolist():
                memory[each][PRESENT : PRESENT + 2] = low, high
            goals.append([int.from_bytes(each[PRESENT : PRESENT + 2], "little") for each in memory.values()])
        elif order in (READ, SYNC_READ):
            for each in rest[2:] or [servo]:
                reply(each, memory[each][rest[0] : rest[0] + rest[1]])
        else:
            if order == WRITE:
                memory[servo][rest[0] : rest[0] + len(rest) - 1] = rest[1:]
            reply(servo)


def camera():
    frame = np.full((480, 640, 3), 100, np.uint8)
    calls = {"connect": lambda: None, "disconnect": lambda: None, "read_latest": lambda: frame}
    return SimpleNamespace(height=480, width=640, is_connected=True, **calls)


so_follower.make_cameras_from_configs = lambda configs: {name: camera() for name in configs}
ranges = {"drive_mode": 0, "homing_offset": 0, "range_min": 896, "range_max": 3200}
calibration = HF_LEROBOT_CALIBRATION / "robots/so_follower/follower.json"
calibration.parent.mkdir(parents=True)
calibration.write_text(json.dumps({name: {"id": n + 1} | ranges for n, name in enumerate(JOINTS)}))
near, far = pty.openpty()
tty.setraw(far)
wire = SimpleNamespace(read=os.fdopen(near, "rb").read, write=lambda data: os.write(near, data), flush=int)
threading.Thread(target=be_servos, args=(wire,), daemon=True).start()
flags = ["--interface", os.ttyname(far), "--cameras", "front=0", "wrist=1", "--seconds", "1", "--yes"]
flags += ["--log", str(calibration.with_name("flight.mcap"))]
status = main([*sys.argv[1:], "--instruction", "put the red cube in the white tray", *flags])
print(
    json.dumps({"status": status, "goals": goals, "torque": [each[TORQUE] for each in memory.values()]}),
    flush=True,
)
os._exit(0)  # the servos' thread is still reading
