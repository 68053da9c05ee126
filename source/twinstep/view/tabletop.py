"""An arm's table in the browser, in the colours of its episode."""

from collections.abc import Sequence

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from twinstep.robot.importing.source import Mesh
from twinstep.sim.cameras import Look
from twinstep.sim.cameras.protocol import model_fields
from twinstep.view.stage import Stage, as_bytes

_HALF_SIDE = 1.0  # m, as the cameras see it
_THICKNESS = 0.02
_BEHIND = -0.5  # along x. A task parks there what an episode does not use.


class TableStage(Stage):
    def __init__(self, model: mujoco.MjModel, port: int = 8080, skin: Sequence[Mesh] = ()) -> None:
        super().__init__(model, port, skin)
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        # From the first fixed camera, so that the user sees what the policy does.
        for camera in np.flatnonzero(model.body_weldid[model.cam_bodyid] == 0)[:1]:
            place = data.cam_xpos[camera]
            forward = -data.cam_xmat[camera].reshape(3, 3)[:, 2]
            self.server.initial_camera.position = place
            self.server.initial_camera.look_at = place + abs(place[2]) * forward

    def lay(self, qpos: ArrayLike, look: Look) -> None:
        """`look` is of one world."""
        with self.server.atomic():
            self.show(qpos)
            self.figure.paint(model_fields(self._model, look)["geom_rgba"][0].numpy(force=True))
            self._table.color = as_bytes(look.colours[0, 0].numpy(force=True))
            for frame in self.figure.bodies.values():
                frame.visible = bool(frame.position[0] > _BEHIND)

    def _add_ground(self) -> None:
        size = (2 * _HALF_SIDE, 2 * _HALF_SIDE, _THICKNESS)
        self._table = self.server.scene.add_box(
            "/world/table", dimensions=size, position=(0, 0, -_THICKNESS / 2), cast_shadow=False
        )
