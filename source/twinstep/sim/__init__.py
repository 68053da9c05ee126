"""Physics backends behind one protocol. Nothing here knows of tasks."""

from twinstep.sim.backends import BACKENDS, make_simulator
from twinstep.sim.protocol import Simulator
from twinstep.sim.scene import Physics, Scene
from twinstep.sim.terrain import Terrain
from twinstep.sim.variation import Variation

__all__ = ["BACKENDS", "Physics", "Scene", "Simulator", "Terrain", "Variation", "make_simulator"]
