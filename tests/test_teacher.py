"""Privileged runs, and the students that learn from a teacher."""

import dataclasses
import shutil

import pytest
import torch

import twinstep
from foreign import needs_cxx
from helpers import assert_identical
from remembering import CARTPOLE, CARTPOLE_FILE, saved_learner, score, short_run, trained_on_cue
from twinstep import Actions, Reward, TwinstepError
from twinstep.env.terms import rewards
from twinstep.run.folder import RunFolder
from twinstep.run.playing import Player

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return short_run(tmp_path_factory.mktemp("runs") / "teacher", 64, algo="ppo", privileged=True)


@pytest.fixture
def without_export(monkeypatch):
    monkeypatch.setattr("twinstep.run.pipeline.write_policy", lambda *arguments: None)


@pytest.mark.parametrize("recurrent", [True, False])
def test_a_student_recalls_what_its_teacher_sees_only_with_a_memory(recurrent):
    found = score(trained_on_cue("distill", recurrent, 40, taught=True, learning_rate=1e-2).policy())
    assert found > 0.85 if recurrent else found < 0.25


@slow
def test_ppo_follows_its_teacher_at_first_and_the_reward_in_the_end(monkeypatch):
    monkeypatch.setattr(
        "twinstep.learn.teacher.Teacher.label", lambda _, x: -x.observation[..., 1].view(-1, 1)
    )
    contrary = {"taught": True, "gamma": 0.5, "imitation_weight": 10.0}
    assert score(trained_on_cue("ppo", True, 15, **contrary, imitation_share=100.0).policy()) < -0.3
    assert score(trained_on_cue("ppo", True, 50, **contrary, imitation_share=0.1).policy()) > 0.5


def test_a_privileged_run_resumes_but_gives_no_policy(teacher, tmp_path):
    assert (teacher.policy, teacher.video) == (None, None)
    assert saved_learner(teacher)["actor"]["0.0.weight"].shape == (16, 5)
    run = shutil.copytree(teacher.folder, tmp_path / "run")
    assert twinstep.resume(run, task=CARTPOLE, steps=96).steps == 96
    assert not [*run.glob("*.onnx"), *run.glob("*.mp4")]


def test_the_commands_name_the_way_on_from_a_privileged_run(cli, tmp_path):
    run = tmp_path / "run"
    flags = ["--privileged", "--algo", "ppo", "--sim", "cpu", "--num-envs", 2, "--threads", 1, "--steps", 48]
    status, output, _ = cli("train", CARTPOLE_FILE, *flags, "--out", run)
    assert not status
    assert output.endswith(f"twinstep train {CARTPOLE_FILE} --teacher {run} --recurrent\n")
    assert not cli("train", CARTPOLE_FILE, *flags, "--resume", run)[0]
    for command in (
        ["eval"],
        ["export", "--out", tmp_path / "a.onnx"],
        ["play", "--video", tmp_path / "a.mp4"],
    ):
        status, _, errors = cli(command[0], run, *command[1:])
        assert status == 2
        assert f"--teacher {run} --recurrent" in errors
    with pytest.raises(TwinstepError, match="is a privileged run"):
        Player(run)


@pytest.mark.parametrize(
    "flags",
    [
        {"recurrent": True},
        pytest.param({}, marks=slow),
        pytest.param({"algo": "ppo", "recurrent": True}, marks=slow),
        pytest.param({"recurrent": True, "overlap": True}, marks=slow),
    ],
    ids=str,
)
def test_a_student_resumes_exactly_and_exports_after_its_teacher_has_gone(flags, teacher, tmp_path):
    copy = shutil.copytree(teacher.folder, tmp_path / "teacher")
    whole = short_run(tmp_path / "whole", 96, teacher=copy, **flags | {"overlap": False})
    half = short_run(tmp_path / "half", 48, teacher=copy, **flags)
    shutil.rmtree(copy)
    resumed = twinstep.resume(half.folder, task=CARTPOLE, steps=96, video=False)
    assert_identical(saved_learner(whole), saved_learner(resumed))
    assert whole.policy.read_bytes() == resumed.policy.read_bytes()
    kept = saved_learner(resumed)["teacher"]["policy"]
    for name, weights in saved_learner(teacher)["averaged_actor"].items():
        assert torch.equal(kept[f"actor.{name}"], weights)


def test_a_student_may_have_other_rewards_and_events_and_takes_the_tasks_tuning(
    teacher, tmp_path, without_export
):
    other = dataclasses.replace(
        CARTPOLE, rewards={"up": Reward(2.0, rewards.alive)}, events={}, tuning={"distill": {"noise": 0.3}}
    )
    config = RunFolder(short_run(tmp_path, 32, other, teacher=teacher.folder).folder).read_config()
    assert (config.algo, config.settings["learner.noise"]) == ("distill", 0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observations": dict(reversed(CARTPOLE.observations.items()))},
            "the observation positions differs",
        ),
        ({"privileged": {}}, "the privileged height is gone"),
        ({"actions": Actions({"push": 0.5}, bound=1.0)}, "the actions differ"),
        ({"control_dt": 0.04}, "--task.control_dt differs"),
    ],
)
def test_a_teacher_of_other_observations_or_actions_is_refused(change, message, teacher, tmp_path):
    with pytest.raises(TwinstepError, match=f"other observations or actions.*{message}"):
        short_run(tmp_path / "run", 32, dataclasses.replace(CARTPOLE, **change), teacher=teacher.folder)
    assert not (tmp_path / "run").exists()


def test_other_mistakes_are_named(teacher, tmp_path):
    untrained = shutil.copytree(teacher.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.pt"))
    for flags, message in [
        ({"algo": "distill"}, "distill needs a teacher"),
        ({"algo": "fastsac", "teacher": teacher.folder}, "fastsac cannot learn from a teacher"),
        ({"teacher": tmp_path / "nowhere"}, "--teacher takes a run folder"),
        ({"teacher": untrained}, "has no checkpoint"),
    ]:
        with pytest.raises(TwinstepError, match=message):
            short_run(tmp_path / "run", 32, **flags)


@slow
@pytest.mark.parametrize(
    "flags",
    [
        *({"algo": algo, "privileged": True} for algo in ("fasttd3", "flashsac", "appo", "rsl-ppo")),
        pytest.param({"algo": "fastsac", "privileged": True}, marks=needs_cxx),
        {"algo": "fastsac"},
        {"recurrent": True},
    ],
    ids=str,
)
def test_any_run_can_teach(flags, tmp_path, without_export):
    run = short_run(tmp_path / "teacher", 192, settings={}, **flags)
    student = short_run(tmp_path / "student", 48, teacher=run.folder, recurrent=True)
    assert saved_learner(student)["actor"]["head.1.weight"].any()
