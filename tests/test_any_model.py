"""Models as they are written: in the public simulator, and as a task's robot."""

import dataclasses
import json

import mujoco
import numpy as np
import pytest
import torch

import twinstep
from helpers import ROOT, SHARED, needs_shared, roll_out
from twinstep import Actions, Env, Physics, Reward, Task, TwinstepError
from twinstep.env.terms import observations, rewards
from twinstep.env.terms.randomisers import Friction, JointStart, ModelField
from twinstep.sim.props import Shape

MAKERS = ("unitree_go2/go2_no_meshes.xml", "franka_panda/panda.xml", "faive_hand/faive_hand.xml")
CARTPOLE = ROOT / "examples" / "cartpole" / "cartpole.py"
SLOW_WARP = pytest.param("warp", marks=pytest.mark.slow)  # each model compiles for half a minute
# A loose ball comes first, so that nothing may assume where the robot is in the state.
CRAB = """<mujoco><option timestep="0.002" integrator="implicitfast"/><worldbody>
<geom name="floor" type="plane" size="2 2 1" pos="0 0 -0.5"/>
<body name="ball" pos="1 0 -0.45"><freejoint/><geom size="0.05"/></body>
<body name="shell" pos="0 0 -0.401"><freejoint/><geom type="box" size="0.1 0.1 0.1" mass="4"/>
  <body name="eye" pos="0 0.1 0.2"><geom size="0.01" contype="0" conaffinity="0" mass="0.1"/></body>
  <body name="neck" pos="0 0 0.2"><joint name="nod" type="ball" stiffness="5" damping="0.1"/>
    <geom size="0.03" pos="0 0 0.1"/></body>
  <body name="left" pos="0.2 0 0"><joint name="a" axis="0 0 1" damping="0.1"/><geom size="0.02" pos="0.1 0 0"/>
    <site name="tip" pos="0.1 0 0"/></body>
  <body name="right" pos="-0.2 0 0"><joint name="b" axis="0 0 1" damping="0.1"/><geom size="0.02" pos="-0.1 0 0"/>
    </body>
</body></worldbody>
<tendon><fixed name="cable"><joint joint="a" coef="2"/></fixed></tendon>
<equality><joint joint1="b" joint2="a" polycoef="0 -1 0 0 0"/></equality>
<actuator><general name="muscle" tendon="cable" dyntype="filter" dynprm="0.02" gainprm="0.1" ctrlrange="-1 1"/>
  </actuator>
<sensor><framelinvel name="tip speed" objtype="site" objname="tip"/></sensor></mujoco>"""


def task_of(robot, **fields):
    usual = {
        "observations": {"angles": observations.joint_pos_rel},
        "rewards": {"alive": Reward(1.0, rewards.alive)},
    }
    return Task(robot, Actions(dict.fromkeys(robot.actuators, 1.0)), **usual | fields)


@pytest.fixture(scope="module")
def crab(tmp_path_factory):
    path = tmp_path_factory.mktemp("crab") / "crab.xml"
    path.write_text(CRAB)
    return twinstep.load_robot(path)


def assert_matches_mujoco(model, backend):
    random = np.random.default_rng(0)
    sim = twinstep.make_simulator(model, 3, sim=backend, threads=1)
    worlds = [mujoco.MjData(model) for _ in range(3)]
    low, high = model.actuator_ctrlrange.T
    for mask in ([True, True, True], [False, True, False]):
        for data in (data for data, reset in zip(worlds, mask, strict=True) if reset):
            mujoco.mj_resetDataKeyframe(model, data, 0) if model.nkey else mujoco.mj_resetData(model, data)
            data.qvel = random.uniform(-0.1, 0.1, model.nv)
        state = {
            name: torch.tensor(np.stack([getattr(data, name) for data in worlds]))
            for name in ("qpos", "qvel")
        }
        sim.set_state(torch.tensor(mask), state)
        ctrl = torch.tensor(0.3 * random.uniform(low, high, (3, 40, model.nu))).float()
        assert not sim.step(ctrl).any()
        for world, data in enumerate(worlds):
            for control in ctrl[world].numpy():
                data.ctrl = control
                mujoco.mj_step(model, data)
            for name, values in sim.data.items():
                np.testing.assert_allclose(
                    values[world], getattr(data, name), atol=2e-3, rtol=1e-3, err_msg=name
                )
    assert not sim.take_overflows()


@needs_shared
@pytest.mark.parametrize("backend", ["cpu", SLOW_WARP])
@pytest.mark.parametrize("name", MAKERS)
def test_the_simulator_matches_mujoco_on_makers_models_after_resets_too(name, backend):
    assert_matches_mujoco(mujoco.MjModel.from_xml_path(str(SHARED / "makers" / name)), backend)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("warp", marks=pytest.mark.slow)])
