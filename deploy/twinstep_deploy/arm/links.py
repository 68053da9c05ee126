"""The arms that the player can drive: an SO-101 through LeRobot, and the simulated one."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.interpreter import grounder_of, require_sharp_enough
from twinstep_deploy.arm.policy import ChunkPolicy
from twinstep_deploy.arm.units import Units, make_units
from twinstep_deploy.errors import TwinstepError, missing_extra
from twinstep_deploy.policy import Array

SIM_PORT = 8700
_PATIENCE_SECONDS = 5.0
_SO101_JOINTS = {"shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"}


class ArmLink(Protocol):
    """Angles are radians, in the order of the policy's joints. The servos hold the last target."""

    def angles(self) -> Array: ...

    def observe(self) -> tuple[Mapping[str, Image], Array]: ...

    def send(self, target: Array) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Photographer(Protocol):
    """A link that has more to give than the images of `observe`."""

    def picture(self, camera: str, size: int) -> Image:
        """At `size` pixels a side, or as large as the camera gives it."""


class SimLink:
    """To `twinstep sim-robot`, on loopback."""

    def __init__(self, policy: ChunkPolicy, port: int = SIM_PORT) -> None:
        try:
            from websockets.sync.client import connect

            from twinstep_deploy.arm import wire
        except ImportError as error:
            raise missing_extra("vla", error) from error
        self._wire = wire
        self._joints = [joint.name for joint in policy.joints]
        self._stack = contextlib.ExitStack()
        self._view = {"cameras": policy.chunking.cameras, "size": policy.chunking.image_size}
        with _talking(f"No simulated arm answers on port {port}. Start `twinstep sim-robot` first."):
            self._socket = self._stack.enter_context(
                connect(f"ws://127.0.0.1:{port}", proxy=None, max_size=None)
            )
            joints = wire.unpack(self._socket.recv(_PATIENCE_SECONDS))["joints"]
        if sorted(joints) != sorted(self._joints):
            self.close()
            raise TwinstepError(f"The simulated arm's joints are not the policy's: {', '.join(joints)}.")

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with _talking("The simulated arm stopped answering."):
            self._socket.send(self._wire.pack(request))
            reply = self._socket.recv(_PATIENCE_SECONDS)
        if isinstance(reply, str):
            raise TwinstepError(reply)
        return self._wire.unpack(reply)

    def _ordered(self, reply: dict[str, Any]) -> Array:
        return np.array([reply["angles"][name] for name in self._joints], np.float32)

    def angles(self) -> Array:
        return self._ordered(self._ask({}))

    def observe(self) -> tuple[Mapping[str, Image], Array]:
        reply = self._ask(self._view)
        return reply["images"], self._ordered(reply)

    def picture(self, camera: str, size: int) -> Image:
        frame: Image = self._ask({"cameras": [camera], "size": size})["images"][camera]
        return frame

    def send(self, target: Array) -> None:
        self._ask({"target": dict(zip(self._joints, target.tolist(), strict=True))})

    def close(self) -> None:
        self._stack.close()


class LeRobotLink:
    """`robot` is a connected SO follower of LeRobot, in the units of the policy's demonstrations."""

    def __init__(self, policy: ChunkPolicy, robot: Any) -> None:
        self._robot = robot
        self._units = lerobot_units(policy)
        self._keys = [f"{joint.name}.pos" for joint in policy.joints]
        self._cameras = policy.chunking.cameras
        if missing := [
            key for key in (*self._keys, *_cameras_of(policy)) if key not in robot.observation_features
        ]:
            raise TwinstepError(f"The policy needs {', '.join(missing)}, which the robot does not report.")
        if robot.config.use_degrees != (degrees := self._units.name == "deg"):
            raise TwinstepError(f"This policy needs a robot with use_degrees={degrees}.")

    def angles(self) -> Array:
        """From the motors alone, so that the arm can be stopped after a camera has failed."""
        with _talking("The arm stopped answering."):
            positions = self._robot.bus.sync_read("Present_Position", num_retry=2)
        return self._units.to_radians([positions[key.removesuffix(".pos")] for key in self._keys])

    def observe(self) -> tuple[Mapping[str, Image], Array]:
        with _talking("The arm or a camera stopped answering."):
            seen = self._robot.get_observation()
        angles = self._units.to_radians([seen[key] for key in self._keys])
        return {name: seen[name] for name in self._cameras}, angles

    def picture(self, camera: str, size: int) -> Image:
        with _talking("The arm or a camera stopped answering."):
            frame: Image = self._robot.get_observation()[camera]
        return frame

    def send(self, target: Array) -> None:
        action = dict(zip(self._keys, self._units.from_radians(target).tolist(), strict=True))
        with _talking("The arm stopped answering."):
            self._robot.send_action(action)

    def close(self) -> None:
        with contextlib.suppress(Exception):  # after a lost cable, that error has been reported
            self._robot.disconnect()


