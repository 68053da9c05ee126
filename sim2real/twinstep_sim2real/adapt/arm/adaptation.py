"""The stages of adapting an arm, each in a folder of its own, so that the same command carries on after a stop."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from twinstep import vla
from twinstep.env.adapters.chunked import vision
from twinstep.env.adapters.mixture import Mixture, stored_name
from twinstep.env.registry import load_task
from twinstep.errors import TwinstepError, require
from twinstep.files import write_whole
from twinstep.learn.acceleration import torch_threads
from twinstep.learn.collector import Collector
from twinstep.run.config import RunConfig
from twinstep.run.folder import RunFolder
from twinstep.run.interrupts import StopRequest
from twinstep.run.launch import OnProgress, TrainResult, run_to_end
from twinstep.run.trainer import TrainingLoop
from twinstep.settings import flatten, override
from twinstep.sim.cameras import camera_names
from twinstep.twin.config import TwinConfig
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import ModelSettings
from twinstep.vla.pipelines import FlowPipeline
from twinstep.vla.policies import TorchPolicy, load_run, model_of, model_record
from twinstep_sim2real.adapt.arm.augmentation import at_task_rate, augment
from twinstep_sim2real.adapt.arm.failure_map import doubted_cameras, map_failures
from twinstep_sim2real.adapt.arm.learner import RobotLearner, RobotSettings
from twinstep_sim2real.adapt.arm.rig import OpenRig

FORMAT = 1
PLAN = "adapt.json"
MAX_EPISODES = 100_000
log = logging.getLogger("twinstep.adapt")


@dataclass(frozen=True)
class ArmSettings:
    synthetic: int = 40
    """Demonstrations from the twin."""
    imitation_chunks: int = 800_000
    coached_rollouts: int = 3072
    """In the twin, with the task's planner correcting. 0 leaves them out, as does a task without one."""
    twin_chunks: int = 20_000
    """Of RL in the twin. 0 leaves it out."""
    survey_episodes: int = 512
    practice: RobotSettings = field(default_factory=RobotSettings)

    def __post_init__(self) -> None:
        require(0 <= self.synthetic <= 10_000, "synthetic must lie between 0 and 10,000.")
        require(1 <= self.survey_episodes <= 8192, "survey_episodes must lie between 1 and 8,192.")
        require(self.imitation_chunks >= 1, "imitation_chunks must be at least 1.")
        require(self.twin_chunks >= 0, "twin_chunks cannot be negative.")
        require(self.coached_rollouts >= 0, "coached_rollouts cannot be negative.")


@dataclass(frozen=True)
class AdaptedArm:
    policy: Path
    """The robot's, or the twin's if there was no robot."""
    report: Path
    map: Path
    episodes: int = 0
    robot_minutes: float = 0.0
    take_overs: int = 0
    unaided: tuple[bool, ...] = ()
    """Whether each episode succeeded without help."""


