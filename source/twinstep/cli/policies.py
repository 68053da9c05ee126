"""`twinstep eval`, `play` and `export`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse, split_settings
from twinstep.errors import require


@dataclass(frozen=True)
class EvalFlags:
    """Judge a policy on the whole robot at a fine time step, before it goes on hardware.

    The exam's limits and conditions are flags too, such as --exam.push-speed 1.
    """

    policy: Positional[str]
    """A policy file, a run folder, or the name of a shipped policy."""
    task: str | None = None
    """The task to judge it in. By default the one it was trained on."""
    sim: str | None = None
    """cpu (the default), warp, mjx or isaaclab."""
    seed: int = 0
    episodes: int = 64
    json: bool = False
    """Print one JSON object."""
    strict: bool = False
    """Exit with status 1 if the verdict is a fail."""
    video: Path | None = None
    """For a vla policy: write a grid of episodes to this MP4 file."""
    scene: Path | None = None
    """For a vla policy: a folder of `twinstep twin scene`, whose table and objects to use."""
    twin: Path | None = None
    """For a vla policy: a folder of `twinstep twin fit`, whose physics to use."""


def evaluate(arguments: list[str]) -> int:
    """Judge a policy before it goes on a robot."""
    rest, settings = split_settings(arguments, "exam")
    flags = parse(EvalFlags, "eval", rest)

    def judge() -> dict[str, Any]:
        from twinstep.run.evaluation import evaluate
        from twinstep.run.policies import is_vla
        from twinstep.sim.backends import default_backend

        sim = flags.sim or default_backend()
        options: dict[str, Any] = {"task": flags.task, "sim": sim, "seed": flags.seed, "settings": settings}
        if is_vla(flags.policy):
            from twinstep import vla

            options |= {name: getattr(flags, name) for name in ("episodes", "video", "scene", "twin")}
            scores = dataclasses.asdict(vla.evaluate(flags.policy, **options))
            return {"sim": sim, "seed": flags.seed, **next(iter(scores["splits"].values())), **scores}
        require(not flags.video, "--video is for vla policies. Use: twinstep play POLICY --video FILE.mp4")
        require(
            not (flags.scene or flags.twin), "--scene and --twin are for vla policies here. Leave them out."
        )
        result = evaluate(flags.policy, episodes=flags.episodes, **options)
        verdict = {"limits": result.limits, "failures": result.failures, "passed": result.passed}
        return {"episodes": result.episodes, "sim": sim, "seed": flags.seed, **result.figures} | verdict

    passed = answer(flags.json, judge, _describe_evaluation)["passed"]
    return int(flags.strict and not passed)


def _describe_evaluation(result: dict[str, Any]) -> str:
    lines = [f"{result['episodes']} episodes on the {result['sim']} simulator"]
    if "splits" in result:
        template = "  {0:<{1}} {successes:>5} of {episodes}  {success_rate:6.1%}"
        template += "  (95%: {interval[0]:.1%} to {interval[1]:.1%})"
        for name, score in result["splits"].items():
            lines.append(template.format(name, max(12, *map(len, result["splits"])), **score))
            lines[-1] += f"  in {score['duration']:.1f} s" if score["duration"] else ""
            lines[-1] += f"  {score['screened']} more screened out" if score["screened"] else ""
        return "\n".join([*lines, "PASS in simulation." if result["passed"] else "FAIL: too few successes."])
    for name, value in result.items():
        if value is None or isinstance(value, float):
            limit = f"  (at most {result['limits'][name]:g})" if name in result["limits"] else ""
            lines.append(f"  {name:<14} {'not measured' if value is None else f'{value:.3f}'}{limit}")
    failure = f"FAIL on {', '.join(result['failures'])}. Do not put this policy on a robot."
    return "\n".join([*lines, "PASS in simulation." if result["passed"] else failure])


@dataclass(frozen=True)
class PlayFlags:
    """Play a policy in the browser, or film it. A run folder is followed as it trains."""

    policy: Positional[str]
    """A policy file, a run folder, or the name of a shipped policy."""
    video: Path | None = None
    """Write this MP4 file instead of serving the viewer."""
    port: int = 8080
    """The viewer's port on 127.0.0.1; 0 for any."""
    skin: Path | None = None
    """The maker's URDF or MJCF, or its folder, for the viewer to draw its meshes."""
    task: str | None = None
    """The task to play it in. By default the one it was trained on."""
    scene: Path | None = None
    """For a vla policy: a folder of `twinstep twin scene`, whose table and objects to use."""
    seed: int = 0


def play(arguments: list[str]) -> None:
    """Watch a policy."""
    flags = parse(PlayFlags, "play", arguments)
    require(not (flags.video and flags.skin), "--skin is for the viewer. Videos show the robot's own shapes.")
    from twinstep.run.policies import is_vla

    if is_vla(flags.policy):
        from twinstep.vla import evaluate, grid

        require(flags.video, "The viewer does not play vla policies. Add --video FILE.mp4.")
        options: dict[str, Any] = {
            "task": flags.task,
            "seed": flags.seed,
            "scene": flags.scene,
            "settings": {"exam.splits": "seen"},
        }
        evaluate(flags.policy, episodes=grid.MOST, video=flags.video, **options)
        print(f"Video: {flags.video}")
        return
    require(not flags.scene, "--scene is for vla policies. Leave it out.")
    if flags.video:
        from twinstep.run.evaluation import film

        print(f"Video: {film(flags.policy, flags.video, task=flags.task, seed=flags.seed)}")
        return
    from twinstep.run.interrupts import stop_requests
    from twinstep.run.playing import Player

    player = Player(flags.policy, task=flags.task, port=flags.port, seed=flags.seed, skin=flags.skin)
    port = player.stage.server.get_port()
    with stop_requests() as stop:
        print(
            f"Open {player.stage.url} (through SSH: ssh -L {port}:127.0.0.1:{port} HOST). Ctrl-C stops.",
            flush=True,
        )
        player.run(lambda: stop)


@dataclass(frozen=True)
class ExportFlags:
    """Write the policy of a run's newest checkpoint, or a shipped policy, to a file."""

    source: Positional[str]
    """A run folder, or the name of a shipped policy."""
    out: Path
    """The ONNX file to write."""
    task: str | None = None
    """The task's Python file, if the run was trained from one."""


def export(arguments: list[str]) -> None:
    """Write a policy file from a run or a shipped policy."""
    flags = parse(ExportFlags, "export", arguments)
    from twinstep.run.policies import export_policy, is_vla

    if Path(flags.source).is_dir() and is_vla(flags.source):
        from twinstep import vla

        print(f"Policy: {vla.export_policy(flags.source, flags.out)}")
        return
    print(f"Policy: {export_policy(flags.source, flags.out, task=flags.task)}")
