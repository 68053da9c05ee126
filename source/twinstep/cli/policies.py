"""`twinstep eval`, `play` and `export`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse, split_settings
from twinstep.errors import require

_UNITS = {"power": "W", "rms_torque": "N·m", "peak_speed": "rad/s", "least_room": "rad", "clearance": "m"}
_UNITS |= {"speed": "m/s", "landing_speed": "m/s"}


@dataclass(frozen=True)
class PolicyFlags:
    policy: Positional[str]  # A policy file, a run folder, a shipped policy's name, or a LeRobot policy.
    task: str | None = None  # The task, its file or gym:ID. By default the one it was trained on.
    scene: Path | None = None  # For an arm: a folder of `twinstep twin scene`, with its table and objects.
    video: Path | None = None  # Write this MP4 file.
    seed: int = 0


@dataclass(frozen=True)
class EvalFlags(PolicyFlags):
    """Judge a policy on the whole robot at a fine time step, before it goes on hardware.

    The limits and conditions are flags too, such as --exam.push-speed 1.
    """

    sim: str | None = None  # cpu (the default), warp, mjx or isaaclab.
    episodes: int = 64
    instruction: str | None = None  # For an arm: your own wording, with {object} and {goal}.
    twin: Path | None = None  # A folder of `twinstep twin fit`, whose physics to use.
    json: bool = False  # Print one JSON object.
    strict: bool = False  # Exit with status 1 unless the verdict is a pass.


def evaluate(arguments: list[str]) -> int:
    """Judge a policy before it goes on a robot."""
    rest, settings = split_settings(arguments, "exam", "task", "model")
    flags = parse(EvalFlags, "eval", rest)

    def judge() -> dict[str, Any]:
        from twinstep.run.evaluation import evaluate
        from twinstep.sim.backends import default_backend

        options = {name: value for name, value in vars(flags).items() if name not in ("json", "strict")}
        if (instruction := options.pop("instruction")) is not None:
            require(instruction.strip(), "--instruction is empty.")
            settings["exam.instruction"] = instruction
        options["sim"] = flags.sim or default_backend()
        found: dict[str, Any] = dataclasses.asdict(evaluate(**options, settings=settings))
        first_split: dict[str, Any] = next(iter(found["splits"].values()), {})
        metrics = found.pop("figures")
        return {"sim": options["sim"], "seed": flags.seed, **metrics, **first_split, **found}

    passed = answer(flags.json, judge, _describe)["passed"]
    return int(flags.strict and not passed)


def _describe(result: dict[str, Any]) -> str:
    lines = [f"{result['episodes']} episodes on the {result['sim']} simulator"]
    for name, score in result["splits"].items():
        low, high = score["interval"]
        line = "  {0:<22} {successes} of {episodes}  {success_rate:.1%}".format(name, **score)
        line += f"  (95%: {low:.1%} to {high:.1%})"
        line += f"  in {score['duration']:.1f} s" if score["duration"] else ""
        lines.append(line + f"  {score['screened']} more screened out" * bool(score["screened"]))
    scored: dict[str, Any] = next(iter(result["splits"].values()), {})
    bounds = {name: f"  (at least {least:g})" for name, least in result["minima"].items()}
    bounds |= {name: f"  (at most {most:g})" for name, most in result["limits"].items()}
    for name, value in result.items():
        if name not in scored and (name in bounds or isinstance(value, float)):
            shown = "not measured" if value is None else f"{value:.3f}"
            lines.append(f"  {name:<22} {shown}{bounds.get(name, '')}")
    lines += ["What it asks of the hardware"] * bool(result["hardware"])
    for name, value in result["hardware"].items():
        if isinstance(value, float):
            where = result["hardware"].get("worst_joints", {}).get(name, "")
            lines.append(f"  {name:<22} {value:.3f} {_UNITS.get(name, ''):<6}{where}".rstrip())
    return "\n".join([*lines, _verdict(result)])


def _verdict(result: dict[str, Any]) -> str:
    failures = ", ".join(result["failures"])
    if result["untested"]:
        return f"No verdict: {result['untested']}"
    if result["passed"]:
        return "PASS in simulation."
    if "fall_rate" in result["failures"]:
        return f"FAIL on {failures}. Do not put this policy on a robot."
    if "success_rate" in result["failures"]:
        return "FAIL: too few successes."
    return f"FAIL on {failures}, though not on falls. Judge how far it is over the limit before a trial on a gantry."


@dataclass(frozen=True)
class PlayFlags(PolicyFlags):
    """Play a policy in the browser, or film it with --video. A run folder is followed as it trains."""

    port: int = 8080  # The viewer's port on 127.0.0.1; 0 for any.
    skin: Path | None = None  # The maker's URDF or MJCF, or its folder, whose meshes to draw.


def play(arguments: list[str]) -> None:
    """Watch a policy."""
    flags = parse(PlayFlags, "play", arguments)
    require(flags.video or not flags.scene, "The viewer does not show scenes. Add --video FILE.mp4.")
    if flags.video:
        from twinstep.run.evaluation import film

        video = film(
            flags.policy, flags.video, task=flags.task, seed=flags.seed, scene=flags.scene, skin=flags.skin
        )
        print(f"Video: {video}")
        return
    from twinstep.run.interrupts import stop_requests
    from twinstep.run.playing import Player

    player = Player(flags.policy, task=flags.task, port=flags.port, seed=flags.seed, skin=flags.skin)
    port = player.stage.server.get_port()
    with stop_requests() as stop:
        tunnel = f"ssh -L {port}:127.0.0.1:{port} HOST"
        print(f"Open {player.stage.url} (through SSH: {tunnel}). Ctrl-C stops.", flush=True)
        player.run(lambda: stop)


@dataclass(frozen=True)
class ExportFlags:
    """Write the policy of a run's newest checkpoint, or a shipped policy, to a file."""

    source: Positional[str]  # A run folder, or the name of a shipped policy.
    out: Path  # The ONNX file to write, or for a LeRobot run the folder.
    task: str | None = None  # The task's Python file, if the run was trained from one.


def export(arguments: list[str]) -> None:
    """Write a policy file from a run or a shipped policy."""
    flags = parse(ExportFlags, "export", arguments)
    from twinstep.run.policies import export_policy

    print(f"Policy: {export_policy(flags.source, flags.out, task=flags.task)}")
