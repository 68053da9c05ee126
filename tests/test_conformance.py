"""What every backend must do, measured against plain MuJoCo. The table in docs/backends.md lists these tests.

Isaac Lab allows one simulation at a time, so no test holds two.
"""

import dataclasses
import json
import re

import numpy as np
import pytest
import torch

import twinstep
from helpers import ROOT, assert_identical, roll_out
from twinstep import Terrain, TwinstepError
from twinstep.env.planner import Planner
from twinstep.sim import BACKENDS, ModelParams, Scene, backends, make_simulator
from twinstep.sim.agreement import TOLERANCE, near_default, reference
from twinstep.sim.terrain import Ground

SLOW = ("mjx", "isaaclab")
EPISODES = {"cpu": 8, "kernel": 16, "warp": 4, "mjx": 2, "isaaclab": 2}
VARIED = ("friction", "masses", "centres of mass", "stiffness", "damping")
"""World 0 is nominal, and each of the next differs in one of these."""
WORLDS = 1 + len(VARIED)
EVERYWHERE = torch.ones(WORLDS, dtype=torch.bool)
SLOPE = Terrain(("slope", "flat"), levels=1, margin=0.0)
ROWS = {}
# The kernel's own, finer list is in test_kernel.py.
LACKS = {name: each.lacks for name, each in BACKENDS.items()}
LACKS["kernel"] = (backends.CURVED_ON_TERRAIN, backends.ARMS, backends.OTHER_JOINTS)


def row(title, feature=None):
    """Makes a test a row of the table. A backend that lacks `feature` has to refuse the scene instead."""
    ROWS[title] = feature
    return lambda test: test


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in BACKENDS],
)
def backend(request):
    if reason := backends.why_missing(request.param):
        pytest.skip(reason)
    return request.param


def scene_of(task, **changes):
    return Scene(task.robot, dataclasses.replace(task.physics, **changes))


def edited(task, old, new):
    assert old in task.robot.mjcf
    return dataclasses.replace(
        task, robot=dataclasses.replace(task.robot, mjcf=task.robot.mjcf.replace(old, new))
    )


def simulate(backend, scene, variation):
    sim = make_simulator(
        scene, variation.num_worlds, backend, threads=1, params=variation.model_fields(scene)
    )
    sim.scene = scene
    return sim


def varied(scene):
    variation = ModelParams.nominal(scene, WORLDS)
    variation.friction[1] = 0.1
    variation.body_mass[2] *= 1.3
    variation.body_com[3, 1:, 0] += 0.03
    variation.kp[4] *= 0.7
    variation.kd[5] *= 2
    return variation


def same_landing(scene):
    """One motion for all worlds, turned and moving so that a mistaken frame or axis order shows."""
    qpos = torch.tensor(scene.start_qpos).float().repeat(WORLDS, 1)
    qvel = torch.zeros(WORLDS, scene.model.nv)
    targets = near_default(scene, 1).repeat(WORLDS, 1, 1)
    qpos[:, 3:7] = torch.tensor([0.8, 0, 0, 0.6])
    qvel[:, :6] = torch.tensor([0.3, -0.1, 0, 0.2, -0.3, 0.4])
    return qpos, qvel, targets


def sit(scene, qpos, ground):
    """On the pelvis, with the feet in the air."""
    hips = [7 + scene.joints.index(f"{side}_hip_pitch_joint") for side in ("left", "right")]
    qpos[2], qpos[hips] = ground + 0.11, -2.2


def run(sim, qpos, qvel, targets):
    """In two calls, as a backend may treat a call's first and last physics step specially."""
    sim.place(EVERYWHERE, qpos, qvel)
    assert not any(sim.step(half.contiguous()).any() for half in targets.chunk(2, 1))
    return sim.qpos.clone()


def expected(scene, *motion, field="qpos"):
    ends = reference(scene.model, varied(scene).model_fields(scene), *motion)
    return torch.from_numpy(np.stack([getattr(data, field) for data in ends])).float()


def gap(first, second):
    return float((first - second).abs().max())


