"""The `twinstep-deploy` command. It imports the runtime only once the flags have been read."""

import argparse
import contextlib
import logging
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from twinstep_deploy.arm.cli import drive_arm
from twinstep_deploy.controls import keyboard
from twinstep_deploy.display import Display
from twinstep_deploy.errors import TwinstepError, missing_extra
from twinstep_deploy.log import default_log

if TYPE_CHECKING:
    from twinstep_deploy.controls.intent import Control
    from twinstep_deploy.runtime import Runtime
    from twinstep_deploy.skills import Excitation

_BUTTONS = (
    "Buttons: START arm, A start, sticks walk, B stop, Y choose, X play, DOWN lie down, UP get up, "
    "SELECT emergency stop"
)
_STATUS_PERIOD = 0.2  # s
_log = logging.getLogger("twinstep_deploy")


def main(
    arguments: list[str] | None = None, program: str = "twinstep-deploy", find: Callable[[str], Path] = Path
) -> int:
    """`find` turns what the user typed into the path of a policy file."""
    words = sys.argv[1:] if arguments is None else arguments
    try:
        if words[:1] == ["plot"]:
            return _plot(words[1:], f"{program} plot")
        if words[:1] == ["repair"]:
            return _repair(words[1:], f"{program} repair")
        if words[:1] == ["excite"]:
            return _excite(words[1:], f"{program} excite", find)
        if words[:1] == ["arm"] or any(word.partition("=")[0] == "--instruction" for word in words):
            return drive_arm(words[words[0] == "arm" :], f"{program} arm", find)
        return _deploy(words, program, find)
    except TwinstepError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: Out of memory. Close other programs, or use a computer with more.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _deploy(words: list[str], program: str, find: Callable[[str], Path]) -> int:
    parser = _robot_parser(program, "Drive a robot from policy files. Nothing is sent until you arm it.")
    parser.epilog = (
        f"{_BUTTONS}. {keyboard.HELP}. Other commands, each with --help: arm, excite, plot, repair."
    )
    parser.add_argument(
        "policy", nargs="+", help="a walking policy, any others to switch to, and one to get up"
    )
    flags = parser.parse_args(words)
    return _drive([find(policy) for policy in flags.policy], flags, None)


def _excite(words: list[str], program: str, find: Callable[[str], Path]) -> int:
    parser = _robot_parser(program, "Sweep the joints of a robot that hangs free, to log its dynamics.")
    parser.add_argument("policy", help="gives the gains, the pose and the limits")
    parser.add_argument("--joints", nargs="+", default=(), metavar="NAME", help="default: all, one at a time")
    parser.add_argument("--amplitude", type=float, default=0.1, metavar="RAD", help="default: %(default)s")
    parser.add_argument(
        "--each", type=float, default=4.0, metavar="SECONDS", help="a joint; default: %(default)s"
    )
    flags = parser.parse_args(words)
    from twinstep_deploy.skills import Excitation

    return _drive([find(flags.policy)], flags, Excitation(flags.amplitude, flags.each, tuple(flags.joints)))


def _robot_parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description, allow_abbrev=False)
    parser.add_argument("--interface", required=True, metavar="NAME", help="to the robot; lo for sim-robot")
    parser.add_argument("--domain", type=int, default=0, metavar="N", help="of DDS; default: %(default)s")
    parser.add_argument("--dry-run", action="store_true", help="run on the live sensors, and move nothing")
    parser.add_argument("--gamepad", metavar="DEVICE", help="such as /dev/input/js0")
    parser.add_argument("--log", type=Path, metavar="FILE.mcap", help="default: flights/DATE-TIME.mcap")
    parser.add_argument("--seconds", type=float, default=math.inf, metavar="S", help="then damp and end")
    parser.add_argument(
        "--release-controller", action="store_true", help="end a Unitree's own controller; a G1 must hang"
    )
    parser.add_argument("--simulator", action="store_true", help="accept unitree_mujoco's states, on lo")
    return parser


