"""Getting up: on scripted readings, and in the slow tests with the shipped policies."""

import dataclasses
import itertools
import math
import os
import sys
from types import SimpleNamespace

import numpy as np
import over_dds
import pytest
from puppet import KNEE, Puppet
from rig import G1_WALK, PERIOD, Rig, isolated, shipped, toy_clips, toy_policy, toy_rise

import twinstep_assets
from helpers import TWINSTEP
from twinstep_deploy import Gamepad, Keyboard, Mode, PolicyFile, Runtime, TwinstepError, read_log
from twinstep_deploy.controls.gamepad import EVENT
from twinstep_deploy.controls.intent import CENTRED, Action
from twinstep_deploy.controls.pad import Pad
from twinstep_deploy.log.summary import summarise
from twinstep_deploy.machine import RISE_GRACE

DURATION = 2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    walk = PolicyFile(toy_policy(folder / "walk.onnx"))
    softer = [joint | {"kp": joint["kp"] / 2} for joint in walk.meta["joints"]]
    return walk, PolicyFile(toy_rise(folder / "rise.onnx", duration=DURATION, joints=softer))


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture
def robot(files, puppet):
    """It lies still, and has not been armed."""
    with Runtime(*files, interface=puppet) as runtime:
        runtime.run(1.1)
        yield runtime


def test_a_fallen_robot_stays_down_until_asked_then_rises_and_walks(files, puppet, tmp_path):
    with Runtime(*reversed(files), interface=puppet, log=tmp_path / "log.mcap") as robot:
        puppet.stand()
        robot.run(1)
        robot.arm()
        robot.run(2.1)
        robot.start()
        robot.run(0.5)
        puppet.tilt, puppet.bend = -2.0, 1.0
        robot.run(3)
        assert (robot.mode, robot.fault[:4], robot.get_up_refusal()) == (Mode.DAMPING, "tilt", None)
        puppet.buttons = {"up"}
        robot.run(0.5)
        assert str(robot.status).startswith("rising rise | chosen walk")
        puppet.stand()
        robot.run(DURATION)
        robot.run(0.1, (0.4, 0, 0))
        assert (robot.mode, robot.skill, robot.velocity) == (Mode.RUNNING, "walk", (0.4, 0, 0))
        puppet.tilt = 1.5
        robot.run(0.4)
        assert puppet.damps
    log = read_log(tmp_path / "log.mcap")
    steps = [(log.meta["modes"][x["mode"]], log.meta["skills"][x["skill"]]) for x in log.ticks]
    assert [step for step, _ in itertools.groupby(steps)][5:] == [
        ("damping", "walk"),
        ("rising", "rise"),
        ("blending", "walk"),
        ("running", "walk"),
        ("damping", "walk"),
    ]
    assert "Getting up: 2.0 s" in summarise(log)
    driven = log.ticks["kp"][[step[0] for step in steps].index("rising") :, KNEE]
    driven = driven[driven > 0]
    assert (driven[0], driven[-1]) == (75, 150)
    assert np.diff(driven).max() < 6


def test_the_first_command_holds_the_measured_angles_with_the_files_own_gains(robot, puppet):
    assert not puppet.sent
    robot.get_up()
    (first,) = puppet.sent
    assert first.target == pytest.approx(robot.reading.joint_pos)
    assert first.kp[KNEE] == 75


def test_nothing_but_the_request_starts_it(robot, puppet):
    assert robot.skills == ("walk",)
    for button in ("start", "A", "Y", "X", "B", "down"):
        puppet.buttons = {button}
        robot.run(0.1)
    assert (robot.mode, robot.status.chosen, puppet.sent) == (Mode.PASSIVE, "walk", [])
    with pytest.raises(TwinstepError, match="only from the floor"):
        robot.play("rise")


def overriding(**fields):
    return lambda puppet: puppet.overrides.update(fields)


def setting(**attributes):
    return lambda puppet: vars(puppet).update(attributes)


