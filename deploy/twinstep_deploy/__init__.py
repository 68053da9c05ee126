"""The robot's side of twinstep. It needs NumPy and ONNX Runtime only."""

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.policy import PolicyFile

__all__ = ["PolicyFile", "TwinstepError"]
