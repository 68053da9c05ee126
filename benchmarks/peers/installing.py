"""Gives each peer an environment of its own."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

from .catalogue import UNILAB, Peer
from .processes import StepError, run_logged

G1_MESH = "head_link.STL"
_ISOLATED = {"PYTHONPATH": ""}  # or pip would count what it finds there as installed


def install(peer: Peer, environments: Path, g1_meshes: Path | None, log: Path) -> Path:
    """The peer's Python. An environment is reused as long as its pins stay the same."""
    venv = environments / peer.name / "venv"
    python, receipt = venv / "bin" / "python", venv / "pins.txt"
    pins = [f"torch=={metadata.version('torch').partition('+')[0]}", *peer.requirements]
    if not (python.exists() and receipt.exists() and receipt.read_text().split() == pins):
        print(f"Installing {peer.title} into {venv}", flush=True)
        run_logged([sys.executable, "-m", "venv", venv], log, variables=_ISOLATED)
        run_logged([python, "-m", "pip", "install", "--no-compile", *pins], log, variables=_ISOLATED)
        receipt.write_text("\n".join(pins))
    if peer is UNILAB:
        _furnish_unilab(venv, g1_meshes)
    return python


def _furnish_unilab(venv: Path, g1_meshes: Path | None) -> None:
    """Its wheel has no meshes or textures, and it downloads whichever it misses."""
    for robot in venv.glob("lib/*/site-packages/unilab/assets/robots/g1"):
        if g1_meshes:
            shutil.copytree(g1_meshes, robot / "assets", copy_function=shutil.copyfile, dirs_exist_ok=True)
        if not (robot / "assets" / G1_MESH).exists():
            raise StepError("it needs the G1's meshes. Give --g1-meshes")
        (robot / "textures").mkdir(exist_ok=True)
        (robot / "textures" / "floor.png").touch()  # looked for, but the flat scene never opens it