FAULTS = {
    "temperature of 99": overriding(temperature=np.full(29, 99.0)),
    "battery at 10%": overriding(battery=10),
    "stale": setting(silent=True),
    "another controller": setting(other="another controller is publishing"),
    "reports error 0x4": overriding(motor_error=np.full(29, 4, np.uint32)),
    "not finite": overriding(imu_gyro=np.full(3, np.nan)),
    "speed of 31": overriding(joint_vel=np.full(29, 31.0)),
}
REFUSALS = FAULTS | {
    "near its limit": overriding(temperature=np.full(29, 82.0)),
    "stands, sits or hangs": setting(tilt=0.9),
    "has not been still": setting(bend=0.8),
    "not been still": setting(tilt=1.6),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_refusal_says_why_and_moves_nothing(words, robot, puppet):
    REFUSALS[words](puppet)
    robot.run(0.4)
    assert words in robot.get_up_refusal()
    with pytest.raises(TwinstepError, match=f"Refusing to get up: .*{words}"):
        robot.get_up()
    assert (robot.mode, puppet.sent) == (Mode.PASSIVE, [])


def test_a_refused_request_is_forgotten_and_stillness_must_have_been_seen(robot, puppet, caplog):
    puppet.silent = True
    robot.run(0.2)
    puppet.silent, puppet.buttons = False, {"up"}
    robot.run(1.2)
    assert "has not been still" in caplog.text
    assert (robot.mode, robot.get_up_refusal()) == (Mode.PASSIVE, None)


def test_it_waits_for_the_watchdog_to_let_go(robot):
    robot._readiness = dataclasses.replace(robot._readiness, watchdog=SimpleNamespace(damping=True))
    with pytest.raises(TwinstepError, match="watchdog is still damping"):
        robot.get_up()


def test_it_is_refused_without_its_file_and_while_armed(files, robot):
    with (
        Runtime(files[0], interface=Puppet()) as bare,
        pytest.raises(TwinstepError, match="no get-up policy"),
    ):
        bare.get_up()
    robot.get_up()
    with pytest.raises(TwinstepError, match="only from passive or damping"):
        robot.get_up()


@pytest.mark.parametrize("words", FAULTS)
def test_the_other_guards_act_during_a_rise(words, robot, puppet):
    robot.get_up()
    robot.run(0.2)
    assert not puppet.damps
    FAULTS[words](puppet)
    robot.run(0.12 if words == "stale" else PERIOD)
    assert (robot.mode, puppet.damps, words in robot.fault) == (Mode.DAMPING, True, True)


def test_the_emergency_stop_ends_a_rise_and_the_routine_stop_does_not(robot, puppet):
    robot.get_up()
    for button, mode in (("B", Mode.RISING), ("select", Mode.DAMPING)):
        puppet.buttons = {button}
        robot.tick()
        assert robot.mode is mode
    assert (puppet.damps, robot.fault) == (True, None)
    assert "tilt of 1.80" in robot.refusal()


def test_an_output_that_is_not_finite_is_never_sent(files, puppet, tmp_path):
    with Runtime(files[0], toy_rise(tmp_path / "rise.onnx", breaks_at=5), interface=puppet) as robot:
        robot.run(1.1)
        robot.get_up()
        robot.run(0.2)
        assert (puppet.damps, robot.fault) == (True, "the policy's output is not finite")
    assert np.isfinite([order.target for order in puppet.sent]).all()


@pytest.mark.parametrize(
    ("tilt", "bend", "words"), [(1.8, 0, "leans by 1.80"), (0, 1, "left_knee_joint is 1.00 rad")]
)
def test_a_rise_that_does_not_end_standing_damps_and_is_not_tried_again(tilt, bend, words, robot, puppet):
    robot.get_up()
    puppet.tilt, puppet.bend = tilt, bend
    robot.run(DURATION + RISE_GRACE - 0.1)
    assert robot.mode is Mode.RISING
    robot.run(0.2)
    assert (puppet.damps, words in robot.fault) == (True, True)
    puppet.tilt = 1.8
    robot.run(2)
    assert (robot.mode, puppet.damps) == (Mode.DAMPING, True)
    robot.get_up()
    robot.run(0.2)
    assert robot.mode is Mode.RISING


@pytest.mark.parametrize(("bend", "mode"), [(0, Mode.DAMPING), (1, Mode.RISING)])
def test_tipping_over_damps_after_having_stood_but_not_after_sitting(bend, mode, robot, puppet):
    robot.get_up()
    puppet.tilt, puppet.bend = 0, bend
    robot.run(0.8)
    puppet.tilt = 1.8
    robot.run(0.36)
    assert robot.mode is mode
    robot.emergency_stop()
    robot.run(1.5)
    robot.get_up()
    robot.run(0.1)
    assert robot.mode is Mode.RISING


def test_a_robot_that_is_up_but_restless_is_handed_over_when_the_grace_ends(robot, puppet):
    robot.get_up()
    puppet.stand()
    modes = []
    for tick in range(round((DURATION + RISE_GRACE + 0.1) / PERIOD)):
        puppet.bend = 0.4 * (tick // 4 % 2 * 2 - 1) + (tick < 20) * -1
        robot.tick()
        modes.append(robot.mode)
    assert (modes[-10], modes[-1]) == (Mode.RISING, Mode.BLENDING)


def test_a_stick_that_is_pushed_through_the_rise_counts_only_once_it_has_been_centred(robot, puppet):
    robot.get_up()
    puppet.stand()
    for forward, seconds, speed in ((1, DURATION + 0.6, 0), (0, 0.1, 0), (1, 0.1, 1)):
        puppet.sticks = (forward, 0, 0)
        robot.run(seconds)
        assert (robot.mode, robot.velocity) == (Mode.RUNNING, (speed, 0, 0))


def test_a_dry_run_sends_nothing(files, puppet):
    with Runtime(*files, interface=puppet, dry_run=True) as robot:
        robot.run(1.1)
        robot.get_up()
        robot.run(0.1)
        assert robot.mode is Mode.RISING
    assert not puppet.sent


def test_a_file_that_cannot_hand_over_is_refused(files, tmp_path):
    walk, rise = files
    bent = [joint | {"default": joint["range"][1]} for joint in walk.meta["joints"]]
    for words, policies in (
        ("needs a walking policy", [rise]),
        ("needs a walking policy", [toy_clips(tmp_path / "bow.onnx", 1), rise]),
        ("Name only one", [walk, rise, toy_rise(tmp_path / "other.onnx")]),
        ("lacks a duration", [walk, toy_rise(tmp_path / "endless.onnx", duration=math.inf)]),
        ("lacks a duration", [walk, toy_rise(tmp_path / "worded.onnx", duration="8")]),
        ("same default pose", [walk, toy_rise(tmp_path / "bent.onnx", joints=bent)]),
    ):
        with pytest.raises(TwinstepError, match=words):
            Runtime(*policies, interface=Puppet())


def test_the_keyboard_and_the_gamepad_ask_for_it_and_the_makers_chord_does_not(tmp_path):
    os.mkfifo(tmp_path / "js0")
    keys, typist = os.pipe()
    with Gamepad(tmp_path / "js0") as gamepad, Keyboard(keys) as keyboard:
        device = os.open(tmp_path / "js0", os.O_WRONLY)
        os.write(device, b"".join(EVENT.pack(0, value, 2, 7) for value in (-32767, 0, 32767)))
        os.write(typist, b"\x1b[Au")
        assert gamepad.poll(0).actions == (Action.GET_UP, Action.LIE_DOWN)
        assert keyboard.poll(0).actions == (Action.GET_UP,)
    for descriptor in (keys, typist, device):
        os.close(descriptor)
    pad = Pad(0.1, frozenset())
    for down in ({"L2", "up"}, {"up"}):
        pad.update(0, frozenset(down), CENTRED)
    assert not pad.poll(0).actions


def test_the_command_says_when_it_is_ready_and_a_failed_rise_is_a_fault(files, cli, monkeypatch, tmp_path):
    rig = Rig()
    monkeypatch.setattr("twinstep_deploy.runtime.open_link", lambda *_, **__: rig.link)
    rig.script = {0: "knock front", 4.2: "press up"}
    rise = toy_rise(tmp_path / "rise.onnx", duration=0.1)
    flags = "--interface", "lo", "--seconds", 7, "--log", tmp_path / "log.mcap"
    status, _, notices = cli("deploy", files[0].path, rise, *flags)
    assert status == 1
    assert notices.index("Ready to get up") < notices.index("rising rise") < notices.index("is not up after")


@pytest.mark.parametrize(
    ("side", "axis", "sign"), [("back", 0, 1), ("front", 0, -1), ("left", 1, -1), ("right", 1, 1)]
)
def test_a_knock_throws_the_robot_on_that_side_and_the_floor_carries_all_of_it(side, axis, sign):
    rig = Rig()
    body = rig.sim.body
    body.data.qpos[3:7] = [0.6, 0, 0, 0.8]
    rig.type(f"knock {side}")
    rig.sim.advance(100)
    assert sign * body.data.xmat[1].reshape(3, 3)[2, axis] > 0.3
    rig.sim.advance(700)
    assert not rig.status["on_gantry"]
    assert 0 < body.data.xipos[1:, 2].min() < body.data.xipos[1:, 2].max() < 0.5


def walker():
    return twinstep_assets.shipped_policies().get("g1-stride", G1_WALK)


def assert_got_up(flight):
    stages = walking, down, rising, up, again = [
        flight[stage] for stage in ("walking", "down", "rising", "up", "walking on")
    ]
    assert [(stage["mode"], stage["motors"]) for stage in stages] == [
        ("RUNNING", "stiff"),
        ("DAMPING", "damping"),
        ("RISING", "stiff"),
        ("RUNNING", "stiff"),
        ("RUNNING", "stiff"),
    ], [down["refusal"], *(stage["fault"] for stage in stages)]
    assert (down["tilt"] > 1, down["position"][2] < 0.3, bool(down["fault"])) == (True, True, True)
    assert (rising["skill"], up["skill"]) == ("g1-get-up", walking["skill"])
    assert (up["asked"], up["on_gantry"], up["tilt"] < 0.2, up["position"][2] > 0.65) == (
        0,
        False,
        True,
        True,
    )
    assert again["asked"] == walking["asked"] > 0.3
    assert again["speed"] == pytest.approx(again["asked"], abs=0.2)


class InProcess:
    """The rig, with the face of the link in over_dds.py."""

    def __init__(self):
        self.rig = Rig()
        self.type = self.rig.type

    def __getattr__(self, name):
        return getattr(self.rig.link, name)

    def status(self):
        return self.rig.status


@pytest.mark.slow
@pytest.mark.parametrize("side", ["back", "front", "left", "right"])
def test_in_lockstep_the_g1_is_knocked_down_gets_up_when_asked_and_walks_on(side):
    assert_got_up(over_dds.get_up(InProcess(), walker(), shipped("g1-get-up"), side))


@pytest.mark.slow
def test_over_dds_the_g1_is_knocked_down_gets_up_when_asked_and_walks_on():
    rise = shipped("g1-get-up")
    assert_got_up(isolated(sys.executable, over_dds.__file__, "get_up", TWINSTEP, walker(), rise))
