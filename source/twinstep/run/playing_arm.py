"""An arm at its table in the viewer, which does what the user types."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.environment import Env
from twinstep.env.task import SUCCESS, Task
from twinstep.env.terms.arrangement import instructions, look, sentences
from twinstep.errors import TwinstepError, require
from twinstep.evaluation.conditions import realistic
from twinstep.run.policies import policy_task
from twinstep.view.instructing import InstructionPanel
from twinstep.view.skin import find_skin
from twinstep.view.tabletop import TableStage
from twinstep_deploy.arm.grounding import Grounding
from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.interpreter import Interpreter
from twinstep_deploy.arm.orders import ORDERS
from twinstep_deploy.arm.player import SETTLING_SECONDS

_FRAME_SECONDS = 0.05
_RETURN_SPEED = 1.5  # rad/s
_UNREAD = "This policy cannot read yet, so it is given the true order. `twinstep vla ground` teaches it."


class Instructed:
    """Each job is a generator, which yields after every step, so that a button can cut it short."""

    def __init__(self, policy: Any, task: str | Task | None, port: int, seed: int, skin: Path | None) -> None:
        built = policy_task(policy, task)
        require(built.vision, "The viewer plays a vla policy at a table. Name such a task with --task.")
        self.policy = policy
        self._interpreter = Interpreter(policy)
        self._seconds = built.episode_seconds
        self._steps_per_target = max(1, round(policy.meta["control_dt"] / _FRAME_SECONDS))
        built = realistic(built, policy.meta["control_dt"] / self._steps_per_target)
        endless = dataclasses.replace(built, episode_seconds=1e6)
        self.env = Env(endless, 1, seed=seed, threads=1, auto_reset=False)
        self._all = torch.ones(1, dtype=torch.bool, device=self.env.device)
        self._random = np.random.default_rng(seed)
        self._views: dict[tuple[tuple[str, ...], int], Worlds] = {}
        self.stage = TableStage(self.env.scene.spec().compile(), port, find_skin(built.robot, skin))
        self._job: Iterator[None]
        self.panel = InstructionPanel(self.stage.server.gui)
        self._lay()

    def tick(self) -> None:
        if self.panel.take_new_table():
            self.env.reset(self._all)
            self._lay()
        if (sentence := self.panel.take_instruction()) is not None:
            self._job = self._carry_out(sentence)
        try:
            next(self._job, None)
        except TwinstepError as error:
            self.panel.report(str(error), "Stopped.")
        self.stage.show(self.env.sim.qpos[0].numpy(force=True))

    def _lay(self) -> None:
        env = self.env
        self._job = iter(())
        self._own = sentences(env)[0]
        self.stage.lay(env.sim.qpos[0].numpy(force=True), look(env))
        self.panel.suggest(self._own)
        self.panel.report("", "Type an instruction, or keep this one, and press Run.")

    def _carry_out(self, sentence: str) -> Iterator[None]:
        own = sentence.casefold() == self._own.casefold()
        unread = own and self.policy.chunking.encoder == ORDERS and not self._interpreter.grounder
        if unread:
            grounding = Grounding(instructions(self.env)[0], _UNREAD)
        elif objection := self._interpreter.objection(sentence):
            self.panel.report(objection, "Declined.")
            return
        self.panel.report("", "Going to the start pose.")
        yield from self._go_to_start()
        order, message = grounding if unread else self._interpreter(sentence, self._picture)
        if order is None:
            self.panel.report(message, "Declined.")
            return
        self.panel.report(message, "Running.")
        outcome = f"Not done after {self._seconds:g} s."
        for _ in self._play(order):
            # The task's tests know only the job that the table was laid for.
            if ended := [name for name, ends in self.env.endings.items() if own and ends]:
                outcome = "Success." if SUCCESS in ended else f"Failed: {', '.join(ended)}."
                break
            yield
        unjudged = f"Stopped after {self._seconds:g} s. Only the table's own sentence is judged."
        self.panel.report(message, outcome if own else unjudged)
        yield from self._hold(self.env.held_targets(), SETTLING_SECONDS)

    def _go_to_start(self) -> Iterator[None]:
        """Without physics, since the straight way there could sweep the table."""
        env = self.env
        now = env.sim.qpos.clone()
        pose = now.new_tensor(self.policy.chunking.start_pose)
        end = now.clone()
        end[:, env.scene.angles] = env.start.qpos[:, env.scene.angles]  # for a coupled finger
        end[:, [env.scene.joint_columns(joint.name)[0].start for joint in self.policy.joints]] = pose
        steps = max(1, math.ceil(float((end - now).abs().max()) / _RETURN_SPEED / env.dt))
        for step in range(steps):
            env.sim.place(self._all, now.lerp(end, (step + 1) / steps), torch.zeros_like(env.start.qvel))
            env.forget_state()
            yield
        yield from self._hold(pose[None], SETTLING_SECONDS)

    def _play(self, order: str) -> Iterator[None]:
        chunking = self.policy.chunking
        worlds = self._worlds(chunking.cameras, chunking.image_size)
        control_dt = self.policy.meta["control_dt"]
        left = round(self._seconds / control_dt)
        while left > 0:
            angles = worlds.joint_pos.numpy(force=True)
            noise = self._random.standard_normal((1, chunking.length, angles.shape[1]), np.float32)
            chunk = self.policy(worlds.views().images.numpy(force=True), angles, [order], noise)[0]
            require(np.isfinite(chunk).all(), "The policy gave a target that is not a number.")
            for target in torch.tensor(chunk[:left], device=self.env.device):
                yield from self._hold(target[None], control_dt)
            left -= len(chunk)

    def _hold(self, target: Tensor, seconds: float) -> Iterator[None]:
        for _ in range(round(seconds / self.env.dt)):
            if not self.env.step_targets(target).valid:
                self._lay()  # the environment has reset it
                raise TwinstepError("The physics diverged, so this is a new table.")
            yield

    def _picture(self, camera: str, size: int) -> Image:
        frame: Image = self._worlds((camera,), size).views().images[0, 0].numpy(force=True)
        return frame

    def _worlds(self, cameras: tuple[str, ...], size: int) -> Worlds:
        """Made on first use, since OpenGL belongs to the thread that plays."""
        if (cameras, size) not in self._views:
            self._views[cameras, size] = Worlds(self.env, self.env.backend, cameras, size)
        return self._views[cameras, size]
