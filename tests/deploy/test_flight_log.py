import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rig import Rig

from helpers import ROOT
from twinstep_deploy import Mode, TwinstepError, read_log

KILLED = """
import os, signal, sys, time
from rig import Rig
from twinstep_deploy import read_log
rig = Rig()
with rig.runtime(log=sys.argv[1]) as robot:
    robot.run(1)
    while len(read_log(sys.argv[1]).ticks) < 50:  # the writer's thread needs its turn on a busy machine
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    rig, path = Rig(), tmp_path_factory.mktemp("flight") / "log.mcap"
    with rig.runtime(log=path) as robot:
        rig.stand(robot)
        robot.run(1, (0.5, 0, 0))
    return path


def decoded(path):
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        return reader.get_summary(), [
            (channel.topic, x) for _, channel, _, x in reader.iter_decoded_messages()
        ]


def test_the_mcap_projects_own_reader_finds_every_tick_by_joint_name(flight):
    log, (summary, messages) = read_log(flight), decoded(flight)
    ticks = [message for topic, message in messages if topic == "/tick"]
    assert log.complete
    assert summary.statistics.message_count == len(messages)
    assert len(ticks) == len(log.ticks) == pytest.approx((1.1 + 2.1 + 0.5 + 1 + 0.5) * 50, abs=2)
    theirs, ours = ticks[220], log.ticks[220]
    assert (theirs.mode, list(theirs.command), theirs.kp.left_knee_joint) == (
        Mode.RUNNING.value,
        [0.5, 0, 0],
        150,
    )
    for field in ("joint_pos", "joint_vel", "joint_torque", "temperature", "target", "kd", "limited"):
        assert [getattr(getattr(theirs, field), name) for name in log.joints] == ours[field].tolist()
    assert [message.data for topic, message in messages if topic == "/events"] == [x for _, x in log.events]
    assert log.events[-1][1] == "Damping: the program is ending."


def test_a_killed_runtime_leaves_every_tick_and_repair_completes_the_file(tmp_path, cli):
    folders = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    path, environment = tmp_path / "log.mcap", os.environ | {"PYTHONPATH": folders}
    done = subprocess.run([sys.executable, "-c", KILLED, path], env=environment, cwd=ROOT, timeout=300)
    log = read_log(path)
    assert (done.returncode, log.complete) == (-signal.SIGKILL, False)
    assert log.ticks["time"][-1] == pytest.approx(1, abs=0.021)
    assert cli("deploy", "repair", path, "--out", tmp_path / "whole.mcap")[0] == 0
    assert decoded(tmp_path / "whole.mcap")[0].statistics.message_count == len(log.ticks)


@pytest.mark.parametrize("tail", [b"", bytes(5000)])
def test_a_log_cut_anywhere_keeps_its_whole_ticks(flight, tail, tmp_path):
    content, whole = flight.read_bytes(), read_log(flight).ticks
    for end in range(len(content) // 2, len(content) // 2 + 1400, 7):
        (tmp_path / "cut.mcap").write_bytes(content[:end] + tail)
        ticks = read_log(tmp_path / "cut.mcap").ticks
        assert len(ticks) > len(whole) // 3
        assert (ticks[:-1] == whole[: len(ticks) - 1]).all()


def test_other_files_and_newer_logs_are_refused(flight, tmp_path):
    newer = flight.read_bytes().replace(b"format\x01\x00\x00\x001", b"format\x01\x00\x00\x002", 1)
    for content, words in {
        newer: "upgrade twinstep",
        b"text": "not an MCAP",
        newer[:20]: "not a twinstep",
    }.items():
        (tmp_path / "bad.mcap").write_bytes(content)
        with pytest.raises(TwinstepError, match=words):
            read_log(tmp_path / "bad.mcap")


def test_an_earlier_log_is_never_overwritten(flight):
    with pytest.raises(TwinstepError, match="File exists"), Rig().runtime(log=flight):
        pytest.fail("the runtime opened")


def test_a_full_disk_does_not_drop_the_robot(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("twinstep_deploy.log.mcap.Writer.message", full)
    rig = Rig()
    with rig.runtime(log=tmp_path / "log.mcap") as robot:
        rig.stand(robot)
    assert robot.fault is None
    assert "No space left" in caplog.text


def test_plot_draws_the_joints_and_lists_the_events(flight, tmp_path, cli):
    status, output, _ = cli(
        "deploy", "plot", flight, "--out", tmp_path / "p.svg", "--joints", "left_knee_joint"
    )
    assert status == 0
    assert "Running g1-walk." in output
    assert "left_knee_joint, rad" in (tmp_path / "p.svg").read_text()
    assert "Unknown joint" in cli("deploy", "plot", flight, "--joints", "tail")[2]
