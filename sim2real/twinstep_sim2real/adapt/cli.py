"""`twinstep twin adapt`."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse, split_settings
from twinstep.errors import require

_FOR_LEGS = ("logs", "minutes", "steps", "sim")


@dataclass(frozen=True)
class Flags:
    """Adapt a policy to the real robot, with the twin's help. For legs give --logs, and for an arm --task.

    Settings are flags too: under --task. and --learner. for legs, and --adapt. and --stand-in. for an arm.
    """

    source: Positional[Path]
    """For legs, a FastSAC run. For an arm, a LeRobotDataset with a few demonstrations."""
    out: Path
    """A new folder. For an arm, the same command carries on in it."""
    twin: Path | None = None
    """A folder of `twinstep twin fit`."""
    logs: tuple[Path, ...] = ()
    """Legs: flight logs of the run's policy."""
    minutes: float | None = None
    """Legs: train in the world model for this long."""
    steps: int | None = None
    """Legs: or for this many transitions."""
    sim: Literal["kernel", "cpu"] | None = None
    """Legs: by default the model is learned on the kernel, and the run keeps its simulator."""
    task: str | None = None
    """Arm: a tabletop task. Legs: the run's Python file, if it has one."""
    scene: Path | None = None
    """Arm: a folder of `twinstep twin scene`."""
    start: Path | None = None
    """Arm: a run whose backbone to keep. By default one is pretrained in the twin."""
    units: str | None = None
    """Arm: of the demonstrations' angles: rad, deg or lerobot."""
    calibration: Path | None = None
    """Arm: LeRobot's calibration file."""
    data_cameras: tuple[str, ...] = ()
    """Arm: pairs such as wrist=handeye: our name, then the data set's."""
    interface: str | None = None
    """Arm: its serial port. Without this or --stand-in, adaptation stops before the robot."""
    id: str = "follower"
    """Arm: under which LeRobot calibrated it."""
    cameras: tuple[str, ...] = ()
    """Arm: pairs such as front=/dev/video0."""
    camera_size: tuple[int, int] = (640, 480)
    stand_in: bool = False
    """Arm: practise on a simulated arm that differs from the twin, with a scripted operator."""
    seed: int = 0
    threads: int | None = None
    json: bool = False
    """Print one JSON object."""


def main(arguments: list[str]) -> None:
    rest, settings = split_settings(arguments, "adapt", "stand-in", "task", "learner")
    flags = parse(Flags, "twin adapt", rest)
    require(flags.logs or flags.task, "Give --logs to adapt a walking run, or --task to adapt an arm.")
    shared = ("source", "out", "twin", "task", "seed", "threads", "json")
    for field in dataclasses.fields(flags):
        suits = field.name in shared or (field.name in _FOR_LEGS) == bool(flags.logs)
        require(
            suits or getattr(flags, field.name) == field.default,
            f"--{field.name.replace('_', '-')} is not for {'legs' if flags.logs else 'an arm'}.",
        )
    answer(flags.json, partial(_legs if flags.logs else _arm, flags, settings), _describe)


def _describe(result: dict[str, Any]) -> str:
    shown = {name.replace("_", " ").capitalize(): x for name, x in result.items() if x and name != "unaided"}
    return "\n".join(
        f"{name}: {x:.3g}" if isinstance(x, float) else f"{name}: {x}" for name, x in shown.items()
    )


def _plain(result: Any) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, Path) else value for name, value in vars(result).items()}


def _pairs(words: tuple[str, ...], flag: str) -> dict[str, str]:
    require(all("=" in word for word in words), f"{flag} takes pairs, such as wrist=NAME.")
    return dict(word.split("=", 1) for word in words)


def _legs(flags: Flags, settings: dict[str, str]) -> dict[str, Any]:
    from twinstep.cli.progress import live_progress
    from twinstep_sim2real import adapt_legs

    passed_on = ("out", "twin", "task", "steps", "minutes", "sim", "seed", "threads")
    options = {name: getattr(flags, name) for name in passed_on}
    with live_progress() as show:
        result = _plain(adapt_legs(flags.source, flags.logs, settings=settings, on_progress=show, **options))
    return _plain(result.pop("run")) | result


def _arm(flags: Flags, settings: dict[str, str]) -> dict[str, Any]:
    require(not (flags.interface and flags.stand_in), "Give --interface or --stand-in, not both.")
    require(flags.interface != "lo", "`sim-robot` cannot lay its table again. Use --stand-in.")
    differences = {name: settings.pop(name) for name in list(settings) if name.startswith("stand-in.")}
    require(flags.stand_in or not differences, "Settings under --stand-in. need --stand-in.")
    from twinstep.cli.progress import live_progress
    from twinstep.env.registry import load_task
    from twinstep.settings import override
    from twinstep.twin.config import TwinConfig
    from twinstep_sim2real import adapt_arm
    from twinstep_sim2real.adapt.arm import standin
    from twinstep_sim2real.adapt.arm.rig import OpenRig

    task = load_task(str(flags.task))
    open_rig: OpenRig | None = None
    if flags.stand_in:
        hidden = override(standin.Differences(), differences, "stand_in.")
        open_rig = partial(
            standin.open_stand_in, TwinConfig().changed(flags.scene).around(task), hidden, flags.seed
        )
    elif flags.interface:
        from twinstep_sim2real.adapt.arm import console

        console.require_terminal()
        wiring = (flags.interface, flags.id, _pairs(flags.cameras, "--cameras"), flags.camera_size)
        open_rig = partial(console.open_real_arm, task.robot, *wiring)
    passed_on = ("start", "scene", "twin", "units", "calibration", "seed", "threads")
    options = {name: getattr(flags, name) for name in passed_on}
    with live_progress() as show:
        # A live bar would write over the operator's instructions.
        options["on_progress"] = None if flags.interface else show
        options.update(settings=settings, cameras=_pairs(flags.data_cameras, "--data-cameras"))
        return _plain(adapt_arm(flags.source, str(flags.task), flags.out, open_rig, **options))
