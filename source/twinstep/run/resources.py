"""Fits a run to the computer: devices, cores and memory."""

import torch

from twinstep.errors import TwinstepError, require, unknown
from twinstep.machine import available_memory
from twinstep.sim import BACKENDS, Scene


def choose_devices(sim: str | None, device: str | None) -> tuple[str, torch.device]:
    """The backend and the learner's device. `warp` runs on that device too."""
    if sim is not None and sim not in BACKENDS:
        raise unknown("simulator", sim, BACKENDS)
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise TwinstepError(f"Unknown device {device!r:.60}. Use cpu, cuda or cuda:N.") from error
    require(chosen.type in ("cpu", "cuda"), f"Learners do not run on {chosen.type}. Use cpu, cuda or cuda:N.")
    if chosen.type == "cpu":
        return sim or "cpu", torch.device("cpu")
    present = (chosen.index or 0) < torch.cuda.device_count()
    require(present, f"torch finds no {chosen} device. Use --device cpu, or see `twinstep doctor`.")
    # AMD's GPUs also answer to "cuda" in torch, but Warp cannot use them.
    return sim or ("cpu" if torch.version.hip else "warp"), torch.device("cuda", chosen.index or 0)


def share_cores(cores: int, device: torch.device, overlaps: bool) -> tuple[int, int]:
    """Threads for physics and for torch. Small networks gain nothing from more than a few."""
    if device.type != "cpu":
        return cores, 1
    # Never all the cores: torch's threads spin on each other, and crawl if one has to share its core.
    learner = max(1, min(cores // 2, 8))
    return (max(1, cores - learner) if overlaps else cores), learner


def world_memory(scene: Scene, sim: str) -> int:
    """A rough count of the bytes per world: its state, and Warp's solver arrays."""
    model = scene.model
    solver = 16 * model.nv * (scene.contact_capacity()[1] + 3 * model.nv) if sim == "warp" else 0
    return int(400 * (model.nv + model.nbody) + solver)


def require_memory(needs: list[tuple[torch.device, int]]) -> None:
    for device in {device for device, _ in needs}:
        needed = sum(size for where, size in needs if where == device)
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else available_memory()
        require(
            needed <= free,
            f"This needs about {needed / 2**30:,.1f} GB of memory on {device}, and {free / 2**30:.1f} GB "
            "is free. Lower --num-envs, or the learner's replay length, batch size or widths.",
        )
