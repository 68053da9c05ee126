import sys

import numpy as np
import trimesh
from PIL import Image

from helpers import ROOT
from twinstep_sim2real.scene import board

sys.path.append(str(ROOT))  # benchmarks are not installed
from benchmarks import twin_filming as filming
from benchmarks import twin_scene as judging

__all__ = ["STORED", "filming", "judging", "scanned_table"]
STORED = ROOT / "tests/stored/scene-format-1"


def scanned_table():
    """A table with the board, a red cube, a green wedge and a blue dish, in the robot's frame."""

    def painted(mesh, place, colour):
        mesh.visual.vertex_colors = colour
        return mesh.apply_translation(place)

    (width, length), (right, down) = board.SHEET, board.CROSS
    front, left = 0.0388 + down, 0.08 + right
    corners = [(front - length, left), (front - length, left - width), (front, left - width), (front, left)]
    sheet = trimesh.Trimesh([(x, y, 0.0003) for x, y in corners], [[0, 1, 2], [0, 2, 3]])
    picture = Image.merge("RGB", [board.draw_sheet().reduce(6)] * 3)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=picture)
    sheet.visual = trimesh.visual.TextureVisuals([(0, 0), (1, 0), (1, 1), (0, 1)], material)
    wedge = [(x, y, 0) for x in (-0.03, 0.03) for y in (-0.02, 0.02)] + [
        (0.03, y, 0.04) for y in (-0.02, 0.02)
    ]
    dish = np.array([(0, 0), (50, 0), (50, 35), (42, 35), (42, 6), (0, 6)]) / 1000
    return trimesh.Scene(
        [
            painted(trimesh.creation.box([0.7, 0.8, 0.02]), [0.2, 0, -0.01], (150, 115, 80)),
            sheet,
            painted(trimesh.creation.box([0.025] * 3), [0.24, 0, 0.0125], (200, 30, 30)),
            painted(trimesh.convex.convex_hull(wedge), [0.36, 0.12, 0], (30, 160, 50)),
            painted(trimesh.creation.revolve(dish), [0.33, -0.17, 0], (30, 60, 200)),
        ]
    )
