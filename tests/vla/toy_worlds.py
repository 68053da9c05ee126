"""Gymnasium environments for tests, named `gym:toy_worlds:ID`. Like any worker's, they import nothing of twinstep."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE = 16


class Reach(gymnasium.Env):
    """Steer a point into a goal, which is left or right of it. Only the picture shows which."""

    instruction = "go to the goal"

    def __init__(self, fault="none", sloppiness=0.0, seen="top"):
        self._fault = fault
        self._sloppiness = sloppiness
        self._camera = seen
        self.action_space = spaces.Box(-1, 1, (2,))
        picture = spaces.Dict({seen: spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)})
        numbers = {"agent_pos": spaces.Box(-9, 9, (3,)), "goal": spaces.Box(-9, 9, (2,))}
        self.observation_space = spaces.Dict({"pixels": picture, **numbers})
        print("Chatter that must not reach the pipe.")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._at = self.np_random.uniform(-0.1, 0.1, 2)
        self._goal = np.array([self.np_random.choice([-0.7, 0.7]), 0.4])
        self._aim = self._goal + self._sloppiness * self.np_random.normal(size=2)
        self._ticks = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._ticks += 1
        self._misbehave()
        self._at = self._at + 0.25 * action
        distance = np.linalg.norm(self._goal - self._at)
        # A sloppy expert's misses are kept too, as a person's recordings would be.
        info = {} if self._sloppiness else {"success": self._ticks == 4 and distance < 0.2}
        return self._observe(), -distance, self._ticks == 4, False, info

    def _misbehave(self):
        if self._fault == "exit":
            os.write(2, b"out of luck\n")
            os._exit(3)
        if self._fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(os.environ["TOY_PIDS"]).write_text(f"{os.getpid()} {child.pid}")
            time.sleep(600)
        if self._fault == "raise":
            raise RuntimeError("the gear slipped")
        if self._fault == "nan":
            self._at = self._at * np.nan

    def _observe(self):
        picture = np.zeros((SIDE, SIDE, 3), np.uint8)
        left = self._goal[0] < 0
        picture[:, slice(None, SIDE // 2) if left else slice(SIDE // 2, None), int(left)] = 255
        state = np.array([*self._at, self._ticks / 4], np.float32)
        return {"pixels": {self._camera: picture}, "agent_pos": state, "goal": self._goal.astype(np.float32)}

    def expert_action(self):
        return (self._aim - self._at) / 0.25 / (4 - self._ticks)


class Lever(gymnasium.Env):
    """Has what Reach lacks: discrete actions, a flat observation, a renderer, and a threshold for its return."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(3, start=-1)
        self.observation_space = spaces.Box(-9, 9, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([1, 2], np.float32), {}

    def step(self, action):
        return np.array([action, 2], np.float32), float(action), False, False, {}

    def render(self):
        return np.full((24, 40, 3), 90, np.uint8) if self.render_mode else None


gymnasium.register("toys/Reach-v0", Reach)
gymnasium.register("PullLever-v0", Lever, max_episode_steps=3, reward_threshold=3)