class TestOnTheFloor:
    """These share one simulator, since compiling is most of their cost."""

    @pytest.fixture(scope="class")
    @staticmethod
    def sim(backend, g1_walk):
        roles = g1_walk.robot.roles
        task = edited(
            g1_walk, '"waist_yaw_joint"', '"waist_yaw_joint" ref="0.3"'
        )  # as imported robots may have
        scene = scene_of(task, joint_friction=0.5, fragile=(roles.base, roles.torso))
        return simulate(backend, scene, varied(scene))

    @row("Follows MuJoCo within 2 mm and 2 mrad for 0.3 s")
    def test_follows_mujoco(self, sim):
        motion = same_landing(sim.scene)
        assert gap(run(sim, *motion), expected(sim.scene, *motion)) < TOLERANCE
        assert gap(sim.qvel, expected(sim.scene, *motion, field="qvel")) < 20 * TOLERANCE
        assert gap(sim.body_pos, expected(sim.scene, *motion, field="xpos")) < TOLERANCE
        alignment = (sim.body_quat * expected(sim.scene, *motion, field="xquat")).sum(2).abs()
        assert alignment.min() > 1 - TOLERANCE**2
        assert not sim.take_overflows()

    @row("Per-world friction, masses, centres of mass and gains")
    @pytest.mark.parametrize("name", VARIED)
    def test_varies_each_world(self, sim, name):
        motion, world = same_landing(sim.scene), 1 + VARIED.index(name)
        ends, wanted = run(sim, *motion), expected(sim.scene, *motion)
        assert gap(ends[world], wanted[world]) < gap(wanted[world], wanted[0]) / 10

    @row("Torque limits")
    def test_limits_torque(self, sim):
        qpos, qvel, targets = same_landing(sim.scene)
        qpos[:, 2] += 1
        ends = [run(sim, qpos, qvel, targets[:, :2] + beyond) for beyond in (10, 20)]
        assert gap(*ends) < 1e-5
        assert gap(ends[0], qpos) > 0.1

    @row("Joint friction")
    def test_joint_friction(self, sim):
        motion = same_landing(sim.scene)
        rough, smooth = (
            expected(scene, *motion) for scene in (sim.scene, scene_of(sim.scene, joint_friction=0))
        )
        assert gap(run(sim, *motion), rough) < gap(rough, smooth) / 10

    @row("Body contacts")
    def test_body_contacts(self, sim):
        qpos, qvel, targets = same_landing(sim.scene)
        sit(sim.scene, qpos[1], ground=0)
        qpos[2, 2:7] = torch.tensor([0.43, 0, 1, 0, 0])  # on its head
        sim.place(EVERYWHERE, qpos, qvel)
        sim.step(targets[:, :1].contiguous())
        touching = expected(sim.scene, qpos, qvel, targets[:, :1], field="sensordata")[:, :2] > 0
        assert touching[:3].tolist() == [[False, False], [True, False], [False, True]]
        assert torch.equal(sim.contacts > 0, touching)
        sim.place(EVERYWHERE, *same_landing(sim.scene)[:2])
        assert not sim.contacts.any()

    @row("Pushes")
    def test_pushes(self, sim):
        qpos, qvel, targets = same_landing(sim.scene)
        kick = torch.zeros(WORLDS, 6).index_fill(0, torch.tensor([0, 2]), 0.5)
        sim.place(EVERYWHERE, qpos, qvel)
        sim.push(kick)
        sim.step(targets[:, :5].contiguous())
        qvel[:, :6] += kick
        assert gap(sim.qpos, expected(sim.scene, qpos, qvel, targets[:, :5])) < TOLERANCE

    @row("Resets one world and leaves the others exactly as they are")
    def test_places_one_world(self, sim):
        qpos, qvel, targets = same_landing(sim.scene)
        run(sim, qpos, qvel, targets[:, :10])
        sim.step(targets)
        undisturbed = sim.qpos.clone()
        run(sim, qpos, qvel, targets[:, :10])
        poses = sim.body_pos.clone()
        sim.place(torch.arange(WORLDS) == 0, qpos, qvel)
        assert torch.equal(sim.body_pos[1:], poses[1:])
        assert gap(sim.body_pos[0, 1], qpos[0, :3]) < 1e-6
        sim.step(targets)
        assert torch.equal(sim.qpos[1:], undisturbed[1:])
        assert gap(sim.qpos[0], expected(sim.scene, qpos, qvel, targets)[0]) < TOLERANCE

    @row("Flags a world that blows up, and recovers it")
    @pytest.mark.parametrize("source", ["velocity", "huge velocity", "target"])
    def test_flags_a_broken_world(self, sim, source):
        qpos, qvel, targets = same_landing(sim.scene)
        healthy = run(sim, qpos, qvel, targets)
        kick, bad = torch.zeros(WORLDS, 6), targets[:, :2].clone()
        (bad if source == "target" else kick)[1, 0] = 1e20 if source == "huge velocity" else torch.nan
        sim.push(kick)
        assert sim.step(bad).nonzero().tolist() == [[1]]
        assert torch.equal(run(sim, qpos, qvel, targets), healthy)
        sim.take_overflows()

    @row("Goes on identically from a checkpoint")
    def test_restores_its_state(self, sim):
        qpos, qvel, targets = same_landing(sim.scene)
        run(sim, qpos, qvel, targets[:, :10])
        saved = sim.state_dict()
        sim.step(targets)
        first = sim.state_dict()
        sim.load_state_dict(saved)
        assert_identical(sim.state_dict(), saved)
        sim.step(targets)
        assert_identical(sim.state_dict(), first)


