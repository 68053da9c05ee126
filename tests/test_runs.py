"""Nothing is lost: stopping, crashing, resuming and a full disk."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import twinstep
from helpers import SMALL_NETWORKS, TINY, TWINSTEP, assert_identical
from twinstep import TwinstepError
from twinstep.run import trainer
from twinstep.run.folder import RunFolder
from twinstep.run.metrics import read_metrics
from twinstep.view.report import render_report


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.folder, tmp_path / "run")


def newest_checkpoint(folder):
    return max((folder / "checkpoints").glob("*.pt"))


def training_state(folder):
    state = RunFolder(folder).load_checkpoint()
    return {"env": state["env"], "learner": state["learner"]}


def test_a_run_leaves_its_files(tiny_run):
    folder = tiny_run.folder
    assert json.loads((folder / "config.json").read_text())["format"] == 3
    assert read_metrics(folder)[-1]["steps"] == 640
    assert EventAccumulator(str(folder)).Reload().Scalars("reward")[-1].step == 640
    assert "foot_swing" in tiny_run.report.read_text()
    assert tiny_run.finished


@pytest.mark.parametrize(
    ("algo", "sim", "stop_signal", "settings"),
    [
        ("fastsac", "kernel", signal.SIGINT, {"learner.batch_size": 32, "learner.replay_length": 20}),
        pytest.param("appo", "cpu", signal.SIGTERM, {"learner.horizon": 4}, marks=pytest.mark.slow),
    ],
)
def test_a_stop_and_resume_equals_an_unbroken_run(algo, sim, stop_signal, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "LOG_SECONDS", 0)
    options = TINY | {
        "algo": algo,
        "sim": sim,
        "steps": 1920,
        "seed": 3,
        "settings": SMALL_NETWORKS | settings,
    }
    unbroken = twinstep.train("g1-walk", out=tmp_path / "unbroken", **options)

    def interrupt(progress):
        if progress.figures["steps"] == 704:
            os.kill(os.getpid(), stop_signal)

    stopped = twinstep.train("g1-walk", out=tmp_path / "stopped", on_progress=interrupt, **options)
    assert (stopped.finished, twinstep.load_policy(stopped.folder).meta["training"]["steps"]) == (False, 704)
    resumed = twinstep.resume(stopped.folder, video=False)
    assert_identical(training_state(resumed.folder), training_state(unbroken.folder))
    assert resumed.policy.read_bytes() == unbroken.policy.read_bytes()


def test_a_longer_budget_continues_as_if_it_had_been_given_at_the_start(run_copy, tmp_path):
    extended = twinstep.resume(run_copy, steps=960, video=False)
    unbroken = twinstep.train("g1-walk", steps=960, out=tmp_path / "unbroken", **TINY)
    assert extended.policy.read_bytes() == unbroken.policy.read_bytes()


def test_a_resumed_run_can_be_fine_tuned_but_keeps_what_its_networks_depend_on(run_copy, cli):
    status, _, errors = cli("train", "--resume", run_copy, "--task.actions.bound", 1)
    assert (status, "keeps its own --task.actions.bound" in errors) == (2, True)
    changes = (
        "--task.rewards.alive.weight",
        7,
        "--learner.iterations",
        48,
        "--learner.actor-hidden-dims",
        32,
        32,
    )
    assert cli("train", "--resume", run_copy, *changes, "--no-video")[0] == 0
    last = read_metrics(run_copy)[-1]
    assert (last["steps"], last["reward/alive"]) == (48 * 16, pytest.approx(7))
    assert RunFolder(run_copy).read_config().settings["task.rewards.alive.weight"] == 7


def test_another_seed_gives_another_policy(tiny_run, tmp_path):
    other = twinstep.train("g1-walk", steps=640, seed=1, out=tmp_path / "other", **TINY)
    weights = (training_state(run.folder)["learner"]["actor"]["head.weight"] for run in (tiny_run, other))
    assert not torch.equal(*weights)


def test_after_a_kill_the_run_continues_and_refills_its_replay(run_copy, cli):
    command = [TWINSTEP, "train", "--resume", run_copy, "--steps", "100000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert b"left" in process.stdout.readline()
            assert "Another process is training" in cli("train", "--resume", run_copy)[2]
        finally:
            process.kill()
    (run_copy / "replay.pt").unlink()
    (run_copy / "checkpoints" / ".partial-1-step-9.pt").write_bytes(b"torn")
    with (run_copy / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 6')
    saved = training_state(run_copy)["learner"]
    goal = saved["steps"] + 320
    status, _, errors = cli("train", "--resume", run_copy, "--steps", goal, "--no-video")
    assert (status, "refilled" in errors) == (0, True)
    assert_identical(training_state(run_copy)["learner"]["critics"], saved["critics"])
    steps = [json.loads(line)["steps"] for line in (run_copy / "metrics.jsonl").read_text().splitlines()]
    assert (steps, steps[-1]) == (sorted(set(steps)), goal)
    assert not list(run_copy.rglob(".partial*"))


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(run_copy, monkeypatch):
    monkeypatch.setattr(trainer, "LOG_SECONDS", 0)
    limits, before = resource.getrlimit(resource.RLIMIT_FSIZE), training_state(run_copy)

    def fill_the_disk(progress):
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))

    try:
        with pytest.raises(TwinstepError, match=r"Cannot write .*step-.*--resume"):
            twinstep.resume(run_copy, steps=832, on_progress=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_identical(training_state(run_copy), before)
    assert twinstep.resume(run_copy, video=False).steps == 832


def test_checkpoints_are_written_on_the_way_and_each_can_be_exported(tiny_run, tmp_path):
    assert RunFolder(tiny_run.folder).read_config().checkpoint_seconds < 60
    often = {"checkpoint_seconds": 0, "kept_checkpoints": 5}
    files = RunFolder(
        twinstep.train("g1-walk", steps=768, out=tmp_path / "run", **often, **TINY).folder
    ).checkpoint_files()
    assert [int(path.stem[5:]) for path in files] == [768, 736, 704, 672, 640]
    assert (
        twinstep.export_policy(files[4], tmp_path / "early.onnx").read_bytes() == tiny_run.policy.read_bytes()
    )


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(run_copy, cli):
    path = newest_checkpoint(run_copy)
    weights = training_state(run_copy)["learner"]["actor"]["head.weight"].numpy().tobytes()
    content = bytearray(path.read_bytes())
    content[content.index(weights)] ^= 1
    path.write_bytes(content)
    status, _, errors = cli("train", "--resume", run_copy, "--no-video")
    assert (status, f"{path} is damaged" in errors) == (0, True)
    for path in (run_copy / "checkpoints").glob("*.pt"):
        path.write_bytes(path.read_bytes()[:1000])
    status, _, errors = cli("train", "--resume", run_copy)
    assert (status, "no earlier checkpoint is whole" in errors) == (2, True)


def test_loading_a_checkpoint_runs_no_code(run_copy, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for path in (run_copy / "checkpoints").iterdir():
        torch.save({"format": 1, "learner": Payload()}, path)
    with pytest.raises(TwinstepError, match="damaged"):
        twinstep.resume(run_copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "config.json"),
        ("[]", "did not write"),
        ('{"format": 99}', "Upgrade"),
        ('{"format": 1}', "missing"),
    ],
)
def test_an_unusable_configuration_is_named(run_copy, content, message):
    (run_copy / "config.json").write_text(content)
    with pytest.raises(TwinstepError, match=message):
        twinstep.resume(run_copy)


def test_an_existing_folder_is_never_overwritten(run_copy):
    before = {path: path.read_bytes() for path in run_copy.rglob("*") if path.is_file()}
    with pytest.raises(TwinstepError, match=r"already exists.*--resume"):
        twinstep.train("g1-walk", steps=16, out=run_copy)
    assert before == {path: path.read_bytes() for path in run_copy.rglob("*") if path.is_file()}


def test_a_budget_in_minutes_is_kept(tmp_path):
    began = time.monotonic()
    result = twinstep.train("g1-walk", minutes=0.01, out=tmp_path / "run", **TINY)
    assert 0.6 <= read_metrics(result.folder)[-1]["seconds"] <= time.monotonic() - began
    assert result.finished


def test_warp_trains_with_the_same_task(tmp_path):
    result = twinstep.train("g1-walk", steps=320, out=tmp_path / "run", **TINY | {"sim": "warp"})
    assert twinstep.load_policy(result.folder).meta["training"]["sim"] == "warp"
    assert read_metrics(result.folder)[-1]["learner/critic_loss"] > 0


def test_users_text_stays_text_in_the_report():
    text = "<script>"
    page = render_report(text, {text: text}, [{"steps": 1, f"reward/{text}": 1.0}], {text: text}, None)
    assert text not in page
    assert page.count("&lt;script&gt;") == 7
