"""A CSV log means the same however it was saved, or is refused with the reason."""

import numpy as np
import pytest
from fit_helpers import ARM, G1, arm_log, write_csv

from twinstep import TwinstepError
from twinstep_sim2real.fit.logs import read_logs

LOG = arm_log(1)
ANGLES, TARGETS = (np.array([LOG[f"{name}.{kind}"] for name in ARM.motors]).T for kind in ("pos", "target"))


def read(tmp_path, columns, units="rad", robot=ARM):
    return read_logs([write_csv(tmp_path / "log.csv", columns)], robot, units)


def assert_is_the_log(recordings):
    (recording,) = recordings
    np.testing.assert_allclose(recording.time, LOG["time"] - LOG["time"][0], atol=1e-6)
    np.testing.assert_allclose([recording.angles, recording.targets], [ANGLES, TARGETS], atol=1e-6)


def renamed(angle, target):
    columns = {angle.format(name): LOG[f"{name}.pos"] for name in ARM.motors}
    return columns | {target.format(name): LOG[f"{name}.target"] for name in ARM.motors} | {"t": LOG["time"]}


@pytest.mark.parametrize(
    "names",
    [
        ("{}", "{}_target"),
        ("q_{}", "q_des_{}"),
        ("observation.state.{}.pos", "action.{}.pos"),
        ("joint_pos/{}", "joint_target/{}"),
        ("Measured {} (rad)", "Command {} (rad)"),
    ],
)
def test_columns_are_found_by_their_words(tmp_path, names):
    assert_is_the_log(read(tmp_path, renamed(*names) | {"gripper_torque": LOG["time"]}))


def test_a_spreadsheets_file_with_units_in_its_headers(tmp_path):
    columns = {f"{name} [°]": np.degrees(values) for name, values in LOG.items() if name != "time"}
    path = write_csv(tmp_path / "log.csv", columns | {"Time (ms)": 1000 * LOG["time"] + 1.7e12})
    header, *rows = path.read_text().replace(",", ";").splitlines()
    lines = ["Arm log", "", header, *(row.replace(".", ",") for row in reversed(rows))]
    path.write_text("\r\n".join(lines), "utf-16")
    assert_is_the_log(read_logs([path], ARM))


def test_lerobots_units_span_each_joints_range(tmp_path):
    low, high = ARM.joint_range("elbow_flex")
    columns = {"time": LOG["time"], "elbow_flex.pos": np.full(50, 100), "elbow_flex.target": np.full(50, -50)}
    (recording,) = read(tmp_path, columns, "lerobot")
    assert (recording.angles[0, 2], recording.targets[0, 2]) == pytest.approx((high, low / 2))
    assert recording.logged == (False, False, True, False, False, False)


def test_gaps_and_restarted_clocks_end_a_stretch_and_a_blank_cell_does_not(tmp_path):
    twice = {name: [*np.delete(values, range(20, 30)), *values] for name, values in LOG.items()}
    twice["gripper.pos"][60] = ""
    assert [len(each.time) for each in read(tmp_path, twice)] == [20, 20, 49]


def test_a_legged_robots_imu_is_read(tmp_path):
    columns = {"time": LOG["time"], "left_knee": ANGLES[:, 0], "left_knee_joint cmd": TARGETS[:, 0]}
    assert read(tmp_path, columns, robot=G1)[0].base == "fixed"
    columns |= {f"imu_quat_{axis}": np.full(50, float(axis == "w")) for axis in "xyzw"}
    columns |= {f"gyro {axis} (deg/s)": np.full(50, 180.0 * (axis == "z")) for axis in "xyz"}
    (recording,) = read(tmp_path, columns, robot=G1)
    assert [*recording.imu_quat[0], *recording.imu_gyro[0]] == [1, 0, 0, 0, 0, 0, np.pi]


@pytest.mark.parametrize(
    ("changes", "units", "message"),
    [
        ({}, None, "does not say its units.*--units"),
        ({"gripper.target": None}, "rad", "No column has the target of gripper"),
        ({"time": None}, "rad", "No column has the time"),
        ({"time": 1000 * LOG["time"]}, "rad", "time_ms"),
        ({"gripper": LOG["time"]}, "rad", "both give the angle of gripper"),
        ({"gripper.pos": np.degrees(LOG["gripper.pos"])}, "rad", "far outside its range"),
        ({"gripper.pos": ["open"] * 50}, "rad", "Line 2 has 'open'"),
    ],
)
def test_what_is_unclear_is_asked_for(tmp_path, changes, units, message):
    with pytest.raises(TwinstepError, match=message):
        read(tmp_path, {name: x for name, x in (LOG | changes).items() if x is not None}, units)


def test_a_row_without_a_number_is_left_out_with_a_warning(tmp_path, caplog):
    broken = LOG["elbow_flex.pos"].copy()
    broken[7] = np.nan
    recordings = read(tmp_path, LOG | {"elbow_flex.pos": broken})
    assert sum(len(each.time) for each in recordings) == len(broken) - 1
    assert f"left out 1 of {len(broken)} rows" in caplog.text
