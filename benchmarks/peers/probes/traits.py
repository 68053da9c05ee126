"""Describes a trainer in the same words on every side."""

from collections import Counter
from importlib import metadata

import mujoco


def physics_hz(model: mujoco.MjModel) -> float:
    return round(1 / float(model.opt.timestep), 3)


def hinge_count(model: mujoco.MjModel) -> int:
    return int((model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)).sum())


def describe(model: mujoco.MjModel, actor_inputs: int, critic_inputs: int, *packages: str) -> dict[str, str]:
    solid = ((model.geom_contype | model.geom_conaffinity) != 0) & (model.body_weldid[model.geom_bodyid] > 0)
    shapes = Counter(mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_") for kind in model.geom_type[solid])
    touches_itself = (model.geom_contype[solid, None] & model.geom_conaffinity[solid]).any()
    return {
        "actor inputs": str(actor_inputs),
        "critic inputs": str(critic_inputs),
        "contact shapes": ", ".join(f"{count} {kind.lower()}" for kind, count in sorted(shapes.items())),
        "self-collision": "yes" if touches_itself else "no",
        "joints with dry friction": str((model.dof_frictionloss > 0).sum()),
        "MuJoCo sensors": str(model.nsensor),
        "solver iterations, at most": str(model.opt.iterations),
        "solver tolerance": f"{model.opt.tolerance:g}",
        "versions": ", ".join(f"{name} {metadata.version(name)}" for name in (*packages, "mujoco", "torch")),
    }
