"""Physics backends behind one protocol. Nothing here knows of tasks."""

from twinstep.sim.backends import BACKENDS, make_simulator
from twinstep.sim.params import ModelParams
from twinstep.sim.protocol import Simulator
from twinstep.sim.scene import Physics, Scene
from twinstep.sim.terrain import Stairs, Terrain

__all__ = ["BACKENDS", "ModelParams", "Physics", "Scene", "Simulator", "Stairs", "Terrain", "make_simulator"]
