"""What the renderers share: the model that they draw, what varies by world, and what they return."""

from typing import NamedTuple, Protocol

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep import rotations
from twinstep.robot import Robot
from twinstep.sim.scene import Scene


class Look(NamedTuple):
    """How each world appears, worlds first. None of it touches physics."""

    colours: Tensor
    """RGB of the table, and then of each prop."""
    light: Tensor
    """The direction in which it shines, with its brightness as the length."""
    camera_shift: Tensor
    """Of every camera that is fixed to the table: three metres and three small angles."""


class Views(NamedTuple):
    """Worlds × cameras."""

    images: Tensor
    """× rows × columns × RGB, as bytes."""
    position: Tensor
    rotation: Tensor
    focal: Tensor
    """By camera, in half-widths of the image."""

    def project(self, points: Tensor) -> Tensor:
        """Worlds × cameras × points × (right, down), from -1 to 1 where a point is in the picture."""
        local = (points[:, None] - self.position[:, :, None]) @ self.rotation
        scale = self.focal[:, None] / (-local[..., 2]).clamp(min=1e-6)
        return torch.stack([local[..., 0] * scale, -local[..., 1] * scale], -1)


class Cameras(Protocol):
    def render(self, qpos: Tensor, look: Look) -> Views: ...


def camera_names(robot: Robot) -> tuple[str, ...]:
    return tuple(robot.model.camera(index).name for index in range(robot.model.ncam))


def picture_model(scene: Scene) -> mujoco.MjModel:
    spec = scene.spec()
    spec.geom(scene.ground).size = [1.0, 1.0, 2.0]  # an endless plane is drawn as many tiles
    lamp = spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, castshadow=False)
    lamp.specular = [0, 0, 0]
    headlight = spec.visual.headlight
    quality = spec.visual.quality
    headlight.ambient = [0.45] * 3
    headlight.diffuse = [0, 0, 0]
    headlight.specular = [0, 0, 0]
    # Each of these costs a software renderer several times the rest.
    quality.offsamples = quality.shadowsize = 0
    quality.numslices = 12
    quality.numstacks = 4
    quality.numquads = 1
    spec.stat.extent = 1.0
    return spec.compile()


def model_fields(model: mujoco.MjModel, look: Look) -> dict[str, Tensor]:
    """Per-world values of the model's fields that a look changes."""
    worlds = len(look.light)
    device = look.light.device

    def tiled(name: str) -> Tensor:
        nominal = torch.tensor(getattr(model, name), dtype=torch.float32, device=device)
        return nominal.repeat(worlds, 1, 1)

    colours = tiled("geom_rgba")
    position = tiled("cam_pos")
    quat = tiled("cam_quat")
    # Of a drawer, it is the part that slides that takes the colour.
    jointed = model.body_jntnum.nonzero()[0]
    moving = jointed[~np.isin(jointed, model.body_parentid[jointed])]
    props = moving[len(moving) - look.colours.shape[1] + 1 :]
    for index, body in enumerate([0, *props]):
        plain = (model.geom_bodyid == body) & (model.geom_matid < 0)  # a scanned surface keeps its picture
        colours[:, plain, :3] = look.colours[:, index, None]
    fixed = model.body_weldid[model.cam_bodyid] == 0
    position[:, fixed] += look.camera_shift[:, None, :3]
    turn = rotations.from_small_angles(look.camera_shift[:, None, 3:])
    quat[:, fixed] = rotations.multiply(quat[:, fixed], turn)
    brightness = look.light.norm(dim=1)[:, None, None]
    light = {"light_dir": look.light[:, None] / brightness, "light_diffuse": brightness.repeat(1, 1, 3)}
    return light | {"geom_rgba": colours, "cam_pos": position, "cam_quat": quat}


def focal_lengths(model: mujoco.MjModel, cameras: list[int]) -> Tensor:
    return (torch.tensor(model.cam_fovy[cameras]).float().deg2rad() / 2).tan().reciprocal()
