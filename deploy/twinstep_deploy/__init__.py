"""The robot's side of twinstep. It needs NumPy and ONNX Runtime only."""

import importlib
from typing import TYPE_CHECKING, Any

from twinstep_deploy.errors import TwinstepError

if TYPE_CHECKING:
    from twinstep_deploy.policy import PolicyFile

__all__ = ["PolicyFile", "TwinstepError"]

# Imported on first use, so that commands show their help without loading ONNX Runtime.
_HOMES = {"PolicyFile": "policy"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'twinstep_deploy' has no attribute {name!r}")
    return getattr(importlib.import_module(f"twinstep_deploy.{_HOMES[name]}"), name)
