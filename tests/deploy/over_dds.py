"""Flights across two processes over DDS, in lockstep. It imports nothing of twinstep but `twinstep_deploy`.

Run it only inside a network namespace: over_dds.py FLIGHT TWINSTEP_COMMAND POLICY [CASES | GET_UP_POLICY]
"""

import contextlib
import json
import math
import subprocess
import sys
import time

from twinstep_deploy import Mode, PolicyFile, Runtime, TwinstepError
from twinstep_deploy.hardware import read_hardware
from twinstep_deploy.transports import open_link

STEPS, TIME_STEP = 5, 0.002


class Lockstep:
    """The real link, except that the simulated robot's time moves only when the runtime waits for it."""

    def __init__(self, twinstep, policy, simulator):
        command = [twinstep, "sim-robot", policy.meta["robot"], "--lockstep", "--headless"]
        self.sim = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.steps, self.answered, self.patience = 0, False, 60
        if simulator:
            self.type("crc off")
            self.type("remote off")
            self.type("battery off")
            self.type("model 0")
        self.status()
        hardware = read_hardware(
            policy.meta["hardware"], [joint.name for joint in policy.joints], policy.path
        )
        self.link = open_link(hardware, "lo", 0, simulator=simulator)
        self.link.now = self.now
        self.link.address = None  # the watchdog's process goes by the wall clock
        while self.receive(0.2, patience=0.2) is None:
            assert self.steps < 500 * STEPS, "the two sides never found each other"

    def __getattr__(self, name):
        return getattr(self.link, name)

    def now(self):
        return self.steps * TIME_STEP

    def type(self, line):
        print(line, file=self.sim.stdin, flush=True)

    def status(self):
        self.type("status")
        return json.loads(self.sim.stdout.readline())

    def receive(self, timeout, patience=None):
        self.type(f"{'answer' if self.answered else 'step'} {STEPS}")
        self.steps, self.answered = self.steps + STEPS, False
        return self.link.receive(patience or self.patience)

    def send(self, order):
        self.link.send(order)
        self.answered = True


def stand(link, robot):
    robot.run(1.1)
    hanging = link.status()
    link.type("press start")
    robot.run(0.5)
    link.type("lower")
    while robot.mode is not Mode.HOLDING:
        robot.tick()
        assert link.now() < 60, robot.refusal()
    robot.run(0.5)
    link.type("press A")
    robot.run(0.6)
    link.type("release")
    return hanging


def measure(link, robot, seconds):
    """The mean forward, leftward and yaw speed, in the robot's own frame."""
    total, before = [0.0, 0.0, 0.0], link.status()
    for _ in range(2 * seconds):
        robot.run(0.5)
        after = link.status()
        turn = math.remainder(after["heading"] - before["heading"], math.tau)
        cos, sin = math.cos(before["heading"] + turn / 2), math.sin(before["heading"] + turn / 2)
        x, y, _ = (new - old for new, old in zip(after["position"], before["position"], strict=True))
        total = [
            old + new for old, new in zip(total, (cos * x + sin * y, cos * y - sin * x, turn), strict=True)
        ]
        before = after
    return [distance / seconds for distance in total]


def walk(link, policy, seconds, last_button="select", ending_seconds=1):
    """All by the remote, whose buttons and sticks cross the wire too."""
    legs = []
    with Runtime(policy, interface=link) as robot:
        hanging = stand(link, robot)
        for sticks in ("0.6 0 0", "0 0 0.7", "0 0.7 0", "-0.7 0 0", "0.5 0 -0.5", "0 0 0"):
            link.type(f"sticks {sticks}")
            robot.run(1)
            legs.append({"found": measure(link, robot, seconds - 1), "asked": robot.velocity})
        standing, mode = link.status(), robot.mode.name
        link.type(f"press {last_button}")
        robot.run(ending_seconds)
        ending = {"mode": robot.mode.name, "fault": robot.fault, "corrupt": link.corrupt} | link.status()
    return {"hanging": hanging, "legs": legs, "standing": standing | {"mode": mode}, "ending": ending}


def refusal(robot):
    try:
        robot.arm()
    except TwinstepError as error:
        return str(error)
    return None


def t1_modes(link, policy):
    """On the gantry throughout, so any policy will do."""
    import booster_robotics_sdk_python as sdk

    other, found = sdk.B1LocoClient(), {}
    other.Init()
    for _ in range(10):  # a call that is made before discovery has finished is lost
        with contextlib.suppress(RuntimeError):
            other.GetMode()
            break
    other.ChangeMode(sdk.RobotMode.kWalking)
    with Runtime(policy, interface=link) as robot:
        robot.run(0.2)
        found["while_walking"] = refusal(robot)
        other.ChangeMode(sdk.RobotMode.kPrepare)
        found["in_prep"], found["armed_mode"] = refusal(robot), other.GetMode().mode.name
        robot.run(2.5)
        found["pose"], found["tilt"] = robot.reading.joint_pos.tolist(), robot.reading.tilt
        found["true_tilt"] = link.status()["tilt"]
        link.type("press A")
        robot.run(0.6)
        link.type("sticks 1 -1 0.55")
        robot.run(0.6)
        found["velocity"] = robot.velocity
        link.type("press up")
        while not (asked := link.remote.poll(link.now()).actions):
            link.receive(0)
            assert link.now() < 60, "the hat never arrived"
        found["hat"] = asked[0].name
        link.type("heat 91")
        robot.run(0.06)
        link.link._finish_releasing()
        found["fault"], found["mode_after_fault"] = robot.fault, other.GetMode().mode.name
        link.type("heat 40")
        robot.run(0.06)
        robot.arm()
        other.ChangeMode(sdk.RobotMode.kPrepare)
    return found | {"mode_after_handing_back": other.GetMode().mode.name}


