"""A policy that grounds its instruction: on the runtime with its flight log, in the server and in the viewer."""

import contextlib
import dataclasses
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from test_serving import IMAGE, OBSERVATION, Lockstep, Obedient, sim_robot
from websockets.sync.client import connect

import twinstep
from browsing import eventually, open_browser
from twinstep import vla
from twinstep.env.terms.arrangement import look
from twinstep.run import playing
from twinstep_deploy import read_log
from twinstep_deploy.arm import grounding, links, player, wire
from twinstep_deploy.arm import policy as policy_files
from twinstep_deploy.arm.interpreter import Interpreter
from twinstep_deploy.arm.orders import EXAMPLE, ORDERS
from twinstep_deploy.contract import Joint
from twinstep_deploy.log import mcap

TIDY = os.environ.get("TWINSTEP_TIDY_POLICY", "so101-tidy")
ABSENT = "put the red banana in the tray"


class Grounder:
    """It knows every word but "sing", and sees everything but a banana."""

    camera = "front"
    size = 224

    def __init__(self):
        self.loaded = False
        self.frames = []

    def load(self):
        self.loaded = True

    def parse(self, sentence):
        if "sing" in sentence:
            raise grounding.DeclinedError("It does not understand.")

    def __call__(self, frame, sentence):
        self.frames.append(frame)
        if "banana" in sentence:
            return grounding.Grounding(None, "It sees no <b>banana</b>.")
        return grounding.Grounding(EXAMPLE, f"It will {sentence}.")


class Grounded:
    """The shipped policy's description. It takes orders, and turns the first joint."""

    path = Path("grounded.onnx")

    def __init__(self, shipped):
        self.joints = shipped.joints
        self.meta = shipped.meta
        self.attachments = shipped.attachments
        self.chunking = dataclasses.replace(shipped.chunking, encoder=ORDERS)
        self.grounder = Grounder()
        self.orders = []
        self.step = 0.05

    def __call__(self, images, angles, instructions, noise):
        self.orders += instructions
        return (angles + self.step * np.eye(len(self.joints), dtype=np.float32)[0])[:, None].repeat(4, 1)


class Arm(Obedient):
    """Also the clock. It starts away from the start pose."""

    def __init__(self):
        super().__init__()
        self.now = self.now + np.float32(0.2)
        self.seconds = time.monotonic()
        self.pictured_at = None
        self.on_send = lambda: None

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds + 1e-9

    def send(self, target):
        super().send(target)
        self.on_send()

    def picture(self, camera, size):
        self.pictured_at = self.now
        return np.zeros((size, size, 3), np.uint8)

    def close(self):
        pass


@pytest.fixture
def policy(shipped):
    return Grounded(shipped)


@pytest.fixture
def arm():
    return Arm()


@pytest.fixture
def deploy(cli, policy, arm, monkeypatch, tmp_path):
    """Returns the status, all that was printed, and the path of the log."""

    def connect_arm(*_):
        assert not policy.grounder or policy.grounder.loaded
        return arm

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(policy_files, "ChunkPolicyFile", lambda *_: policy)
    monkeypatch.setattr(links, "SimLink", connect_arm)
    monkeypatch.setattr(player, "time", arm)

    def run(instruction, *flags):
        words = ["--interface", "lo", "--instruction", instruction, "--seconds", 2, *flags]
        status, output, errors = cli("deploy", "so101-pick-place", *words)
        return status, output + errors, next(tmp_path.glob("flights/*.mcap"), None)

    return run


def events(log):
    return [text for _, text in log.events]


def test_the_runtime_looks_once_from_its_start_pose_and_plays_the_order(deploy, policy, arm):
    status, printed, _ = deploy("tidy up")
    assert status == 0
    assert "It will tidy up." in printed
    assert [frame.shape for frame in policy.grounder.frames] == [(224, 224, 3)]
    assert arm.pictured_at == pytest.approx(policy.chunking.start_pose, abs=1e-6)
    assert set(policy.orders) == {EXAMPLE}


