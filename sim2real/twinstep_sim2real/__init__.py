"""The digital twin: rebuild a scene, fit a robot to its logs, and adapt a policy."""

import importlib
from typing import TYPE_CHECKING, Any

from twinstep_deploy.errors import missing_extra

if TYPE_CHECKING:
    from twinstep_sim2real.adapt.arm.adaptation import adapt_arm
    from twinstep_sim2real.adapt.legs import adapt_legs
    from twinstep_sim2real.fit.fitting import fit_robot
    from twinstep_sim2real.scene.board import write_board
    from twinstep_sim2real.scene.rebuild import rebuild_scene
    from twinstep_sim2real.scene.settings import SceneSettings

__all__ = ["SceneSettings", "adapt_arm", "adapt_legs", "fit_robot", "rebuild_scene", "write_board"]

# Imported on first use, so that `twinstep twin --help` is quick and needs no extra.
_HOMES = {
    "SceneSettings": "scene.settings",
    "adapt_arm": "adapt.arm.adaptation",
    "adapt_legs": "adapt.legs",
    "fit_robot": "fit.fitting",
    "rebuild_scene": "scene.rebuild",
    "write_board": "scene.board",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise missing_extra("twin", error) from error
