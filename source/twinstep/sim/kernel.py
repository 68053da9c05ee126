"""The `kernel` backend: MuJoCo's equations, generated for one model, with a world in each lane or GPU thread."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep.compile.build import Library
from twinstep.compile.cuda import CudaLibrary
from twinstep.compile.physics.step import refresh_program, step_program
from twinstep.compile.program import Program
from twinstep.errors import require
from twinstep.sim.base import FIELDS, FORCES, BaseSimulator, overwrite
from twinstep.sim.params import Array, changes_constants, world_models

_DERIVED = ("body_invweight0", "dof_invweight0", "tendon_invweight0")


class KernelSimulator(BaseSimulator):
    def __init__(
        self,
        model: mujoco.MjModel,
        num_envs: int,
        params: dict[str, Array],
        threads: int,
        device: torch.device,
    ) -> None:
        self.device = torch.empty(0, device=device).device  # with its index
        self.on_host = device.type == "cpu"
        blank = mujoco.MjData(model)
        mujoco.mj_kinematics(model, blank)
        mujoco.mj_comPos(model, blank)
        self._expose("kernel", model, {name: self._tiled(getattr(blank, name), num_envs) for name in FIELDS})
        self.params = {name: self._tensor(values).contiguous().clone() for name, values in params.items()}
        self._derived = {
            name: self._tiled(getattr(model, name), num_envs)
            for name in _DERIVED
            if changes_constants(params)
        }
        self._set_constants(torch.ones(num_envs, dtype=torch.bool))
        self.tensors = {
            **self.data,
            **self.params,
            **self._derived,
            "qacc_warmstart": torch.zeros_like(self.qvel),
        }
        """All that the programs read and write."""
        self.tensors |= {
            name: self.qpos.new_zeros(num_envs, dtype=torch.bool) for name in ("mask", "diverged")
        }
        self.tensors["hfield_data"] = self._tensor(model.hfield_data)
        self.threads = threads

    def _tiled(self, values: Array, count: int) -> Tensor:
        return self._tensor(values).expand(count, *values.shape).clone()

    @cached_property
    def library(self) -> Library | CudaLibrary:
        varied = sorted([*self.params, *self._derived])
        return self.compile([step_program(self.model, varied), refresh_program(self.model, varied)])

    def compile(self, programs: Sequence[Program]) -> Library | CudaLibrary:
        """For these worlds, on their device."""
        if self.device.type == "cpu":
            return Library(programs, self.num_envs, self.threads)
        return CudaLibrary(programs, self.num_envs, self.device)

    def _step(self, ctrl: Tensor) -> Tensor:
        self.library.run("step", self.tensors | {"ctrl": ctrl.contiguous()}, ctrl.shape[1])
        return self.tensors["diverged"].clone()

    def _set_state(self, mask: Tensor, state: dict[str, Tensor]) -> None:
        require(
            state["eq_active"] is self._defaults["eq_active"],
            "The kernel cannot switch equalities. Use --sim cpu.",
        )
        overwrite(self.qpos, mask, state["qpos"])
        overwrite(self.qvel, mask, state["qvel"])
        for name in ("qacc_warmstart", "sensordata", *FORCES):
            self.tensors[name].masked_fill_(mask[:, None], 0)
        self.tensors["mask"].copy_(mask)
        self.library.run("refresh", self.tensors)

    def _set_params(self, mask: Tensor, params: Mapping[str, Tensor]) -> None:
        for name, values in params.items():
            overwrite(self.params[name], mask, values)
        if changes_constants(params):
            self._set_constants(mask)

    def _set_constants(self, mask: Tensor) -> None:
        """MuJoCo works them out, so this waits for a GPU."""
        if not self._derived:
            return
        worlds = np.flatnonzero(mask.cpu().numpy())
        params = {name: values.cpu().numpy()[worlds] for name, values in self.params.items()}
        derived = {name: values.cpu().numpy() for name, values in self._derived.items()}
        alike = len(worlds) and all((values == values[0]).all() for values in params.values())
        groups = worlds[None] if alike else worlds
        for group, model in zip(groups, world_models(self.model, params, len(groups)), strict=True):
            for name, values in derived.items():
                values[group] = getattr(model, name)
        for name, values in derived.items():
            self._derived[name].copy_(torch.from_numpy(values))

    def take_overflows(self) -> dict[str, int]:
        return {}  # every contact that the shapes could make has a slot

    def _hidden_state(self) -> dict[str, Tensor]:
        return {"qacc_warmstart": self.tensors["qacc_warmstart"], "diverged": self.tensors["diverged"]}
