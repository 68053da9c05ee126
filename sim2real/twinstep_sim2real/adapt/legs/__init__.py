"""Adapts a walking policy inside a world model that is learned from its logs, after LIFT (arXiv 2601.21363)."""

from twinstep_sim2real.adapt.legs.adapting import LegsResult, adapt_legs
from twinstep_sim2real.adapt.legs.learning import ModelSettings

__all__ = ["LegsResult", "ModelSettings", "adapt_legs"]
