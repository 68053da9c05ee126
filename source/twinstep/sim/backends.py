"""Chooses a backend by name, and says what it needs and lacks. Each is imported only when asked for."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata

import mujoco
import numpy as np
import torch
from numpy.typing import ArrayLike

from twinstep.compile.physics import support
from twinstep.errors import TwinstepError, require, unknown
from twinstep.machine import available_cores
from twinstep.sim.params import nominal_field
from twinstep.sim.protocol import Simulator
from twinstep.sim.scene import Scene

ON_HOST = ("cpu", "kernel")
"""Those that are made for a CPU. The kernel also runs on a GPU."""
GPU = "cuda"
MAX_WORLDS = 1 << 24
_HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)
_CURVED = (int(mujoco.mjtGeom.mjGEOM_CYLINDER), int(mujoco.mjtGeom.mjGEOM_ELLIPSOID))
CURVED_ON_TERRAIN = "cylinders or ellipsoids on terrain"
COMPOUND_JOINTS = "several joints in one body"
ARMS = "a fixed base"
OTHER_JOINTS = "ball joints, slides or loose objects"
OWN_ACTUATORS = "passive joints or a model's own actuators"
COUPLINGS = "tendons or equalities"
SELF_COLLISION = "self-collision"
SPEED_LIMITS = "motors with a speed limit"
STAIRS = "stairs"
FEATURES: dict[str, Callable[[Scene], object]] = {
    CURVED_ON_TERRAIN: lambda scene: scene.physics.terrain and set(scene.model.geom_type) & set(_CURVED),
    COMPOUND_JOINTS: lambda scene: scene.model.body_jntnum.max() > 1,
    ARMS: lambda scene: not scene.robot.floats,
    OTHER_JOINTS: lambda scene: scene.robot.floats and (scene.model.jnt_type[1:] != _HINGE).any(),
    OWN_ACTUATORS: lambda scene: not scene.robot.all_servos,
    COUPLINGS: lambda scene: scene.model.ntendon or scene.model.neq,
    SELF_COLLISION: lambda scene: scene.robot.floats and scene.self_collides,
    SPEED_LIMITS: lambda scene: any(motor.speed_limit for motor in scene.robot.motors.values()),
    STAIRS: lambda scene: scene.physics.stairs,
}
"""What some backend lacks, and whether a scene uses it."""
_BEYOND_SERVO_WALKERS = (ARMS, OTHER_JOINTS, OWN_ACTUATORS, COUPLINGS, SELF_COLLISION, SPEED_LIMITS, STAIRS)
_BASIC_FIELDS = ("geom_friction", "body_mass", "body_ipos", "actuator_gainprm", "actuator_biasprm")


@dataclass(frozen=True)
class Backend:
    package: str
    least_version: tuple[int, int]
    how_to_install: str
    lacks: tuple[str, ...] = ()
    """A backend that lacks anything takes only scenes, and varies only friction, masses and gains."""


BACKENDS = {
    "cpu": Backend("mujoco", (4, 2), "Run: pip install 'mujoco>=4.2'"),
    "kernel": Backend("mujoco", (4, 2), "Run: pip install 'mujoco>=4.2'"),
    "warp": Backend("mujoco-warp", (4, 2), "Run: pip install 'mujoco-warp>=4.2'"),
    "mjx": Backend(
        "mujoco-mjx",
        (4, 2),
        "In twinstep's folder, run: pip install '.[mjx]'",
        (CURVED_ON_TERRAIN, *_BEYOND_SERVO_WALKERS),
    ),
    "isaaclab": Backend(
        "isaaclab",
        (3, 0),
        "In twinstep's folder, run `make isaaclab`, then use .venv-isaaclab/bin/twinstep.",
        (COMPOUND_JOINTS, *_BEYOND_SERVO_WALKERS),
    ),
}


def make_simulator(
    model: mujoco.MjModel | Scene,
    num_envs: int,
    sim: str | None = None,
    threads: int | None = None,
    *,
    device: torch.device | str = "cpu",
    params: Mapping[str, ArrayLike] | None = None,
) -> Simulator:
    """`num_envs` worlds of any MuJoCo model, simulated as it is written.

    `params` gives model fields, such as "body_mass", with a row for each world. `cpu` ignores
    `device`. `threads` is for `cpu`, and for `kernel` on a CPU.
    """
    require(
        isinstance(model, mujoco.MjModel | Scene), "Give a mujoco.MjModel, as from MjModel.from_xml_path."
    )
    require(1 <= num_envs <= MAX_WORLDS, f"num_envs must lie between 1 and {MAX_WORLDS:,}.")
    device = torch.device(device)
    backend = sim or default_backend(device)
    compiled = model.model if isinstance(model, Scene) else model
    fields = {name: np.asarray(values, np.float64) for name, values in (params or {}).items()}
    for name, values in fields.items():
        shape = (num_envs, *nominal_field(compiled, name).shape)
        require(values.shape == shape, f"{name} must have shape {shape}, not {values.shape}.")
    require_support(backend, model, fields)
    if backend == "cpu":
        return simulator_class(backend)(compiled, num_envs, fields, threads or available_cores())
    runs = device.type in ("cpu", GPU)
    require(runs, f"The {backend} simulator cannot run on {device.type}. Use --sim cpu.")
    if backend == "kernel":
        return simulator_class(backend)(compiled, num_envs, fields, threads or available_cores(), device)
    return simulator_class(backend)(model if BACKENDS[backend].lacks else compiled, num_envs, fields, device)


def simulator_class(backend: str) -> Callable[..., Simulator]:
    require_installed(backend)
    if backend == "cpu":
        from twinstep.sim.cpu import CpuSimulator

        return CpuSimulator
    if backend == "kernel":
        from twinstep.sim.kernel import KernelSimulator

        return KernelSimulator
    if backend == "warp":
        from twinstep.sim.warp import WarpSimulator

        return WarpSimulator
    if backend == "mjx":
        from twinstep.sim.mjx import MjxSimulator

        return MjxSimulator
    from twinstep.sim.isaaclab.simulator import IsaacLabSimulator

    return IsaacLabSimulator


def simulator_device(backend: str, learner_device: torch.device) -> torch.device:
    """The learner's device if the backend can share it, and otherwise the CPU."""
    _look_up(backend)
    nvidia = learner_device.type == GPU and not torch.version.hip  # AMD's GPUs also answer to "cuda"
    return learner_device if nvidia and backend != "cpu" else torch.device("cpu")


