"""Meta-World's tasks with cameras, sentences, experts and labels. Physics, rewards and successes are its own."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from .wire import UnsuitableError

if sys.platform == "linux":  # MuJoCo reads this when it is imported
    os.environ.setdefault("MUJOCO_GL", "egl")

import metaworld
import mujoco
from gymnasium.envs.mujoco import MujocoEnv
from metaworld.policies import ENV_POLICY_MAP

_SENTENCES = {
    "reach-v3": "move the hand to the red marker",
    "push-v3": "push the puck to the green marker",
    "pick-place-v3": "pick up the puck and carry it to the blue marker",
    "door-open-v3": "swing the door open",
    "drawer-open-v3": "pull the drawer open",
    "drawer-close-v3": "push the drawer shut",
    "button-press-topdown-v3": "press the button from above",
    "peg-insert-side-v3": "put the peg sideways into the hole",
    "window-open-v3": "slide the window open",
    "window-close-v3": "slide the window shut",
}
_SCENES = ("plain", "stock")
_AZIMUTHS = {"left": 55.0, "right": 125.0}
_CENTRE = (0.0, 0.7, 0.12)
_HIDDEN = 5  # a group of geoms that is not drawn
_LARGEST_IMAGE = 512
_painters: dict[tuple[str, str], _Painter] = {}


class MetaWorld(gymnasium.Env):
    """Every seed draws a new start and goal, where the benchmark keeps fifty a task."""

    def __init__(self, task: str, scene: str = "plain") -> None:
        if task not in metaworld.ALL_V3_ENVIRONMENTS:
            raise UnsuitableError(f"Meta-World's tasks are: {', '.join(metaworld.ALL_V3_ENVIRONMENTS)}.")
        if scene not in _SCENES:
            raise UnsuitableError(f"Its scene is {' or '.join(_SCENES)}.")
        warnings.filterwarnings("ignore", r"Constant\(s\) may be too high")  # the experts, at most steps
        self._key = (task, scene)
        self._env = env = metaworld.ALL_V3_ENVIRONMENTS[task]()
        # The expert and the critic need the goal. The policy is given only `agent_pos`.
        env._partially_observable = False
        del env.sawyer_observation_space
        env._set_task_called = True
        env.seeded_rand_vec = True
        self._expert = ENV_POLICY_MAP[task]()
        self.instruction = _SENTENCES.get(task, task[: -len("-v3")].replace("-", " "))
        self.dt = env.dt
        self.action_space = env.action_space
        sizes = {"agent_pos": 4, "environment_state": 41}
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, (size,)) for name, size in sizes.items()}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        env = self._env
        if seed is not None:
            env.seed(seed)
        # As its own reset, which places things twice. The first time draws where, and the second keeps to that.
        env.curr_path_length = 0
        env._freeze_rand_vec = False
        env.reset_model()
        env._freeze_rand_vec = True
        self._truth, info = MujocoEnv.reset(env)
        self._truth[18:36] = env._prev_obs = self._truth[:18].copy()
        return self._observe(), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._truth, self._reward, terminated, truncated, info = self._env.step(action)
        return self._observe(), self._reward, terminated, truncated, info

    def _places(self) -> Any:
        """Of the hand, the object and the goal."""
        return self._truth[:3], self._truth[4:7], self._truth[-3:]

    def _observe(self) -> dict[str, Any]:
        hand, thing, goal = self._places()
        rest = np.concatenate([self._truth[4:], thing - hand, goal - thing])
        return {"agent_pos": self._truth[:4], "environment_state": rest}

    def expert_action(self) -> Any:
        return self._expert.get_action(self._truth.copy())  # some experts write to it

    def progress(self) -> float:
        """Its own reward is nearly flat after a missed grasp, so the ways to the object and the goal are added."""
        _, thing, goal = self._places()
        reach = np.linalg.norm(thing - self._env.tcp_center)
        return float(
            self._reward - 20 * reach - 3 * np.tanh(reach / 0.04) - 30 * np.linalg.norm(goal - thing)
        )

    def labels(self) -> Any:
        """The way from hand to object is also given finely, since a grasp is decided within 3 cm."""
        hand, thing, goal = self._places()
        near = np.tanh((thing - hand + (0, 0, 0.03)) / 0.04)
        return np.concatenate([(thing - hand) / 0.1, near, (goal - thing) / 0.15, (thing - _CENTRE) / 0.15])

    def landmarks(self) -> Any:
        return self._painter().project(np.stack(self._places()))

    def camera_images(self, size: int) -> dict[str, Any]:
        return self._painter().draw(self._env, size)

    def _painter(self) -> _Painter:
        if self._key not in _painters:
            _painters[self._key] = _Painter(self._env, self._key[1] == "plain")
        return _painters[self._key]


class _Painter:
    """Draws all of a process's worlds of one task, in a model of its own."""

    _gl: Any = None

    def __init__(self, env: Any, plain: bool) -> None:
        if _Painter._gl is None:
            _Painter._gl = mujoco.GLContext(16, 16)
            _Painter._gl.make_current()
        self._model = model = mujoco.MjModel.from_xml_path(env.model_name)
        self._data = mujoco.MjData(model)
        self._plain = plain
        self._cameras = {name: _looking(azimuth) for name, azimuth in _AZIMUTHS.items()}
        if plain:
            _simplify(model)
        else:
            camera = mujoco.MjvCamera()
            camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
            camera.fixedcamid = model.camera("corner4").id
            self._cameras = {"corner": camera}
        model.vis.global_.offwidth = model.vis.global_.offheight = _LARGEST_IMAGE
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + 16)
        self._options = mujoco.MjvOption()
        for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE") if plain else ():
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._pose(env)
        self._lenses = [self._lens(camera) for camera in self._cameras.values()]

    def _pose(self, env: Any) -> None:
        for name in ("body_pos", "body_quat", "geom_pos", "site_pos"):
            getattr(self._model, name)[:] = getattr(env.model, name)
        self._data.qpos[:] = env.data.qpos
        mujoco.mj_kinematics(self._model, self._data)
        for name, place in env._target_site_config:  # as each step does with the goal's marker
            self._data.site(name).xpos[:] = place[:3]
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)

    def _aim(self, camera: Any) -> None:
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self._model, self._data, self._options, None, camera, everything, self._scene)

    def _lens(self, camera: Any) -> tuple[Any, Any]:
        """Its place, and rows for right, down and ahead, the first two scaled by the focal length."""
        self._aim(camera)
        eye = mujoco.mjv_averageCamera(*self._scene.camera)
        focal = eye.frustum_near / eye.frustum_top * (1 if self._plain else -1)
        return eye.pos.copy(), np.stack([focal * np.cross(eye.forward, eye.up), -focal * eye.up, eye.forward])

    def project(self, points: Any) -> Any:
        local = np.stack([(points - place) @ axes.T for place, axes in self._lenses])
        return local[..., :2] / local[..., 2:].clip(min=1e-6)

    def draw(self, env: Any, size: int) -> dict[str, Any]:
        self._pose(env)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        area = mujoco.MjrRect(0, 0, size, size)
        images = {}
        for name, camera in self._cameras.items():
            self._aim(camera)
            mujoco.mjr_render(area, self._scene, self._context)
            pixels = np.empty((size, size, 3), np.uint8)
            mujoco.mjr_readPixels(pixels, None, area, self._context)
            # OpenGL's rows run upwards, and the stock camera hangs upside down.
            images[name] = pixels[::-1] if self._plain else pixels[:, ::-1]
        return images


