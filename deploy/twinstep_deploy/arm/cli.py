"""`twinstep-deploy arm`, which is also what `twinstep-deploy` does when it is given --instruction."""

import argparse
import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.log import default_log

if TYPE_CHECKING:
    from twinstep_deploy.arm.interpreter import Interpreter
    from twinstep_deploy.arm.links import ArmLink
    from twinstep_deploy.arm.player import Player
    from twinstep_deploy.arm.policy import ChunkPolicy
    from twinstep_deploy.log.arm import ArmRecorder

DECLINED = 1
"""The exit status. An error's is 2."""
_OLD_UNITS = (
    "warning: This policy was trained with --units lerobot, which is -100 to 100. LeRobot has recorded in "
    "degrees since 0.4.4. If yours did, the wrist would turn 1.8 times too far: train again with --units deg."
)


def _read_flags(words: list[str], program: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        program, description="Drive an arm from a vla policy.", allow_abbrev=False
    )
    add = parser.add_argument
    add("policy")
    add("--instruction", required=True, metavar="TEXT")
    add("--interface", required=True, metavar="PORT", help="the arm's serial port; lo for sim-robot")
    add("--domain", type=int, default=0, metavar="N", help="that of sim-robot; default: %(default)s")
    add("--id", default="follower", help="under which LeRobot calibrated the arm; default: %(default)s")
    add("--cameras", nargs="+", default=(), metavar="NAME=DEVICE", help="such as front=/dev/video0 wrist=2")
    add("--camera-size", nargs=2, type=int, default=(640, 480), metavar=("W", "H"), help="as they recorded")
    add("--encoder", metavar="FOLDER", help="a copy of the policy's sentence encoder")
    add("--siglip", metavar="FOLDER", help="a copy of SigLIP, for a policy that grounds its instruction")
    add("--log", type=Path, metavar="FILE.mcap", help="default: flights/DATE-TIME.mcap")
    add("--seconds", type=float, default=10.0, metavar="S", help="then hold still; default: %(default)s")
    add("--yes", action="store_true", help="move a real arm without asking first")
    flags = parser.parse_args(words)
    if not flags.seconds > 0 or not all("=" in pair for pair in flags.cameras):
        raise TwinstepError("--seconds must be above 0, and each camera is given as NAME=DEVICE.")
    flags.cameras = dict(pair.split("=", 1) for pair in flags.cameras)
    return flags


def drive_arm(words: list[str], program: str, find: Callable[[str], Path]) -> int:
    flags = _read_flags(words, program)
    from twinstep_deploy.arm.interpreter import Interpreter
    from twinstep_deploy.arm.links import require_suits_so101
    from twinstep_deploy.arm.player import Player
    from twinstep_deploy.arm.policy import ChunkPolicyFile
    from twinstep_deploy.arm.sentences import check_instruction
    from twinstep_deploy.log.arm import ArmRecorder

    check_instruction(flags.instruction)
    policy = ChunkPolicyFile(find(flags.policy), flags.encoder, flags.siglip)
    if flags.interface != "lo":
        require_suits_so101(policy, flags.cameras, *flags.camera_size)
    interpreter = Interpreter(policy)
    objection = interpreter.objection(flags.instruction)
    if flags.interface != "lo" and not objection:  # before the log begins, so that a refusal leaves none
        if policy.chunking.units.name == "lerobot":
            print(_OLD_UNITS, file=sys.stderr)
        if not flags.yes:
            confirm()
    path = flags.log or default_log()
    joints = [joint.name for joint in policy.joints]
    recorder = ArmRecorder(path, joints, {policy.path.name: policy.meta}, flags.instruction, time.monotonic())
    with ended_as_by_ctrl_c(), recorder, _noting_faults(recorder):
        print(f"Log: {path}", flush=True)
        recorder.note(f"Instruction: {flags.instruction}")
        if objection:
            return _decline(recorder, objection)
        with contextlib.closing(_connect(policy, flags)) as link:
            return _carry_out(Player(policy, link, recorder=recorder), interpreter, recorder, flags)


def _connect(policy: "ChunkPolicy", flags: argparse.Namespace) -> "ArmLink":
    from twinstep_deploy.arm.links import SIM_PORT, SimLink, open_so101

    if flags.interface == "lo":
        return SimLink(policy, SIM_PORT + flags.domain)
    return open_so101(policy, flags.interface, flags.id, flags.cameras, *flags.camera_size)


def _carry_out(
    player: "Player", interpreter: "Interpreter", recorder: "ArmRecorder", flags: argparse.Namespace
) -> int:
    try:
        player.approach_start()
        order, message = interpreter(flags.instruction, player.picture)
        if order is None:
            return _decline(recorder, message)
        if message:
            _say(recorder, message)
            recorder.note(f"Order: {order}")
        played = player.play(order, flags.seconds)
    finally:
        try:
            player.hold()
        except TwinstepError:
            _say(
                recorder, "warning: The arm could not be told to hold. It keeps its last target.", sys.stderr
            )
    _say(recorder, f"Played {played.chunks} chunks, and waited {played.waiting_seconds:.2f} s for late ones.")
    recorder.note(f"Stopped: its {flags.seconds:g} s were over.")
    return 0


def _decline(recorder: "ArmRecorder", reason: str) -> int:
    _say(recorder, reason)
    recorder.note("Stopped: the policy declined.")
    return DECLINED


def _say(recorder: "ArmRecorder", text: str, stream: TextIO | None = None) -> None:
    recorder.note(text)
    print(text, file=stream, flush=True)


@contextlib.contextmanager
def _noting_faults(recorder: "ArmRecorder") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        recorder.note("Stopped: Ctrl-C, or a signal to end.")
        raise
    except Exception as error:
        recorder.note(f"Stopped: {error if isinstance(error, TwinstepError) else repr(error)}")
        raise


@contextlib.contextmanager
def ended_as_by_ctrl_c() -> Iterator[None]:
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def confirm() -> None:
    if not sys.stdin.isatty():
        raise TwinstepError("There is no terminal to ask on before the arm moves. Add --yes.")
    try:
        print("The arm goes limp for a moment as it connects, so rest it or support it.")
        input("It will then move slowly to its start pose, and act. Enter begins, and Ctrl-C stops it. ")
    except EOFError as error:
        raise KeyboardInterrupt from error