def test_the_log_has_every_target_and_opens_in_the_mcap_projects_reader(deploy, policy, arm, cli):
    policy.step = 0.35  # beyond the speed limit
    path = deploy("tidy up")[2]
    log = read_log(path)
    modes = np.array(log.meta["modes"])[log.ticks["mode"]]
    played = log.ticks[modes == "playing"]
    assert np.array_equal(np.delete(log.ticks["target"], (modes == "holding").argmax(), 0), arm.sent)
    assert played["wanted"][0, 0] - played["joint_pos"][0, 0] == pytest.approx(0.35)
    assert played["target"][0, 0] - played["joint_pos"][0, 0] == pytest.approx(0.3)
    assert np.unique(played["chunk"]).tolist() == list(range(1, played["chunk"][-1] + 1))
    assert events(log)[:3] == ["Instruction: tidy up", "It will tidy up.", f"Order: {EXAMPLE}"]
    assert events(log)[-1] == "Stopped: its 2 s were over."
    with path.open("rb") as file:
        messages = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages(["/tick"])
        assert [each[3].target.elbow_flex for each in messages] == log.ticks["target"][:, 2].tolist()
    status, output, _ = cli("deploy", "plot", path)
    assert status == 0
    assert f"Chunks: {played['chunk'][-1]}," in output
    assert "speed limit: shoulder_pan" in output
    assert path.with_suffix(".png").stat().st_size > 10_000


def test_without_the_object_nothing_is_played(deploy, policy, arm):
    status, printed, path = deploy(ABSENT)
    assert (status, policy.orders) == (1, [])
    assert "It sees no" in printed
    assert arm.now == pytest.approx(policy.chunking.start_pose, abs=1e-6)
    assert events(read_log(path))[1:] == ["It sees no <b>banana</b>.", "Stopped: the policy declined."]


def test_a_sentence_that_is_not_understood_moves_nothing_at_all(deploy, arm, cli):
    status, printed, path = deploy("sing")
    assert (status, arm.sent) == (1, [])
    assert "It does not understand." in printed
    status, output, _ = cli("deploy", "plot", path)
    assert (status, "It does not understand." in output) == (0, True)


def test_a_policy_that_cannot_read_takes_only_orders(deploy, policy, arm):
    policy.grounder = None
    status, printed, _ = deploy("tidy up")
    assert (status, arm.sent) == (2, [])
    assert "twinstep vla ground" in printed
    assert deploy(EXAMPLE)[0] == 0


@pytest.mark.parametrize(("cause", "status"), [("blocked", 2), ("Ctrl-C", 130)])
def test_the_log_is_whole_and_says_why_it_stopped(deploy, policy, arm, cause, status):
    def disturb():
        if policy.orders and not arm.stuck:
            arm.stuck = True
            if cause == "Ctrl-C":
                signal.raise_signal(signal.SIGTERM)

    policy.step = 0.15
    arm.on_send = disturb
    found, _, path = deploy("tidy up", "--seconds", 20)
    log = read_log(path)
    assert (found, log.complete) == (status, True)
    assert cause in events(log)[-1]
    assert log.meta["modes"][log.ticks["mode"][-1]] == "holding"


def test_a_stalled_disk_holds_up_no_target(deploy, policy, arm, monkeypatch):
    freed = threading.Event()
    in_time = []
    write = mcap.Writer.message
    monkeypatch.setattr(mcap.Writer, "message", lambda *parts: (in_time.append(freed.wait(5)), write(*parts)))
    arm.on_send = lambda: len(policy.orders) > 2 and freed.set()
    assert read_log(deploy("tidy up")[2]).complete
    assert all(in_time)


