"""Serves a policy to openpi's clients."""

import functools
import threading
import time
from typing import cast

import numpy as np
from websockets.sync.server import Server

from twinstep_deploy.arm.grounding import Grounding
from twinstep_deploy.arm.images import Image, fit_image, without_padding
from twinstep_deploy.arm.interpreter import Interpreter
from twinstep_deploy.arm.policy import ChunkPolicy, require_within_range
from twinstep_deploy.arm.sentences import check_instruction
from twinstep_deploy.arm.wire import MAX_MEGABYTES, Message, open_server
from twinstep_deploy.errors import TwinstepError

STATE = "observation/state"


def open_policy_server(
    policy: ChunkPolicy,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    key: str | None = None,
    max_megabytes: float = MAX_MEGABYTES,
    seed: int = 0,
) -> Server:
    """Call `serve_forever` on it, and `shutdown` from another thread. That also closes its clients."""
    chunking = policy.chunking
    joints = [joint.name for joint in policy.joints]
    # openpi's examples call the first camera simply "image".
    cameras = ["observation/image", *(f"observation/{name}_image" for name in chunking.cameras[1:])]
    random = np.random.default_rng(seed)
    turn = threading.Lock()
    interpreter = Interpreter(policy)

    def answer(understood: dict[str, Grounding], request: Message) -> Message:
        """`understood` holds the connection's last prompt. Later pictures show its job half done."""
        began = time.monotonic()
        if missing := [name for name in (*cameras, STATE, "prompt") if name not in request]:
            raise TwinstepError(f"The observation lacks {', '.join(missing)}.")
        images = np.stack(
            [fit_image(without_padding(request[name]), chunking.image_size, name) for name in cameras]
        )
        angles = _angles(request[STATE], len(joints), bool(policy.meta["robot"]))
        require_within_range(policy.joints, angles, "Check the calibration, and send angles in radians.")
        prompt = check_instruction(request["prompt"])
        with turn:
            if prompt not in understood:
                understood.clear()
                understood[prompt] = interpreter(
                    prompt, lambda *_: cast(Image, without_padding(request[cameras[0]]))
                )
            order, message = understood[prompt]
            if order is None:
                actions = np.tile(angles, (chunking.length, 1))
            else:
                noise = random.standard_normal((1, chunking.length, len(joints)), np.float32)
                actions = policy(images[None], angles[None], [order], noise)[0]
        reply = {"actions": actions, "server_timing": {"infer_ms": 1000 * (time.monotonic() - began)}}
        return reply | ({"order": order, "message": message} if interpreter.grounder else {})

    about = {name: policy.meta[name] for name in ("robot", "task", "control_dt")}
    greeting = about | {"joints": joints, "images": cameras, "chunk_length": chunking.length}
    return open_server(greeting, lambda: functools.partial(answer, {}), host, port, key, max_megabytes)


def _angles(state: object, count: int, of_arm: bool) -> np.ndarray:
    try:
        angles = np.asarray(state, np.float32)
        if angles.shape == (count,) and np.isfinite(angles).all():
            return angles
    except (TypeError, ValueError, OverflowError):
        pass
    raise TwinstepError(f"{STATE} must hold {count} {'joint angles, in radians' if of_arm else 'numbers'}.")
