"""`twinstep twin fit`."""

import dataclasses
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse


@dataclass(frozen=True)
class Flags:
    """Fit a robot's delay, gains, armature, friction, damping, joint offsets and payload to its logs."""

    logs: Positional[tuple[Path, ...]]
    """Flight logs, LeRobot data sets or CSV files."""
    robot: str
    """A robot's name, or its TOML file."""
    out: Path
    """The twin's folder. It may hold a scene, but no fit yet."""
    units: Literal["rad", "deg", "lerobot"] | None = None
    """Of the angles in data sets and CSV files that do not say."""
    calibration: Path | None = None
    """LeRobot's calibration file, for its units."""
    base: Literal["fixed", "hanging", "walking"] | None = None
    """How the robot was held. By default it is worked out for each log."""
    effort: float = 1.0
    """Scales how many windows of a long log are used, and with that the time."""
    threads: int | None = None
    """All cores by default."""
    sim: Literal["kernel", "cpu"] | None = None
    """What replays the logs. By default the kernel, if it has all that the robot needs."""
    json: bool = False
    """Print the result as JSON."""


def main(arguments: list[str]) -> None:
    flags = parse(Flags, "twin fit", arguments)
    from twinstep_sim2real import fit_robot

    def work() -> dict[str, Any]:
        record = dataclasses.asdict(fit_robot(**{key: x for key, x in vars(flags).items() if key != "json"}))
        return {**record.pop("figures"), **record}

    answer(flags.json, work, lambda result: _describe(result, flags.out))


def _describe(result: dict[str, Any], folder: Path) -> str:
    from twinstep_sim2real.fit.report import MODELS, REPORT_FILE

    lines = [f"Error of the joint angles on {result['held_out']['seconds']:g} s that were held out:"]
    lines += [f"  {label:<26} {result[f'error_{name}']:.4f} rad" for name, label in MODELS.items()]
    for name, unit in (("delay", "s"), ("payload", "kg")):
        low, high = result["intervals"][name]
        lines.append(f"{name.capitalize()}: {result['dynamics'][name]:.3g} {unit} ({low:.3g} to {high:.3g})")
    doubtful = [name for name in result["undetermined"] if name in result["intervals"]]
    if doubtful:
        more = f" and {len(doubtful) - 6} more" * (len(doubtful) > 6)
        lines.append(f"The logs do not determine {', '.join(doubtful[:6])}{more}.")
    if unfitted := len(result["undetermined"]) - len(doubtful):
        lines.append(
            f"{unfitted} parameters stay nominal, since their joints are not logged or never driven."
        )
    if result["error_after"] >= result["error_before"]:
        lines.append("The fit is no better than the nominal model. Check --robot, --units and --base.")
    lines.append(f"Report: {folder / REPORT_FILE}")
    return "\n".join([*lines, f"To train in it: twinstep train TASK --twin {shlex.quote(str(folder))}"])
