"""`gym:ID` tasks: the workers, and every stage through them."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import threading
import time
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from arm_helpers import BRIEF, copy, edit_json
from websockets.sync.client import connect

from twinstep import TwinstepError, vla
from twinstep.env.adapters.outside.pool import PYTHON_VARIABLE, TIMEOUT_VARIABLE, Pool
from twinstep.env.adapters.outside.task import GymTask, load_gym_task
from twinstep.env.adapters.outside.worlds import GymWorlds
from twinstep.run.folder import RunFolder
from twinstep_deploy.arm.wire import pack, unpack

REACH = "gym:toy_worlds:toys/Reach-v0"
LEVER = "gym:toy_worlds:PullLever-v0"
SMALL = {"model.image_size": 16, "model.hidden_dims": "64,64", "model.chunk_seconds": 0.2}
FEW = {"learner.horizon": 3, "learner.critic_only_iterations": 0}


@pytest.fixture(scope="module", autouse=True)
def _toys_can_be_imported():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    yield
    assert not [child for child in psutil.Process().children() if "twinstep_worker" in str(child.cmdline())]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return vla.record_demonstrations(
        REACH, tmp_path_factory.mktemp("gym") / "data", episodes=12, image_size=16
    )


@pytest.fixture(scope="module")
def learned(recorded):
    out = recorded.folder.with_name("sft")
    return vla.imitate(
        recorded.folder,
        out=out,
        steps=16_000,
        settings=SMALL | {"learner.learning_rate": 8e-3, "learner.batch_size": 32},
        **BRIEF,
    ).folder


def pool_of(name, count=1, processes=1, **settings):
    return Pool({name: GymTask(**settings)}, {name: count}, 16, processes)


def all_gone(pids):
    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(running, pids))


def test_worlds_in_two_workers_are_the_environment_itself():
    import toy_worlds

    actions = torch.tensor([[[0.5, 7.0], [-0.2, 0.1]]]).expand(3, -1, -1)
    with pool_of(REACH, 3, 2) as pool:
        worlds = GymWorlds(pool, 0, auto_reset=False)
        worlds.begin(torch.tensor([5, 6, 7]))
        rewards = worlds.advance(actions)["reward"]
        images = worlds.views().images
        unseen = GymWorlds(pool, 0, auto_reset=False, unseen=True)
    assert unseen.draw_seeds(50).min() > worlds.draw_seeds(50).max()
    assert (worlds.cameras, worlds.instructions()) == (("top",), ["go to the goal"] * 3)
    for row, seed in enumerate((5, 6, 7)):
        env = toy_worlds.Reach()
        env.reset(seed=seed)
        steps = [env.step(action.clip(-1, 1)) for action in actions[row].numpy()]
        seen = steps[-1][0]
        assert rewards[row] == pytest.approx(sum(step[1] for step in steps))
        np.testing.assert_array_equal(worlds.joint_pos[row], seen["agent_pos"])
        np.testing.assert_array_equal(worlds.observation[row], [*seen["agent_pos"], *seen["goal"], 1])
        np.testing.assert_array_equal(images[row, 0], seen["pixels"]["top"])


def test_discrete_actions_a_renderer_and_a_threshold_on_the_return():
    with pool_of(LEVER, 2, state_size=1) as pool:
        worlds = GymWorlds(pool, 0)
        step = worlds.play(torch.tensor([[[0.0, 0.1, 0.9]], [[0.9, 0.1, 0.0]]]).expand(-1, 5, -1))
        assert worlds.views().images.unique().tolist() == [90]
    assert (step.reward.tolist(), step.terminated.tolist()) == ([3, -3], [True, False])
    assert (step.truncated.tolist(), step.final_observation[:, 0].tolist()) == ([False, True], [1, -1])
    assert (worlds.joint_pos.tolist(), worlds.dt) == ([[1], [1]], 0.05)
    assert worlds.take_statistics()["ended/success"] == 0.5


def test_a_world_that_turns_non_finite_is_counted_and_kept_from_the_learner():
    with pool_of(REACH, options="fault=nan") as pool:
        worlds = GymWorlds(pool, 0)
        step = worlds.play(torch.zeros(1, 1, 2))
    assert (bool(step.valid), bool(step.terminated)) == (False, True)
    assert all(part.isfinite().all() for part in step)
    assert worlds.take_statistics()["non_finite_worlds"] == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exit", "exited with status 3 during `play`.*out of luck"),
        ("raise", "the gear slipped .at toy_worlds.py"),
    ],
)
def test_a_worker_that_fails_says_how(fault, message):
    worlds = GymWorlds(pool_of(REACH, options=f"fault={fault}"), 0)
    with pytest.raises(TwinstepError, match=message):
        worlds.play(torch.zeros(1, 1, 2))


def test_a_worker_that_hangs_is_ended_with_its_children(monkeypatch, tmp_path):
    monkeypatch.setenv("TOY_PIDS", str(tmp_path / "pids"))
    pool = pool_of(REACH, options="fault=hang")
    worlds = GymWorlds(pool, 0)
    pool.timeout = 1.5
    with pytest.raises(TwinstepError, match=f"no answer to `play` in 1.5 s.*{TIMEOUT_VARIABLE}"):
        worlds.play(torch.zeros(1, 1, 2))
    assert all_gone([int(pid) for pid in (tmp_path / "pids").read_text().split()])


@pytest.mark.slow
def test_a_stuck_worker_does_not_outlive_a_killed_trainer(learned, tmp_path):
    pids = tmp_path / "pids"
    command = [
        sys.executable,
        "-m",
        "twinstep",
        "eval",
        learned,
        "--task",
        REACH,
        "--task.options",
        "fault=hang",
    ]
    with subprocess.Popen([*command, "--episodes", "1"], env=os.environ | {"TOY_PIDS": str(pids)}) as trainer:
        while not (pids.exists() and pids.read_text()):
            assert trainer.poll() is None
            time.sleep(0.1)
        trainer.send_signal(signal.SIGKILL)
    assert all_gone([int(pid) for pid in pids.read_text().split()])


def test_another_interpreter_needs_only_gymnasium_and_numpy(monkeypatch, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setenv(PYTHON_VARIABLE, str(tmp_path / "bare/bin/python"))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(__file__).parent}")
    with pytest.raises(TwinstepError, match=r"No module named 'numpy'.*bare/bin/python"):
        pool_of(REACH)
    for name in ("gymnasium", "numpy", "cloudpickle", "typing_extensions", "farama_notifications"):
        origin = Path(importlib.util.find_spec(name).origin)
        origin = origin.parent if origin.stem == "__init__" else origin
        (tmp_path / origin.name).symlink_to(origin)
    with pool_of(REACH) as pool:
        assert pool.description.cameras == ("top",)
    monkeypatch.setenv(PYTHON_VARIABLE, str(tmp_path / "nothing"))
    with pytest.raises(TwinstepError, match=f"Cannot start .*nothing.*{PYTHON_VARIABLE}"):
        pool_of(REACH)


def test_demonstrations_are_a_data_set_of_the_environments_own_numbers(recorded):
    dataset = vla.Dataset(recorded.folder, None, image_size=16)
    episode = dataset[0]
    assert (len(dataset), dataset.task, episode.images["top"].shape) == (12, REACH, (4, 16, 16, 3))
    np.testing.assert_allclose(np.diff(episode.states[:, :2], axis=0), 0.25 * episode.actions[:-1], atol=1e-6)


def test_imitation_learns_from_the_picture_and_eval_says_so(learned, cli, tmp_path):
    status, printed, _ = cli(
        "eval", learned, "--task", REACH, "--episodes", 20, "--json", "--video", tmp_path / "a.mp4"
    )
    result = json.loads(printed)
    assert (status, result["episodes"], result["passed"]) == (0, 20, True)
    assert (tmp_path / "a.mp4").stat().st_size
    blind = vla.evaluate(learned, task=REACH, episodes=20, settings={"exam.blank": True})
    assert blind.metrics["success_rate"] < 0.75
    unjudged = vla.evaluate(learned, task=REACH, episodes=2, settings={"task.options": "sloppiness=0.1"})
    assert unjudged.passed is None
    assert -4 < unjudged.metrics["mean_return"] < 0


def test_ppo_resumes_bit_for_bit_in_the_middle_of_episodes(learned, tmp_path):
    common = {"task": REACH, "steps": 36, "num_envs": 4, "settings": FEW, **BRIEF}
    vla.reinforce(learned, out=tmp_path / "whole", checkpoint_seconds=0, **common)
    parted = copy(tmp_path / "whole", tmp_path / "parted")
    for newest in RunFolder(parted).checkpoint_files()[:2]:
        newest.unlink()
    assert RunFolder(parted).load_checkpoint()["env"]["played"][0] is not None
    vla.resume(parted, task=REACH, video=False)
    whole, resumed, first = (
        RunFolder(run).load_checkpoint()["learner"]["policy"] for run in (tmp_path / "whole", parted, learned)
    )
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not torch.equal(whole["expert.1.weight"], first["expert.1.weight"])


def test_grpo_plays_groups_and_needs_a_test_of_success(learned, tmp_path):
    common = {"task": REACH, "algo": "grpo", "steps": 48, "num_envs": 16, **BRIEF}
    seen = []
    settings = {"learner.noise_level": 3, "learner.by_difficulty": True, "learner.graded": True}
    vla.reinforce(learned, out=tmp_path / "a", settings=settings, on_progress=seen.append, **common)
    assert 0 < seen[-1].metrics["success"] < 1
    assert seen[-1].metrics["grader_failures"] == 0
    with pytest.raises(TwinstepError, match=r"--task\.success-return"):
        vla.reinforce(learned, out=tmp_path / "b", settings={"task.options": "sloppiness=0.1"}, **common)


def test_it_is_served_with_its_own_sizes(learned):
    with vla.open_policy_server(vla.load_policy(learned), port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}") as client:
            assert unpack(client.recv())["task"] == REACH
            picture = np.zeros((16, 16, 3), np.uint8) + 1
            picture[:, :8, 1] = 255
            request = {
                "observation/image": picture,
                "observation/state": np.zeros(3),
                "prompt": "go to the goal",
            }
            client.send(pack(request))
            np.testing.assert_allclose(unpack(client.recv())["actions"], [[-0.7, 0.4]] * 2, atol=0.3)


def test_a_stored_run_imports_and_runs_nothing_that_its_files_name(learned, tmp_path, monkeypatch, cli):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    monkeypatch.chdir(tmp_path)
    run = copy(learned, tmp_path / "run")
    edit_json(run / "config.json", lambda config: config.update(task="gym:trap:Trap-v0", algo="vla-ppo"))
    edit_json(run / "config.json", lambda config: config.update(task_files={"gym:trap:Trap-v0": {}}))
    for command in (("eval", run), ("vla", "rl", run), ("vla", "rl", "--resume", run)):
        status, _, errors = cli(*command)
        assert status
        assert "again with --task" in errors
    assert not (tmp_path / "sprung").exists()
    assert "gym:MODULE:ID" in cli("eval", run, "--task", "gym:trap:Trap-v0")[2]
    assert (tmp_path / "sprung").exists()
    stored = {"task.options": "xml_file=/some/where.xml"}
    edit_json(run / "config.json", lambda config: config.update(task="gym:Ant-v5", settings=stored))
    assert "Cannot use the option" in cli("eval", run)[2]


@pytest.mark.slow
def test_mistakes_get_one_message_each(learned, recorded, cli, tmp_path):
    out = ("--out", tmp_path / "out")
    for command, message in (
        (("vla", "demos", "gym:", *out), "Write gym:ID"),
        (("vla", "demos", f"{REACH},so101-lift", *out), "cannot be mixed"),
        (("vla", "demos", LEVER, *out), "no method `expert_action`"),
        (("vla", "pretrain", REACH, *out), "Pretraining needs the methods"),
        (("vla", "rl", learned, "--task", "so101-lift", *out), "is for gym: tasks"),
        (("vla", "rl", learned, "--task", REACH, "--sim", "warp", *out), "its own simulator"),
        (("vla", "rl", learned, "--task", LEVER, *out), "a state of 2 and an action of 3"),
        (("vla", "sft", recorded.folder, "--units", "deg", *out), "numbers as they are"),
        (("eval", learned, "--task", REACH, "--task.options", "seen=side"), "cameras are top"),
        (("eval", learned, "--task", "so101-lift"), "cannot act in so101-lift"),
        (("eval", learned, "--model.units", "deg"), "Only a LeRobot policy"),
        (("play", learned, "--video", tmp_path / "a.mp4"), "twinstep eval --video"),
        (("export", learned, "--out", tmp_path / "a.onnx"), "twinstep vla serve"),
        (("train", "gym:CartPole-v1"), "twinstep vla"),
    ):
        status, _, errors = cli(*command)
        assert status, command
        assert message in errors, command
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(bool(importlib.util.find_spec("lerobot")), reason="LeRobot is installed")
def test_without_lerobot_its_policies_get_one_message(cli, tmp_path):
    (tmp_path / "model.safetensors").touch()
    for source in (tmp_path, "someone/smolvla"):
        for command in (("eval", source), ("vla", "rl", source), ("vla", "serve", source)):
            status, _, errors = cli(*command)
            assert (bool(status), errors.count("\n")) == (True, 1)
            assert "make lerobot" in errors


@pytest.mark.slow
def test_meta_world_is_played_as_its_own_environment_plays():
    metaworld = pytest.importorskip("metaworld", reason="run `make metaworld`")
    name = "gym:metaworld/drawer-open-v3"
    with Pool({name: load_gym_task(name)}, {name: 1}, 64, 1) as pool:
        worlds = GymWorlds(pool, 0, auto_reset=False)
        worlds.begin(torch.tensor([3]))
        worlds.advance(worlds.expert()[:, None].expand(-1, 9, -1))
        worlds.begin(torch.tensor([4]))
        own = metaworld.ALL_V3_ENVIRONMENTS["drawer-open-v3"]()
        own.seed(4)
        place = own.np_random.uniform(own._random_reset_space.low, own._random_reset_space.high)
        own.set_task(
            metaworld._encode_task(
                "", {"env_cls": type(own), "rand_vec": place, "partially_observable": False}
            )
        )
        seen = own.reset()[0]
        outcome = {"terminated": False}
        while not outcome["terminated"]:
            np.testing.assert_allclose(worlds.observation[0, :39], seen, atol=1e-6)
            action = worlds.expert()
            outcome = worlds.advance(action[:, None])
            seen, _, _, _, info = own.step(action[0].numpy())
            assert bool(outcome["success"]) == bool(info["success"])


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "size"), [("plain", 64), ("stock", 224)])
def test_meta_worlds_goal_shows_where_its_landmark_says(scene, size):
    pytest.importorskip("metaworld", reason="run `make metaworld`")
    name = "gym:metaworld/pick-place-v3"
    with Pool({name: GymTask(options=f"scene={scene}")}, {name: 6}, size, 1) as pool:
        worlds = GymWorlds(pool, 0)
        images = worlds.views().images.flatten(0, 1).int()
        goals = ((worlds.labels()[1][:, :, 2].flatten(0, 1) + 1) * size / 2).long()
    colours = images[torch.arange(len(images)), goals[:, 1], goals[:, 0]]
    assert (colours[:, 2] > colours[:, :2].sum(1) + 40).float().mean() > 0.8  # blue, unless the hand hides it


@pytest.mark.slow
def test_every_stage_takes_a_mixture_of_meta_worlds_tasks(tmp_path):
    pytest.importorskip("metaworld", reason="run `make metaworld`")
    tasks = "gym:metaworld/reach-v3,gym:metaworld/window-open-v3=2"
    common = {"num_envs": 3, "video": False, "threads": 2}
    vla.record_demonstrations(tasks, tmp_path / "data", episodes=3)
    vla.pretrain(tasks, out=tmp_path / "eyes", steps=12, **common)
    vla.imitate(tmp_path / "data", start=tmp_path / "eyes", out=tmp_path / "sft", steps=2560, **common)
    vla.reinforce(tmp_path / "sft", out=tmp_path / "rl", steps=18, settings=FEW, **common)
    found = vla.evaluate(tmp_path / "rl", episodes=2, settings={"task.max_steps": 10})
    assert list(found.splits) == ["gym:metaworld/reach-v3", "gym:metaworld/window-open-v3"]
    assert found.passed is False