def t1(link, policy):
    return walk(link, policy, 4)


def go2(link, policy):
    return walk(link, policy, 3, "down", 4)


def rivals(link, policy):
    """A second process publishes orders, as the maker's own controller does."""
    script = """
import sys, time
from twinstep_deploy.dds import DdsBus
from twinstep_deploy.unitree import idl, wire
bus = DdsBus("lo", 0, {}, idl.COMMANDS)
while True:
    bus.write(wire.COMMAND_TOPIC, wire.COMMAND.encode(wire.COMMAND.blank()))
    time.sleep(0.02)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as other:
        while "another controller" not in (link.rival() or ""):
            assert other.poll() is None
            time.sleep(0.02)
        other.kill()
    return {"rival": link.rival()}


def faults(link, policy):
    """For each case of the JSON argument: arm, perhaps walk, type its lines, and tell what came of it."""
    found = {}
    with Runtime(policy, interface=link) as robot:
        for name, case in json.loads(sys.argv[4]).items():
            if robot.mode is not Mode.RUNNING:
                rearm(link, robot, case["walking"])
            link.type("sticks 0 0 0")
            robot.run(0.1)
            link.type("sticks 0.5 0 0")
            robot.run(1 if case["walking"] else 0)
            robot.fault, began = None, link.now()
            link.patience = 0.01 if case["line"] == "loss 1" else 60
            link.type(case["line"])
            deadline = time.monotonic() + 60
            # What arrives beside the states, or by the wall clock, takes longer on a busy computer.
            while robot.mode is not Mode.DAMPING and (
                link.now() - began < case["seconds"] if case["seconds"] else time.monotonic() < deadline
            ):
                robot.tick()
            found[name] = {
                "seconds": link.now() - began,
                "tilt": link.status()["tilt"],
                "mode": robot.mode.name,
                "said": robot.fault or robot.status.warning,
                "walking": robot.velocity[0] > 0,
            }
            link.patience = 60
            link.type("loss 0")
            robot.run(0.06)
            found[name]["motors"] = link.status()["motors"]
            for cure in case["cures"]:
                link.type(cure)
    return found


def rearm(link, robot, walking):
    link.type("lay" if "FL_hip_joint" in robot.joints else "hang")
    robot.run(0.1)
    deadline = time.monotonic() + 60
    while why := refusal(robot):
        assert time.monotonic() < deadline, why
        if "maker's controller" in why:
            robot.release_controller()
        robot.run(0.1)
    if walking:
        link.type("lower")
        while robot.mode is Mode.MOVING:
            robot.tick()
        robot.start()
        robot.run(0.5)
        link.type("release")


def simulator(link, policy):
    with Runtime(policy, interface=link, simulator=True) as robot:
        rearm(link, robot, walking=True)
        robot.run(3, (0.5, 0, 0))
        return link.status() | {"mode": robot.mode.name, "warning": robot.status.warning}


def get_up(link, policy, rise=None, side="back"):
    """By the remote, whose stick stays pushed from before the fall until after the rise."""
    rise = PolicyFile(rise or sys.argv[4])
    found = {}

    def note(stage, **more):
        runtime = {"mode": robot.mode.name, "skill": robot.skill, "fault": robot.fault}
        found[stage] = link.status() | runtime | {"asked": robot.velocity[0]} | more

    with Runtime(policy, rise, interface=link) as robot:
        stand(link, robot)
        link.type("sticks 0.5 0 0")
        robot.run(1)
        note("walking", speed=measure(link, robot, 1)[0])
        link.type(f"knock {side}")
        robot.run(6)
        note("down", refusal=robot.get_up_refusal())
        robot.fault = None
        link.type("press up")
        robot.run(0.2)
        note("rising")
        while robot.mode in (Mode.RISING, Mode.BLENDING):
            robot.tick()
        robot.run(1)
        note("up")
        link.type("sticks 0 0 0")
        robot.run(0.2)
        link.type("sticks 0.5 0 0")
        robot.run(1)
        note("walking on", speed=measure(link, robot, 2)[0])
    return found


def g1(link, policy):
    return rivals(link, policy) | walk(link, policy, 10)


if __name__ == "__main__":
    file = PolicyFile(sys.argv[3])
    lockstep = Lockstep(sys.argv[2], file, simulator=sys.argv[1] == "simulator")
    try:
        result = globals()[sys.argv[1]](lockstep, file)
    finally:
        lockstep.sim.stdin.close()
        lockstep.sim.wait()
    heavy = sorted({"torch", "mujoco", "twinstep", "onnx"} & sys.modules.keys())
    print(json.dumps(result | {"heavy_imports": heavy, "sim_status": lockstep.sim.returncode}))
