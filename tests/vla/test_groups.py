import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from arm_helpers import BRIEF, SMALL, copy, loop_of
from hypothesis import given
from hypothesis import strategies as st

import twinstep
from helpers import assert_identical
from twinstep import TwinstepError, vla
from twinstep.env.adapters.mixture import quotas, share_out
from twinstep.env.grading import Passes, Rubric
from twinstep.learn.collector import FreshProcessCollector
from twinstep.randomness import Random
from twinstep.run.folder import RunFolder
from twinstep.run.metrics import read_metrics
from twinstep.vla import pipelines
from twinstep.vla.groups import advantages
from twinstep.vla.groups.difficulty import DifficultySettings, Profile, Tally, even_groups, thinned
from twinstep.vla.groups.grpo import GrpoSettings

# An untrained policy passes this about half of the time, and soon.
TASK = """
import dataclasses
import torch
import twinstep

def rubric(passes):
    {rubric}

def task(robot=None):
    built = twinstep.load_task("so101-lift", robot)
    leftwards = lambda env: (env.episode_steps >= 3) & (env.state.joint_pos[:, 0] < env.buffer("begun"))

    class Note(twinstep.Event):
        def reset(self, env, mask):
            env.buffer("begun").copy_(env.start.qpos[:, 0])

    return dataclasses.replace(
        built, terminations={{"success": leftwards}}, events=built.events | {{"note": Note()}},
        episode_seconds=0.4, rubric=rubric, rewards=built.rewards | {{"left": twinstep.Reward(10.0, leftwards)}},
    )
"""
GRPO = {"algo": "grpo", "num_envs": 16} | BRIEF


@pytest.fixture(autouse=True)
def without_export(imitated, monkeypatch):
    monkeypatch.setattr(pipelines, "write_policy", lambda policy, path: None)


def task_file(folder, rubric="return passes.roughness.min() / passes.roughness"):
    (folder / "left.py").write_text(TASK.format(rubric=rubric))
    return str(folder / "left.py")


def weights(run):
    return RunFolder(run).load_checkpoint()["learner"]["policy"]


@given(st.lists(st.tuples(st.booleans(), st.floats(1e-6, 1)), min_size=2, max_size=32))
def test_grading_moves_advantage_between_passes_and_never_lifts_a_failure(rollouts):
    passed, quality = map(torch.tensor, zip(*rollouts, strict=True))
    plain, graded = (
        advantages.plain(passed),
        advantages.graded(passed, quality[passed], 1.0) if passed.any() else None,
    )
    if graded is None:
        assert not plain.any()
        return
    assert abs(graded.sum()) < 1e-3
    assert torch.equal(graded[~passed], plain[~passed])
    assert passed.all() or graded[passed].min() > graded[~passed].max()
    assert (graded[passed][quality[passed].argsort()].diff() >= 0).all()


@pytest.mark.parametrize("measure", ["seconds", "roughness", "force"])
def test_a_group_in_which_all_pass_still_prefers_the_quicker_smoother_and_gentler(measure):
    passes = Passes(*torch.ones(4, 2))._replace(**{measure: torch.tensor([1.0, 2.0])})
    better, worse = advantages.graded(torch.tensor([True, True]), Rubric()(passes), 1.0)
    assert better > 0 > worse


def test_difficulty_skips_the_trivial_and_gives_hard_starts_more_rollouts():
    profile = Profile(DifficultySettings(unsolved_share=1), Random(0, torch.device("cpu")))
    groups = profile.plan({"qpos": torch.arange(64)})
    wins = torch.tensor([2, 0] + [4] * 14)
    profile.note(groups, (torch.arange(4) < wins[:, None]).flatten())
    later = profile.plan({"qpos": 100 + torch.arange(64)})
    sizes = dict(zip(later.starts["qpos"].tolist(), later.sizes.tolist(), strict=True))
    assert [start for start in sizes if start < 100] == [0, 1]
    assert sizes[1] > sizes[0]
    assert later.sizes.sum() == 64
    assert later.fresh.tolist() == [start >= 100 for start in sizes]


def test_tasks_that_teach_nothing_get_few_rollouts_until_they_do():
    random = Random(0, torch.device("cpu"))
    outcomes = {"trivial": [True] * 4, "even": [True, False] * 2, "unsolved": [False] * 4}
    tallies = dict.fromkeys(outcomes, Tally())

    def play(batches):
        played = Counter()
        for _ in range(batches):
            tallies.update({task: tally.faded() for task, tally in tallies.items()})
            starts = thinned({task: {"qpos": torch.arange(32)} for task in outcomes}, tallies, 4, random)
            for task, fresh in starts.items():
                groups = even_groups(fresh, 4)
                tallies[task] = tallies[task].after(groups, torch.tensor(outcomes[task] * len(groups.sizes)))
                played[task] += len(fresh["qpos"]) / batches
        return played

    assert play(1) == dict.fromkeys(outcomes, 32)
    played = play(40)
    assert played["even"] == pytest.approx(32)
    assert 0 < min(played["trivial"], played["unsolved"]) <= max(played["trivial"], played["unsolved"]) < 5
    assert [tally.success for tally in tallies.values()] == pytest.approx([1, 0.5, 0])
    outcomes["unsolved"] = outcomes["even"]
    assert play(30)["unsolved"] > 16


