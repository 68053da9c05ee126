"""A task file in simulation: its predicates, its demonstrator, its checks, and the runs that keep it."""

import json

import pytest
import torch
import trimesh
from task_helpers import record, saved, task_file

import twinstep
from helpers import SHARED, needs_shared
from twinstep import vla
from twinstep.env.goals import agenda
from twinstep.env.goals.build import described, plan_of, store_expert
from twinstep.env.goals.expert import Expert
from twinstep.experts import staging
from twinstep.experts.checking import Adviser, check_task
from twinstep.experts.learning import Practice, contact_states
from twinstep.experts.search import Search
from twinstep.experts.trials import play, trial_worlds
from twinstep.run.policies import policy_task
from twinstep.taskfile.files import read_task_file
from twinstep.vla.recovery import load_start

STACK = "on:blue cube:green cube"
PUSH = {"goals": "on:red cube:mat", "never": "lifted:red cube"}
SPIKE = {
    "name": "spike",
    "size": 0.04,
    "vertices": [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0], [0.9, 0, 2]],
}
TOPPLE = "toppled:tall red cylinder"


def worlds(file, robot="so101", count=4):
    return trial_worlds(described(file, twinstep.load_robot(robot)), count, 0)


def move(env, name, onto, offset):
    """Offsets are outwards, leftwards and up."""
    now = agenda.stage(env)
    place = now.table.all.pos[:, plan_of(env.task).things.index(onto)]
    outwards = now.table.outwards(place)
    level = twinstep.rotations.turn(outwards, torch.tensor(offset[:2]))
    moment = env.get_state()
    start = env.scene.prop_state(f"prop {name}").start
    moment["qpos"][:, start : start + 3] = place + torch.cat(
        [level, torch.full((env.num_envs, 1), offset[2])], 1
    )
    env.set_state(moment)
    return agenda.stage(env)


@pytest.mark.parametrize(
    ("goal", "right", "wrong"),
    [
        (STACK, (0.005, 0, 0.025), [(0.02, 0, 0.025), (0, 0, 0.035), (0.03, 0, 0)]),
        ("in:blue cube:tray", (0.02, 0.02, 0.0125), [(0.06, 0, 0.0125), (0, 0, 0.03)]),
        ("on:blue cube:mat", (0, 0.015, 0.0125), [(0, 0.034, 0.0125), (0, 0, 0.02)]),
        ("left_of:blue cube:green cube", (0, 0.045, 0), [(0, -0.045, 0), (0.045, 0, 0), (0, 0.09, 0)]),
        ("right_of:blue cube:green cube", (0, -0.045, 0), [(0, 0.045, 0)]),
        ("near:blue cube:green cube", (0.045, 0, 0), [(0.08, 0, 0), (0, 0, 0.025)]),
    ],
)
def test_a_predicate_holds_only_where_it_should(goal, right, wrong):
    env = worlds(task_file(goal))
    target = goal.split(":")[2]
    before = agenda.progress(env)
    assert not agenda.stage(env).holds.any()
    assert move(env, "blue cube", target, right).finished.all()
    assert (agenda.progress(env) > before + 0.15).all()
    for offset in wrong:
        assert not move(env, "blue cube", target, offset).holds.any(), offset


def test_what_is_forbidden_ends_the_episode_and_spoils_a_success():
    env = worlds(task_file(STACK, never="moved:green cube"))
    assert not env.step_targets(env.held_targets()).terminated.any()
    move(env, "green cube", "green cube", (0.02, 0, 0))
    assert move(env, "blue cube", "green cube", (0, 0, 0.025)).finished.all()
    assert not agenda.finished(env).any()
    assert env.step_targets(env.held_targets()).terminated.all()


@pytest.mark.parametrize(
    ("robot", "task"),
    [
        ("so101", {"goals": "in:red ball:drawer,closed:drawer", "starts": "closed:drawer"}),
        ("so101", PUSH),
        ("panda", {"goals": "on:red box:mat,lifted:blue cube", "starts": "on:red box:blue cube"}),
        pytest.param(SHARED / "makers/franka_panda/panda.xml", {"goals": STACK}, marks=needs_shared),
    ],
    ids=["drawer", "push", "unstack", "maker"],
)
def test_the_plan_solves_a_task(robot, task):
    env = worlds(task_file(**task), robot)
    assert staging.start_failure(env) is None
    assert staging.goal_failure(env)[0] is None
    assert play(env, Expert()).success >= 0.75


def test_a_released_task_is_demonstrated_on_the_panda(tmp_path):
    recorded = vla.record_demonstrations(
        "so101-pick-place", tmp_path / "d", robot="panda", episodes=2, image_size=16
    )
    assert (recorded.tables, recorded.episodes) == (2, 2)


def test_check_passes_a_users_mesh_and_leaves_a_picture_and_the_demonstrator(tmp_path, cli):
    trimesh.creation.cylinder(14, 24, sections=6).export(tmp_path / "nut.obj")
    content = record("in:nut:tray")
    content["objects"][0] |= {"mesh": "nut.obj", "size": 0.028}
    path = saved(tmp_path, content)
    status, output, _ = cli("task", "check", path, "--worlds", 8, "--json")
    verdict = json.loads(output)
    assert (status, verdict["valid"], verdict["way"]) == (0, True, "vipr")
    assert (tmp_path / "task.check.png").stat().st_size > 1000
    assert twinstep.load_task(str(path)).definition["expert"]["success"] == verdict["expert_success"] >= 0.8
    content["objects"][0]["size"] = 0.026
    assert twinstep.load_task(str(saved(tmp_path, content))).definition["expert"] is None


