"""Things in a hand or on an arm's table, and the contacts that make a grasp hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import mujoco

from twinstep.errors import require, unknown
from twinstep.sim.collisions import is_solid
from twinstep.sim.scanned_scene import PREFIX, ScannedScene

Vector = tuple[float, float, float]
_TABLE = 1
_LOOSE = 2
_FINGER = 4
_FURNITURE = 8
_UNSEEN_GROUP = 3
_KINDS = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "sphere": mujoco.mjtGeom.mjGEOM_SPHERE,
    "mesh": mujoco.mjtGeom.mjGEOM_MESH,
}
_SLIDE_FRICTION = 0.4  # newtons


@dataclass(frozen=True)
class Shape:
    kind: Literal["box", "cylinder", "sphere", "mesh"]
    size: Vector
    """As MuJoCo has it: half-lengths, a radius and a half-height, or a radius."""
    position: Vector = (0.0, 0.0, 0.0)
    solid: bool = True
    colour: Vector = (0.5, 0.5, 0.5)
    vertices: tuple[Vector, ...] = ()
    """Of a mesh, whose convex hull is simulated. It needs no size."""
    rolling_friction: float = 0.0
    """In metres. Without any, a ball never stops."""

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise unknown("kind of shape", self.kind, _KINDS)
        require(
            len(self.size) == len(self.position) == 3, "A shape's size and position take three numbers each."
        )


@dataclass(frozen=True)
class Prop:
    name: str
    shapes: tuple[Shape, ...]
    mass: float | None = None
    """Without one it is furniture, which a reset can place but the arm cannot move."""
    scenery: ScannedScene | None = None
    """The scanned place in which it lies. A prop without shapes is one of that place's objects."""
    turns: bool = False
    """Whether furniture has a yaw too, after its x and y."""
    sliding: tuple[Shape, ...] = ()
    """A part of the furniture that the arm can draw out along −x, as a drawer. Its joint comes last."""
    travel: float = 0.0
    felt: bool = False
    """Whether each finger's contact with it is sensed."""

    @property
    def moving_body(self) -> str:
        return f"{self.name}/sliding" if self.sliding else self.name


def furnish(
    spec: mujoco.MjSpec, table: mujoco.MjsGeom, fingers: Sequence[str], props: Sequence[Prop]
) -> None:
    """A gripper's table, with its props."""
    for geom in spec.geoms:
        if geom.parent.name in fingers and geom.conaffinity:
            _make_solid(geom, _FINGER, _TABLE)
            geom.condim = 4  # a pad resists twisting, though it may touch at one point
    _make_solid(table, _TABLE, 0)
    table.priority = 1
    if props and props[0].scenery:
        _add_scenery(spec, table, props[0].scenery)
    for prop in props:
        for geom in filter(is_solid, add_prop(spec, prop)):
            if prop.mass:
                _make_solid(geom, _LOOSE, _TABLE | _LOOSE | _FINGER | _FURNITURE)
            else:
                _make_solid(geom, _FURNITURE, _FINGER)
    # With MuJoCo's default cone and softness, a held object creeps out of the fingers.
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10
    # Implicit damping slows the arm after contacts are solved, which throws a held object out sideways.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER


def add_prop(spec: mujoco.MjSpec, prop: Prop) -> list[mujoco.MjsGeom]:
    """A loose prop adds a free joint of its name to the state, and furniture its x and y. Returns its shapes."""
    if not prop.shapes:
        return []
    _weigh_by_shapes(spec)
    body = spec.worldbody.add_body(name=prop.name)
    if prop.mass:
        body.add_freejoint(name=prop.name)
    else:
        # Joints keep the place in every backend's state. Damping holds it there.
        for axis in ([1, 0, 0], [0, 1, 0]):
            body.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis, damping=1e6, limited=False)
        if prop.turns:
            body.add_joint(type=mujoco.mjtJoint.mjJNT_HINGE, axis=[0, 0, 1], damping=1e6, limited=False)
        body.explicitinertial = True
        body.mass = 1.0
        body.inertia = [0.01] * 3
        body.ipos = [0, 0, 0]
    geoms = _add_shapes(spec, body, prop.shapes, prop.mass or 0)
    if prop.sliding:
        part = body.add_body(name=prop.moving_body)
        slide = part.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[-1, 0, 0], range=[0, prop.travel])
        slide.damping[0] = 3.0
        slide.frictionloss = _SLIDE_FRICTION
        geoms += _add_shapes(spec, part, prop.sliding, 0.1)
    return geoms


def _weigh_by_shapes(spec: mujoco.MjSpec) -> None:
    """A prop needs that, though the robot's model may forbid it. The robot's own shapes still weigh nothing."""
    source = mujoco.mjtInertiaFromGeom
    if spec.compiler.inertiafromgeom == source.mjINERTIAFROMGEOM_FALSE:
        spec.compiler.inertiafromgeom = source.mjINERTIAFROMGEOM_AUTO
        for geom in spec.geoms:
            geom.mass = 0


def _add_shapes(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, shapes: Sequence[Shape], mass: float
) -> list[mujoco.MjsGeom]:
    for index, shape in enumerate(shapes):
        geom = body.add_geom(type=_KINDS[shape.kind], size=shape.size, pos=shape.position)
        geom.mass = mass * shape.solid / max(1, sum(each.solid for each in shapes))
        geom.rgba[:3] = shape.colour
        geom.contype = shape.solid
        geom.conaffinity = shape.solid
        if shape.vertices:
            geom.meshname = f"{body.name}/{index}"
            mesh = spec.add_mesh(
                name=geom.meshname, uservert=[x for vertex in shape.vertices for x in vertex]
            )
            mesh.scale = [1, 1, 1]  # whatever the robot's own meshes have by default
        if shape.rolling_friction:
            geom.condim = 6
            geom.friction[2] = shape.rolling_friction
            geom.priority = 2  # above the table's
    return list(body.geoms)


def _add_scenery(spec: mujoco.MjSpec, table: mujoco.MjsGeom, scenery: ScannedScene) -> None:
    scenery.add_to(spec)
    table.group = _UNSEEN_GROUP
    for geom in (geom for geom in spec.geoms if geom.contype and geom.parent.name.startswith(PREFIX)):
        if geom.parent.name.removeprefix(PREFIX) in scenery.loose:
            _make_solid(geom, _LOOSE, _TABLE | _LOOSE | _FINGER | _FURNITURE)
        else:
            _make_solid(geom, _FURNITURE, _FINGER)


def _make_solid(geom: mujoco.MjsGeom, kind: int, touches: int) -> None:
    geom.contype = kind
    geom.conaffinity = touches
    geom.solimp[:2] = 0.95, 0.99
