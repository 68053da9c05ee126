import json
import os
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest

import twinstep
from helpers import TWINSTEP
from twinstep import plugins


def test_help_loads_no_heavy_library():
    script = """
import contextlib, sys
from twinstep import plugins
from twinstep.cli.main import main
for command in [[], *([name] for name in plugins.names("command"))]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
sys.exit(" ".join({"torch", "mujoco", "onnxruntime"} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage:") == 1 + len(plugins.names("command"))


def test_every_public_name_exists():
    assert all(callable(getattr(twinstep, name)) for name in twinstep.__all__)


def test_list_names_tasks_and_their_settings(cli):
    catalogue = json.loads(cli("list", "--json")[1])
    assert "g1-walk" in catalogue["tasks"]
    assert "g1-walk" in catalogue["policies"]
    assert "--task.events.friction.coefficient 0.4 1.2" in cli("list", "g1-walk")[1]


def test_doctor_finds_that_training_works(cli):
    status, output, _ = cli("doctor", "--json")
    findings = {finding["subject"]: finding["status"] for finding in json.loads(output)}
    assert (status, findings["cpu simulator"], findings["policy files"]) == (0, "ok", "ok")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "Name a task"),
        ("train g1-wlak", "Did you mean 'g1-walk'"),
        ("train g1-walk --algo sac", "Choose from: appo, distill, fastsac, fasttd3, flashsac, ppo, rsl-ppo"),
        ("train g1-walk --sim wrap", "Did you mean 'warp'"),
        ("train g1-walk --device gpu", "Use cpu, cuda"),
        ("train g1-walk --device cuda:99", "no cuda:99 device"),
        ("train g1-walk --seed one", "--seed"),
        ("train g1-walk --seed -1", "--seed must be"),
        ("train g1-walk --num-envs 0", "--num-envs must be"),
        ("train g1-walk --minutes nan", "--minutes must be"),
        ("train g1-walk --minutes 1 --steps 5", "not both"),
        ("train g1-walk --num-envs 16000000", "GB of memory"),
        ("train g1-walk --num-envs 1000000000000", "cannot fit in memory"),
        ("train g1-walk --learner.critic-hidden-dims 9000000 9000000", "GB of memory"),
        ("train g1-walk --learner.gama 0.9", "Did you mean 'learner.gamma'"),
        ("train g1-walk --learner.gamma", "needs a value"),
        ("train g1-walk --task.physics.time-step 0.003", "whole number of physics time steps"),
        ("train g1-walk --task.events.delay.seconds 0 1", "delay must lie"),
        ("train g1-walk --robot absent.toml", "Cannot read absent.toml"),
        ("train absent.py", "no task file"),
        ("train --resume absent", "not a run folder"),
        ("eval absent.onnx", "no policy file"),
        ("eval g1-wlak", "Did you mean 'g1-walk'"),
        ("eval g1-walk --episodes 0", "--episodes"),
        ("play g1-walk --video clip.txt", "ends in .mp4"),
        ("export g1-walk --out policy.txt", "ends in .onnx"),
        ("bench env --num-envs 10000000000", "GB of memory"),
    ],
)
def test_a_mistake_gets_a_clear_error_and_leaves_nothing_behind(
    cli, arguments, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, output, errors = cli(*arguments.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_resume_refuses_flags_that_it_would_ignore(cli, tiny_run):
    assert "keeps its own --seed" in cli("train", "--resume", tiny_run.folder, "--seed", 5)[2]


def test_eval_fails_an_untrained_policy(cli, tiny_run):
    status, output, _ = cli("eval", tiny_run.folder, "--episodes", 4, "--json", "--strict")
    result = json.loads(output)
    assert (status, result["episodes"], result["fall_rate"], result["passed"]) == (1, 4, 1, False)


def test_play_films_a_moving_robot(cli, tmp_path):
    assert cli("play", "g1-walk", "--video", tmp_path / "-a clip.mp4")[0] == 0
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "-a clip.mp4"))
    first, later = (np.frombuffer(frames[index], np.uint8).astype(float) for index in (0, 50))
    assert len(frames) == 250
    assert np.abs(later - first).mean() > 2


@pytest.mark.slow
def test_training_succeeds_without_a_renderer_or_compiler(tmp_path):
    broken = os.environ | {"MUJOCO_GL": "none-that-works", "CC": "/no/compiler", "CXX": "/no/compiler"}
    flags = ["--steps", "200", "--num-envs", "8", "--sim", "cpu", "--learner.compile-after", "0"]
    done = subprocess.run(
        [TWINSTEP, "train", "g1-walk", *flags], cwd=tmp_path, env=broken, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for notice in ("cpu simulator", "without compilation", "apt install libegl1"):
        assert notice in done.stderr
    (run,) = (tmp_path / "runs").iterdir()
    assert {"policy.onnx", "report.html"} <= {path.name for path in run.iterdir()}
