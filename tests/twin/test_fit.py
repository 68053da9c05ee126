"""`twinstep twin fit` finds what a stand-in hides."""

import dataclasses
import json
import logging
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fit_helpers import ARM, G1, G1_WALK, arm_log, weak_legs, write_csv

from helpers import ROOT, SHARED, needs_shared
from twinstep import TwinstepError
from twinstep.sim.dynamics import Dynamics
from twinstep.sim_robot.hidden import read_hidden
from twinstep.sim_robot.lockstep import LockstepSession
from twinstep.twin.sysid import read_fit
from twinstep_deploy.skills import Excitation
from twinstep_sim2real.fit import kernel, windows
from twinstep_sim2real.fit.fitting import fit_robot, with_base
from twinstep_sim2real.fit.logs import read_logs
from twinstep_sim2real.fit.odometry import height_and_velocity, rise_per_offset
from twinstep_sim2real.fit.replay import Replay, make_replays
from twinstep_sim2real.fit.solver import Solver, Trial

KNEE = "left_knee_joint"
HIDDEN = weak_legs(0.01, 3.0, gain=0.8, armature=0.04, friction=0.6, damping=0.2)


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    log = tmp_path_factory.mktemp("flights") / "walk.mcap"
    assert LockstepSession(G1, HIDDEN, steps=5).walk(G1_WALK, [(0.5, 0.0, 0.3)], 3, log)
    return log


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    log = tmp_path_factory.mktemp("flights") / "sweep.mcap"
    LockstepSession(G1, HIDDEN).excite(G1_WALK, log, Excitation(0.3, 3, ("left_hip_pitch_joint", KNEE)))
    return log


def test_an_arm_is_fitted_from_a_csv_with_a_gap_and_an_uneven_clock(cli, tmp_path):
    columns = {name: np.delete(values, range(100, 130)) for name, values in reversed(arm_log(6).items())}
    log, out = write_csv(tmp_path / "<b>log.csv", columns), tmp_path / "twin"
    out.mkdir()
    (out / "scene.xml").write_text("mine")
    status, printed, _ = cli("twin", "fit", log, "--robot", "so101", "--units", "rad", "--out", out, "--json")
    result, fit = json.loads(printed), read_fit(out)
    assert status == 0
    assert result["error_after"] < 0.1 * result["error_before"]
    assert result["error_after"] < min(result["error_first_order_lag"], result["error_pure_delay"])
    assert fit.dynamics.delay == pytest.approx(0.04, abs=0.005)
    low, high = fit.intervals["shoulder_lift.gain"]
    assert 0.1 < low < 0.3 < high < 0.5
    # Gravity shows no offset in a joint with a vertical axis, and nothing shows a joint that stays still.
    assert {"shoulder_pan.offset", "gripper.armature"} <= set(fit.undetermined)
    assert "delay" not in fit.undetermined
    page = (out / "fit.html").read_text()
    assert "&lt;b&gt;log.csv" in page
    assert "<b>log.csv" not in page
    assert (out / "scene.xml").read_text() == "mine"

    before = (out / "fit.json").read_bytes()
    status, _, errors = cli("twin", "fit", log, "--robot", "so101", "--units", "rad", "--out", out)
    assert (status, (out / "fit.json").read_bytes()) == (2, before)
    assert "already exists" in errors


def test_a_hanging_leg_is_fitted_from_a_flight_log(swept, tmp_path):
    fit = fit_robot([swept], G1, out=tmp_path / "twin", sim="kernel")
    found = fit.dynamics.joint(KNEE)
    assert fit.dynamics.delay == pytest.approx(0.01, abs=0.002)
    assert (found.gain, found.armature) == pytest.approx((0.8, 0.04), rel=0.1)
    assert found.friction == pytest.approx(0.6, rel=0.2)
    assert "right_knee_joint.armature" in fit.undetermined