def test_a_real_camera_must_be_sharp_enough_and_a_real_arm_an_so101(deploy, policy):
    flags = ["--interface", "absent-port", "--cameras", "front=absent", "wrist=absent"]
    assert "only 160 × 120" in deploy("tidy up", *flags, "--camera-size", 160, 120)[1]
    policy.joints = panda_joints()
    status, printed, path = deploy("tidy up", *flags)
    assert (status, path) == (2, None)
    assert "the only real arm" in printed


def panda_joints():
    robot = twinstep.load_robot("panda")
    return tuple(Joint(name, 1, 1, x.default, robot.joint_range(name), 1) for name, x in robot.motors.items())


@pytest.mark.slow
def test_the_guards_let_a_pandas_finger_open_and_keep_its_grip(policy):
    link = Lockstep(0, twinstep.load_task("so101-tidy", twinstep.load_robot("panda")))
    policy.joints = panda_joints()
    policy.step = np.float32(0)
    pose = tuple(joint.default for joint in policy.joints)
    policy.chunking = dataclasses.replace(policy.chunking, start_pose=(*pose[:-1], 0.04))
    driver = player.Player(policy, link, clock=link)
    driver.approach_start()
    assert driver.picture("front", 64).shape == (64, 64, 3)
    driver.play(EXAMPLE, 1.5)
    driver.hold()
    assert link.angles()[:-1] == pytest.approx(pose[:-1], abs=0.05)
    assert link.angles()[-1] == pytest.approx(0.04, abs=0.003)


def test_the_server_grounds_each_connections_prompt_once(policy):
    def ask(connection, prompt, image=IMAGE):
        connection.send(wire.pack(OBSERVATION | {"prompt": prompt, "observation/image": image}))
        reply = connection.recv(30)
        return reply if isinstance(reply, str) else wire.unpack(reply)

    frames = policy.grounder.frames
    with vla.open_policy_server(policy, port=0) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        first, second = (stack.enter_context(connect(address, proxy=None)) for _ in range(2))
        first.recv(30)
        second.recv(30)
        assert ask(first, "tidy up", np.ones((240, 320, 3), np.uint8))["message"] == "It will tidy up."
        declined = ask(second, ABSENT)
        assert (declined["order"], declined["message"]) == (None, "It sees no <b>banana</b>.")
        assert np.allclose(declined["actions"], [OBSERVATION["observation/state"]] * 4)
        assert ask(first, "tidy up")["actions"][0, 0] == pytest.approx(0.05)
        assert ([frame.shape[0] for frame in frames], policy.orders) == ([240, 224], [EXAMPLE] * 2)
        assert ask(second, "tidy up")["order"] == EXAMPLE
        assert len(frames) == 3
        assert "only 64 × 64" in ask(first, "tidy more", IMAGE[:64, :64])


@contextlib.contextmanager
def viewing(*source, **options):
    viewer = playing.Player(*source, port=0, **options)
    try:
        yield viewer
    finally:
        viewer.stage.close()


def run_until(viewer, instruction, *outcomes):
    panel = viewer.session.panel
    panel.instruction.value = instruction or panel.instruction.value
    panel.run_asked.set()
    for _ in range(400):
        viewer.tick()
        if panel.outcome.startswith(outcomes):
            return panel.message
    raise AssertionError(panel.outcome)


def test_the_viewer_returns_to_the_start_for_each_instruction_and_leaves_the_table(policy, monkeypatch):
    monkeypatch.setattr(playing, "open_policy", lambda *_: policy)
    with viewing("grounded", task="so101-tidy") as viewer:
        env = viewer.env
        panel = viewer.session.panel
        sentence = panel.instruction.value
        table = env.sim.qpos[0, 6:].clone()
        assert run_until(viewer, None, "Running") == f"It will {sentence}."
        for _ in range(16):
            viewer.tick()
        assert env.sim.qpos[0, 0] > policy.chunking.start_pose[0] + 0.05
        assert "banana" in run_until(viewer, ABSENT, "Declined")
        assert env.sim.qpos[0, :6].tolist() == pytest.approx(policy.chunking.start_pose, abs=0.03)
        assert (env.sim.qpos[0, 6:] - table).abs().max() < 0.002
        assert [frame.shape for frame in policy.grounder.frames] == [(224, 224, 3)] * 2
        assert "must be text" in run_until(viewer, " ", "Stopped")
        panel.table_asked.set()
        viewer.tick()
        assert panel.instruction.value not in (" ", sentence)
        cube = env.scene.spec().compile().body(env.task.physics.props[0].name).geomadr[0]
        assert viewer.stage.figure.geoms[cube].color == pytest.approx(
            255 * look(env).colours[0, 1].numpy(), abs=1
        )