def _looking(azimuth: float) -> Any:
    camera = mujoco.MjvCamera()
    camera.lookat[:] = _CENTRE
    camera.azimuth = azimuth
    camera.elevation = -40.0
    camera.distance = 0.8
    return camera


def _simplify(model: Any) -> None:
    """Leaves the gripper, the task's things and a pale table top. A software renderer is then many times quicker."""
    hand = model.body("hand").id
    scenery = [model.body(name).id for name in ("base", "RetainingWall", "tablelink")]
    for geom, body in enumerate(model.geom_bodyid):
        if not body or (model.body_rootid[body] in scenery and hand not in _line(model, body)):
            model.geom_group[geom] = _HIDDEN
    for site, body in enumerate(model.site_bodyid):
        if model.body_rootid[body] in scenery and hand not in _line(model, body):
            model.site_group[site] = _HIDDEN
    top = model.body("tablelink").geomadr[0]
    model.geom_group[top] = 0
    model.geom_matid[top] = -1
    model.geom_rgba[top] = (0.6, 0.55, 0.45, 1)
    quality = model.vis.quality
    quality.offsamples = quality.shadowsize = 0
    quality.numslices = 10
    quality.numstacks = 5
    quality.numquads = 1


def _line(model: Any, body: int) -> list[int]:
    """The body and its ancestors."""
    return [body, *_line(model, model.body_parentid[body])] if body else []
