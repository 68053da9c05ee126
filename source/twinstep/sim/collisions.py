"""The ground, and the shortcuts that a task may take with a robot's contacts."""

from collections.abc import Collection

import mujoco
import numpy as np

from twinstep.sim.terrain import Stairs, Terrain

GROUND = "ground"
STEP = "twinstep_step_"
COLLISIONS = ("model", "ground", "feet")
_EVERYTHING = 2**31 - 1


def is_solid(geom: mujoco.MjsGeom) -> bool:
    return bool(geom.contype or geom.conaffinity)


def limit_collisions(spec: mujoco.MjSpec, base: str, solid: Collection[str] | None) -> None:
    """The robot's shapes meet other things, but not each other. With `solid`, only those bodies' do."""
    own = spec.body(base).find_all("geom")
    for geom in own:
        collides = is_solid(geom) and (solid is None or geom.parent.name in solid)
        geom.conaffinity = (geom.contype | geom.conaffinity) * collides
        geom.contype = 0
    names = {geom.name for geom in own}
    inner_pairs = [pair for pair in spec.pairs if {pair.geomname1, pair.geomname2} <= names]
    # An exclusion would keep a welded body from being fused.
    bodies = {base, *(body.name for body in spec.body(base).find_all("body"))}
    inner_excludes = [each for each in spec.excludes if {each.bodyname1, each.bodyname2} <= bodies]
    for element in [*inner_pairs, *inner_excludes]:
        spec.delete(element)


def add_ground(spec: mujoco.MjSpec, terrain: Terrain | None) -> mujoco.MjsGeom:
    """It takes the model's defaults for shapes, as a floor written in the file would."""
    ground = spec.worldbody.add_geom(name=GROUND, contype=_EVERYTHING, conaffinity=_EVERYTHING, group=0)
    if not terrain:
        ground.type = mujoco.mjtGeom.mjGEOM_PLANE
        ground.size = [0, 0, 1]
        return ground
    heights = terrain.heights
    size = [*terrain.half_size, max(np.ptp(heights), 1e-3), 1.0]
    field = spec.add_hfield(name=GROUND, size=size, nrow=heights.shape[0], ncol=heights.shape[1])
    field.userdata = heights.ravel()
    ground.type = mujoco.mjtGeom.mjGEOM_HFIELD
    ground.hfieldname = GROUND
    ground.pos[2] = heights.min()  # MuJoCo shifts the heights to start at zero
    return ground


def add_stairs(spec: mujoco.MjSpec, stairs: Stairs) -> None:
    for index, size in enumerate(stairs.half_sizes):
        step = spec.worldbody.add_geom(name=f"{STEP}{index}", contype=_EVERYTHING, conaffinity=_EVERYTHING)
        step.type = mujoco.mjtGeom.mjGEOM_BOX
        step.group = 0
        step.pos = [stairs.centre, 0, 0]
        step.size = size
        step.rgba = [0.72, 0.62, 0.5, 1] if index % 2 else [0.6, 0.5, 0.4, 1]
