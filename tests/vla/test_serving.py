import contextlib
import dataclasses
import signal
import socket
import subprocess
import threading
import time

import msgpack
import numpy as np
import pytest
from arm_helpers import BRIEF, SMALL, recording_with_video
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import twinstep
from helpers import TWINSTEP, needs_shared
from twinstep import TwinstepError, vla
from twinstep.evaluation.conditions import realistic
from twinstep.sim_robot.arm import TICK, SimulatedArm
from twinstep_deploy.arm import player, wire
from twinstep_deploy.arm.images import fit_image
from twinstep_deploy.arm.links import SIM_PORT, SimLink, lerobot_units
from twinstep_deploy.arm.player import Player
from twinstep_deploy.arm.units import make_units

IMAGE = np.zeros((224, 224, 3), np.uint8)
OBSERVATION = {
    "observation/image": IMAGE,
    "observation/wrist_image": IMAGE,
    "observation/state": np.array([0, -0.25, 0.25, 1.4, 0, 0.55]),
    "prompt": "put the red cube in the white tray",
}


@pytest.fixture(scope="module")
def client(shipped):
    with vla.open_policy_server(shipped, port=0, key="secret", max_megabytes=1) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host, port = server.socket.getsockname()
        assert host == "127.0.0.1"

        def open_client(key="secret", **options):
            headers = {"Authorization": f"Api-Key {key}"} if key else {}
            return connect(f"ws://{host}:{port}", additional_headers=headers, proxy=None, **options)

        yield open_client


def ask(client, frame):
    with client() as connection:
        assert wire.unpack(connection.recv(30))["chunk_length"] == 4
        connection.send(frame)
        return connection.recv(30)


def test_the_server_speaks_first_and_answers_with_a_chunk(client):
    reply = msgpack.unpackb(ask(client, wire.pack(OBSERVATION)))
    assert (reply["actions"][b"dtype"], reply["actions"][b"shape"]) == ("<f4", [4, 6])
    assert reply["server_timing"]["infer_ms"] > 0


@pytest.mark.parametrize("options", [{"key": None}, {"key": "secre"}, {"origin": "http://example.org"}])
def test_a_wrong_key_or_a_web_page_is_turned_away(client, options):
    with pytest.raises(InvalidStatus), client(**options):
        pass


def array(**changes):
    entry = {b"__ndarray__": True, b"data": bytes(48), b"dtype": "<f8", b"shape": [6]}
    return entry | {name.encode(): value for name, value in changes.items()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": 3}, "must be text"),
        ({"prompt": "a" * 3000}, "must be text"),
        ({"observation/image": IMAGE[..., 0]}, "must be uint8"),
        ({"observation/state": np.zeros(8)}, "6 joint angles"),
        ({"observation/state": np.full(6, np.nan)}, "6 joint angles"),
        ({"observation/state": np.full(6, 90.0)}, "in radians"),
        ({"observation/state": np.full(6, 6.0)}, "shoulder_pan reads 6.00 rad, beyond its range"),
        ({"observation/state": array(dtype="O")}, "arrays of numbers"),
        ({"observation/state": array(shape=[1 << 40])}, "arrays of numbers"),
    ],
)
def test_a_bad_request_gets_a_short_text(client, changes, message):
    assert message in ask(client, wire.pack(OBSERVATION | changes))


def test_the_server_outlives_rubbish_and_oversized_messages(client):
    assert "msgpack" in ask(client, "text")
    assert "lacks observation/image" in ask(client, wire.pack({}))
    with pytest.raises(ConnectionClosed):
        ask(client, bytes(2 << 20))
    assert isinstance(ask(client, wire.pack(OBSERVATION)), bytes)


