"""Isaac Lab allows one simulation in a process. Opening a session ends the one before."""

import atexit
import contextlib
import warnings
from typing import Any, ClassVar

import warp as wp
from isaaclab.app import launch_simulation
from isaaclab.sim import SimulationContext
from isaaclab.utils.timer import Timer

from twinstep.errors import require


class Session:
    _latest: ClassVar["Session | None"] = None

    def __init__(self, config: Any) -> None:
        """Start whatever this simulation's or task's configuration needs, which may be Isaac Sim."""
        if Session._latest:
            Session._latest.close()
        wp.config.log_level = wp.LOG_WARNING
        Timer.enable_display_output = False
        warnings.filterwarnings("ignore", "Newton shape color replacement")
        self.resources = contextlib.ExitStack()
        self.resources.enter_context(launch_simulation(config))
        self.resources.callback(SimulationContext.clear_instance)
        Session._latest = self
        atexit.register(self.close)

    def require_open(self) -> None:
        require(
            Session._latest is self,
            "Isaac Lab runs one simulation in a process, and a newer one has replaced this. "
            "Use one environment at a time.",
        )

    def close(self) -> None:
        atexit.unregister(self.close)
        self.resources.close()
        if Session._latest is self:
            Session._latest = None