def refuses(backend, feature, scene):
    """Whether the backend is declared to lack the feature, in which case it has to say so."""
    if feature not in LACKS[backend]:
        return False
    feature = "" if backend == "kernel" else feature
    with pytest.raises(
        TwinstepError, match=f"{feature}.*, which the {backend} simulator lacks. Use --sim cpu"
    ):
        simulate(backend, scene, varied(scene))
    return True


def assert_stands_on_the_slope(backend, scene):
    qpos, qvel, targets = same_landing(scene)
    qpos[:, :2] = torch.tensor([1.0, -3.2])
    height = Ground(SLOPE, torch.device("cpu")).height(qpos[:, None, :2])[:, 0]
    assert height.abs().min() > 0.2
    qpos[:, 2] += height + 0.03
    sim = simulate(backend, scene, varied(scene))
    # Engines choose different contact points on a height field, so only the base's height is compared.
    assert gap(run(sim, qpos, qvel, targets)[:, 2], expected(scene, qpos, qvel, targets)[:, 2]) < 0.02
    assert not sim.take_overflows()
    return sim, qpos


@pytest.mark.slow
@row("Terrain, with body contacts")
def test_terrain(backend, g1_walk):
    scene = scene_of(g1_walk, terrain=SLOPE, fragile=(g1_walk.robot.roles.base,))
    sim, qpos = assert_stands_on_the_slope(backend, scene)
    _, qvel, targets = same_landing(scene)
    sit(scene, qpos[1], ground=qpos[1, 2] - g1_walk.robot.standing_height - 0.035)
    sim.place(EVERYWHERE, qpos, qvel)
    sim.step(targets[:, :1].contiguous())
    assert sim.contacts.nonzero().tolist() == [[1, 0]]


@pytest.mark.slow
@row("Cylinders or ellipsoids on terrain", backends.CURVED_ON_TERRAIN)
def test_cylinders_on_terrain(backend, g1_walk):
    task = edited(g1_walk, 'type="sphere" size="0.005"', 'type="cylinder" size="0.01 0.005"')
    scene = scene_of(task, terrain=SLOPE)
    if not refuses(backend, backends.CURVED_ON_TERRAIN, scene):
        assert_stands_on_the_slope(backend, scene)


@pytest.mark.slow
@row("Several joints in one body", backends.COMPOUND_JOINTS)
def test_compound_joints(backend, g1_walk):
    pitch, roll = (
        re.search(f'<joint name="left_ankle_{axis}.*', g1_walk.robot.mjcf)[0] for axis in ("pitch", "roll")
    )
    scene = scene_of(edited(edited(g1_walk, pitch, ""), roll, pitch + roll))
    if not refuses(backend, backends.COMPOUND_JOINTS, scene):
        motion = same_landing(scene)
        assert (
            gap(run(simulate(backend, scene, varied(scene)), *motion), expected(scene, *motion)) < TOLERANCE
        )


@pytest.mark.slow
@row("An arm at a table, with cameras", backends.ARMS)
def test_an_arm_lifts_what_its_cameras_see(backend):
    task = twinstep.load_task("so101-lift")
    if refuses(backend, backends.ARMS, scene_of(task)):
        return
    from twinstep.env.adapters.chunked import Worlds  # Isaac Lab's environment lacks the vla extra

    worlds, reference = (
        Worlds(twinstep.Env(task, 4, sim=name), name, ("wrist", "front"), 64) for name in (backend, "cpu")
    )
    assert (worlds.views().images.int() - reference.views().images).abs().float().mean() < 4
    planner, lifted = Planner(worlds.env, task.vision.demonstrator, torch.zeros(4, 6)), torch.zeros(4)
    for _ in range(25):
        worlds.env.step_targets(planner.targets())
        lifted += worlds.env.endings["success"]
    assert lifted.count_nonzero() >= 3


MECHANISM = """<mujoco><worldbody><body name="base" pos="0 0 0.3"><freejoint/><geom size="0.1"/>
<body pos="0.2 0 0"><joint name="a" axis="0 1 0"/><geom size="0.05" pos="0.1 0 0"/></body>
<body pos="-0.2 0 0"><joint name="b" type="{second}" axis="0 1 0"/><geom size="0.05" pos="-0.1 0 0"/></body>
</body></worldbody><actuator><position joint="a" kp="20" kv="1"/></actuator>{more}</mujoco>"""
COUPLED = """<equality><joint joint1="a" joint2="b"/></equality>
<tendon><fixed stiffness="5"><joint joint="a" coef="1"/></fixed></tendon>"""