@pytest.mark.parametrize("shape", [(168, 224), (125, 224), (224, 168), (224, 224)])
def test_the_policy_sees_the_picture_without_the_bars_of_openpis_client(shipped, shape):
    seen = []

    class Watching(Scripted):
        def __call__(self, images, angles, instructions, noise):
            seen.append(images[0, 0])
            return noise

    picture = np.random.default_rng(0).integers(1, 256, (*shape, 3), np.uint8)
    picture[-9:] *= shape[0] < 224  # a black floor in an unpadded image is no bar
    bars = [((224 - side) // 2, (225 - side) // 2) for side in shape]
    request = OBSERVATION | {"observation/image": np.pad(picture, [*bars, (0, 0)])}
    with vla.open_policy_server(Watching(shipped, None), port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ask(
            lambda: connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}", proxy=None),
            wire.pack(request),
        )
    assert np.array_equal(seen[0], fit_image(picture, 64))


def test_shutting_the_server_down_closes_its_clients(shipped):
    server = vla.open_policy_server(shipped, port=0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}", proxy=None) as connection:
        with server:
            connection.recv(30)
        with pytest.raises(ConnectionClosed, match="going away"):
            connection.recv(30)


@pytest.mark.slow
def test_ctrl_c_closes_the_servers_clients_and_ends_it(shipped):
    command = [TWINSTEP, "vla", "serve", "so101-pick-place", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A background job inherits SIGINT as ignored.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    ) as server:
        try:
            address = server.stdout.readline().split()[2].rstrip(".")
            with connect(address, proxy=None) as connection:
                connection.recv(30)
                server.send_signal(signal.SIGINT)
                with pytest.raises(ConnectionClosed, match="going away"):
                    connection.recv(30)
                assert (server.wait(30), "Traceback" in server.stderr.read()) == (0, False)
        finally:
            server.kill()


def test_lerobots_units_give_the_wrist_a_whole_turn_and_degrees_reach_the_servo_as_they_are(shipped):
    ranges = {joint.name: joint.range for joint in shipped.joints}
    target = np.radians([0, 0, 0, 0, -50, 0])
    assert make_units("lerobot", ranges).from_radians(target)[4] == pytest.approx(-50 / 180 * 100)
    assert lerobot_units(shipped).from_radians(target)[4] == pytest.approx(-50)
    mistaken = Scripted(shipped, None)
    units = make_units("lerobot", ranges)
    pose = tuple(units.to_radians([0, -106, 95, 70, 0, 10]))  # degrees, read as if they were not
    mistaken.chunking = dataclasses.replace(shipped.chunking, units=units, start_pose=pose)
    with pytest.raises(TwinstepError, match="--units deg"):
        lerobot_units(mistaken)


class Scripted:
    """The shipped policy's description, with chunks from a function."""

    def __init__(self, shipped, chunk):
        self.joints, self.chunking, self.chunk = shipped.joints, shipped.chunking, chunk
        self.meta = shipped.meta | {"control_dt": 0.02}

    def __call__(self, images, angles, instructions, noise):
        return self.chunk(angles[:, None].repeat(self.chunking.length, 1))


class Obedient:
    def __init__(self, stuck=False):
        self.now, self.sent, self.stuck = OBSERVATION["observation/state"].astype(np.float32), [], stuck

    def angles(self):
        return self.now

    def observe(self):
        return {"front": IMAGE[:64, :64], "wrist": IMAGE[:64, :64]}, self.now

    def send(self, target):
        self.sent.append(target)
        self.now = self.now if self.stuck else target


def test_targets_keep_within_range_and_speed(shipped):
    link = Obedient()
    Player(Scripted(shipped, lambda targets: targets + 9), link).play("go", 0.3)
    assert np.diff([OBSERVATION["observation/state"], *link.sent], axis=0)[:, :5].max() <= 3 * 0.02 + 1e-5
    assert 1.4 < max(target[3] for target in link.sent) <= shipped.joints[3].range[1] + 1e-6


def test_the_next_chunk_is_inferred_while_one_plays(shipped):
    link, sent_meanwhile = Obedient(), []

    def slow(targets):
        before = len(link.sent)
        time.sleep(0.06)
        sent_meanwhile.append(len(link.sent) - before)
        return targets

    policy = Scripted(shipped, slow)
    policy.chunking = dataclasses.replace(policy.chunking, length=20)
    Player(policy, link).play("go", 1.5)
    assert max(sent_meanwhile) >= 1


@pytest.mark.parametrize(
    ("chunk", "stuck", "message"),
    [
        (lambda targets: targets * np.nan, False, "not a number"),
        (lambda targets: targets - 0.15, True, "blocked"),
        (lambda targets: time.sleep(0.7) or targets, False, "took over"),
    ],
)
def test_a_fault_stops_the_player(shipped, monkeypatch, chunk, stuck, message):
    monkeypatch.setattr(player, "MAX_INFERENCE_SECONDS", 0.5)
    link = Obedient(stuck)
    with pytest.raises(TwinstepError, match=message):
        Player(Scripted(shipped, chunk), link).play("go", 20)
    assert np.isfinite(link.sent).all()


@contextlib.contextmanager
def sim_robot(*flags):
    """Yields the process, its domain and its instruction."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        domain = free.getsockname()[1] - SIM_PORT
    command = [TWINSTEP, "sim-robot", "so101", "--domain", str(domain), "--seconds", "300", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as arm:
        try:
            yield arm, domain, arm.stdout.readline().removeprefix("Instruction: ").strip()
        finally:
            arm.kill()


class Lockstep:
    """The simulated arm as both link and clock, so that the computer's load cannot matter."""

    def __init__(self, seed, task=None):
        self.arm = SimulatedArm(realistic(task or twinstep.load_task("so101-pick-place"), TICK), seed)
        self.now, self.ticks, self.succeeded = 0.0, 0, False

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 1e-9
        while self.ticks * TICK < self.now:
            self.succeeded, self.ticks = self.arm.tick() or self.succeeded, self.ticks + 1

    def angles(self):
        return np.float32(list(self.arm.answer({})["angles"].values()))

    def observe(self):
        return self.arm.answer({"cameras": ["front", "wrist"], "size": 64})["images"], self.angles()

    def picture(self, camera, size):
        return self.arm.answer({"cameras": [camera], "size": size})["images"][camera]

    def send(self, target):
        self.arm.answer({"target": dict(zip(self.arm.env.task.robot.motors, target, strict=True))})


def test_the_player_does_the_job_with_the_shipped_policy(shipped, monkeypatch):
    links = [Lockstep(seed) for seed in range(4)]
    for link in links:
        monkeypatch.setattr(player, "time", link)
        driver = Player(shipped, link)
        driver.approach_start()
        assert driver.play(link.arm.instruction, 6).chunks >= 15
    assert sum(link.succeeded for link in links) >= 3


def test_deploy_moves_the_simulated_arm_and_notices_its_loss(cli, shipped, tmp_path):
    with sim_robot() as (arm, domain, instruction):
        flags = ["--interface", "lo", "--domain", domain, "--instruction", instruction, "--seconds", 1.2]
        assert cli("deploy", "so101-pick-place", *flags, "--log", tmp_path / "log.mcap")[0] == 0
        link = SimLink(shipped, SIM_PORT + domain)
        assert link.picture("front", 224).shape == (224, 224, 3)
        assert np.abs(link.angles() - shipped.chunking.start_pose).max() > 0.1
        arm.kill()
        arm.wait()
    with pytest.raises(TwinstepError, match="stopped answering"), contextlib.closing(link):
        link.angles()


@pytest.mark.slow
@needs_shared
def test_a_real_recording_goes_through_imitation_to_the_simulated_arm(cli, tmp_path):
    options = {"units": "lerobot", "cameras": {"front": "front", "wrist": "top"}, "settings": SMALL} | BRIEF
    run = vla.imitate(recording_with_video(tmp_path / "data"), out=tmp_path / "run", steps=1280, **options)
    policy = vla.load_policy(run.policy)
    assert (policy.chunking.length, policy.chunking.units.name) == (12, "lerobot")
    with sim_robot() as (_, domain, instruction):
        flags = ["--interface", "lo", "--domain", domain, "--instruction", instruction, "--seconds", 0.5]
        assert cli("deploy", run.folder, *flags, "--log", tmp_path / "log.mcap")[0] == 0
        with contextlib.closing(SimLink(policy, SIM_PORT + domain)) as link:
            assert link.angles()[4] == pytest.approx(policy.chunking.start_pose[4], abs=0.5)
    assert policy.chunking.start_pose[4] < -1
