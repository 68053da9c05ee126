"""`twinstep deploy`: `twinstep-deploy`, which here also takes run folders and shipped policies."""

from pathlib import Path

from twinstep_deploy.cli import main


def deploy(arguments: list[str]) -> int:
    """Drive a real robot, or sim-robot, from policy files."""
    return main(arguments, "twinstep deploy", _find)


def _find(source: str) -> Path:
    if Path(source).is_file():  # without loading torch
        return Path(source)
    from twinstep.run.policies import find_policy

    return find_policy(source)
