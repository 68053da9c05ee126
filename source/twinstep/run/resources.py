"""Fits a run to the computer: devices, cores and memory."""

import logging

import torch

from twinstep.env.environment import Env
from twinstep.env.task import Task
from twinstep.errors import TwinstepError, require, unknown
from twinstep.learn import distributed
from twinstep.machine import available_memory
from twinstep.sim import BACKENDS, Scene
from twinstep.sim.agreement import require_agreement
from twinstep.sim.backends import ON_HOST, default_backend, require_support
from twinstep.sim.params import Array, contact_capacity

_LARGE_UPDATE = 4096  # rows
_HEIGHT_FIELD_SCRATCH = 5200  # bytes that MuJoCo Warp takes during a step, for each slot of a contact
log = logging.getLogger(__name__)


def choose_devices(sim: str | None, device: str | None) -> tuple[str, torch.device]:
    """The backend and the learner's device."""
    if sim is not None and sim not in BACKENDS:
        raise unknown("simulator", sim, BACKENDS)
    chosen = parse_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    return sim or default_backend(chosen), chosen


def present_params(env: Env) -> dict[str, Array]:
    """With the changes of the episodes that are under way, which their starts may rely on."""
    own = {name: values.cpu().double().numpy() for name, values in env.start.params.items()}
    return env.variation.model_fields(env.scene) | own


def fastest_on_cpu(task: Task) -> str:
    """`kernel` if it has all that the task needs, builds here and agrees with MuJoCo. Otherwise it says why."""
    sample = Env(task, 8, threads=1)
    params = present_params(sample)
    try:
        require_support("kernel", sample.scene, params)
        require_agreement("kernel", sample.scene, params, sample.sim.qpos, torch.device("cpu"))
    except TwinstepError as error:
        if not distributed.rank():
            log.info("Using the slower cpu simulator. %s", str(error).partition(" Use --sim")[0])
        return "cpu"
    return "kernel"


def parse_device(name: str) -> torch.device:
    choices = "Use cpu, cuda, cuda:N, mps or xpu."
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise TwinstepError(f"Unknown device {name!r:.60}. {choices}") from error
    require(
        device.type in ("cpu", "cuda", "mps", "xpu"), f"twinstep does not run on {device.type}. {choices}"
    )
    if device.type == "cpu":
        return torch.device("cpu")
    present = (device.index or 0) < torch.get_device_module(device).device_count()
    require(present, f"torch finds no {device} device. Use --device cpu, or see `twinstep doctor`.")
    return torch.device(device.type, device.index or 0)


def own_device(device: torch.device) -> torch.device:
    """The ranks on one computer take a GPU each."""
    if device.type == "cpu" or distributed.size() == 1:
        return device
    require(device.type == "cuda", f"Several ranks can learn on cpu or cuda, but not on {device.type}.")
    return parse_device(f"cuda:{distributed.local_rank()}")


def share_cores(cores: int, device: torch.device, overlapped: bool, update_rows: int) -> tuple[int, int]:
    """Threads for physics and for torch."""
    if device.type != "cpu":
        return cores, 1
    # torch's threads spin on each other. On small updates they crawl if one has to share its core.
    learner = max(1, min(cores // 2, 8))
    if overlapped:
        return max(1, cores - learner), learner
    return cores, min(cores, 16) if update_rows >= _LARGE_UPDATE else learner


def world_memory(scene: Scene, sim: str) -> int:
    """A rough count of the bytes per world: its state, and the solver's arrays."""
    model = scene.model
    contacts, rows = contact_capacity(model)
    solver = 16 * model.nv * (rows + 3 * model.nv) if sim not in ON_HOST else 0
    scratch = _HEIGHT_FIELD_SCRATCH * contacts if model.nhfield and sim == "warp" else 0
    return int(400 * (model.nv + model.nbody) + solver + scratch)


def require_memory(needs: list[tuple[torch.device, int]], host_shares: int = 1) -> None:
    """`host_shares` is how many processes with these needs share the computer's memory."""
    for device in {device for device, _ in needs}:
        needed = sum(size for where, size in needs if where == device)
        if device.type in ("cuda", "xpu"):
            free = torch.get_device_module(device).mem_get_info(device)[0]
        else:
            free = available_memory() // host_shares
        require(
            needed <= free,
            f"This needs about {needed / 2**30:,.1f} GB of memory on {device}, and {free / 2**30:.1f} GB "
            "is free. Lower --num-envs, or the learner's replay length, batch size or widths.",
        )
