"""Real DDS and the Booster SDK between two processes, inside a network namespace."""

import sys
from pathlib import Path

import numpy as np
import pytest
from rig import G1_WALK, described, isolated, shipped, toy_policy
from scipy.spatial.transform import Rotation

from helpers import TWINSTEP
from twinstep.sim_robot.server import roll_pitch_yaw

FLIGHTS = Path(__file__).with_name("over_dds.py")


def assert_walked(flight):
    assert (flight["hanging"]["on_gantry"], flight["heavy_imports"], flight["sim_status"]) == (
        True,
        [],
        0,
    )
    asked, found = (np.array([leg[key] for leg in flight["legs"]]) for key in ("asked", "found"))
    assert np.sign(asked).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0], [-1, 0, 0], [1, 0, -1], [0, 0, 0]]
    np.testing.assert_allclose(found, asked, atol=0.2)
    standing, ending = flight["standing"], flight["ending"]
    assert (standing["mode"], standing["on_gantry"], standing["tilt"] < 0.2) == ("RUNNING", False, True)
    assert (ending["mode"], ending["motors"], ending["fault"], ending["corrupt"]) == (
        "DAMPING",
        "damping",
        None,
        0,
    )


@pytest.mark.slow
def test_the_g1_goes_from_hanging_through_a_minute_of_walking_to_damping():
    flight = isolated(sys.executable, FLIGHTS, "g1", TWINSTEP, G1_WALK)
    assert_walked(flight)
    assert flight["standing"]["time"] - flight["hanging"]["time"] > 60
    assert flight["hanging"]["orders"] == 0
    assert "another controller" in flight["rival"]


def test_the_t1_walks_through_the_makers_sdk():
    assert_walked(isolated(sys.executable, FLIGHTS, "t1", TWINSTEP, shipped("t1-walk")))


def test_the_t1s_modes_joints_and_remote_work_through_the_makers_sdk(tmp_path):
    flight = isolated(sys.executable, FLIGHTS, "t1_modes", TWINSTEP, toy_policy(tmp_path / "p.onnx", "t1"))
    assert "in mode kWalking" in flight["while_walking"]
    assert (flight["in_prep"], flight["armed_mode"], flight["mode_after_fault"]) == (
        None,
        "kCustom",
        "kDamping",
    )
    assert flight["mode_after_handing_back"] == "kPrepare"
    assert "temperature of 91" in flight["fault"]
    assert flight["pose"] == pytest.approx(
        [motor.default for motor in described("t1").motors.values()], abs=0.05
    )
    assert flight["tilt"] == pytest.approx(flight["true_tilt"], abs=0.002)
    assert flight["velocity"] == pytest.approx([1, -0.3, 0.4])
    assert flight["hat"] == "GET_UP"


def test_the_t1s_euler_angles_are_yaw_then_pitch_then_roll():
    angles = [0.3, -0.7, 2.1]
    script = f"from twinstep_deploy.booster import quaternion; print(quaternion({angles}).tolist())"
    quat = np.array(isolated(sys.executable, "-c", script))
    assert quat == pytest.approx(Rotation.from_euler("ZYX", angles[::-1]).as_quat(scalar_first=True))
    assert roll_pitch_yaw(quat) == pytest.approx(angles)
