"""Which models the kernel can simulate, and which of their shapes can meet."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco
import numpy as np

SHAPES = mujoco.mjtGeom
PLANE, HFIELD, SPHERE, CAPSULE, BOX = (
    int(shape)
    for shape in (
        SHAPES.mjGEOM_PLANE,
        SHAPES.mjGEOM_HFIELD,
        SHAPES.mjGEOM_SPHERE,
        SHAPES.mjGEOM_CAPSULE,
        SHAPES.mjGEOM_BOX,
    )
)
PAIRS = (
    *((ground, shape) for ground in (PLANE, HFIELD) for shape in (SPHERE, CAPSULE)),
    *((SPHERE, SPHERE), (SPHERE, CAPSULE), (CAPSULE, CAPSULE), (SPHERE, BOX), (CAPSULE, BOX)),
)
VARIABLE = (
    *("body_mass", "body_ipos", "body_inertia", "body_iquat", "opt.gravity", "geom_friction", "geom_size"),
    *("dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness", "jnt_range"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_forcerange", "actuator_gear", "geom_solref"),
)
"""The model fields that may differ between worlds."""
MAX_DOFS = 100
MAX_PAIRS = 1000
_HARMLESS_FLAGS = sum(
    int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}"))
    for name in ("WARMSTART", "MIDPHASE", "AUTORESET", "NATIVECCD", "ISLAND", "MULTICCD")
)
_UNUSED = {
    "gravity compensation": ("body_gravcomp",),
    "springs or dampers that are not linear": (
        "jnt_stiffnesspoly",
        "dof_dampingpoly",
        "tendon_stiffnesspoly",
        "jnt_springyield",
        "tendon_springyield",
    ),
    "tendons with damping, friction, armature or a force limit": (
        "tendon_damping",
        "tendon_dampingpoly",
        "tendon_frictionloss",
        "tendon_armature",
        "tendon_actfrclimited",
    ),
    "actuators with dynamics, delay, damping or armature": (
        "actuator_dyntype",
        "actuator_delay",
        "actuator_damping",
        "actuator_dampingpoly",
        "actuator_armature",
    ),
    "contact gaps, adhesion or moving surfaces": ("geom_gap", "geom_adhesion", "geom_surfacevel"),
    "explicit contact pairs": ("npair",),
    "mocap bodies, flexes or plugins": ("nmocap", "nflex", "nplugin"),
}


def lacking(model: mujoco.MjModel, varied: Iterable[str] = ()) -> list[str]:
    """What the model uses that the kernel does not have."""
    found = [
        feature
        for feature, fields in _UNUSED.items()
        if any(np.any(getattr(model, name, 0)) for name in fields)
    ]
    found += [feature for feature, used in _uses(model) if np.any(used)]
    found += [f"per-world {name}" for name in varied if name not in VARIABLE]
    pairs = colliding_pairs(model)
    for first, second in sorted({tuple(model.geom_type[list(pair)].tolist()) for pair in pairs} - set(PAIRS)):
        found.append(f"contacts of a {_word(first)} with a {_word(second)}")
    geoms = sorted({geom for pair in pairs for geom in pair})
    found += ["torsional or rolling friction"] * bool((model.geom_condim[geoms] > 3).any())
    return found + [f"over {MAX_PAIRS:,} pairs of shapes"] * (len(pairs) > MAX_PAIRS)


def _uses(model: mujoco.MjModel) -> Iterator[tuple[str, Any]]:
    option = model.opt
    integrators = (int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST))
    free = model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
    on_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    on_tendon = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON)
    solimps = (model.geom_solimp, model.jnt_solimp, model.eq_solimp, model.tendon_solimp_lim)
    yield f"no joint, or over {MAX_DOFS} degrees of freedom", not 0 < model.nv <= MAX_DOFS
    yield "another integrator than Euler and implicitfast", option.integrator not in integrators
    yield "elliptic friction cones", option.cone == int(mujoco.mjtCone.mjCONE_ELLIPTIC)
    yield "fluids, or the noslip solver", [option.density, option.viscosity, option.noslip_iterations]
    yield "option flags", [option.disableflags & ~_HARMLESS_FLAGS, option.enableflags, option.disableactuator]
    yield "other rules for mixing contact parameters", [option.solmix, option.fricmix]
    yield "ball joints", model.jnt_type == int(mujoco.mjtJoint.mjJNT_BALL)
    yield "a spring on a free joint", model.jnt_stiffness[free]
    yield "spatial tendons", model.wrap_type != int(mujoco.mjtWrap.mjWRAP_JOINT)
    yield (
        "actuators on anything but a hinge, slide or tendon",
        [*~(on_joint | on_tendon), *free[model.actuator_trnid[on_joint, 0]]],
    )
    yield "a damped servo on a tendon", model.actuator_biasprm[on_tendon, 2]
    yield "actuators other than motors and servos", [*model.actuator_gaintype, *(model.actuator_biastype > 1)]
    couplings = (int(mujoco.mjtEq.mjEQ_JOINT), int(mujoco.mjtEq.mjEQ_TENDON))
    yield "connect or weld equalities", ~np.isin(model.eq_type, couplings)
    yield "solimp with another power than 2", [bool((solimp[:, 4] != 2).any()) for solimp in solimps]
    yield (
        "sensors other than twinstep's contact sensors",
        [sensor_kind(model, index) is None for index in range(model.nsensor)],
    )
    fields = model.geom_type == HFIELD
    yield (
        "a height field that moves or is turned",
        [*model.geom_bodyid[fields], *(model.geom_quat[fields, 0] != 1)],
    )


def sensor_kind(model: mujoco.MjModel, sensor: int) -> str | None:
    """ "count" or "force" for a sensor of the number of contacts, or of their net force."""
    if model.sensor_type[sensor] != int(mujoco.mjtSensor.mjSENS_CONTACT):
        return None
    if int(mujoco.mjtObj.mjOBJ_SITE) in (model.sensor_objtype[sensor], model.sensor_reftype[sensor]):
        return None
    return {(1, 0, 1): "count", (2, 3, 1): "force"}.get(tuple(model.sensor_intprm[sensor].tolist()))


def colliding_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The shapes that pass MuJoCo's filters, each pair with the lower type first."""
    solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    contype = model.geom_contype.tolist()
    affinity = model.geom_conaffinity.tolist()
    bodies = model.geom_bodyid.tolist()
    welds = model.body_weldid.tolist()
    parents = model.body_weldid[model.body_parentid].tolist()
    excluded = set(model.exclude_signature.tolist())
    pairs = []
    for first, second in itertools.combinations(solid, 2):
        one = welds[bodies[first]]
        other = welds[bodies[second]]
        related = one == other or (one and other and (one == parents[other] or other == parents[one]))
        matched = contype[first] & affinity[second] or contype[second] & affinity[first]
        if matched and not related and (bodies[first] << 16) + bodies[second] not in excluded:
            pairs.append(
                (second, first) if model.geom_type[first] > model.geom_type[second] else (first, second)
            )
    return pairs


def _word(shape: int) -> str:
    return str(SHAPES(shape).name).removeprefix("mjGEOM_").lower().replace("hfield", "height field")