def follows_or_refuses(backend, feature, folder, second="hinge", more=""):
    (folder / "model.xml").write_text(MECHANISM.format(second=second, more=more))
    scene = Scene(twinstep.load_robot(folder / "model.xml"), twinstep.Physics())
    if not refuses(backend, feature, scene):
        motion = same_landing(scene)
        ends = run(simulate(backend, scene, varied(scene)), *motion)
        assert gap(ends, expected(scene, *motion)) < TOLERANCE


@pytest.mark.slow
@row("Passive joints, and a model's own actuators", backends.OWN_ACTUATORS)
def test_own_actuators(backend, tmp_path):
    follows_or_refuses(backend, backends.OWN_ACTUATORS, tmp_path)


@pytest.mark.slow
@row("Ball joints", backends.OTHER_JOINTS)
def test_other_joints(backend, tmp_path):
    follows_or_refuses(backend, backends.OTHER_JOINTS, tmp_path, second="ball")


@pytest.mark.slow
@row("Tendons and equalities", backends.COUPLINGS)
def test_couplings(backend, tmp_path):
    follows_or_refuses(backend, backends.COUPLINGS, tmp_path, more=COUPLED)


@pytest.mark.slow
@row("Self-collision", backends.SELF_COLLISION)
def test_self_collision(backend, g1_walk):
    scene = scene_of(g1_walk, collisions="model")
    if not refuses(backend, backends.SELF_COLLISION, scene):
        qpos, qvel, targets = same_landing(scene)
        qpos[:, 2] += 1
        targets[..., scene.actuators.index("left_hip_roll_joint")] = -0.5  # into the other leg
        solid = expected(scene, qpos, qvel, targets)
        ghostly = expected(scene_of(g1_walk), qpos, qvel, targets)
        assert (
            gap(run(simulate(backend, scene, varied(scene)), qpos, qvel, targets), solid)
            < gap(solid, ghostly) / 10
        )


@pytest.mark.slow
@row("Motors with a speed limit", backends.SPEED_LIMITS)
def test_speed_limits(backend, g1_walk):
    motors = {
        name: dataclasses.replace(motor, speed_limit=1.0, full_torque_speed=0.0)
        for name, motor in g1_walk.robot.motors.items()
    }
    task = dataclasses.replace(g1_walk, robot=dataclasses.replace(g1_walk.robot, motors=motors))
    if not refuses(backend, backends.SPEED_LIMITS, scene_of(task)):
        ours, theirs = (
            roll_out(twinstep.Env(task, 2, sim=name), 2)[-1].observation for name in (backend, "cpu")
        )
        free = roll_out(twinstep.Env(g1_walk, 2), 2)[-1].observation
        assert gap(ours, theirs) < gap(theirs, free) / 10


@pytest.mark.slow
@row("Stairs", backends.STAIRS)
def test_a_robot_stands_on_a_step(backend, g1_walk):
    scene = scene_of(g1_walk, stairs=twinstep.Stairs(steps=1, rise=0.1))
    if not refuses(backend, backends.STAIRS, scene):
        sim = simulate(backend, scene, ModelParams.nominal(scene, 1))
        qpos = torch.from_numpy(scene.start_qpos).float()[None]
        qpos[0, :3] += torch.tensor([scene.physics.stairs.centre, 0, 0.1])
        sim.place(torch.tensor([True]), qpos, torch.zeros(1, scene.model.nv))
        sim.step(near_default(scene, 1))
        assert sim.qpos[0, 2].item() == pytest.approx(scene.robot.standing_height + 0.1, abs=0.02)


@pytest.mark.slow
@row("The shipped `g1-walk` passes `eval`")
def test_the_shipped_g1_walks(backend, cli):
    result = json.loads(
        cli("eval", "g1-walk", "--sim", backend, "--episodes", EPISODES[backend], "--json")[1]
    )
    assert result["passed"], result
    assert min(result["speed_error"], result["turn_error"]) > 0


def test_the_support_table_lists_these_tests():
    lines = ["| | " + " | ".join(f"`{name}`" for name in BACKENDS) + " |", "|---" * (1 + len(BACKENDS)) + "|"]
    for title, feature in ROWS.items():
        cells = ["No" if feature in lacks else "Yes" for lacks in LACKS.values()]
        lines.append(f"| {title} | {' | '.join(cells)} |")
    table = "\n".join(lines)
    assert f"\n\n{table}\n\n" in (ROOT / "docs" / "backends.md").read_text(), f"It should read:\n{table}"
    assert set(backends.FEATURES) <= set(ROWS.values())
