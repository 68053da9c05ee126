"""LeRobot's flow policies, against LeRobot itself. `make test-lerobot` runs these."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from arm_helpers import BRIEF, copy, edit_json, loop_of
from lerobot_helpers import BACKBONE, lerobot_answer, save_policy, shrunken_paligemma, tiny_backbone

from twinstep import TwinstepError, vla
from twinstep.run.folder import RunFolder
from twinstep_deploy.arm.units import make_units

pytestmark = pytest.mark.slow
REACH = "gym:toy_worlds:toys/Reach-v0"
KINDS = ("smolvla", "pi0", "pi05")
SENTENCES = ("go to the goal", "a longer one, so that the others are padded", "gå")
FEW = {"num_envs": 8, "settings": {"learner.horizon": 2, "learner.critic_only_iterations": 0}}


@pytest.fixture(scope="module", autouse=True)
def backbone(tmp_path_factory):
    pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12: run `make test-lerobot`")
    with pytest.MonkeyPatch.context() as patch, shrunken_paligemma(patch):
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield tiny_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def toys(backbone, tmp_path_factory):
    return {
        kind: save_policy(tmp_path_factory.mktemp(kind), kind, backbone, ["top"], (3, 2)) for kind in KINDS
    }


@pytest.fixture(scope="module")
def improved(toys, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "rl"
    return vla.reinforce(toys["smolvla"], task=REACH, out=out, steps=32, **FEW, **BRIEF)


def observations(cameras=1, states=3, side=16):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (3, cameras, side, side, 3), np.uint8)
    state = random.uniform(-0.3, 0.3, (3, states)).astype(np.float32)
    return images, state, SENTENCES, random.standard_normal((3, 6, 32), np.float32)


def theirs(folder, images, *others):
    return lerobot_answer(folder, {"top": images[:, 0]}, *others)


@pytest.mark.parametrize("kind", KINDS)
def test_our_sampler_answers_as_lerobot_does(toys, kind):
    seen = observations()
    policy = vla.load_policy(toys[kind])
    ours = policy(*seen)
    assert ours.shape == (3, 4, 2)
    np.testing.assert_allclose(ours, theirs(toys[kind], *seen), atol=2e-6)
    for index, other in enumerate(
        (255 - seen[0], -seen[1], SENTENCES[::-1])
    ):  # each input matters more than that
        assert np.abs(policy(*seen[:index], other, *seen[index + 1 :]) - ours).max() > 2e-5


@pytest.mark.parametrize("sampler", ["flow-sde", "flow-noise", "flow-shift"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_first_ratio_is_one_and_the_saved_folder_answers_as_the_run_does(toys, kind, sampler, tmp_path):
    few = FEW | {"settings": FEW["settings"] | {"learner.learning_rate": 1e-3}}
    run = vla.reinforce(
        toys[kind], task=REACH, sampler=sampler, out=tmp_path / "rl", steps=16, **few, **BRIEF
    )
    loop = loop_of(run.folder, REACH)
    samples = loop.learner.collect(loop.collector.env)
    loop.close()
    shuffled = type(samples)(*(part[[11, 2, 7, 3, 14]] for part in samples))
    assert loop.learner.log_ratio(shuffled)[0].abs().max() < 1e-3
    seen = observations()
    trained = vla.load_policy(run.folder)(*seen)
    np.testing.assert_allclose(trained, theirs(run.policy, *seen), atol=2e-6)
    assert np.abs(trained - vla.load_policy(toys[kind])(*seen)).max() > 1e-3


def test_rl_raises_a_tiny_smolvlas_success_by_twenty_points(toys, tmp_path):
    sloppy = {"task.options": "sloppiness=0.3"}
    data = vla.record_demonstrations(
        REACH, tmp_path / "data", episodes=60, image_size=16, settings=sloppy
    ).folder
    fitting = {"learner.learning_rate": 2e-3, "model.chunk_seconds": 0.2}
    vla.imitate(
        data, start=toys["smolvla"], task=REACH, out=tmp_path / "sft", steps=24_000, settings=fitting, **BRIEF
    )
    pacing = {"learner.learning_rate": 3e-4, "task.reward": "progress", "task.reward_scale": 2}
    run = vla.reinforce(
        tmp_path / "sft", task=REACH, out=tmp_path / "rl", steps=10_000, num_envs=32, settings=pacing, **BRIEF
    )
    before, after = (
        vla.evaluate(policy, task=REACH, episodes=200).metrics["success_rate"]
        for policy in (tmp_path / "sft", run.policy)
    )
    print(f"Imitation {before:.1%}, RL {after:.1%}")
    assert after >= before + 0.2


@pytest.mark.parametrize("kind", KINDS)
def test_it_imitates_an_arm_and_goes_on_by_grpo(toys, kind, demos, tmp_path, cli):
    # π0.5's buffer is too small for the caches, so it keeps frames.
    small = ("--learner.batch-size", 2, "--learner.buffer-megabytes", 1 if kind == "pi05" else 100)
    status, _, errors = cli(
        "vla", "sft", demos, "--start", toys[kind], "--out", tmp_path / "sft", "--steps", 20, *small
    )
    assert status == 0, errors
    saved = tmp_path / "sft/lerobot"
    images, *others = observations(2, 6, 28)
    answer = lerobot_answer(saved, {"front": images[:, 0], "wrist": images[:, 1]}, *others)
    policy = vla.load_policy(tmp_path / "sft")
    limits = np.array([joint.range for joint in policy.joints]).T
    np.testing.assert_allclose(policy(images, *others), answer.clip(*limits), atol=1e-5)
    brief = ("--steps", 8, "--num-envs", 8, "--task.episode-seconds", 0.8, "--threads", 1)
    status, _, errors = cli("vla", "rl", saved, "--algo", "grpo", "--out", tmp_path / "rl", *brief)
    assert status == 0, errors
    status, printed, errors = cli(
        "eval", tmp_path / "rl/lerobot", "--episodes", 2, "--exam.splits", "seen", "--json"
    )
    assert (status, json.loads(printed)["episodes"]) == (0, 2), errors


@pytest.mark.parametrize("sampler", ["flow-sde", "flow-noise", "flow-shift"])
def test_grpo_changes_the_expert_in_a_gym_task(toys, sampler, tmp_path):
    # The task's own test is too hard for an untrained policy, so about half are made to pass by their return.
    settings = {"task.options": "sloppiness=0.1", "task.success_return": -3.3, "learner.learning_rate": 1e-3}
    run = vla.reinforce(
        toys["smolvla"],
        task=REACH,
        algo="grpo",
        sampler=sampler,
        out=tmp_path / "rl",
        steps=32,
        settings=settings,
        **BRIEF,
    )
    seen = observations()
    assert np.abs(theirs(run.policy, *seen) - theirs(toys["smolvla"], *seen)).max() > 1e-3


def test_lerobot_reads_the_demonstrations_of_a_gym_task(tmp_path):
    from lerobot.datasets import LeRobotDataset

    folder = vla.record_demonstrations(REACH, tmp_path / "data", episodes=2, image_size=16).folder
    frame = LeRobotDataset("someone/reach", root=folder, video_backend="pyav")[5]
    episode = vla.Dataset(folder, None, image_size=16)[1]
    assert frame["task"] == "go to the goal"
    np.testing.assert_array_equal(frame["action"], episode.actions[1])
    np.testing.assert_array_equal(frame["observation.state"], episode.states[1])
    np.testing.assert_allclose(
        255 * frame["observation.images.top"].permute(1, 2, 0), episode.images["top"][1], atol=4
    )


def test_a_checkpoint_in_degrees_with_wide_cameras_of_other_names_drives_an_arm(backbone, tmp_path, caplog):
    folder = save_policy(
        tmp_path / "a", "smolvla", backbone, ["camera1", "camera2"], (6, 6), (24, 32), spread=20
    )
    with pytest.raises(TwinstepError, match=r"too large for radians.*--model\.units"):
        vla.evaluate(folder, task="so101-lift")
    assert "Assuming --model.cameras front=camera1,wrist=camera2" in caplog.text
    settings = {"model.units": "deg", "model.cameras": "front=camera2,wrist=camera1"}
    policy = vla.load_policy(folder, task="so101-lift", settings=settings)
    units = make_units("deg", {joint.name: joint.range for joint in policy.joints})
    _, angles, *others = observations(2, 6)
    colours = np.random.default_rng(0).integers(0, 256, (3, 2, 1, 1, 3), np.uint8)
    wide = np.tile(colours, (1, 1, 24, 32, 1))
    answer = lerobot_answer(
        folder, {"camera2": wide[:, 0], "camera1": wide[:, 1]}, units.from_radians(angles), *others
    )
    expected = units.to_radians(answer).clip(*np.array([joint.range for joint in policy.joints]).T)
    np.testing.assert_allclose(
        policy(np.tile(colours, (1, 1, 32, 32, 1)), angles, *others), expected, atol=1e-5
    )
    found = vla.evaluate(folder, task="so101-lift", episodes=1, settings=settings | {"exam.splits": "seen"})
    assert found.splits["seen"].episodes == 1


def test_a_run_resumes_and_exports_its_folder(toys, improved, tmp_path):
    vla.resume(copy(improved.folder, tmp_path / "longer"), task=REACH, steps=48, video=False)
    weights = RunFolder(tmp_path / "longer").load_checkpoint()["learner"]
    assert weights["steps"] == 48
    assert not any("vlm" in name for name in weights["policy"])
    vla.export_policy(tmp_path / "longer", tmp_path / "out")
    seen = observations()
    np.testing.assert_allclose(
        theirs(tmp_path / "out", *seen), vla.load_policy(tmp_path / "longer")(*seen), atol=2e-6
    )
    with pytest.raises(TwinstepError, match="already exists"):
        vla.export_policy(tmp_path / "longer", toys["pi0"])


def test_a_run_notices_that_its_source_has_changed_or_gone(improved, toys, tmp_path):
    from safetensors.torch import load_file, save_file

    run = copy(improved.folder, tmp_path / "run")
    edit_json(
        run / "config.json",
        lambda config: config["model"]["settings"].update(encoder=str(tmp_path / "moved")),
    )
    with pytest.raises(TwinstepError, match="is gone"):
        vla.load_policy(run)
    file = copy(toys["smolvla"], tmp_path / "moved") / "model.safetensors"
    save_file({name: value + 0.01 for name, value in load_file(file).items()}, file)
    with pytest.raises(TwinstepError, match="have changed since this run began"):
        vla.load_policy(run)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_that_fail_to_load_are_an_error(toys, kind, tmp_path):
    from safetensors.torch import load_file, save_file

    file = copy(toys[kind], tmp_path / "policy") / "model.safetensors"
    weights = load_file(toys[kind] / file.name)
    name = "model.action_out_proj.bias"
    for damaged, message in (
        ({key: value for key, value in weights.items() if key != name}, "1 weights are missing"),
        (weights | {"model.stranger": torch.ones(1)}, "not the model's"),
        (weights | {name: torch.nan * weights[name]}, "not finite"),
        (weights | {name: torch.ones(3)}, "size mismatch"),
    ):
        save_file(damaged, file)
        with pytest.raises(TwinstepError, match=message):
            vla.load_policy(file.parent)
    for damage in (lambda: file.write_bytes(file.read_bytes()[:5000]), file.unlink):
        damage()
        with pytest.raises(TwinstepError, match="Cannot load"):
            vla.load_policy(file.parent)


def test_what_cannot_be_run_faithfully_is_refused(toys, backbone, tmp_path):
    def refused(file, change, message):
        folder = copy(toys["smolvla"], tmp_path / str(len(list(tmp_path.iterdir()))))
        edit_json(folder / file, change)
        with pytest.raises(TwinstepError, match=message):
            vla.load_policy(folder)

    refused("config.json", lambda x: x.update(type="act"), "of type 'act'")
    refused("config.json", lambda x: x.update(adapt_to_pi_aloha=True), "sets adapt_to_pi_aloha")
    refused("config.json", lambda x: x.update(input_features=[]), "damaged")
    refused("policy_preprocessor.json", lambda x: x["steps"].append({"class": "this.Step"}), "'this.Step'")
    coded = copy(backbone, tmp_path / "coded")
    (coded / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(
        coded / "config.json", lambda x: x.update(model_type="own", auto_map={"AutoConfig": "own.Config"})
    )
    refused("config.json", lambda x: x.update(vlm_model_name=str(coded)), "custom code")
    assert not (tmp_path / "ran").exists()
    base = save_policy(tmp_path / "base", "smolvla", backbone, ["top"], (3, 2), statistics=False)
    for policy, task, message in (
        (base, REACH, "no statistics"),
        (toys["smolvla"], None, "does not say its task"),
        (toys["smolvla"], "so101-lift", "a state of 3 and an action of 2"),
    ):
        with pytest.raises(TwinstepError, match=message):
            vla.evaluate(policy, task=task)


def test_a_hub_name_is_served_to_an_openpi_client(toys, tmp_path):
    """From the hub's cache, since no such checkpoint is small enough to fetch."""
    from websockets.sync.client import connect

    from twinstep_deploy.arm.wire import pack, unpack

    repository = tmp_path / "models--someone--tiny"
    copy(toys["smolvla"], repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "twinstep", "vla", "serve", "someone/tiny", "--port", "0"]
    with subprocess.Popen(command, env=offline, stdout=subprocess.PIPE, text=True) as server:
        try:
            with connect(server.stdout.readline().split()[2].rstrip(".")) as client:
                assert unpack(client.recv())["chunk_length"] == 4
                image = np.ones((48, 64, 3), np.uint8)
                client.send(
                    pack({"observation/image": image, "observation/state": np.zeros(3), "prompt": "go"})
                )
                actions = unpack(client.recv())["actions"]
        finally:
            server.terminate()
    assert actions.shape == (4, 2)
    assert np.isfinite(actions).all()


