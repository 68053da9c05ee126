import mujoco
import numpy as np
import pytest
import torch

import twinstep
from helpers import SHARED, needs_shared
from twinstep.env.adapters.chunked import Worlds
from twinstep.env.planner import Planner
from twinstep.env.terms.arrangement import COLOURS, SPLITS, look
from twinstep.env.terms.tabletop import situation
from twinstep.robot.arm import Arm
from twinstep.settings import override
from twinstep_tasks.phrasings import PLACE, UNSEEN_PLACE

TASKS = ["so101-lift", "so101-push", "so101-pick-place", "so101-pick-place-varied"]


def table(name="so101-pick-place", count=8, **changes):
    task = override(twinstep.load_task(name), {f"events.arrangement.{key}": x for key, x in changes.items()})
    return Worlds(twinstep.Env(task, count, threads=1), "cpu", ("front", "wrist"), 64)


def successes(env, targets, ticks):
    succeeded = torch.zeros(env.num_envs, dtype=torch.bool)
    for _ in range(ticks):
        env.step_targets(targets())
        succeeded |= env.endings["success"]
    return int(succeeded.sum())


def posed(model, angles):
    data = mujoco.MjData(model)
    data.qpos[:] = angles
    mujoco.mj_kinematics(model, data)
    return data


@needs_shared
def test_the_so101_has_the_makers_links_and_limits():
    ours = twinstep.load_robot("so101").model
    theirs = mujoco.MjModel.from_xml_path(str(SHARED / "makers/so101/so101_new_calib.xml"))
    for field in ("jnt_range", "body_mass", "body_inertia"):
        assert np.allclose(getattr(ours, field), getattr(theirs, field), atol=1e-6)
    angles = np.random.default_rng(0).uniform(-1, 1, 6)
    assert np.allclose(posed(ours, angles).xipos, posed(theirs, angles).xipos, atol=1e-5)


def test_the_closed_form_finds_the_grasp_site():
    robot = twinstep.load_robot("so101")
    for angles in np.random.default_rng(0).uniform(-1, 1, (20, 6)) * [1, 1, 1, 1, 0, 1]:
        point = Arm(robot).point(Arm(robot).pose(torch.tensor(angles)))
        assert np.allclose(point, posed(robot.model, angles).site("grasp").xpos, atol=1.5e-3)


@pytest.mark.parametrize("name", TASKS)
def test_the_planner_succeeds_where_idle_and_random_arms_do_not(name):
    env = table(name).env
    planner = Planner(env, env.task.vision.demonstrator, torch.zeros(8, 6))
    assert successes(env, planner.targets, 45) >= 5
    env = table(name).env
    assert successes(env, lambda: env.target.clone(), 10) == 0
    assert successes(env, lambda: env.state.joint_pos + env.random.around_zero(8, 6, reach=0.2), 30) == 0


def test_an_object_that_is_still_held_or_in_the_wrong_tray_is_no_success():
    env = table().env
    planner = Planner(env, env.task.vision.demonstrator, torch.zeros(8, 6))

    def never_opening():
        targets = planner.targets()
        targets[situation(env).held, 5] = -0.15
        return targets

    assert successes(env, never_opening, 40) <= 1  # one may drop in by accident
    assert (situation(env).held & (situation(env).remaining < 0.02)).sum() >= 5
    env.buffer("goal_prop").copy_(1 - env.buffer("goal_prop"))
    opened = env.target.clone().index_fill(1, torch.tensor(5), 0.55)
    assert successes(env, lambda: opened, 10) == 0


def test_the_cameras_show_the_named_object_where_it_is():
    worlds = table("so101-pick-place-varied", 140)  # more images than one sheet holds
    views = worlds.views()
    assert torch.equal(views.images, worlds.views().images)
    places = ((views.project(situation(worlds.env).thing[:, None])[:, 0, 0] + 1) * 32).long()
    pixels = views.images[torch.arange(140), 0, places[:, 1], places[:, 0]].float()
    named = [
        next(rgb for word, rgb in COLOURS.items() if f"{word} c" in text) for text in worlds.instructions()
    ]
    # The gripper hides some.
    assert (torch.cosine_similarity(pixels, torch.tensor(named)) > 0.98).float().mean() > 0.8


def test_each_split_holds_out_what_it_says_and_nothing_else():
    worlds = {split: table("so101-pick-place-varied", 200, split=split) for split in SPLITS}
    catalogue = worlds["seen"].env.task.events["arrangement"].catalogue
    for split, each in worlds.items():
        texts, colours = each.instructions(), look(each.env).colours
        openings = tuple(phrasing.partition("{")[0] for phrasing in catalogue.unseen_phrasings)
        assert {text.startswith(openings) for text in texts} == {split == "paraphrases"}
        assert {any(name in text for name in catalogue.unseen_objects) for text in texts} == {
            split == "objects"
        }
        unseen = torch.cdist(colours[:, 0], torch.tensor(catalogue.unseen_tables)).amin(1) < 0.01
        assert set(unseen.tolist()) == {split == "tables"}
        assert all(len(world[1:].unique(dim=0)) == 6 for world in colours)
        assert torch.equal(each.env.sim.qpos, worlds["seen"].env.sim.qpos)


def test_the_varied_task_has_over_4000_combinations():
    worlds = table("so101-pick-place-varied", 5000)
    rows = zip(look(worlds.env).colours.tolist(), worlds.env.buffer("instruction").tolist(), strict=True)
    phrasings = len(PLACE + UNSEEN_PLACE)
    # The table, the cubes, the cylinders, and which goes where.
    kinds = {str((row[0], sorted(row[1:3]), sorted(row[3:5]), asked // phrasings)) for row, asked in rows}
    assert len(kinds) > 4000


def test_a_chunk_stops_at_the_end_of_an_episode():
    worlds = table(count=2)
    worlds.env.episode_steps[0] = worlds.env.episode_limit - 1
    targets = (worlds.joint_pos + torch.eye(6)[0] * 0.3)[:, None].repeat(1, 4, 1)
    step = worlds.play(targets)
    assert step.truncated.tolist() == [True, False]
    assert abs(worlds.joint_pos[0, 0]) < 0.06 < worlds.joint_pos[1, 0] - 0.15


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train so101-lift", "twinstep vla demos so101-lift"),
        ("train walk --robot so101", "so101 has a fixed base"),
        ("vla demos g1-walk --out x", "no cameras"),
        ("vla demos so101-lift --out x --episodes 0", "--episodes must"),
        ("vla demos so101-lift --out x --image-size 5000", "between 8 and 1024"),
        ("vla sft", "Name the data"),
        ("vla sft .", "not a LeRobotDataset"),
        ("vla rl .", "not a run folder"),
        ("vla pretrain so101-lift --model.backbone big", "Unknown backbone"),
        ("vla pretrain so101-lift --model.encoder .", "Cannot load the sentence encoder"),
        ("vla serve g1-walk", "not a vla policy"),
        ("eval so101-pick-place --exam.splits new", "Unknown split"),
        ("deploy so101-pick-place --interface lo", "--instruction"),
        ("deploy so101-pick-place --interface /dev/null --instruction go", "which device each camera is"),
        (
            "deploy so101-pick-place --interface /dev/null --instruction go --cameras front=0 wrist=1",
            "Add --yes",
        ),
    ],
)
def test_a_mistake_gets_a_clear_error_and_leaves_nothing_behind(cli, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli(*command.split())
    assert (status, message in errors) == (2, True), errors
    assert not list(tmp_path.iterdir())