def lerobot_units(policy: ChunkPolicy) -> Units:
    """LeRobot has no radians, so a policy from simulation drives it in degrees."""
    units = policy.chunking.units
    if units.name == "lerobot" and np.abs(units.from_radians(policy.chunking.start_pose)).max() > 100.5:
        raise TwinstepError(
            "This policy was trained with --units lerobot, but starts beyond the ±100 of those units, so its "
            "recordings were in degrees. Train it again with --units deg."
        )
    return (
        make_units("deg", {joint.name: joint.range for joint in policy.joints})
        if units.name == "rad"
        else units
    )


def _cameras_of(policy: ChunkPolicy) -> list[str]:
    grounder = grounder_of(policy)
    return list(dict.fromkeys([*policy.chunking.cameras, *([grounder.camera] if grounder else [])]))


def require_suits_so101(policy: ChunkPolicy, cameras: Mapping[str, str], width: int, height: int) -> None:
    if {joint.name for joint in policy.joints} != _SO101_JOINTS:
        raise TwinstepError(
            f"This policy is for {policy.meta['robot']!r:.40}, and the only real arm that twinstep drives is an "
            "SO-101. Use --interface lo with `twinstep sim-robot`, or `twinstep vla serve` with your own client."
        )
    if missing := [camera for camera in _cameras_of(policy) if camera not in cameras]:
        raise TwinstepError(f"Say which device each camera is, as in --cameras {missing[0]}=/dev/video0.")
    if grounder := grounder_of(policy):
        require_sharp_enough(grounder, width, height)


def open_so101(
    policy: ChunkPolicy, port: str, name: str, cameras: Mapping[str, str], width: int, height: int
) -> LeRobotLink:
    """`name` is the id under which LeRobot calibrated the arm. `cameras` maps names to OpenCV devices."""
    require_suits_so101(policy, cameras, width, height)
    try:
        from lerobot.cameras.opencv import OpenCVCameraConfig
        from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
    except ImportError as error:
        raise TwinstepError(
            f"A real SO-101 needs LeRobot ({error}). In its environment, run: pip install './deploy[vla]'"
        ) from error
    mode = {"fps": 30, "width": width, "height": height}
    devices = {
        camera: OpenCVCameraConfig(int(device) if device.isdigit() else device, **mode)
        for camera, device in cameras.items()
    }
    degrees = lerobot_units(policy).name == "deg"
    with _talking(f"Cannot connect to the arm on {port}, or to a camera."):
        # Torque stays on at the end, since a limp arm falls onto the table.
        config = SO101FollowerConfig(
            port=port, id=name, cameras=devices, use_degrees=degrees, disable_torque_on_disconnect=False
        )
        robot = SO101Follower(config)
        if not robot.calibration:
            raise TwinstepError(f"LeRobot has no calibration for the id {name!r}. Run lerobot-calibrate.")
        robot.connect(calibrate=False)
        if not robot.is_calibrated:
            robot.disconnect()
            raise TwinstepError(f"The motors do not match the calibration {name!r}. Run lerobot-calibrate.")
    return LeRobotLink(policy, robot)


@contextlib.contextmanager
def _talking(failure: str) -> Iterator[None]:
    try:
        yield
    except TwinstepError:
        raise
    except Exception as error:  # sockets, serial ports and cameras share no narrower base class
        raise TwinstepError(f"{failure} ({' '.join(str(error).split()):.200})") from error