def adapt_arm(
    demonstrations: str | Path,
    task: str,
    out: str | Path,
    open_rig: OpenRig | None = None,
    *,
    start: str | Path | None = None,
    scene: str | Path | None = None,
    twin: str | Path | None = None,
    units: str | None = None,
    calibration: str | Path | None = None,
    cameras: Mapping[str, str] | None = None,
    seed: int = 0,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
    on_progress: OnProgress | None = None,
    after_episode: Callable[[RobotLearner, TorchPolicy], object] | None = None,
) -> AdaptedArm:
    """Without `open_rig` it stops before the robot. `start` is a run whose backbone to keep."""
    out = Path(out)
    chosen = override(ArmSettings(), settings or {}, "adapt.")
    built = TwinConfig().changed(scene, twin).around(load_task(task))
    require(vision(built).instructions, f"{task} words each episode anew, and cannot be adapted.")
    model = model_of(RunFolder(Path(start)).read_config())[0] if start else ModelSettings()
    require(model.backbone == "small", "Adaptation needs the small backbone.")
    reading: dict[str, Any] = {"units": units, "calibration": calibration, "cameras": cameras}
    real = vla.Dataset(demonstrations, built.robot, image_size=model.image_size, **reading)
    real.choose_cameras(camera_names(built.robot))
    real.require_videos()
    paths = {"demonstrations": demonstrations, "start": start, "scene": scene, "twin": twin}
    plan = {name: path and str(Path(path).resolve()) for name, path in paths.items()}
    sizes = {name: getattr(chosen, name) for name in ("synthetic", "coached_rollouts", "twin_chunks")}
    _claim(out, plan | {"task": task, "seed": seed} | sizes)

    stage = partial(_stage, task=task, threads=threads, on_progress=on_progress)
    where: dict[str, Any] = {"seed": seed, "scene": scene, "twin": twin}
    start = start or stage(out / "backbone", partial(vla.pretrain, **where))
    if not (out / "widened").exists():
        log.info("Widening %d demonstrations with %d from the twin.", len(real), chosen.synthetic)
        with torch_threads(1):
            augment(real, built, stored_name(task), chosen.synthetic, model.image_size, seed, out / "widened")
    run = stage(
        out / "imitation",
        partial(vla.imitate, out / "widened", start=start, steps=chosen.imitation_chunks, **where),
    )
    doubting: dict[str, Any] = {"seed": seed, "settings": doubted_cameras(built)}
    if chosen.coached_rollouts and "planner" in vision(built).teachers:
        coach = partial(vla.distill, run, [f"{task}=planner"], steps=chosen.coached_rollouts, **doubting)
        run = stage(out / "coached", coach)
    if chosen.twin_chunks:
        run = stage(out / "twin-rl", partial(vla.reinforce, run, steps=chosen.twin_chunks, **doubting))

    config, network, _ = load_run(run)
    with torch_threads(1):
        failure_map = map_failures(config, network, built, chosen.survey_episodes)
    failure_map.write(out)
    log.info(
        "In the twin it succeeds in %.0f%% of episodes: see %s",
        100 * failure_map.passed.float().mean(),
        out / "map.png",
    )
    if open_rig is None:
        return AdaptedArm(RunFolder(run).policy_file, run / "report.html", out / "map.png")

    config = dataclasses.replace(
        config,
        algo="vla-adapt",
        model=model_record(network.settings, dataclasses.replace(model_of(config)[1], units=real.units)),
        sim="cpu",
        settings=config.settings | flatten(chosen, "adapt."),
        device="cpu",
        steps=MAX_EPISODES,
        minutes=None,
        checkpoint_seconds=0.0,
    )
    policy = TorchPolicy(config, network, 0)
    folder = RunFolder(out / "robot")
    with folder.locked(), open_rig(policy) as rig:
        learner = RobotLearner(
            chosen.practice, policy, rig, failure_map, built.episode_seconds, folder.path / "episodes"
        )
        learner.after_episode = partial(after_episode, learner, policy) if after_episode else list
        for episode in at_task_rate(real, built):
            learner.add_demonstration(episode)
        result = _RobotLoop(RobotPipeline(config, task, learner)).practise(folder, on_progress)
    assert result.policy
    figures = (len(learner.unaided), learner.robot_seconds / 60, learner.corrections, tuple(learner.unaided))
    return AdaptedArm(result.policy, result.report, out / "map.png", *figures)


class RobotPipeline(FlowPipeline):
    """Practice on the robot. Only `adapt_arm` can give it its learner, which needs the rig."""

    command = "twinstep twin adapt"

    def __init__(
        self, config: RunConfig, source: str | None = None, learner: RobotLearner | None = None
    ) -> None:
        super().__init__(config, source)
        self._on_robot = learner

    def build(self) -> tuple[FlowLearner, Collector]:
        if self._on_robot is None:
            raise TwinstepError("This run was on a robot. Continue it with `twinstep twin adapt`.")
        return self._on_robot, Collector(lambda: Mixture({}))


class _RobotLoop(TrainingLoop):
    learner: RobotLearner

    def share_done(self) -> float:
        return self.learner.progress()

    def budget_in_words(self) -> str:
        return f"up to {self.learner.settings.minutes:g} minutes of robot time"

    def how_to_resume(self, folder: RunFolder) -> str:
        return "the same command"

    def practise(self, folder: RunFolder, on_progress: OnProgress | None) -> TrainResult:
        if folder.config_file.exists() and folder.tidy_and_find_checkpoint():
            self.restore(folder)
        try:
            # A request that nothing makes: beside a moving arm, Ctrl-C must not wait for the episode's end.
            return run_to_end(self, folder, StopRequest(), False, on_progress)
        finally:
            with contextlib.suppress(TwinstepError):
                self.learner.practice.hold()


def _stage(folder: Path, train: Callable[..., TrainResult], **options: Any) -> Path:
    run = RunFolder(folder)
    finished = folder / "finished"
    if finished.exists():
        return folder
    if run.config_file.exists():
        result = vla.resume(folder, video=False, **options)
    else:
        result = train(out=folder, video=False, **options)
    if not result.finished:
        raise KeyboardInterrupt
    write_whole(finished, b"")
    return folder


def _claim(out: Path, plan: dict[str, Any]) -> None:
    """A folder is new, or holds the same adaptation."""
    path = out / PLAN
    plan = {"format": FORMAT} | plan
    if not path.is_file():
        RunFolder(out).require_unused()
        write_whole(path, json.dumps(plan, indent=1).encode())
        return
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise TwinstepError(f"{path} is damaged. Choose another --out.") from error
    for name, value in plan.items():
        require(
            stored.get(name) == value,
            f"{out} was begun with {name} {stored.get(name)!r:.200}. Give that again, or choose another --out.",
        )
