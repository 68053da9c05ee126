"""A simulated G1 in this process, behind the real encoding and on a simulated clock."""

import dataclasses
import importlib.util
import json
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import twinstep_assets
from loopback import on_loopback
from twinstep import load_robot
from twinstep.sim_robot import console
from twinstep.sim_robot.body import Body
from twinstep.sim_robot.go2 import Go2Board
from twinstep.sim_robot.simulated import SimulatedRobot, robot_hardware
from twinstep.sim_robot.unitree import UnitreeBoard
from twinstep_deploy import Mode, Runtime
from twinstep_deploy.contract import checksums
from twinstep_deploy.unitree import wire
from twinstep_deploy.unitree.go2_link import Go2Link
from twinstep_deploy.unitree.link import UnitreeLink

PERIOD = 0.02
G1_WALK = twinstep_assets.POLICIES / "g1-walk.onnx"
described = cache(load_robot)


def isolated(*command):
    """Runs a program in a network namespace that has only loopback, and returns its last line, as JSON."""
    if not all(map(importlib.util.find_spec, ("cyclonedds", "booster_robotics_sdk_python"))):
        pytest.skip(
            "the unitree and booster extras, which both have wheels only for x86-64 Linux, are absent"
        )
    done = on_loopback(*command)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def shipped(name):
    return twinstep_assets.shipped_policies().get(name) or pytest.skip(f"no {name} policy is shipped")


class _End:
    def __init__(self, rig, inbox, outbox):
        self.rig, self.inbox, self.outbox = rig, inbox, outbox

    def now(self):
        return self.rig.sim.time

    def take(self, topic, timeout):
        if timeout:
            self.rig.advance()
        return self.inbox.pop(topic, None)

    def write(self, topic, data):
        self.outbox[topic] = self.rig.overhear(topic, data)

    def close(self):
        pass


class Rig:
    """`tamper` may edit each state message before it is encoded, and `garble` its bytes afterwards."""

    def __init__(self, robot="g1", policy_robot=None, steps=5):
        self.robot, self.steps, self.inbox, to_robot = described(robot), steps, {}, {}
        board, link = (Go2Board, Go2Link) if robot == "go2" else (UnitreeBoard, UnitreeLink)
        board = board(robot_hardware(self.robot), _End(self, to_robot, self.inbox))
        self.sim = SimulatedRobot(Body(self.robot), board)
        hardware = robot_hardware(described(policy_robot or robot))
        self.link = link(hardware, _End(self, self.inbox, to_robot))
        self.sent, self.script, self.tamper, self.garble = [], {}, None, None

    def advance(self):
        for time in [time for time in self.script if time <= self.sim.time]:
            event = self.script.pop(time)
            event() if callable(event) else self.type(event)
        self.sim.listen()
        self.sim.advance(self.steps)

    def overhear(self, topic, data):
        if topic == wire.COMMAND_TOPIC:
            self.sent.append((self.sim.time, self.link.command_layout.decode(data)["motor_cmd"]))
        elif topic != wire.STATE_TOPIC:
            pass
        elif self.tamper:
            self.tamper(state := wire.STATE.decode(data))
            return wire.STATE.encode(state)
        elif self.garble:
            return self.garble(data)
        return data

    def type(self, *lines):
        for line in lines:
            console.obey(self.sim, line)

    @property
    def status(self):
        return console.status(self.sim)

    def runtime(self, *policies, **options):
        return Runtime(*(policies or [G1_WALK]), interface=self.link, **options)

    def hold(self, runtime):
        runtime.run(1.1)
        runtime.arm()
        self.type("lower")
        runtime.run(2.1)
        assert runtime.mode is Mode.HOLDING

    def stand(self, runtime, free=True):
        self.hold(runtime)
        runtime.start()
        runtime.run(0.5)
        if free:
            self.type("release")
        assert runtime.mode is Mode.RUNNING

    def damped_at(self):
        """When the orders turned to damping, which they must have stayed."""
        slots, kd = [motor.slot for motor in self.robot.motors.values()], self.robot.hardware["damping_kd"]
        damping = [
            not motors["kp"].any() and not motors["tau"].any() and (motors["kd"][slots] == kd).all()
            for _, motors in self.sent
        ]
        assert damping[-1]
        assert all(damping[damping.index(True) :])
        return self.sent[damping.index(True)][0]


def toy_policy(path, robot="g1", *, offset=0.0, breaks_at=None, inputs=None, reverse=False, **changes):
    """A real policy file whose targets are the default pose, plus `offset`, plus 0.1 rad times `clip`."""
    robot = described(robot)
    names = robot.joints()[:: -1 if reverse else 1]
    joints = [
        {key: value for key, value in dataclasses.asdict(robot.motors[name]).items() if key != "slot"}
        | {"name": name, "range": robot.joint_range(name)}
        for name in names
    ]
    inputs = {"command": 3} if inputs is None else inputs
    constants = {
        "pose": [np.array([joint["default"] for joint in joints]) + offset],
        "one": 1,
        "zero": 0,
        "tenth": 0.1,
        "last": 1e9 if breaks_at is None else breaks_at - 0.5,
    }
    nodes = [
        helper.make_node("Add", ["state", "one"], ["next_state"]),
        helper.make_node("Sub", ["last", "state"], ["left"]),
        helper.make_node("Sqrt", ["left"], ["root"]),
        helper.make_node("Mul", ["root", "zero"], ["zero_until_broken"]),
        helper.make_node("Mul", ["clip" if "clip" in inputs else "zero", "tenth"], ["shift"]),
        helper.make_node("Sum", ["pose", "zero_until_broken", "shift"], ["joint_target"]),
    ]
    tensors = [
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", size])
            for name, size in sizes.items()
        ]
        for sizes in (inputs | {"state": 1}, {"joint_target": len(names), "next_state": 1})
    ]
    weights = [numpy_helper.from_array(np.array(x, np.float32), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "toy", *tensors, weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    meta = {
        "format": 1,
        "kind": "walk",
        "robot": robot.name,
        "task": "walk",
        "control_dt": PERIOD,
        "joints": joints,
        "command_ranges": [[-0.5, 1], [-0.3, 0.3], [-0.8, 0.8]],
        "hardware": robot.hardware | {"slots": {name: motor.slot for name, motor in robot.motors.items()}},
    } | changes
    if meta["command_ranges"] is None:
        del meta["command_ranges"]
    helper.set_model_props(model, {"twinstep": json.dumps(meta | checksums(model.SerializeToString(), meta))})
    onnx.save(model, path)
    return path


def toy_rise(path, **changes):
    inputs = {"joint_pos": 29, "joint_vel": 29, "imu_quat": 4, "imu_gyro": 3}
    return toy_policy(
        path, **{"inputs": inputs, "kind": "get-up", "duration": 2, "command_ranges": None} | changes
    )


def toy_clips(path, *durations, shift=0.0, **changes):
    pose = {name: motor.default + shift for name, motor in described("g1").motors.items()}
    clips = [{"name": f"clip{index}", "duration": x, "start_pose": pose} for index, x in enumerate(durations)]
    inputs = {"imu_quat": 4} | ({"clip": 1} if len(clips) > 1 else {})
    return toy_policy(
        path, inputs=inputs, kind="track", duration=durations[0], start_pose=pose, clips=clips, **changes
    )
