"""How each world's physics differs from the nominal model."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from twinstep.errors import require, unknown
from twinstep.sim.scene import Scene

Array = NDArray[np.float64]
DERIVED_FIELDS = ("body_subtreemass", "body_invweight0", "dof_invweight0", "actuator_acc0")
"""The model fields that MuJoCo works out from the masses."""
_NEVER_IN_CONSTANTS = (
    *("geom_friction", "actuator_gainprm", "actuator_biasprm", "actuator_forcerange"),
    *("dof_damping", "dof_frictionloss", "jnt_stiffness", "jnt_range", "geom_solref"),
)
_MOST_CONTACTS = 128


@dataclass
class ModelParams:
    """Worlds first. Bodies and actuators are those of `model`, and `params[NAME]` is any of its fields."""

    model: mujoco.MjModel
    friction: Array
    """Against the ground, or of every shape in a scene that has none."""
    body_mass: Array
    body_com: Array
    kp: Array
    """Each actuator's gain."""
    kd: Array
    others: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def nominal(cls, scene: Scene, num_worlds: int) -> "ModelParams":
        model = scene.model
        return cls(
            model,
            friction=_tile(_ground_friction(scene), num_worlds),
            body_mass=_tile(model.body_mass, num_worlds),
            body_com=_tile(model.body_ipos, num_worlds),
            kp=_tile(model.actuator_gainprm[:, 0], num_worlds),
            kd=_tile(-model.actuator_biasprm[:, 2], num_worlds),
        )

    @property
    def num_worlds(self) -> int:
        return len(self.friction)

    def __getitem__(self, name: str) -> Array:
        """A field of `MjModel`, or `opt.NAME`, to change in place."""
        if name in ("body_mass", "body_ipos"):
            self.others[name] = self.body_mass if name == "body_mass" else self.body_com
        elif name not in self.others:
            self.others[name] = _tile(nominal_field(self.model, name), self.num_worlds)
        return self.others[name]

    def model_fields(self, scene: Scene) -> dict[str, Array]:
        """Per-world values of the model's fields that were asked for or changed."""
        model = self.model
        weightless = (self.body_mass <= 0) & (model.body_mass > 0)
        require(not weightless.any(), "Randomisation leaves a body without mass. Narrow the mass ranges.")
        names = ("geom_friction", "actuator_gainprm", "actuator_biasprm")
        fields = {name: _tile(getattr(model, name), self.num_worlds) for name in names}
        fields |= {name: values.copy() for name, values in self.others.items()}
        fields |= {"body_mass": self.body_mass, "body_ipos": self.body_com}
        if (self.friction != _ground_friction(scene)).any():
            # Of two shapes, the friction of the one with priority counts, or else the larger.
            least_priority = model.geom(scene.ground).priority if scene.ground else model.geom_priority.min()
            fields["geom_friction"][:, model.geom_priority >= least_priority, 0] = self.friction[:, None]
        gain = model.actuator_gainprm[:, 0]
        is_servo = model.actuator_biasprm[:, 1] == -gain
        fields["actuator_gainprm"][..., 0] += self.kp - gain
        fields["actuator_biasprm"][..., 1] -= (self.kp - gain) * is_servo
        fields["actuator_biasprm"][..., 2] -= self.kd + model.actuator_biasprm[:, 2]
        return {
            name: values
            for name, values in fields.items()
            if name in self.others or (values != nominal_field(model, name)).any()
        }


def nominal_field(model: mujoco.MjModel, name: str) -> Array:
    owner = model.opt if name.startswith("opt.") else model
    values = np.asarray(getattr(owner, name.removeprefix("opt."), None))
    if values.dtype.kind != "f":
        known = [*dir(model), *(f"opt.{each}" for each in dir(model.opt))]
        raise unknown("model field of real numbers", name, (each for each in known if each != name))
    return values.astype(np.float64)


def changes_constants(names: Iterable[str]) -> bool:
    """Whether MuJoCo must work out its derived fields again after these change."""
    return any(name not in _NEVER_IN_CONSTANTS for name in names)


def world_models(model: mujoco.MjModel, params: Mapping[str, Array], count: int) -> Iterator[mujoco.MjModel]:
    """Each world's model in turn. It is one object, rewritten for the next world."""
    model = copy.copy(model)
    scratch = mujoco.MjData(model)
    for world in range(count):
        for name, values in params.items():
            if values.ndim == 1:
                setattr(model.opt, name.removeprefix("opt."), values[world])
            else:
                attrgetter(name)(model)[:] = values[world]
        mujoco.mj_setConst(model, scratch)
        yield model


def contact_capacity(model: mujoco.MjModel) -> tuple[int, int]:
    """Room for one world's contacts and constraint rows. A backend counts the worlds that need more."""
    solid = (model.geom_contype | model.geom_conaffinity) > 0
    kinds = model.geom_type[solid & (model.geom_bodyid > 0)]
    types = mujoco.mjtGeom
    points = np.select([kinds == types.mjGEOM_SPHERE, kinds == types.mjGEOM_CAPSULE], [1, 2], 4)
    contacts = int(points.sum()) * (4 if model.nhfield else 1) + 4 * model.npair  # a shape can span cells
    contacts = min(max(contacts, 1), max(_MOST_CONTACTS, 4 * model.nv))
    rows_each = 2 * max(2, model.geom_condim[solid].max(initial=3) - 1)
    return contacts, int(rows_each * contacts + 2 * (model.nv + model.ntendon) + 6 * model.neq)


def _ground_friction(scene: Scene) -> float:
    return float(scene.model.geom(scene.ground).friction[0]) if scene.ground else 1.0


def _tile(values: ArrayLike, count: int) -> Array:
    return np.repeat(np.asarray(values, np.float64)[None], count, axis=0)