def test_the_simulator_keeps_tendons_equalities_activations_and_sensors(crab, backend):
    assert_matches_mujoco(crab.model, backend)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda sim: sim.step(torch.zeros(2, 1)), r"shape \(2, steps, 1\)"),
        (lambda sim: sim.set_state([True, True], {"qpso": torch.zeros(2, 20)}), "Did you mean 'qpos'"),
        (lambda sim: sim.set_state([True, True], {"qvel": torch.zeros(2, 3)}), "qvel must have shape"),
        (lambda sim: sim.set_state([True], {}), "one entry for each of 2"),
        (lambda sim: twinstep.make_simulator(sim.model, 2, sim="mjx"), "without a robot description"),
        (
            lambda sim: twinstep.make_simulator(sim.model, 2, params={"body_mas": []}),
            "Did you mean 'body_mass'",
        ),
    ],
)
def test_a_mistake_with_the_simulator_is_named(crab, mistake, message):
    with pytest.raises(TwinstepError, match=message):
        mistake(twinstep.make_simulator(crab.model, 2))


@pytest.mark.parametrize("backend", ["mjx", "isaaclab"])
def test_other_backends_refuse_the_rest_by_name(crab, backend):
    with pytest.raises(
        TwinstepError, match=r"ball joints.* own actuators and tendons or equalities and self-coll"
    ):
        Env(task_of(crab), 1, sim=backend)


def test_a_task_steps_the_model_as_written_and_reads_it_by_name(crab):
    env, data = Env(task_of(crab), 1), mujoco.MjData(crab.model)
    for _ in range(10):
        env.step(torch.ones(1, 1))
    data.ctrl = 1
    mujoco.mj_step(crab.model, data, 100)
    state = env.state
    np.testing.assert_allclose(env.sim.qpos[0], data.qpos, atol=1e-5)
    np.testing.assert_allclose(state.root.pos[0], data.joint(1).qpos[:3], atol=1e-5)
    np.testing.assert_allclose(state.sensor("tip speed")[0], data.sensordata, atol=1e-4)
    assert state.joint("b").pos.item() == pytest.approx(data.joint("b").qpos[0], abs=1e-5)
    assert state.joint("b").pos < -0.05  # only the equality moves it
    assert state.joint("a").pos > 0.05
    assert state.joint_torque[0].tolist() == pytest.approx([0.2, 0], abs=1e-3)
    assert state.base_height.item() == pytest.approx(0.1, abs=2e-3)  # above the model's own floor
    weight = 9.81 * crab.model.body("shell").subtreemass[0]
    assert state.contact_force("shell")[0].tolist() == pytest.approx([0, 0, weight], abs=0.5)


@pytest.mark.parametrize("body", ["left_knee_link", "left_elbow_link"])
def test_a_bodys_pose_and_velocity_are_mujocos_even_if_it_was_welded_into_another(g1_walk, body):
    env = Env(g1_walk, 1)
    roll_out(env, 5)
    moment = env.get_state()
    env.set_state(moment | {"qpos": moment["qpos"] + 1e-6})
    model = g1_walk.robot.model
    data = mujoco.MjData(model)
    data.qpos[:7], data.qvel[:6] = env.sim.qpos[0, :7], env.sim.qvel[0, :6]
    for index, name in enumerate(g1_walk.robot.joints()):
        data.joint(name).qpos, data.joint(name).qvel = (
            env.state.joint_pos[0, index],
            env.state.joint_vel[0, index],
        )
    mujoco.mj_forward(model, data)
    twist = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, model.body(body).id, twist, 0)
    expected = np.r_[data.body(body).xpos, data.body(body).xquat, twist[3:], twist[:3]]
    np.testing.assert_allclose(torch.cat(env.state.body(body), 1)[0], expected, atol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("warp", marks=pytest.mark.slow)])
@pytest.mark.parametrize("at_reset", [False, True])
def test_any_model_field_can_be_randomised(crab, backend, at_reset):
    gravity = ModelField("opt.gravity", (0.2, 1.0), columns=(2,), at_reset=at_reset)
    damping = ModelField("dof_damping", (1.0, 2.0), "set", names=("a",), at_reset=at_reset)
    env = Env(task_of(crab, events={"gravity": gravity, "damping": damping}), 4, sim=backend)
    if at_reset:
        env.reset(torch.tensor([True, False, True, False]))
    for _ in range(8):
        env.step(torch.zeros(4, 1))
    falls = -env.sim.params["opt.gravity"][:, 2]
    assert len(falls.unique()) == 4
    weights = falls * crab.model.body("shell").subtreemass[0]
    torch.testing.assert_close(env.state.contact_force("shell")[:, 2], weights, rtol=0.03, atol=0)
    changed = (env.sim.params["dof_damping"] != torch.tensor(crab.model.dof_damping).float()).any(0)
    assert changed.nonzero().tolist() == [[env.scene.joint_columns("a")[1].start]]


