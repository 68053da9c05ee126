"""The contact sensors that twinstep adds to a scene. Each kind has a prefix, and lies together in `sensordata`."""

import mujoco

TOUCH = "twinstep/touch/"
"""How many contacts a finger has, or a fragile body with the ground."""
FORCE = "twinstep/force/"
"""The net contact force on a body, in the world frame."""
DEPTH = "twinstep/depth/"
"""The distance at a body's deepest contact, which is negative."""
GRIP = "twinstep/grip/"
"""How many contacts one finger has with one prop."""
SELF_CONTACT = "twinstep/self_contact"
"""How many contacts the robot has with itself."""

_FIELD = mujoco.mjtConDataField
_BODY = mujoco.mjtObj.mjOBJ_BODY
_SUBTREE = mujoco.mjtObj.mjOBJ_XBODY
# How MuJoCo reduces several contacts to one.
_FIRST = 0
_NEAREST = 1
_NET_FORCE = 3


def add_touch(spec: mujoco.MjSpec, body: str, geom: str | None = None) -> None:
    other = {"reftype": mujoco.mjtObj.mjOBJ_GEOM, "refname": geom} if geom else {}
    _add(spec, TOUCH + body, _FIELD.mjCONDATA_FOUND, _FIRST, objtype=_BODY, objname=body, **other)


def add_grip(spec: mujoco.MjSpec, finger: str, prop: str) -> None:
    both = {"objtype": _BODY, "objname": finger, "reftype": _BODY, "refname": prop}
    _add(spec, f"{GRIP}{prop}/{finger}", _FIELD.mjCONDATA_FOUND, _FIRST, **both)


def add_force(spec: mujoco.MjSpec, body: str) -> None:
    # The sensor gives the force that its first object puts on its second.
    _add(spec, FORCE + body, _FIELD.mjCONDATA_FORCE, _NET_FORCE, reftype=_BODY, refname=body)


def add_depth(spec: mujoco.MjSpec, body: str) -> None:
    _add(spec, DEPTH + body, _FIELD.mjCONDATA_DIST, _NEAREST, objtype=_BODY, objname=body)


def add_self_contact(spec: mujoco.MjSpec, base: str) -> None:
    both = {"objtype": _SUBTREE, "objname": base, "reftype": _SUBTREE, "refname": base}
    _add(spec, SELF_CONTACT, _FIELD.mjCONDATA_FOUND, _FIRST, **both)


def _add(spec: mujoco.MjSpec, name: str, field: int, reduction: int, **objects: object) -> None:
    settings = [1 << int(field), reduction, 1]
    spec.add_sensor(name=name, type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=settings, **objects)


def sensors_of_kind(model: mujoco.MjModel, prefix: str) -> list[int]:
    return [index for index in range(model.nsensor) if model.sensor(index).name.startswith(prefix)]


def sensor_columns(model: mujoco.MjModel, prefix: str) -> slice:
    """Where the sensors of one kind are in `sensordata`."""
    found = sensors_of_kind(model, prefix)
    first = int(model.sensor_adr[found[0]]) if found else 0
    return slice(first, first + int(model.sensor_dim[found].sum()))