def test_walking_is_recognised_and_replayed_from_encoders_and_imu_alone(walked):
    recording = with_base(*read_logs([walked], G1), G1, None)
    assert recording.base == "walking"
    replay, errors = Replay(G1, windows.cut(recording, 0.12)[5:], 1), []
    replay.use_kernel()
    for dynamics in (Dynamics(), HIDDEN):
        trial = Trial(replay, dynamics)
        trial.settle(dynamics, 3)
        errors.append(np.median(np.abs(trial.errors[..., :12])))
    assert errors[1] < min(0.001, errors[0] / 4)


@pytest.mark.parametrize(("log", "base"), [("swept", "hanging"), ("walked", "walking")])
def test_the_kernel_replays_as_mujoco_does(log, base, request):
    recording = dataclasses.replace(*read_logs([request.getfixturevalue(log)], G1), base=base)
    replay = Replay(G1, windows.cut(recording, 0.12)[10:21], 1)
    dynamics = weak_legs(0.013, 2.0, gain=0.7, armature=0.05, friction=0.8, damping=-0.3, offset=0.004)
    nudges = np.random.default_rng(0).normal(0, 0.1, replay.doubt.shape)
    only = np.arange(11) % 4 > 0
    expected = replay.errors(dynamics, nudges)[only]
    replay.use_kernel()
    gaps = np.abs(replay.errors(dynamics, nudges, only) - expected).max((1, 2))
    assert 0 < np.median(gaps) < 1e-3 < 0.01 * np.abs(expected).max()


def test_a_kernel_that_disagrees_steps_aside_unless_it_was_asked_for(swept, monkeypatch, caplog):
    chosen = windows.cut(*read_logs([swept], G1), 0.1)[20:22]
    monkeypatch.setattr(kernel, "IMMOVABLE", 0.0)  # the gimbal's motors do nothing
    monkeypatch.setattr(logging.getLogger("twinstep"), "propagate", True)
    with caplog.at_level(logging.INFO, "twinstep.twin"):
        assert [replay.kernel for replay in make_replays(G1, chosen, 1, None)] == [None]
    assert "Using the slower cpu simulator" in caplog.text
    with pytest.raises(TwinstepError, match="away from MuJoCo"):
        make_replays(G1, chosen, 1, "kernel")


def test_a_gyro_loses_its_noise_and_keeps_its_jolts(swept):
    (recording,) = read_logs([swept], G1)
    since = np.maximum(recording.time - recording.time[1000], 0)[:, None]
    true = np.exp(-since / 0.01) * np.sin(since / 0.004) * [1, 0.5, 0]
    noisy = np.random.default_rng(0).normal(true, 0.005)
    errors = dataclasses.replace(recording, imu_gyro=noisy).quiet_gyro - true
    assert errors.std() < 0.002
    assert np.abs(errors).max() < 0.025


def test_a_probe_that_moves_a_footfall_gives_no_slope(walked):
    recording = dataclasses.replace(*read_logs([walked], G1), base="walking")
    trial = Trial(Replay(G1, windows.cut(recording, 0.12)[10:15], 1), HIDDEN)
    jumps = np.array([0, 0, 1, 0, 0])[:, None, None]

    def moved(step, only):
        return (trial.errors + 2 * step + 0.01 * jumps * (step > 0))[only]

    assert trial.slope(moved, 1e-3, np.arange(5) > 0) == pytest.approx(2)


def test_an_offset_leaves_a_walking_start_on_the_ground(walked):
    recording = dataclasses.replace(*read_logs([walked], G1), base="walking")
    chosen = windows.cut(recording, 0.12)[10:20]
    offsets = np.array(
        [("knee" in name) - ("ankle_pitch" in name) for name in G1.joints()]
    )  # soles stay level
    lifted = dataclasses.replace(recording, angles=recording.angles - 1e-3 * offsets)
    before = height_and_velocity(G1, chosen)
    after = height_and_velocity(G1, [dataclasses.replace(each, recording=lifted) for each in chosen])
    rises = rise_per_offset(G1, chosen) @ offsets
    assert np.median(np.abs(1e3 * (after - before)[:, 0] - rises)) < 0.2 * np.median(np.abs(rises))