def _drive(policies: list[Path], flags: argparse.Namespace, excitation: "Excitation | None") -> int:
    if sys.platform == "win32":
        raise TwinstepError("Driving a legged robot needs Linux. Run this on the robot's own computer.")
    from twinstep_deploy.controls.gamepad import Gamepad
    from twinstep_deploy.runtime import Runtime

    if not flags.seconds > 0:
        raise TwinstepError("--seconds must be above 0.")
    log = flags.log or default_log()
    with contextlib.ExitStack() as stack:
        display = stack.enter_context(Display(sys.stderr))
        controls: list[Control] = [stack.enter_context(keyboard.Keyboard())]
        if flags.gamepad:
            controls.append(stack.enter_context(Gamepad(flags.gamepad)))
        options = {"domain": flags.domain, "dry_run": flags.dry_run, "log": log, "excitation": excitation}
        robot = stack.enter_context(
            Runtime(
                *policies, interface=flags.interface, controls=controls, simulator=flags.simulator, **options
            )
        )
        _log.info("Loaded %s. Log: %s", ", ".join(robot.skills), log)
        if flags.release_controller:
            robot.release_controller()
        if flags.dry_run:
            _log.info("Dry run: no command will be sent. Ctrl-C ends it.")
        else:
            _log.info("%s\n%s\nCtrl-C also drops the robot into damping.", _BUTTONS, keyboard.HELP)
        _attend(robot, display, flags.seconds, flags.dry_run)
        if robot.reading is None:
            where = f"on {flags.interface}, in domain {flags.domain}"
            cause = str(robot.refusal()).removeprefix("no state has come from the robot: ")
            raise TwinstepError(f"No state came from a robot {where}: {cause}.")
    return int(robot.fault is not None)


def _attend(robot: "Runtime", display: Display, seconds: float, dry_run: bool) -> None:
    from twinstep_deploy.machine import Mode

    said = ""
    can_get_up = False
    while seconds > 0:
        for part in range(round(1 / _STATUS_PERIOD)):
            robot.run(min(seconds - part * _STATUS_PERIOD, _STATUS_PERIOD))
            display.show(str(robot.status), lasting=part == 0)
        seconds -= 1.0
        if robot.mode is Mode.PASSIVE:
            refusal = robot.refusal()
            status = f"Not ready: {refusal}." if refusal else "Ready to arm."
            if status[:30] != said[:30]:  # the rest may hold a figure that keeps changing
                _log.info("%s", said := status)
        could_get_up = can_get_up
        can_get_up = robot.get_up_refusal() is None
        if can_get_up and not could_get_up:
            _log.info("Ready to get up: stand clear, and press UP or u.")
        if dry_run and (reading := robot.reading):
            with contextlib.suppress(TwinstepError):  # the refusal has been shown above
                {Mode.PASSIVE: robot.arm, Mode.HOLDING: robot.start}.get(robot.mode, lambda: None)()
            figures = robot.mode.name.lower(), reading.tilt, *robot.velocity
            _log.info("%s: tilt %.2f rad, command %+.2f %+.2f %+.2f", *figures)


def _plot(words: list[str], program: str) -> int:
    parser = argparse.ArgumentParser(program, description="Draw a flight log, list its events and sum it up.")
    parser.add_argument("log", type=Path)
    parser.add_argument("--out", type=Path, help="a PNG, SVG or PDF file; default: a PNG beside the log")
    parser.add_argument(
        "--joints",
        nargs="+",
        default=(),
        metavar="NAME",
        help="or all; default: the busiest, or all of an arm's",
    )
    parser.add_argument(
        "--span", nargs=2, type=float, default=(0, math.inf), metavar=("FROM", "TO"), help="seconds"
    )
    flags = parser.parse_args(words)
    from twinstep_deploy.log.reader import read_log
    from twinstep_deploy.log.summary import summarise, within

    log = read_log(flags.log)
    try:
        from twinstep_deploy.log.plot import plot_log
    except ImportError as error:
        raise missing_extra("plot", error) from error
    out = flags.out or flags.log.with_suffix(".png")
    # An arm that declined, or was never reached, has only its events to tell.
    drawn = len(log.ticks) or not log.of_arm
    if drawn:
        log = within(log, flags.span)
        plot_log(log, out, flags.joints)
    for seconds, text in log.events:
        print(f"{seconds:8.2f} s  {''.join(letter if letter.isprintable() else ' ' for letter in text)}")
    if not drawn:
        print("No target was sent, so there is no plot.")
        return 0
    print(*summarise(log), sep="\n")
    print(f"Plot: {out}{'' if log.complete else ' (the log was cut off)'}")
    return 0


def _repair(words: list[str], program: str) -> int:
    parser = argparse.ArgumentParser(program, description="Finish a flight log that a crash cut off.")
    parser.add_argument("log", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the MCAP file to write")
    flags = parser.parse_args(words)
    from twinstep_deploy.log.reader import repair_log

    repair_log(flags.log, flags.out)
    print(f"Log: {flags.out}")
    return 0