def test_starts_are_played_again_only_where_they_decide_the_outcome():
    groups = even_groups({"qpos": torch.arange(64)}, 4)
    decided = (torch.arange(4) < torch.tensor([0, 1, 3, 4] * 4)[:, None]).flatten()
    by_chance = torch.tensor(
        [[bool(bits >> place & 1) for place in range(4)] for bits in range(16)]
    ).flatten()
    for passed, likeness in ((decided, 0.5), (by_chance, 0)):
        assert Tally().after(groups, passed).likeness == pytest.approx(likeness, abs=1e-6)
        profile = Profile(DifficultySettings(), Random(0, torch.device("cpu")))
        profile.note(groups, passed)
        assert profile.plan({"qpos": 100 + torch.arange(64)}, likeness).fresh.all() == (not likeness)


def test_playing_a_start_again_does_not_set_back_the_random_counter():
    profile = Profile(DifficultySettings(), Random(0, torch.device("cpu")))
    groups = profile.plan({"qpos": torch.arange(16), "counter": torch.full((16,), 1)})
    profile.note(groups, torch.arange(16) % 2 == 0)
    later = profile.plan({"qpos": 100 + torch.arange(16), "counter": torch.full((16,), 60)})
    assert not later.fresh.all()
    assert (later.starts["counter"] == 60).all()


def test_grades_count_more_as_success_grows():
    settings = GrpoSettings(grade_weight=0.8, grade_between=(0.4, 0.6))
    assert [settings.grade_weight_at(x) for x in (0.1, 0.4, 0.5, 0.9)] == pytest.approx([0, 0, 0.4, 0.8])
    assert GrpoSettings(grade_between=(0, 0)).grade_weight_at(0) == 1
    passed, quality = torch.tensor([True, True]), torch.tensor([1.0, 0.9])
    novice, expert = (advantages.graded(passed, quality, 1.0, success)[0] for success in (0.5, 1.0))
    assert 0 < 2 * novice < expert


def test_a_mixture_plays_fewer_rollouts_of_a_task_that_is_out_of_reach(imitated, tmp_path):
    tasks = f"{task_file(tmp_path)},so101-push"
    settings = {"learner.by_difficulty": True, "task.episode_seconds": 0.4}
    run = vla.reinforce(imitated.folder, out=tmp_path / "run", task=tasks, steps=1, settings=settings, **GRPO)
    loop = loop_of(run.folder, tasks, threads=1)
    for _ in range(6):
        loop.learner.iterate(loop.collector)
    loop.close()
    assert 0.5 <= loop.learner.steps / (7 * GRPO["num_envs"]) < 0.8


def test_flow_ppo_improves_a_policy(imitated, tmp_path):
    task = task_file(tmp_path)
    settings = {"learner.learning_rate": 2e-3, "learner.horizon": 2, "learner.critic_only_iterations": 1}
    settings["task.rewards.progress.weight"] = 0
    run = vla.reinforce(
        imitated.folder, out=tmp_path / "run", task=task, steps=640, num_envs=32, settings=settings, **BRIEF
    )
    before, after = (
        vla.evaluate(each, task=task, episodes=48, settings={"exam.splits": "seen"}).metrics["success_rate"]
        for each in (imitated.folder, run.folder)
    )
    assert after > before + 0.2


def test_grpo_learns_and_resumes_exactly(imitated, tmp_path):
    task, settings = (
        task_file(tmp_path),
        {"learner.rate": 3e-3, "learner.graded": True, "learner.by_difficulty": True},
    )
    options = {"task": task, "settings": settings, "checkpoint_seconds": 0} | GRPO
    whole = vla.reinforce(imitated.folder, out=tmp_path / "whole", steps=320, **options)
    before, after = (
        vla.evaluate(run, task=task, episodes=48, settings={"exam.splits": "seen"})
        .splits["seen"]
        .success_rate
        for run in (imitated.folder, whole.folder)
    )
    assert after > before + 0.2
    assert "screened: throwing" in whole.report.read_text()
    broken = copy(whole.folder, tmp_path / "broken")
    for path in RunFolder(broken).checkpoint_files()[:2]:
        path.unlink()
    assert vla.resume(broken, task=task, video=False).finished
    assert_identical(weights(broken), weights(whole.folder))


@pytest.mark.parametrize("rubric", ["raise KeyError", "return passes.seconds * float('nan')", "return 1"])
def test_the_plain_advantages_stand_when_a_grader_fails(imitated, tmp_path, rubric):
    options = {"task": task_file(tmp_path, rubric), "steps": 32} | GRPO
    plain = vla.reinforce(imitated.folder, out=tmp_path / "plain", **options)
    graded = vla.reinforce(
        imitated.folder, out=tmp_path / "graded", settings={"learner.graded": True}, **options
    )
    assert read_metrics(graded.folder)[-1]["grader_failures"] > 0
    assert_identical(weights(graded.folder), weights(plain.folder))
    assert not torch.equal(*(weights(run.folder)["expert.1.weight"] for run in (plain, imitated)))


