"""The kernel's physics against MuJoCo: each piece, whole steps, rollouts, and a policy's score."""

import dataclasses
import logging
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
import torch

import twinstep
from helpers import TINY
from trees import SHAPES, random_states, random_tree
from twinstep import Env, TwinstepError, make_simulator
from twinstep.compile import build
from twinstep.compile.physics import dynamics, support
from twinstep.env.terms import randomisers
from twinstep.evaluation.actors import Driver
from twinstep.run.planning import plan_run
from twinstep.run.resources import fastest_on_cpu

WORLDS = 21  # not a whole number of vectors


def stepped(model, qpos, qvel, ctrl, params=None):
    """The data of MuJoCo and of the kernel, after the same steps."""
    sims = [make_simulator(model, len(qpos), name, threads=1, params=params) for name in ("cpu", "kernel")]
    for sim in sims:
        sim.place(torch.ones(len(qpos), dtype=torch.bool), qpos, qvel)
        sim.step(ctrl)
    return [sim.data for sim in sims]


def errors(expected, found, field):
    """Of each world, relative to the field's size there if that is over 1."""
    gap, size = (
        torch.nn.functional.pad(x.abs().flatten(1), (0, 1)).amax(1)
        for x in (expected[field] - found[field], expected[field])
    )
    return gap / size.clamp(min=1)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_a_random_tree_steps_as_in_mujoco(seed):
    model = random_tree(seed)
    qpos, qvel, ctrl = random_states(model, WORLDS, seed)
    random = np.random.default_rng(seed)
    varied = [name for name in support.VARIABLE if name != "body_iquat" and random.random() < 0.4]
    nominal = {name: model.opt.gravity if name == "opt.gravity" else getattr(model, name) for name in varied}
    scales = {name: random.uniform(0.8, 1.2, (WORLDS, *[1] * x.ndim)) for name, x in nominal.items()}
    expected, found = stepped(
        model, qpos, qvel, ctrl[:, None].repeat(2, 1), {name: nominal[name] * scales[name] for name in varied}
    )
    for field in expected:
        gaps = errors(expected, found, field)
        assert gaps.median() < 2e-5, field
        assert gaps.max() < 3e-3, field


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("sphere", "sphere"),
        ("sphere", "capsule"),
        ("capsule", "capsule"),
        ("sphere", "box"),
        ("capsule", "box"),
    ],
)
def test_each_pair_of_shapes_pushes_as_in_mujoco(first, second):
    sizes = ["0.06 0.1 0.08"[: {1: 4, 2: 8, 3: 13}[SHAPES[kind]]] for kind in (first, second)]
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option gravity="0 0 0"/><worldbody><body name="a"><freejoint/>
          <geom type="{first}" size="{sizes[0]}"/></body>
        <body name="b"><freejoint/><geom type="{second}" size="{sizes[1]}"/></body></worldbody>
        <sensor><contact body1="a" data="force" reduce="netforce"/><contact body1="b" data="found"/></sensor>
          </mujoco>"""
    )
    random = np.random.default_rng(0)
    data = mujoco.MjData(model)
    poses = []
    while len(poses) < 64:  # where they touch lightly, in one place
        data.qpos = random.normal(size=14) * ([0.08] * 3 + [1] * 4 + [0.08] * 3 + [1] * 4)
        mujoco.mj_normalizeQuat(model, data.qpos)
        mujoco.mj_forward(model, data)
        if data.ncon == 1 and data.contact.dist[0] > -0.005:
            poses.append(data.qpos.copy())
    expected, found = stepped(
        model, np.array(poses), random.normal(size=(64, 12)) * 0.1, torch.zeros(64, 1, 0)
    )
    assert expected["sensordata"][:, :3].abs().amax(1).median() > 1
    for field in ("qvel", "sensordata"):
        assert errors(expected, found, field).quantile(0.9) < 3e-3, field


def walking(name, sim, worlds=64, **physics):
    task = twinstep.load_task(name)
    env = Env(
        dataclasses.replace(task, physics=dataclasses.replace(task.physics, **physics)),
        worlds,
        sim=sim,
        threads=1,
    )
    return env, Driver(twinstep.load_policy(name), env)


@pytest.mark.parametrize(
    ("name", "physics", "tolerance"),
    [
        ("g1-walk", {}, 1e-4),
        ("g1-walk", {"welded": (), "collisions": "model", "joint_friction": 0.2}, 1e-4),
        ("g1-walk-rough", {}, 3e-3),
    ],
)
def test_a_control_step_from_the_states_of_walks_and_falls(name, physics, tolerance):
    env, driver = walking(name, "cpu", **physics)
    for tick in range(45):
        driver.step()
        env.push(torch.randn(64, 6, generator=torch.Generator().manual_seed(tick)) * (tick == 25))
    ctrl = env.target[:, None].repeat(1, env.task.substeps, 1)
    expected, found = stepped(
        env.scene, env.sim.qpos, env.sim.qvel, ctrl, env.variation.model_fields(env.scene)
    )
    assert (expected["qpos"] - found["qpos"]).abs().amax(1).quantile(0.95) < tolerance


def test_rollouts_stay_together_and_then_have_the_same_statistics():
    (mujocos, first), (kernels, second) = (walking("g1-walk", sim) for sim in ("cpu", "kernel"))
    for tick in range(150):
        first.step()
        second.step()
        if tick == 10:
            assert (mujocos.sim.qpos - kernels.sim.qpos).abs().amax(1).quantile(0.9) < 1e-3
    assert kernels.take_statistics() == pytest.approx(mujocos.take_statistics(), rel=0.03, abs=0.003)


@pytest.mark.slow
def test_a_policy_scores_the_same_in_both():
    mujocos, kernels = (
        twinstep.evaluate("g1-walk", sim=sim, episodes=4).figures for sim in ("cpu", "kernel")
    )
    assert kernels == pytest.approx(mujocos, rel=0.05, abs=0.002)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e20])
@pytest.mark.parametrize("task", ["g1-walk", "g1-walk-rough"])
def test_a_world_that_blows_up_spoils_no_neighbour(task, poison):
    env = Env(twinstep.load_task(task), WORLDS, sim="kernel", threads=1)
    saved, action = env.state_dict(), torch.zeros(WORLDS, env.spaces.action_size)
    healthy = env.step(action)
    env.load_state_dict(saved)
    env.sim.qvel[3, :8] = poison
    spoilt, others = env.step(action), torch.arange(WORLDS) != 3
    assert torch.equal(spoilt.valid, others)
    assert torch.equal(spoilt.observation[others], healthy.observation[others])
    assert env.step(action).valid.all()


def test_the_number_of_threads_changes_nothing(g1_walk):
    envs = [Env(g1_walk, 400, sim="kernel", threads=threads) for threads in (1, 3)]
    for _ in range(5):
        first, second = (env.step(torch.ones(400, 12)).observation for env in envs)
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("text", "lack"),
    [
        ('<worldbody><body><joint type="ball"/><geom size="1"/></body></worldbody>', "ball joints"),
        ('<option cone="elliptic"/>', "elliptic"),
        ('<option integrator="RK4"/>', "integrator"),
        ('<option viscosity="1"/>', "fluids"),
        ('<option><flag gravity="disable"/></option>', "flags"),
        ('<worldbody><geom type="cylinder" size="1 1"/></worldbody>', "a sphere with a cylinder"),
        ('<worldbody><geom size="1" condim="4"/></worldbody>', "torsional"),
        ('<worldbody><body gravcomp="1"><joint/><geom size="1"/></body></worldbody>', "gravity compensation"),
        ('<actuator><general joint="j" dyntype="filter"/></actuator>', "actuators with dynamics"),
        ('<equality><connect body1="b" anchor="0 0 0"/></equality>', "connect"),
        ('<sensor><jointpos joint="j"/></sensor>', "sensors"),
    ],
)
def test_what_it_lacks_is_refused_by_name(text, lack):
    plain = '<worldbody><body name="b"><joint name="j"/><geom size="0.1"/></body></worldbody>'
    with pytest.raises(TwinstepError, match=f"{lack}.*which the kernel simulator lacks"):
        make_simulator(mujoco.MjModel.from_xml_string(f"<mujoco>{plain}{text}</mujoco>"), 1, "kernel")


def test_it_is_the_default_for_training_and_not_for_eval(g1_walk):
    assert plan_run("g1-walk", g1_walk, algo=None).sim == "kernel"
    assert Env(twinstep.load_task("g1-walk"), 1).backend == "cpu"


@pytest.mark.parametrize(
    ("name", "reason"), [("so101-lift", "which the kernel simulator lacks"), ("g1-walk", "away from MuJoCo")]
)
def test_a_run_that_cannot_use_it_says_why_in_one_line(name, reason, monkeypatch):
    lines = []
    monkeypatch.setattr(logging.Logger, "info", lambda log, text, *values: lines.append(text % values))
    monkeypatch.setattr(dynamics, "_cross_motion", lambda velocity, motion: motion * 9)
    assert fastest_on_cpu(twinstep.load_task(name)) == "cpu"
    assert [reason in line and "\n" not in line for line in lines] == [True]


def test_asking_for_it_where_it_is_lacking_is_an_error(g1_walk, tmp_path):
    wind = randomisers.ModelField("opt.wind", (0, 1), "add")
    task = dataclasses.replace(g1_walk, events=g1_walk.events | {"wind": wind})
    with pytest.raises(TwinstepError, match=r"which the kernel simulator lacks\. Use --sim cpu"):
        twinstep.train(task, out=tmp_path / "run", **TINY | {"sim": "kernel"})


def test_builds_are_cached_by_content_and_survive_rivals_and_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = build.source_of([])
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(build.build, [source] * 4))
    assert list(path.parent.iterdir()) == [path]
    whole, written = path.read_bytes(), path.stat().st_mtime_ns
    assert build.build(source).stat().st_mtime_ns == written
    path.write_bytes(whole[:3000])
    assert len(build.build(source).read_bytes()) == len(whole)
    assert build.build(source + "\n") != path


@pytest.mark.parametrize("solref", [(0.07, 1.4), (0.001, 0.8), (-900.0, -40.0)])
def test_each_world_has_its_own_softness_of_contacts(solref):
    ball = '<body pos="0 0 0.09"><freejoint/><geom size="0.1"/></body>'
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><geom type="plane" size="1 1 1"/>{ball}</worldbody></mujoco>'
    )
    solrefs = np.stack([model.geom_solref, [solref, solref], [solref, (0.03, 1.0)]])
    qpos = torch.tensor(model.qpos0).expand(3, -1)
    expected, found = stepped(
        model, qpos, torch.full((3, 6), -0.1), torch.zeros(3, 4, 0), {"geom_solref": solrefs}
    )
    assert errors(expected, found, "qvel").max() < 1e-4
    assert (found["qvel"][0] - found["qvel"][1]).abs().max() > 0.01