@pytest.mark.slow
def test_the_viewer_reports_the_success_of_a_policy_that_reads_sentences():
    with viewing("so101-pick-place") as viewer:
        run_until(viewer, None, "Success")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium and its driver are not installed")
def test_in_a_browser_the_typed_instruction_is_run_and_stays_text(policy, monkeypatch, tmp_path):
    def use(url, sentence):
        with open_browser(f"{url}/?fixedDpr=0.3") as browser:  # without a GPU, a frame can take seconds
            box = eventually(lambda: browser.find_elements(By.TAG_NAME, "textarea"))[0]
            assert box.get_attribute("value") == sentence
            box.send_keys(Keys.CONTROL, "a")
            box.send_keys("<i>a</i> *b*")
            eventually(lambda: viewer.session.panel.instruction.value == "<i>a</i> *b*")
            browser.find_element(By.XPATH, "//button[.//*[text()='Run']]").click()
            eventually(lambda: browser.find_elements(By.XPATH, "//p[text()='It will <i>a</i> *b*.']"))
            browser.find_element(By.XPATH, "//button[.//*[text()='New table']]").click()
            eventually(lambda: " the " in box.get_attribute("value"))
            browser.save_screenshot(tmp_path / "viewer.png")

    monkeypatch.setattr(playing, "open_policy", lambda *_: policy)
    viewer = playing.Player("grounded", task="so101-tidy", port=0)
    with ThreadPoolExecutor(1) as pool:  # OpenGL stays with this thread
        user = pool.submit(use, viewer.stage.url, viewer.session.panel.instruction.value)
        viewer.run(user.done)
        user.result()


@pytest.mark.slow
def test_tidy_declines_and_then_acts_on_the_simulated_arm(cli, tmp_path):
    with sim_robot("--task", "so101-tidy") as (_, domain, instruction):
        flags = ["deploy", TIDY, "--interface", "lo", "--domain", domain, "--seconds", 1, "--instruction"]
        for name, sentence, status, message in (
            ("sandwich", "make me a sandwich", 1, "does not understand"),
            ("absent", ABSENT, 1, "It sees no red banana"),
            ("own", instruction, 0, "It will"),
        ):
            found, output, errors = cli(*flags, sentence, "--log", tmp_path / name)
            assert (found, message in output) == (status, True), output + errors
            assert read_log(tmp_path / name).ticks["chunk"].any() == (status == 0)


@pytest.mark.slow
def test_tidy_declines_and_then_acts_in_the_viewer():
    with viewing(TIDY) as viewer:
        sentence = viewer.session.panel.instruction.value
        assert "It sees no red banana" in run_until(viewer, ABSENT, "Declined")
        assert "It will" in run_until(viewer, sentence, "Running")


@pytest.mark.slow
def test_tidy_does_its_jobs_on_the_runtime():
    policy = vla.load_policy(TIDY)
    arms = [Lockstep(seed, twinstep.load_task("so101-tidy")) for seed in range(5)]
    for link in arms:
        driver = player.Player(policy, link, clock=link)
        driver.approach_start()
        if order := Interpreter(policy)(link.arm.instruction, driver.picture).order:
            driver.play(order, 10)
    assert sum(link.succeeded for link in arms) >= 3
