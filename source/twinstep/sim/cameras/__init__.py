"""The robot's cameras in many worlds at once. Nothing is drawn until a frame is asked for."""

import torch

from twinstep.errors import require
from twinstep.sim.cameras.protocol import Cameras, Look, Views, camera_names, picture_model
from twinstep.sim.scene import Scene

__all__ = ["Cameras", "Look", "Views", "camera_names", "make_cameras"]
MAX_SIZE = 1024


def make_cameras(
    backend: str, scene: Scene, names: tuple[str, ...], size: int, worlds: int, device: torch.device
) -> Cameras:
    """Square images. `warp` uses its batch renderer, and the other backends OpenGL."""
    own = camera_names(scene.robot)
    missing = [name for name in names if name not in own]
    require(not missing, f"{scene.robot.name} has no camera {', '.join(missing)}. It has: {', '.join(own)}.")
    require(8 <= size <= MAX_SIZE, f"An image's size must lie between 8 and {MAX_SIZE} pixels.")
    if backend == "warp":
        from twinstep.sim.cameras.warp import WarpCameras

        return WarpCameras(picture_model(scene), names, size, worlds, device)
    from twinstep.sim.cameras.opengl import OpenGlCameras

    return OpenGlCameras(picture_model(scene), names, size)
