"""A user's mesh, as the convex hull that is simulated."""

from pathlib import Path

import numpy as np

from twinstep.errors import TwinstepError, require
from twinstep.taskfile.schema import MAX_VERTICES

MAX_BYTES = 64 << 20
SUFFIXES = (".stl", ".obj", ".ply", ".glb")


def read_hull(path: Path) -> list[list[float]]:
    """Its corners, in the file's units, with z up."""
    import trimesh  # it takes half a second

    require(path.suffix.lower() in SUFFIXES, f"A mesh is one of {', '.join(SUFFIXES)}, unlike {path.name}.")
    require(path.is_file(), f"There is no mesh {path}.")
    require(path.stat().st_size <= MAX_BYTES, f"{path.name} is over the limit of {MAX_BYTES >> 20} MB.")
    try:
        points = np.asarray(trimesh.load_mesh(path, skip_materials=True).convex_hull.vertices)
    except Exception as error:  # each format's loader has errors of its own
        raise TwinstepError(f"{path.name} holds no solid mesh that can be read.") from error
    require(np.isfinite(points).all() and np.ptp(points, axis=0).min() > 0, f"The mesh {path.name} is flat.")
    if path.suffix.lower() == ".glb":  # glTF has y up
        points = points[:, [0, 2, 1]] * [1, -1, 1]
    if len(points) > MAX_VERTICES:
        outwards = np.random.default_rng(0).normal(size=(MAX_VERTICES - 6, 3)) / np.ptp(points, axis=0)
        directions = np.vstack([np.eye(3), -np.eye(3), outwards])
        points = points[np.unique((points @ directions.T).argmax(0))]
    return [[float(f"{value:.6g}") for value in point] for point in points]
