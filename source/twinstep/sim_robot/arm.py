"""A simulated arm at a task's table, in real time, for the deploy runtime to drive over loopback."""

import dataclasses
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import torch

from twinstep.env.environment import Env
from twinstep.env.task import Task
from twinstep.env.terms.arrangement import look, sentences
from twinstep.errors import TwinstepError, require
from twinstep.learn.acceleration import torch_threads
from twinstep.sim.cameras import Cameras, make_cameras
from twinstep.sim.cameras.context import shared_context
from twinstep_deploy.errors import missing_extra

try:
    from twinstep_deploy.arm.wire import Message, open_server
except ImportError as error:
    raise missing_extra("vla", error) from error

TICK = 0.02


class SimulatedArm:
    """A client gets angles and images, as from a real arm. The table is laid once, and stays as it is left."""

    def __init__(self, task: Task, seed: int) -> None:
        require(task.vision, "A simulated arm needs a tabletop task, such as so101-pick-place.")
        self._succeeded = task.terminations["success"]
        self.env = Env(
            dataclasses.replace(task, terminations={}, episode_seconds=1e6), 1, seed=seed, threads=1
        )
        self.instruction = sentences(self.env)[0]
        self._joints = tuple(task.robot.motors)
        self._target = self.env.target.clone()
        self._view: tuple[tuple[str, ...], int] | None = None
        self._cameras: Cameras | None = None

    def tick(self) -> bool:
        """Returns whether the job is done."""
        self.env.step_targets(self._target)
        return bool(self._succeeded(self.env))

    def answer(self, request: Message) -> Message:
        try:
            if "target" in request:
                target = torch.tensor([[float(request["target"][name]) for name in self._joints]])
                require(target.isfinite().all(), "A target is not a number.")
                self._target = target.clamp(self.env.controller.lowest, self.env.controller.highest)
            view = (
                (tuple(map(str, request["cameras"][:8])), int(request["size"]))
                if "cameras" in request
                else None
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise TwinstepError("A request has a target for every joint, or cameras and a size.") from error
        reply: Message = {
            "angles": dict(zip(self._joints, self.env.state.joint_pos[0].tolist(), strict=False))
        }
        if view and view[0]:
            if view != self._view or self._cameras is None:
                self._cameras = make_cameras("cpu", self.env.scene, *view, 1, self.env.device)
                self._view = view
            images = self._cameras.render(self.env.sim.qpos, look(self.env)).images[0].numpy()
            reply["images"] = dict(zip(view[0], images, strict=True))
        return reply

    def serve(self, port: int, seconds: float, say: Callable[[str], None]) -> None:
        shared_context()  # finding a renderer can take longer than a client waits
        # OpenGL belongs to this thread, so requests are brought here.
        requests: queue.SimpleQueue[tuple[Message, Future[Message]]] = queue.SimpleQueue()

        def relay(request: Message) -> Message:
            requests.put((request, reply := Future[Message]()))
            return reply.result(10)

        with (
            open_server({"joints": self._joints}, lambda: relay, "127.0.0.1", port) as server,
            torch_threads(1),
        ):
            threading.Thread(target=server.serve_forever, daemon=True).start()
            say(f"Instruction: {self.instruction}")
            due = time.monotonic()
            ticks = 0
            done = False
            while ticks * TICK < seconds:
                if self.tick() and not done:
                    done = True
                    say("Success.")
                ticks = ticks + 1
                due = max(due + TICK, time.monotonic() - 0.2)
                self._attend(requests, due)

    def _attend(self, requests: queue.SimpleQueue[tuple[Message, Future[Message]]], until: float) -> None:
        while True:
            try:
                request, reply = requests.get(timeout=max(0.0, until - time.monotonic()))
            except queue.Empty:
                return
            try:
                reply.set_result(self.answer(request))
            except TwinstepError as error:
                reply.set_exception(error)
            if time.monotonic() >= until:
                return
