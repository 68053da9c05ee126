"""Rebuilds a tabletop from a video, photos, a COLMAP model or a scanned mesh."""

import importlib
from typing import TYPE_CHECKING, Any

from twinstep_deploy.errors import missing_extra
from twinstep_sim2real.scene.settings import Settings

if TYPE_CHECKING:
    from twinstep_sim2real.scene.board import write_board
    from twinstep_sim2real.scene.rebuild import rebuild_scene

__all__ = ["Settings", "rebuild_scene", "write_board"]
_HOMES = {"rebuild_scene": "rebuild", "write_board": "board"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    try:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise missing_extra("twin", error) from error