@pytest.mark.parametrize(
    ("content", "passed", "message"),
    [
        (record(STACK, instruction="stack the purple ball"), [], "the table has no purple and no ball"),
        (record(f"{STACK},on:green cube:blue cube"), [], "each be on the other"),
        (
            record("in:red cube:tray,in:blue cube:black tray", sizes={"tray": 0.2, "black tray": 0.2}),
            [],
            "need 5",
        ),
        (
            record(STACK, never="on:red cube:green cube", starts="on:red cube:green cube"),
            [],
            "in the way",
        ),
        (
            record("near:red cube:blue cube", starts="in:red cube:tray,in:blue cube:tray"),
            ["meaning"],
            "doing nothing",
        ),
        (
            record("on:red cube:spike") | {"objects": [{"name": "red cube"}, SPIKE]},
            ["meaning", "start"],
            "not stay",
        ),
    ],
)
def test_check_stops_at_the_cheapest_failure(tmp_path, cli, content, passed, message):
    status, output, errors = cli(
        "task", "check", saved(tmp_path, content), "--worlds", 8, "--way", "vipr", "--json"
    )
    verdict = json.loads(output)
    assert (status, verdict["valid"], verdict["expert_success"], verdict["passed"]) == (
        1,
        False,
        None,
        passed,
    )
    assert message in errors


def test_a_repair_goes_to_another_file_and_may_not_change_the_goals(tmp_path):
    path = saved(tmp_path, record(STACK, sizes={"blue cube": 0.05}))
    cheat = Adviser(lambda file, failure: task_file("near:blue cube:green cube"), lambda *_: ())
    with pytest.raises(twinstep.TwinstepError, match="may not change"):
        check_task(path, worlds=8, adviser=cheat)
    shrink = Adviser(lambda file, failure: file.resized("blue cube", (0.025,) * 3), lambda *_: ())
    verdict = check_task(path, worlds=8, adviser=shrink)
    assert verdict.valid
    assert "50 mm wide" in verdict.repaired[0]
    assert read_task_file(verdict.file) == task_file(STACK) != read_task_file(path)


def test_a_failure_names_the_step_and_the_miss():
    env = worlds(task_file(f"open:drawer,{TOPPLE}"))
    env.episode_limit = 40
    assert "fails to topple (until the tall red cylinder is lying on its side): it misses by 6" in play(
        env, Expert()
    ).failure(env.task)


def test_a_learned_skill_is_stored_exactly_and_steers_its_step():
    env = worlds(task_file(TOPPLE))
    env.episode_limit = 25
    practice = Practice(env.task, Expert(), 0, contact_states(env, Expert(), 0, None), 16, 0, {"carry": 1.0})
    practice.train(16)
    skill = practice.skill()
    seen = practice.observation
    torch.testing.assert_close(skill.policy()(seen), practice._learner.policy()(seen))
    assert skill.policy()(seen).abs().max() > 0


@pytest.mark.parametrize("robot", ["so101", pytest.param("panda", marks=pytest.mark.slow)])
def test_runs_and_policy_files_keep_their_task_and_robot(tmp_path, robot):
    path = saved(tmp_path, record("open:drawer"))
    file = read_task_file(path)
    task = described(file, twinstep.load_robot(robot), Expert(success=1.0))
    store_expert(path, file, task.robot, Expert(success=1.0))
    vla.record_demonstrations(str(path), tmp_path / "data", robot=robot, episodes=1, image_size=16)
    path.unlink()
    small = {
        "model.image_size": 16,
        "model.hidden_dims": "16",
        "model.denoising_steps": 1,
        "learner.batch_size": 4,
    }
    run = vla.imitate(
        tmp_path / "data", out=tmp_path / "sft", steps=40, settings=small, video=False, threads=1
    )
    moved = run.policy.rename(tmp_path / "policy.onnx")
    kept = policy_task(vla.load_policy(moved), None)
    assert (kept.definition, kept.robot) == (task.definition, task.robot)
    assert load_start(moved)[0].task_files == {"task.json": task.definition}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["vipr-rl", "vipr-eureka"])
def test_learning_solves_what_the_plan_cannot(way):
    attempts = Search(described(task_file(TOPPLE))).cheapest(["vipr", way])
    assert [attempt.success >= 0.8 for attempt in attempts] == [False, True]


@pytest.mark.slow
def test_refining_mends_a_plan_whose_numbers_are_wrong():
    search = Search(described(task_file(STACK)))
    wrong = Expert(variants=((0, 0, 0, 0, 3.0, 0),))
    before = play(search._env, wrong)
    assert before.success < 0.5 < 0.8 < search._refined(wrong, before)[1].success


def test_a_backbone_that_has_met_one_sentence_ignores_the_wording(tmp_path):
    settings = {"model.image_size": 16, "learner.batch_size": 4}
    path = saved(tmp_path, record(STACK))
    run = vla.pretrain(str(path), out=tmp_path / "eyes", steps=8, num_envs=4, settings=settings, threads=1)
    backbone = load_start(run.folder)[1].backbone
    images = torch.full((2, 2, 16, 16, 3), 200, dtype=torch.uint8)
    first, second = backbone(images, backbone.read(["stack them", "Stack it up!"]), torch.zeros(2, 6))
    torch.testing.assert_close(first, second)


@pytest.mark.slow
def test_train_takes_a_task_file_to_a_policy_that_works_from_pixels(tmp_path, cli):
    status, output, _ = cli("train", saved(tmp_path, record("open:drawer")), "--out", tmp_path / "run")
    assert (status, "policy.onnx" in output) == (0, True)
    assert twinstep.evaluate(tmp_path / "run").passed