def require_support(backend: str, scene: Scene | mujoco.MjModel, varied: Iterable[str] = ()) -> None:
    """The backend has all that the scene uses, and is installed. This imports nothing, so it is quick."""
    if backend == "kernel":
        lacking = support.lacking(scene.model if isinstance(scene, Scene) else scene, varied)
        require(
            not lacking,
            f"This needs {' and '.join(lacking)}, which the kernel simulator lacks. Use --sim cpu or warp.",
        )
    elif lacks := _look_up(backend).lacks:
        lacking = [f"per-world {name}" for name in varied if name not in _BASIC_FIELDS]
        if isinstance(scene, Scene):
            lacking += [feature for feature in lacks if FEATURES[feature](scene)]
        else:
            lacking.append("a model without a robot description")
        remedy = ", or --task.physics.collisions ground" * (lacking == [SELF_COLLISION])
        require(
            not lacking,
            f"This needs {' and '.join(lacking)}, which the {backend} simulator lacks. Use --sim cpu or warp{remedy}.",
        )
    require_installed(backend)


def require_installed(backend: str) -> None:
    if reason := why_missing(backend):
        raise TwinstepError(reason)


def why_missing(backend: str) -> str | None:
    """None if the backend's package is installed and recent enough."""
    needs = _look_up(backend)
    if _version(needs.package) >= needs.least_version:
        return None
    wanted = f"{needs.package}>={'.'.join(map(str, needs.least_version))}"
    if backend != "isaaclab" and _version("isaaclab"):  # an upgrade here would break Isaac Lab
        return f"The {backend} simulator needs {wanted}, which Isaac Lab's pins rule out. Use --sim isaaclab."
    return f"The {backend} simulator needs {wanted}. {needs.how_to_install}"


def default_backend(learner_device: torch.device | None = None) -> str:
    """`warp` beside an NVIDIA GPU and otherwise `cpu`, except in Isaac Lab's environment, which has neither."""
    if why_missing("cpu") and not why_missing("isaaclab"):
        return "isaaclab"
    return "warp" if learner_device and simulator_device("warp", learner_device).type == "cuda" else "cpu"


def _look_up(backend: str) -> Backend:
    if backend not in BACKENDS:
        raise unknown("simulator", backend, BACKENDS)
    return BACKENDS[backend]


def _version(package: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in metadata.version(package).split(".")[:2])
    except metadata.PackageNotFoundError:
        return ()
