"""A robot in the browser, served by viser on one loopback port."""

import socket
from collections.abc import Sequence

import mujoco
import numpy as np
import trimesh
import viser
from numpy.typing import ArrayLike, NDArray

from twinstep.errors import TwinstepError, require
from twinstep.robot.importing.source import Mesh
from twinstep.view.skin import COLOUR

HOST = "127.0.0.1"


class Figure:
    """One posable copy of a model's bodies."""

    def __init__(
        self, server: viser.ViserServer, name: str, model: mujoco.MjModel, skin: Sequence[Mesh], ghost: bool
    ) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self.bodies = {}
        self.geoms: dict[int, viser.MeshHandle] = {}
        drawn = (model.geom_group < 3) & (
            model.geom_type > int(mujoco.mjtGeom.mjGEOM_HFIELD)
        )  # as MuJoCo's viewer
        for body in range(model.nbody):
            self.bodies[body] = server.scene.add_frame(f"{name}/{body}", show_axes=False)
            own = model.body(body).name
            parts = [(mesh.vertices, mesh.faces, COLOUR) for mesh in skin if mesh.body == own]
            geoms = np.flatnonzero((model.geom_bodyid == body) & drawn & (not parts)).tolist()
            for geom in geoms:
                shape = _shape(model, geom)
                parts.append((shape.vertices, shape.faces, tuple(model.geom_rgba[geom, :3].tolist())))
            for index, (vertices, faces, colour) in enumerate(parts):
                handle = server.scene.add_mesh_simple(
                    f"{name}/{body}/{index}",
                    vertices,
                    faces,
                    color=(0.2, 0.8, 0.4) if ghost else colour,
                    opacity=0.35 if ghost else None,
                    cast_shadow=not ghost,
                )
                if geoms:
                    self.geoms[geoms[index]] = handle

    def paint(self, geom_rgba: NDArray[np.floating]) -> None:
        for geom, handle in self.geoms.items():
            handle.color = as_bytes(geom_rgba[geom])

    def show(self, qpos: ArrayLike) -> None:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        for body, frame in self.bodies.items():
            frame.position = self._data.xpos[body]
            frame.wxyz = self._data.xquat[body]


class Stage:
    """The ground and the robot. The view follows the robot, by moving the world under it."""

    def __init__(self, model: mujoco.MjModel, port: int = 8080, skin: Sequence[Mesh] = ()) -> None:
        """Port 0 takes any free one."""
        self.server = viser.ViserServer(HOST, _free_port(port), label="twinstep", verbose=False)
        self.url = f"http://{HOST}:{self.server.get_port()}"
        self._model = model
        # The share button would open a tunnel to the internet.
        self.server.gui.configure_theme(show_share_button=False, show_logo=False, control_width="large")
        self._floats = model.jnt_type[0] == int(mujoco.mjtJoint.mjJNT_FREE)
        centre = np.array([0, 0, 0.82 * model.qpos0[2]]) if self._floats else model.stat.center
        size = model.qpos0[2] / 0.8 if self._floats else model.stat.extent
        self.server.initial_camera.position = centre + max(size, 0.2) * np.array([1.9, -1.7, 0.55])
        self.server.initial_camera.look_at = centre
        self._world = self.server.scene.add_frame("/world", show_axes=False)
        self._add_ground()
        self.figure = Figure(self.server, "/world/robot", model, skin, ghost=False)

    def add_ghost(self) -> Figure:
        return Figure(self.server, "/world/ghost", self._model, (), ghost=True)

    def show(self, qpos: ArrayLike) -> None:
        x, y = np.asarray(qpos)[:2] if self._floats else (0, 0)
        with self.server.atomic():
            self._world.position = (-x, -y, 0)
            self.figure.show(qpos)

    def close(self) -> None:
        self.server.stop()

    def _add_ground(self) -> None:
        model = self._model
        if not model.nhfield:
            self.server.scene.add_grid(
                "/world/ground", 200, 200, cell_size=0.5, section_size=2, fade_distance=25
            )
            return
        rows = model.hfield_nrow[0]
        columns = model.hfield_ncol[0]
        (half_x, half_y, height, _) = model.hfield_size[0]
        xs, ys = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
        lowest = model.geom_pos[model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD][0, 2]
        vertices = np.c_[xs.ravel(), ys.ravel(), lowest + height * model.hfield_data]
        corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
        faces = (corners + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])).reshape(-1, 3)
        self.server.scene.add_mesh_simple(
            "/world/ground", vertices, faces, color=(120, 140, 160), flat_shading=True
        )


def as_bytes(colour: NDArray[np.floating]) -> tuple[int, int, int]:
    red, green, blue = (round(255 * part) for part in colour[:3].tolist())
    return red, green, blue


def _free_port(port: int) -> int:
    """viser would silently take the next port, which an SSH tunnel does not carry."""
    require(0 <= port <= 65535, "--port must lie between 0 and 65535.")
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise TwinstepError(
                f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
            ) from error
        return int(probe.getsockname()[1])


def _shape(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh:
    kind = model.geom_type[geom]
    size = model.geom_size[geom]
    kinds = mujoco.mjtGeom
    shape: trimesh.Trimesh
    if kind == kinds.mjGEOM_CAPSULE:
        shape = trimesh.creation.capsule(2 * size[1], size[0], count=[12, 16])
    elif kind == kinds.mjGEOM_CYLINDER:
        shape = trimesh.creation.cylinder(size[0], 2 * size[1])
    elif kind == kinds.mjGEOM_SPHERE:
        shape = trimesh.creation.icosphere(2, size[0])
    elif kind == kinds.mjGEOM_ELLIPSOID:
        shape = trimesh.creation.icosphere(2).apply_scale(size)
    elif kind == kinds.mjGEOM_MESH:
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        shape = trimesh.Trimesh(
            vertices, model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]], process=False
        )
    else:
        shape = trimesh.creation.box(2 * size)
    placement = trimesh.transformations.quaternion_matrix(model.geom_quat[geom])
    placement[:3, 3] = model.geom_pos[geom]
    return shape.apply_transform(placement)
