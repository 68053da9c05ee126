import runpy
import subprocess
import sys

import numpy as np
import pytest
from rig import G1_WALK, Rig

from helpers import ROOT
from twinstep import TwinstepError
from twinstep_deploy import Mode, read_log


@pytest.fixture
def rig(monkeypatch, tmp_path):
    rig = Rig()
    monkeypatch.setattr("twinstep_deploy.runtime.open_link", lambda *_: rig.link)
    monkeypatch.chdir(tmp_path)
    return rig


def test_help_loads_no_heavy_library():
    script = """
import contextlib, sys
from twinstep_deploy.cli import main
for command in ([], ["excite"], ["plot"], ["repair"]):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
sys.exit(" ".join({"numpy", "onnxruntime", "twinstep"} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("usage:")) == (0, 4), done.stderr


def test_the_interface_must_be_named_and_exist(cli):
    assert "required: --interface" in cli("deploy", G1_WALK)[2]
    assert "no network interface 'nowhere0'" in cli("deploy", G1_WALK, "--interface", "nowhere0")[2]
    assert "no network interface" in cli("sim-robot", "g1", "--interface", "nowhere0")[2]


@pytest.mark.parametrize(("last", "status"), [("sticks 0.5 0 0", 0), ("heat 99", 1)])
def test_a_shipped_policy_is_driven_by_name_and_the_status_tells_of_a_fault(last, status, rig, cli, tmp_path):
    rig.script = {2.2: "press start", 2.5: "lower", 4.5: "press A", 5: "release", 5.5: last}
    found, _, notices = cli("deploy", "g1-walk", "--interface", "lo", "--seconds", 6)
    assert found == status
    assert "Ready to arm." in notices
    assert "Running g1-walk." in notices
    assert read_log(next(tmp_path.glob("flights/*.mcap"))).ticks["mode"][-1] == Mode.DAMPING.value


def test_a_dry_run_starts_by_itself_and_sends_nothing(rig, cli):
    rig.script = {4.6: "sticks 1 0 0"}
    status, _, notices = cli("deploy", G1_WALK, "--interface", "lo", "--dry-run", "--seconds", 5)
    assert (status, rig.sent) == (0, [])
    assert "running: tilt" in notices
    assert "command +1.00 +0.00 +0.00" in notices


def test_excite_sweeps_the_named_joint(rig, cli):
    rig.script = {1.2: "press start", 3.5: "press A"}
    flags = "--joints", "left_elbow_joint", "--each", 1, "--seconds", 5, "--log", "sweep.mcap"
    assert cli("deploy", "excite", G1_WALK, "--interface", "lo", *flags)[0] == 0
    assert "The excitation is over." in [text for _, text in read_log("sweep.mcap").events]


def test_a_silent_network_is_an_error(rig, cli):
    rig.type("loss 1")
    status, _, notices = cli("deploy", G1_WALK, "--interface", "lo", "--seconds", 1)
    assert (status, "No state came" in notices) == (2, True)


@pytest.mark.parametrize("line", ["lowre", "loss 2", "delay nan", "sticks 1", "press", "press Z", "hang on"])
def test_the_stand_in_refuses_a_bad_line(line):
    with pytest.raises(TwinstepError, match=r"Unknown|takes"):
        Rig().type(line)


def test_the_gantry_carries_lowers_and_releases():
    rig = Rig()
    with rig.runtime() as robot:
        robot.run(1)
        assert (rig.sim.body.data.ncon, rig.status["motors"]) == (0, "limp")
        rig.hold(robot)
        weight = 9.81 * rig.sim.body.model.body_mass.sum()
        assert rig.sim.body.data.qfrc_applied[2] < 0.05 * weight
        assert rig.status["tilt"] < 0.1
        assert robot.reading.imu_acc[2] == pytest.approx(9.81, abs=0.5)


def test_the_example_walks_a_square():
    rig, corners = Rig(), []
    rig.script = {1.2: "press start", 1.5: "lower", 4: "press A", 5: "release", 31: "press select"}
    rig.script |= {
        time: lambda: corners.append(rig.status["position"][:2]) for time in (14, 19.1, 24.2, 30.9)
    }
    with rig.runtime() as robot:
        runpy.run_path(ROOT / "examples" / "walk_a_square.py")["walk_a_square"](robot)
    np.testing.assert_allclose(corners, [[1, 0], [1, 1], [0, 1], [0, 0]], atol=0.35)
