"""Frames of several tabletop episodes side by side, each with its instruction and its outcome."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.terms.arrangement import look, sentences
from twinstep.sim.cameras import Look, camera_names, make_cameras
from twinstep.view.video import Frame

_SIZE = 224


def side_by_side(env: Env, poses: Tensor, running: Tensor, passed: Tensor) -> Iterator[Frame]:
    """Of the first few worlds. `poses` and `running` have time first, and the last frame stays for a second."""
    count = poses.shape[1]
    columns = math.ceil(math.sqrt(count))
    captions = sentences(env)[:count]
    looks = Look(*(part[:count] for part in look(env)))
    cameras = make_cameras(env.backend, env.scene, camera_names(env.task.robot)[:1], _SIZE, count, env.device)
    lengths = running[:, :count].sum(0)
    for tick in range(int(lengths.max()) + round(1 / env.dt)):
        shown = poses[lengths.clamp(max=tick), torch.arange(count)]
        sheet = Image.new("RGB", (columns * _SIZE, math.ceil(count / columns) * _SIZE))
        for world, pixels in enumerate(cameras.render(shown, looks).images[:, 0].cpu().numpy()):
            tile = Image.fromarray(pixels)
            pen = ImageDraw.Draw(tile)
            pen.text((6, _SIZE - 32), textwrap.fill(captions[world], 42), "white", spacing=1)
            if tick >= lengths[world]:
                pen.rectangle((0, 0, _SIZE - 1, _SIZE - 1), None, "lime" if passed[world] else "red", 3)
            sheet.paste(tile, (world % columns * _SIZE, world // columns * _SIZE))
        yield np.asarray(sheet)