def test_at_real_size_a_few_updates_run_within_eight_gigabytes(tmp_path):
    """The real backbone, a new expert, and LeRobot's usual 512 pixels, 50 ticks and 10 steps."""
    real = {
        "resize_imgs_with_padding": (512, 512),
        "num_steps": 10,
        "chunk_size": 50,
        "load_vlm_weights": True,
    }
    folder = save_policy(
        tmp_path / "real", "smolvla", BACKBONE, ["front", "wrist"], (6, 6), (512, 512), **real
    )
    command = [
        sys.executable,
        "-m",
        "twinstep",
        "vla",
        "rl",
        folder,
        "--task",
        "so101-lift",
        "--out",
        tmp_path / "rl",
    ]
    command += [
        "--steps",
        "8",
        "--num-envs",
        "2",
        "--learner.horizon",
        "2",
        "--learner.critic-only-iterations",
        "0",
    ]
    process = psutil.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    print(f"Peak {usage.ru_maxrss / 2**20:.2f} GiB, {usage.ru_utime + usage.ru_stime:.0f} s of CPU")
    assert status == 0
    assert usage.ru_maxrss * 1024 < 8e9
    optimiser = RunFolder(tmp_path / "rl").load_checkpoint()["learner"]["optimiser"]
    assert (optimiser["moments"][0]["step"], optimiser["skipped"]) == (4, 0)
    assert optimiser["moments"][0]["exp_avg"].any()
