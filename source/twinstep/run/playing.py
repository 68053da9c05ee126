"""Plays a policy live in the browser, and follows a run as it trains."""

import dataclasses
import logging
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from twinstep.env.environment import Env
from twinstep.env.task import Event, Sensors, Task, TermEnv
from twinstep.env.terms.commands import VelocityCommand, velocity, velocity_command
from twinstep.env.terms.playback import table
from twinstep.env.terms.tracking import current_frame
from twinstep.errors import TwinstepError, require
from twinstep.evaluation.actors import Driver
from twinstep.evaluation.conditions import realistic
from twinstep.evaluation.evaluators import evaluator_of
from twinstep.evaluation.skills import StairsEvaluator
from twinstep.learn.acceleration import torch_threads
from twinstep.motion.reference import Reference
from twinstep.run.folder import RunFolder
from twinstep.run.playing_arm import Instructed
from twinstep.run.policies import export_policy, load_policy, open_policy, policy_task
from twinstep.view.panel import Panel
from twinstep.view.skin import find_skin
from twinstep.view.skin import read_skin as read_skin
from twinstep.view.stage import Stage
from twinstep_deploy import PolicyFile

_REPORT_EVERY = 5
_LOOK_SECONDS = 2.0
log = logging.getLogger(__name__)


class _NewestPolicy:
    """A run folder's newest checkpoint, exported whenever there is a new one. Anything else, as it is."""

    def __init__(self, source: str | Path, task: str | Task | None) -> None:
        self._folder = RunFolder(Path(source))
        self._task = task
        self._seen = self._folder.checkpoint_files()[:1]
        self._looked = time.monotonic()
        exported = self._folder.policy_file
        fresh = not self._seen or (
            exported.exists() and exported.stat().st_mtime >= self._seen[0].stat().st_mtime
        )
        self.policy = load_policy(source) if fresh else self._export()

    def _export(self) -> PolicyFile:
        with tempfile.TemporaryDirectory() as scratch:
            return PolicyFile(
                export_policy(self._folder.path, Path(scratch) / "policy.onnx", task=self._task)
            )

    def refresh(self) -> bool:
        if not self._seen or time.monotonic() - self._looked < _LOOK_SECONDS:
            return False
        self._looked = time.monotonic()
        newest = self._folder.checkpoint_files()[:1]
        if not newest or newest == self._seen:
            return False
        self._seen = newest
        try:
            self.policy = self._export()
        except TwinstepError as error:
            log.warning("Keeping the policy from before. %s", error)
            return False
        return True


class _Steering(Event):
    def sense(self, env: TermEnv, sensors: Sensors) -> None:
        sensors["command"] = velocity_command(env).clone()

    def after_rewards(self, env: TermEnv) -> None:
        VelocityCommand().smooth_error(env)


class _Steered:
    """A policy that answers each tick."""

    def __init__(
        self, source: str | Path, task: str | Task | None, port: int, seed: int, skin: Path | None
    ) -> None:
        self._newest = _NewestPolicy(source, task)
        policy = self._newest.policy
        built = realistic(policy_task(policy, task), policy.control_dt)
        built = evaluator_of(built).showcase(built, policy.meta)
        ranges = policy.meta.get("command_ranges", [])
        if ranges:
            built = dataclasses.replace(
                built, events=built.events | {"command": _Steering()}, episode_seconds=1e5
            )
        if terrain := built.physics.terrain:
            roomy = dataclasses.replace(terrain, margin=12.0)
            built = dataclasses.replace(built, physics=dataclasses.replace(built.physics, terrain=roomy))
        if isinstance(built.exam, StairsEvaluator):  # so that the user steers, and not the exam
            built = built.exam.course(built)
        self.env = Env(built, 1, seed=seed, threads=1)
        self._driver = Driver(policy, self.env)
        self._ticks = 0
        self._falls = 0
        self.stage = Stage(self.env.scene.spec().compile(), port, find_skin(built.robot, skin))
        self._ghost = self.stage.add_ghost() if built.motions and built.kind != "get-up" else None
        self._panel = Panel(self.stage.server.gui, ranges, list(built.rewards))

    @property
    def policy(self) -> PolicyFile:
        return self._driver.policy

    def tick(self) -> None:
        env = self.env
        panel = self._panel
        terrain = env.task.physics.terrain
        at_edge = terrain is not None and bool(env.sim.qpos[0, :2].abs().max() > min(terrain.half_size) - 1)
        if self._newest.refresh() or panel.take_restart() or at_edge:
            env.reset(torch.ones(1, dtype=torch.bool))
            self._driver = Driver(self._newest.policy, env)
        if command := panel.command():
            velocity_command(env).copy_(torch.tensor(command))
        floats = env.task.robot.floats
        if (speed := panel.take_push()) and floats:
            angle = float(env.random.around_zero(1, reach=math.pi))
            env.push(speed * torch.tensor([[math.cos(angle), math.sin(angle), 0, 0, 0, 0]]))
        self._falls += int(self._driver.step().terminated)
        self._ticks += 1
        self.stage.show(env.sim.qpos[0].numpy())
        if self._ghost:
            pose = table(env.controller, Reference.poses)[current_frame(env)[0]]
            self._ghost.show(torch.cat([pose[:7], env.sim_to_robot @ pose[7:]]).numpy())
        if self._ticks % _REPORT_EVERY == 0:
            meta = self.policy.meta
            steps = f", {meta['training']['steps']:,} steps" if "training" in meta else ""
            state = f"{velocity(env)[0, 0]:.1f} m/s forward, " if floats else ""
            panel.report(
                meta["task"] + steps,
                f"{state}{self._falls} falls",
                self._ticks * env.dt,
                env.take_statistics(),
            )


class Player:
    def __init__(
        self,
        source: str | Path,
        *,
        task: str | Task | None = None,
        port: int = 8080,
        seed: int = 0,
        skin: Path | None = None,
    ) -> None:
        require(seed >= 0, "--seed must be a whole number from 0 up.")
        run = RunFolder(Path(source))
        # Such a run may have no policy file yet.
        followed = run.config_file.is_file() and not run.read_config().model
        policy = None if followed else open_policy(source, task)
        self.session = (
            _Steered(source, task, port, seed, skin)
            if policy is None or isinstance(policy, PolicyFile)
            else Instructed(policy, task, port, seed, skin)
        )
        self.env = self.session.env
        self.stage = self.session.stage

    @property
    def policy(self) -> Any:
        return self.session.policy

    def tick(self) -> None:
        self.session.tick()

    def run(self, stop: Callable[[], object] = lambda: False) -> None:
        """Play in real time until `stop` returns true, then close the server."""
        due = time.monotonic()
        try:
            with torch_threads(1):
                while not stop():
                    self.tick()
                    due = max(due + self.env.dt, time.monotonic())
                    time.sleep(max(0.0, due - time.monotonic()))
        finally:
            self.stage.close()