@pytest.mark.parametrize(("bound", "threads"), [pytest.param(0, 1, marks=pytest.mark.slow), (3, 2)])
def test_a_slow_learner_keeps_staleness_and_its_store_within_the_bound(imitated, tmp_path, bound, threads):
    task, settings = task_file(tmp_path), {"learner.max_staleness": bound}
    run = vla.reinforce(imitated.folder, out=tmp_path / "run", task=task, steps=16, settings=settings, **GRPO)
    ends = []
    for count in (1, threads):
        loop = loop_of(run.folder, task, threads=count)
        assert isinstance(loop.collector, FreshProcessCollector) == (count > 1)
        learner, step, seen = loop.learner, loop.learner.optimiser.step, []
        learner.optimiser.step = lambda loss, step=step: (time.sleep(0.005 * len(ends)), step(loss))
        for _ in range(7):
            learner.iterate(loop.collector)
            seen.append(learner.take_statistics().get("learner/staleness", 0))
            assert len(learner.batches) <= max(1, bound)
        loop.close()
        assert max(seen) == bound
        ends.append(learner.policy.state_dict())
    assert_identical(*ends)


def test_quotas_share_out_the_worlds():
    assert share_out("a,b=2,c=0.01", 64, 8, "--num-envs") == {"a": 16, "b": 40, "c": 8}
    for text in ("a,a", "a=0", "a=x", "a,", "a=nan", ",".join(map(str, range(99)))):
        with pytest.raises(TwinstepError):
            quotas(text)
    with pytest.raises(TwinstepError, match="multiple of 8"):
        share_out("a", 12, 8, "--num-envs")


def test_every_stage_takes_a_mixture_and_reports_each_task(tmp_path, cli):
    tasks, brief = "so101-lift,so101-push=2", ["--threads", 1, "--no-video"]
    eyes = vla.pretrain(tasks, out=tmp_path / "eyes", steps=6, num_envs=6, settings=SMALL, **BRIEF).folder
    data = vla.record_demonstrations(tasks, tmp_path / "data", episodes=3, image_size=32).folder
    start = vla.imitate(data, start=eyes, out=tmp_path / "sft", steps=1, **BRIEF).folder
    short = ["--task.episode-seconds", 0.4, "--num-envs", 24, "--steps", 24]
    assert (
        cli("vla", "rl", start, "--algo", "grpo", "--graded", *short, "--out", tmp_path / "rl", *brief)[0]
        == 0
    )
    assert {"task/so101-lift success", "task/so101-push success"} <= read_metrics(tmp_path / "rl")[-1].keys()
    scores = json.loads(cli("eval", tmp_path / "rl", "--episodes", 1, "--exam.splits", "seen", "--json")[1])
    assert list(scores["splits"]) == ["so101-lift/seen", "so101-push/seen"]
    assert "PPO takes one task" in cli("vla", "rl", start)[2]
    assert "needs --algo grpo" in cli("vla", "rl", start, "--graded")[2]


def test_a_student_learns_from_a_flow_teacher_and_a_state_teacher(imitated, demos, tmp_path, cli):
    student = vla.imitate(demos, start=imitated.folder, out=tmp_path / "new", steps=1, seed=1, **BRIEF).folder
    settings = {
        "task.episode_seconds": 0.8,
        "learner.updates": 150,
        "learner.batch_size": 32,
        "learner.rate": 3e-3,
    }
    teachers = [str(imitated.policy), "so101-push=planner"]
    options = {"task": "so101-lift=3,so101-push", "num_envs": 16, "settings": settings} | BRIEF
    taught = vla.distill(student, teachers, out=tmp_path / "taught", steps=48, **options).folder
    episode = vla.Dataset(demos, twinstep.load_robot("so101"), image_size=32)[0]
    images = np.stack([episode.images["front"], episode.images["wrist"]], 1)[:6]
    noise = np.random.default_rng(0).standard_normal((6, 4, 6), np.float32)
    teacher, before, after = (
        vla.load_policy(run)(images, episode.states[:6], episode.instructions[:6], noise)
        for run in (imitated.folder, student, taught)
    )
    assert np.abs(after - teacher).mean() < 0.7 * np.abs(before - teacher).mean()
    assert vla.resume(taught, steps=64, video=False).steps == 64
    assert "at least one teacher" in cli("vla", "distill", imitated.folder)[2]
    assert (
        "image_size 64"
        in cli("vla", "distill", imitated.folder, "--teachers", "so101-pick-place", "--threads", 1)[2]
    )
    assert (
        "two teachers"
        in cli("vla", "distill", imitated.folder, "--teachers", imitated.policy, "so101-lift=planner")[2]
    )


def test_a_stored_run_goes_on_grading_from_the_start():
    config = RunFolder(Path(__file__).parents[1] / "stored/vla-format-1/mixed-grpo").read_config()
    assert config.learner_settings(GrpoSettings()).grade_weight_at(0.0) == 1
