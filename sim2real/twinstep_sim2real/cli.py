"""`twinstep twin`."""

import importlib

from twinstep.cli.parsing import pick_action


def twin(arguments: list[str]) -> None:
    """Rebuild a scene, fit a robot to its logs, and adapt a policy."""
    action = pick_action("twin", arguments, "scene", "fit", "adapt")
    importlib.import_module(f"twinstep_sim2real.{action}.cli").main(arguments[1:])
