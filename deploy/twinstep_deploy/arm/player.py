"""Plays a policy's chunks on an arm, and infers the next while one plays."""

import contextlib
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from twinstep_deploy.arm.images import Image, fit_image
from twinstep_deploy.arm.links import ArmLink, Photographer
from twinstep_deploy.arm.policy import ChunkPolicy, require_within_range
from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.log.arm import ArmMode, ArmRecorder, ChunkTiming
from twinstep_deploy.policy import Array

# Rad/s.
MAX_SPEED = 3.0
JAW_SPEED = 8.0
APPROACH_SPEED = 0.5
MAX_LAG = 0.7
STALL_LAG = 0.1
STALL_SECONDS = 1.0
"""A joint other than the jaw is blocked if it misses its target by the first, or by the second without moving."""
MAX_INFERENCE_SECONDS = 5.0
SETTLING_SECONDS = 0.5
_MOVEMENT = 0.02
_NO_CHUNK = ChunkTiming()


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class BlockedError(TwinstepError):
    pass


@dataclass
class Played:
    chunks: int = 0
    targets: int = 0
    waiting_seconds: float = 0.0
    """Spent holding still after the first chunk, because the next was late."""


class Player:
    def __init__(
        self,
        policy: ChunkPolicy,
        link: ArmLink,
        seed: int = 0,
        clock: Clock | None = None,
        recorder: ArmRecorder | None = None,
    ) -> None:
        self._recorder = recorder
        self._clock: Clock = clock or time
        self._policy = policy
        self._link = link
        self._random = np.random.default_rng(seed)
        self._dt = float(policy.meta["control_dt"])
        self._low, self._high = np.array([joint.range for joint in policy.joints], np.float32).T
        self._target = self._last_angles = self._checked(link.angles())
        self._free_at = np.full(len(self._target), self._clock.monotonic())
        """When each joint was last seen moving, or near its target."""

    def approach_start(self) -> None:
        """Slowly, along a straight line in joint space."""
        self._target = start = self._checked(self._link.angles())
        end = np.array(self._policy.chunking.start_pose, np.float32)
        for target in np.linspace(start, end, 2 + int(np.abs(end - start).max() / APPROACH_SPEED / self._dt)):
            self._require_following(self._checked(self._link.angles()))
            self._send(target, ArmMode.APPROACHING)
            self._clock.sleep(self._dt)

    def picture(self, camera: str, size: int) -> Image:
        """Once the arm has caught up with its last target."""
        self._clock.sleep(SETTLING_SECONDS)
        self._require_following(self._checked(self._link.angles()))
        self._record(ArmMode.HOLDING, self._target, self._target)
        if isinstance(self._link, Photographer):
            return self._link.picture(camera, size)
        images = self._link.observe()[0]
        if camera not in images:
            raise TwinstepError(f"The policy needs the camera {camera!r:.40}, which the arm does not report.")
        return images[camera]

    def play(self, instruction: str, seconds: float) -> Played:
        played = Played()
        targets = deque[Array]()
        latency = 0.0
        pending: Future[tuple[Array, float]] | None = None
        with contextlib.ExitStack() as stack:
            thinker = ThreadPoolExecutor(1)
            stack.callback(thinker.shutdown, wait=False)  # a stop must not wait for a slow inference
            asked = due = self._clock.monotonic()
            end = due + seconds
            while (now := self._clock.monotonic()) < end:
                # As late as will do, so that the next chunk starts from a fresh view.
                ask_at = due + len(targets) * self._dt - 1.5 * latency
                if pending is None and now >= ask_at:
                    asked = now
                    pending = thinker.submit(self._infer, instruction, *self._observe())
                elif now < due:
                    self._clock.sleep((due if pending else min(due, ask_at)) - now)
                elif targets:
                    timing = ChunkTiming(played.chunks, latency, now - due, played.waiting_seconds)
                    self._send(targets.popleft(), ArmMode.PLAYING, timing)
                    played.targets = played.targets + 1
                    due = max(due, now - self._dt) + self._dt
                else:
                    assert pending is not None
                    chunk, finished = self._wait_for(pending)
                    # Targets whose time the last chunk has already filled are dropped.
                    targets.extend(chunk[min(int(max(0.0, due - asked) / self._dt), len(chunk) - 1) :])
                    played.waiting_seconds += max(0.0, finished - due) if played.chunks else 0.0
                    latency = finished - asked
                    due = max(due, finished)
                    pending = None
                    played.chunks += 1
        return played

    def hold(self) -> None:
        """Stop where the arm is. The jaw keeps its target, so that nothing is dropped."""
        target = np.append(self._checked(self._link.angles())[:-1], self._target[-1])
        self._link.send(target)
        self._record(ArmMode.HOLDING, target, target)

    def _observe(self) -> tuple[list[np.ndarray], Array]:
        images, angles = self._link.observe()
        self._require_following(self._checked(angles))
        return [images[name] for name in self._policy.chunking.cameras], angles

    def _infer(self, instruction: str, frames: list[np.ndarray], angles: Array) -> tuple[Array, float]:
        chunking = self._policy.chunking
        images = np.stack([fit_image(frame, chunking.image_size) for frame in frames])
        noise = self._random.standard_normal((1, chunking.length, len(angles)), np.float32)
        return self._policy(images[None], angles[None], [instruction], noise)[0], self._clock.monotonic()

    def _wait_for(self, pending: Future[tuple[Array, float]]) -> tuple[Array, float]:
        if not wait([pending], MAX_INFERENCE_SECONDS).done:
            raise TwinstepError(f"The policy took over {MAX_INFERENCE_SECONDS:g} s for a chunk.")
        chunk, finished = pending.result()
        if not np.isfinite(chunk).all():
            raise TwinstepError("The policy gave a target that is not a number.")
        return chunk, finished

    def _send(self, target: Array, mode: ArmMode = ArmMode.PLAYING, timing: ChunkTiming = _NO_CHUNK) -> None:
        reach = self._dt * np.append(np.full(len(target) - 1, MAX_SPEED), JAW_SPEED).astype(np.float32)
        self._target = target.clip(self._low, self._high).clip(self._target - reach, self._target + reach)
        self._link.send(self._target)
        self._record(mode, target, self._target, timing)

    def _record(self, mode: ArmMode, wanted: Array, sent: Array, timing: ChunkTiming = _NO_CHUNK) -> None:
        """With the last angles that were read anyway, since asking the arm again could delay a target."""
        if self._recorder:
            self._recorder.tick(self._clock.monotonic(), mode, timing, *self._reading, wanted, sent)

    def _checked(self, angles: Array) -> Array:
        self._reading = (self._clock.monotonic(), angles)
        require_within_range(self._policy.joints, angles, "Check the calibration.")
        return angles

    def _require_following(self, angles: Array) -> None:
        """Each chunk starts from the measured pose, so a blocked joint's lag stays small. It stalls instead."""
        lag = np.abs(angles - self._target)
        now = self._clock.monotonic()
        free = (lag < STALL_LAG) | (np.abs(angles - self._last_angles) > _MOVEMENT)
        self._free_at[free] = now
        self._last_angles = np.where(free, angles, self._last_angles)
        blocked = ((lag > MAX_LAG) | (now - self._free_at > STALL_SECONDS))[:-1]
        if blocked.any():
            name = self._policy.joints[blocked.argmax()].name
            miss = lag[blocked.argmax()]
            raise BlockedError(f"{name} stays {miss:.2f} rad from its target. Is the arm blocked?")