def test_friction_can_be_lowered_under_a_shape_that_has_priority(tmp_path):
    (tmp_path / "crab.xml").write_text(CRAB.replace('mass="4"', 'mass="4" priority="1" friction="2"'))
    env = Env(task_of(twinstep.load_robot(tmp_path / "crab.xml"), events={"ice": Friction((0.1, 0.1))}), 1)
    env.push(torch.tensor([[0.0, 1, 0, 0, 0, 0]]))
    for _ in range(10):
        env.step(torch.zeros(1, 1))
    assert env.state.root.lin_vel[0, 1].item() == pytest.approx(1 - 0.1 * 9.81 * 0.2, abs=0.07)


def test_a_motor_follows_its_torque_speed_curve(g1_walk):
    knee = dataclasses.replace(
        g1_walk.robot.motors["left_knee_joint"], speed_limit=10.0, full_torque_speed=4.0
    )
    robot = dataclasses.replace(g1_walk.robot, motors=g1_walk.robot.motors | {"left_knee_joint": knee})
    speeds = torch.tensor([2.0, 7.0, 12.0, -12.0])
    env = Env(task_of(robot, physics=Physics(0.001), control_dt=0.001), 4)
    moment = env.get_state()
    moment["qpos"][:, 2] += 1
    moment["qvel"][:, env.scene.joint_columns("left_knee_joint")[1].start] = speeds
    env.set_state(moment)
    env.step_targets(env.held_targets() + 10)
    torque = env.state.joint_torque[:, robot.joints().index("left_knee_joint")]
    assert (torque / knee.torque_limit).tolist() == pytest.approx([1, 0.5, 0, 1], abs=1e-4)


def test_an_arm_has_no_floating_base():
    state = Env(twinstep.load_task("so101-lift"), 1).state
    with pytest.raises(TwinstepError, match="fixed base"):
        _ = state.base_quat
    assert not state.root.lin_vel.any()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda: {"physics": Physics(fragile=("shel",))}, "Did you mean 'shell'"),
        (lambda: {"physics": Physics(props=(Shape("cone", (1, 1, 1)),))}, "Unknown kind of shape 'cone'"),
        (lambda: {"rewards": {"swing": Reward(1.0, rewards.foot_swing)}}, "reward 'swing'.* keeps 'gait'"),
        (lambda: {"rewards": {"slip": Reward(1.0, rewards.foot_slip)}}, "needs feet"),
        (
            lambda: {"rewards": {"x": Reward(1.0, lambda env: env.state.contact_force("eye"))}},
            "no shape that coll",
        ),
        (lambda: {"rewards": {"x": Reward(1.0, lambda env: env.state.body("eey"))}}, "Did you mean 'eye'"),
        (
            lambda: {"events": {"start": JointStart({"c": (0, 1)})}},
            "event 'start'.*Unknown hinge or slide 'c'",
        ),
        (lambda: {"events": {"x": ModelField("dof_dampin", (0, 1))}}, "Did you mean 'dof_damping'"),
        (lambda: {"events": {"x": ModelField("body_mass", (1, 2), names=("nek",))}}, "Did you mean 'neck'"),
    ],
)
def test_a_mistake_in_a_task_is_named(crab, fields, message):
    with pytest.raises(TwinstepError, match=message):
        Env(task_of(crab, **fields()), 1)


def test_an_object_of_an_unknown_colour_is_named():
    task = twinstep.load_task("so101-lift")
    placement = task.events["arrangement"]
    catalogue = dataclasses.replace(placement.catalogue, objects=("mauve cube",))
    with pytest.raises(TwinstepError, match="Unknown colour 'mauve'"):
        Env(
            dataclasses.replace(
                task,
                events=task.events | {"arrangement": dataclasses.replace(placement, catalogue=catalogue)},
            ),
            1,
        )


@pytest.mark.slow
def test_the_cartpole_example_learns_to_balance_and_exports(cli, tmp_path):
    assert len(CARTPOLE.read_text().splitlines()) < 60
    assert cli("train", CARTPOLE, "--out", tmp_path / "run", "--no-video")[0] == 0
    result = json.loads(cli("eval", tmp_path / "run" / "policy.onnx", "--task", CARTPOLE, "--json")[1])
    assert (result["fall_rate"], result["passed"]) == (0, True)
    meta = twinstep.load_policy(tmp_path / "run").meta
    assert (meta["sensed_joints"], meta["actuators"]) == (["slider", "hinge"], ["push"])
