"""Arms that are not built like the SO-101."""

import dataclasses

import mujoco
import numpy as np
import pytest
import torch

import twinstep
from helpers import ROOT, SHARED, needs_shared
from twinstep.robot.arm import Arm
from twinstep.robot.arm_setup import at_table, table_time_step
from twinstep.robot.gripper import OPEN, settled

MAKERS = SHARED / "makers/franka_panda/panda.xml"


def poses(robot, count=16):
    default = torch.tensor([motor.default for motor in robot.motors.values()])
    noise = torch.rand(count, len(default), generator=torch.Generator().manual_seed(0)) - 0.5
    return default + 0.4 * noise * torch.tensor([1.0] * (len(default) - 1) + [0.04])


@pytest.mark.parametrize("name", ["panda", "so101"])
def test_a_pose_is_where_mujoco_has_the_grasp(name):
    robot = twinstep.load_robot(name)
    arm = Arm(robot)
    for angles in poses(robot, 4):
        palm = settled(robot, dict(zip(robot.motors, angles.tolist(), strict=True))).body(arm.gripper.palm)
        pose = arm.pose(angles)
        expected = palm.xpos + palm.xmat.reshape(3, 3) @ arm.gripper.frame[:3, 3]
        np.testing.assert_allclose(arm.point(pose) + arm.swing(pose), expected, atol=1.5e-3)


def test_the_panda_reaches_a_pose_and_both_its_fingers_follow_one_motor():
    robot = twinstep.load_robot("panda")
    arm = Arm(robot)
    near = poses(robot)
    wanted = arm.pose(near) + torch.tensor([0.05, -0.03, 0.02, 0.1, -0.3, 0.1])
    torch.testing.assert_close(arm.pose(arm.joints(wanted, near)), wanted, atol=3e-3, rtol=0)
    assert settled(robot, {"finger_joint1": 0.01}).joint("finger_joint2").qpos == pytest.approx(
        0.01, abs=1e-4
    )
    assert (arm.gripper.gap, arm.gripper.one_sided) == (pytest.approx(0.08, abs=1e-3), False)
    assert at_table(robot) is robot
    assert (table_time_step(robot), table_time_step(twinstep.load_robot("so101"))) == (0.005, 0.01)


@needs_shared
def test_our_panda_has_the_makers_kinematics_and_masses():
    ours = twinstep.load_robot("panda").model
    theirs = mujoco.MjModel.from_xml_path(str(MAKERS))
    for field in ("body_pos", "body_quat", "body_mass", "body_ipos", "body_inertia", "jnt_range", "jnt_axis"):
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), atol=1e-6, err_msg=field)


@needs_shared
@pytest.mark.parametrize("imported", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_makers_model_is_given_fingers_servos_a_pose_and_cameras(imported, tmp_path, cli):
    if imported:  # its gripper's actuator then stays in the model
        cli("robot", "import", MAKERS, "--out", tmp_path / "panda.toml")
    robot = at_table(twinstep.load_robot(tmp_path / "panda.toml" if imported else MAKERS))
    assert set(robot.roles.fingers) == {"left_finger", "right_finger"}
    assert (len(robot.motors), robot.passive, robot.model.ncam) == (8, ("finger_joint2",), 2)
    _, _, height, pitch, roll, jaw = Arm(robot).pose(torch.tensor(list(robot.default_pose.values()))).tolist()
    assert (height, pitch, roll, jaw) == pytest.approx((0.085, np.pi / 2, 0, OPEN), abs=0.01)
    assert at_table(robot) is robot
    model = twinstep.Env(twinstep.load_task("so101-lift", robot), 1).scene.model
    assert model.body("cube_0").mass == pytest.approx(0.02)


def test_what_is_no_arm_with_a_gripper_is_refused():
    with pytest.raises(twinstep.TwinstepError, match="has legs"):
        at_table(twinstep.load_robot("g1"))
    with pytest.raises(twinstep.TwinstepError, match="No gripper was found"):
        at_table(twinstep.load_robot(ROOT / "examples/cartpole/cartpole.xml"))
    panda = twinstep.load_robot("panda")
    stiff = {name: dataclasses.replace(motor, kd=1e4) for name, motor in panda.motors.items()}
    with pytest.raises(twinstep.TwinstepError, match="Lower their kd"):
        table_time_step(dataclasses.replace(panda, motors=stiff))
