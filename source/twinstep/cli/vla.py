"""`twinstep vla`."""

import contextlib
import dataclasses
import ipaddress
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse, pick_action, split_settings
from twinstep.cli.train import RunFlags, given_flags, run_and_report
from twinstep.errors import require

KEY_VARIABLE = "TWINSTEP_API_KEY"


@dataclass(frozen=True)
class DemosFlags:
    """Record a task's planner as a LeRobotDataset. Settings of the task are flags too."""

    task: Positional[str]  # A name, a file or gym:ID. Or several, with commas between.
    out: Path  # A new folder.
    robot: str | None = None  # An arm's name, TOML file or MJCF model, in place of the task's own.
    episodes: int = 50
    image_size: int = 64
    scene: Path | None = None  # A folder of `twinstep twin scene`, whose table and objects to use.
    twin: Path | None = None  # A folder of `twinstep twin fit`, whose physics to use.
    seed: int = 0
    json: bool = False  # Print one JSON object.


@dataclass(frozen=True, kw_only=True)
class StageFlags(RunFlags):
    scene: Path | None = None  # A folder of `twinstep twin scene`. Later stages keep it, as they do --twin.


@dataclass(frozen=True)
class PretrainFlags(StageFlags):
    """Teach the small backbone to find what an instruction names, from simulated labels.

    Settings under --task., --model. and --learner. are flags too.
    """

    task: Positional[str | None] = None  # A name, a file or gym:ID. Or several, with commas between.
    robot: str | None = None  # An arm's name, TOML file or MJCF model, in place of the task's own.


@dataclass(frozen=True)
class SftFlags(StageFlags):
    """Imitate demonstrations. Settings under --model. and --learner. are flags too."""

    data: Positional[Path | None] = None  # A LeRobotDataset folder.
    start: Path | None = None  # A run or policy whose backbone to keep, or a LeRobot policy to fine-tune.
    backbone: str | None = None  # small (the default) or smolvlm.
    units: str | None = None  # Of a recording's angles: rad, deg or lerobot.
    calibration: Path | None = None  # LeRobot's calibration file for the arm that was recorded.
    cameras: tuple[str, ...] = ()  # Pairs such as wrist=handeye: our name, then the data set's.
    task: str | None = None  # The task to judge it in. By default the one that was demonstrated.
    robot: str | None = None  # By default the one that was demonstrated, or else so101.


@dataclass(frozen=True)
class RlFlags(StageFlags):
    """Improve a policy by RL in simulation. Settings under --task. and --learner. are flags too."""

    start: Positional[Path | None] = None  # A run, a policy file, a shipped policy, or a LeRobot policy.
    algo: str | None = None  # ppo (the default) or grpo.
    graded: bool = False  # For grpo: prefer the quicker, smoother and gentler of a group's successes.
    by_difficulty: bool = False  # For grpo: size each group by how hard its start is, and skip the trivial.
    sampler: str | None = None  # flow-sde (ppo's default), flow-noise or flow-shift (grpo's default).
    task: str | None = None  # The policy's own by default. grpo takes several: so101-lift,so101-push=2.


@dataclass(frozen=True)
class DistillFlags(StageFlags):
    """Teach one student what several teachers can do. Settings under --task. and --learner. are flags too."""

    start: Positional[Path | None] = None  # The student, whose backbone must know all the tasks.
    teachers: tuple[str, ...] = ()  # Runs or policies, or TASK=POLICY. TASK=planner is the scripted expert.
    task: str | None = None  # The teachers' tasks with quotas, as in so101-lift,so101-push=2.


@dataclass(frozen=True)
class GroundFlags(StageFlags):
    """Teach a policy that acts on orders to read sentences. Settings under --task. and --learner. are flags too."""

    start: Positional[Path | None] = None  # A run or a policy of so101-tidy.
    task: str | None = None  # The policy's own by default.


@dataclass(frozen=True)
class ServeFlags:
    """Answer openpi's websocket clients. If TWINSTEP_API_KEY is set, they must give that key."""

    policy: Positional[str]
    """A policy file, a run folder, the name of a shipped policy, or a LeRobot folder or hub name."""
    task: str | None = None
    """For a LeRobot policy: the task whose cameras and units to answer in. Without one it uses its own."""
    host: str = "127.0.0.1"
    port: int = 8000
    """0 for any."""
    max_megabytes: float = 32
    """The size of the largest message."""


_STAGES: dict[str, tuple[type[RunFlags], str, str]] = {
    "pretrain": (PretrainFlags, "pretrain", "task"),
    "sft": (SftFlags, "imitate", "data"),
    "rl": (RlFlags, "reinforce", "start"),
    "distill": (DistillFlags, "distill", "start"),
    "ground": (GroundFlags, "ground", "start"),
}


def vla(arguments: list[str]) -> None:
    """Train and serve policies that see and read."""
    action = pick_action("vla", arguments, "demos", *_STAGES, "serve")
    if action == "serve":
        rest, settings = split_settings(arguments[1:], "model")
        _serve(parse(ServeFlags, "vla serve", rest), settings)
        return
    rest, settings = split_settings(arguments[1:], "task", "learner", "model")
    if action == "demos":
        _record(parse(DemosFlags, "vla demos", rest), settings)
    else:
        _train(action, given_flags(parse(_STAGES[action][0], f"vla {action}", rest)), settings)


def _record(flags: DemosFlags, settings: dict[str, str]) -> None:
    def record() -> dict[str, Any]:
        from twinstep.vla import record_demonstrations

        options = {
            name: getattr(flags, name)
            for name in ("robot", "episodes", "image_size", "scene", "twin", "seed")
        }
        result = record_demonstrations(flags.task, flags.out, settings=settings, **options)
        return dataclasses.asdict(result) | {"folder": str(result.folder), "summary": result.summary()}

    answer(flags.json, record, "{summary}\n{episodes} episodes, {frames} frames: {folder}".format_map)


def _train(stage: str, given: dict[str, Any], settings: dict[str, str]) -> None:
    _, function, subject = _STAGES[stage]
    resuming = "resume" in given
    require(
        resuming or subject in given,
        f"Name the {subject}, or use --resume DIR. See: twinstep vla {stage} --help",
    )
    for name in ("graded", "by_difficulty"):
        if given.pop(name, False):
            require(resuming or given.get("algo") == "grpo", f"--{name.replace('_', '-')} needs --algo grpo.")
            settings[f"learner.{name}"] = "true"
    if stage == "distill" and not resuming:
        given.setdefault("teachers", ())
    if pairs := given.get("cameras"):
        require(all("=" in pair for pair in pairs), "Give each camera as OURS=THEIRS, such as wrist=handeye.")
        given["cameras"] = dict(pair.split("=", 1) for pair in pairs)
    from twinstep import vla

    run_and_report(getattr(vla, function), given, settings)


def _serve(flags: ServeFlags, settings: dict[str, str]) -> None:
    key = os.environ.get(KEY_VARIABLE)
    require(key != "", f"{KEY_VARIABLE} is empty. Give it a key, or unset it.")
    from twinstep import vla

    policy = vla.load_policy(flags.policy, task=flags.task, settings=settings)
    with vla.open_policy_server(
        policy, flags.host, flags.port, key=key, max_megabytes=flags.max_megabytes
    ) as server:
        host, port = server.socket.getsockname()[:2]
        if not key and not ipaddress.ip_address(host).is_loopback:
            print(f"warning: Anyone on the network can use this server. Set {KEY_VARIABLE}.", file=sys.stderr)
        print(f"Serving on ws://{host}:{port}. Ctrl-C stops.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