def test_intervals_hold_the_truth_when_a_few_windows_tell_most():
    """A line through eight windows, each with one error in common, and of very different leverage."""
    random = np.random.default_rng(0)
    slopes = np.geomspace(1, 20, 8)
    firm = SimpleNamespace(firmness=lambda: 1.0)
    solver = Solver(SimpleNamespace(spread=np.ones(1)), [firm], np.zeros(1))
    solver._prior = np.full((1, 1), 1e-9)
    solver._untaken = np.zeros(1)
    solver._curvatures = [100 * slopes[:, None, None] ** 2]
    found = []
    for errors in random.normal(size=(400, 8)):
        estimate = slopes @ errors / (slopes @ slopes)
        solver._gradients = 100 * (slopes * (slopes * estimate - errors))[:, None]
        found.append([abs(estimate), *solver.half_widths()])
    misses, reaches = np.transpose(found)
    assert 0.9 < np.mean(misses < reaches) < 0.995


def test_held_out_windows_share_no_sample_with_fitted_ones(walked):
    recording = dataclasses.replace(*read_logs([walked], G1), base="walking")
    fitted, held_out = (
        {row for window in part for row in range(window.first + 1, window.last + 1)}
        for part in windows.split([recording])
    )
    assert len(fitted) > 2 * len(held_out) > 0
    assert not fitted & held_out


def test_logs_that_cannot_be_fitted_are_refused(walked, tmp_path):
    still = {name: values if name == "time" else 0 * values for name, values in arm_log(1).items()}
    for logs, robot, options, message in [
        ([walked], ARM, {}, "not a log of so101"),
        ([tmp_path / "absent.mcap"], G1, {}, "There is no log"),
        ([tmp_path], ARM, {}, "not a LeRobotDataset"),
        ([walked], G1, {"sim": "warp"}, "Unknown simulator"),
        ([], G1, {}, "Name 1 to"),
        ([write_csv(tmp_path / "still.csv", still)], ARM, {"units": "rad"}, "too little motion"),
        ([tmp_path / "still.csv"], ARM, {"units": "rad", "base": "walking"}, "has no IMU"),
    ]:
        with pytest.raises(TwinstepError, match=message):
            fit_robot(logs, robot, out=tmp_path / "twin", **options)
    assert not (tmp_path / "twin").exists()


def test_a_file_of_hidden_parameters_names_joints_by_pattern(cli, tmp_path):
    file = tmp_path / "hidden.toml"
    file.write_text('delay = 0.01\n[joints."*"]\ngain = 0.8\n[joints."*_knee_*"]\nfriction = 1\n')
    hidden = read_hidden(file, G1)
    assert (hidden.delay, hidden.joint(KNEE).gain, hidden.joint(KNEE).friction) == (0.01, 0.8, 1)
    assert hidden.joint("left_elbow_joint").friction is None
    for text, message in [
        ("[joints.knee]", "Unknown joint"),
        ("payload = -99", "without mass"),
        ("=", "Cannot"),
    ]:
        file.write_text(text)
        status, _, errors = cli("sim-robot", "g1", "--hidden", file, "--headless")
        assert status == 2
        assert message in errors


@pytest.mark.slow
@needs_shared
def test_the_real_arm_is_predicted_better_than_by_any_delay(tmp_path):
    figures = fit_robot([SHARED / "samples/so101_episodes"], ARM, out=tmp_path, units="lerobot").figures
    assert figures["error_after"] < min(0.7 * figures["error_before"], figures["error_pure_delay"])
    assert not figures["held_out"]["logs"].keys() & figures["fitted_on"]["logs"].keys()


@pytest.mark.slow
def test_nine_in_ten_intervals_hold_the_true_value():
    command = [sys.executable, "benchmarks/methods.py", "--only", "interval_coverage", "--json"]
    figures = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert figures["interval_coverage"] >= 0.9
    assert figures["interval_median_width"]["gain"] < 0.02


@pytest.mark.slow
def test_the_legs_hidden_parameters_are_found_within_a_tenth(tmp_path):
    command = [sys.executable, "-m", "benchmarks.twin_fit", "--out", tmp_path]
    figures = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert figures["delay_error"] <= 0.002
    assert max(figures[f"{kind}_error"] for kind in ("gain", "armature", "friction")) <= 0.1
