"""Chooses a backend by name. Each is imported only when asked for, and checks its own version."""

from importlib import metadata

import torch

from twinstep.errors import require, unknown
from twinstep.sim.protocol import Simulator
from twinstep.sim.scene import Scene
from twinstep.sim.variation import Variation

BACKENDS = ("cpu", "warp")


def make_simulator(
    backend: str, scene: Scene, variation: Variation, device: torch.device, threads: int
) -> Simulator:
    """`device` matters to `warp` alone, and `threads` to `cpu` alone."""
    if backend == "cpu":
        _require_version(backend, "mujoco", (4, 2))
        from twinstep.sim.cpu import CpuSimulator

        return CpuSimulator(scene, variation, threads)
    if backend == "warp":
        _require_version(backend, "mujoco-warp", (4, 2))
        from twinstep.sim.warp import WarpSimulator

        return WarpSimulator(scene, variation, device)
    raise unknown("simulator", backend, BACKENDS)


def _require_version(backend: str, package: str, least: tuple[int, int]) -> None:
    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:
        found = "0.0"
    wanted = f"{package}>={least[0]}.{least[1]}"
    recent = tuple(int(part) for part in found.split(".")[:2]) >= least
    require(recent, f"The {backend} simulator needs {wanted}. Run: pip install '{wanted}'")
