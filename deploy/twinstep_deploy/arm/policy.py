"""Policy files of kind `vla`: images, joint angles, an instruction and noise in, a chunk of targets out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from twinstep_deploy.arm.grounding import GROUNDER_KEY, read_grounder
from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.orders import ORDERS
from twinstep_deploy.arm.sentences import open_encoder
from twinstep_deploy.arm.units import UNITS, Units
from twinstep_deploy.contract import Joint
from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.policy import OUTPUTS, Array, CheckedModel

RANGE_MARGIN = 0.3  # rad


@dataclass(frozen=True)
class Chunking:
    """The `vla` block of the metadata."""

    cameras: tuple[str, ...]
    image_size: int
    length: int
    """Targets in a chunk."""
    encoder: str
    start_pose: tuple[float, ...]
    """Where the demonstrations began, on average."""
    units: Units
    """Of the demonstrations, and so of the real arm."""


class ChunkPolicy(Protocol):
    meta: dict[str, Any]
    joints: tuple[Joint, ...]
    chunking: Chunking

    def __call__(self, images: Image, joint_pos: Array, instructions: Sequence[str], noise: Array) -> Array:
        """Images are N × cameras × size × size × RGB. Noise and targets are N × length × joints."""


class ChunkPolicyFile(CheckedModel):
    def __init__(self, path: str | Path, encoder: str | None = None, siglip: str | None = None) -> None:
        """`encoder` and `siglip` are folders with copies of those models, for a computer without a network."""
        super().__init__(path)
        self.grounder = read_grounder(self.attachments.get(GROUNDER_KEY), encoder, siglip)
        """Turns a sentence into the order that this policy takes as its instruction, if it takes orders."""
        takes_orders = self.chunking.encoder == ORDERS
        self._sentences = open_encoder(ORDERS if takes_orders else encoder or self.chunking.encoder)
        if not takes_orders and self._sentences(["a"]).shape[1] != self._instruction_size:
            raise TwinstepError(f"{self.path} needs the sentence encoder {self.chunking.encoder!r:.200}.")

    def _check(self, shapes: dict[str, list[Any]]) -> None:
        if self.meta["kind"] != "vla":
            raise TwinstepError(f"{self.path} is a {self.meta['kind']!r:.40} policy, not a vla policy.")
        try:
            self.chunking = chunking = read_chunking(self.meta["vla"], len(self.joints))
            self._instruction_size = shapes["instruction"][1]
            square = [chunking.image_size] * 2
            chunk = [chunking.length, len(self.joints)]
            if any(shapes[f"image_{name}"][1:3] != square for name in chunking.cameras):
                raise ValueError(shapes)
            images = np.zeros((1, len(chunking.cameras), *square, 3), np.uint8)
            zeros = (
                np.zeros((1, *shape), np.float32) for shape in (chunk[1:], [self._instruction_size], chunk)
            )
            if self.run(images, *zeros).shape != (1, *chunk):
                raise ValueError(chunk)
        except Exception as error:
            raise ValueError("does not match the vla block of its metadata") from error

    def run(self, images: Image, joint_pos: Array, instruction: Array, noise: Array) -> Array:
        """With instructions that are already embedded."""
        feed = {f"image_{name}": images[:, index] for index, name in enumerate(self.chunking.cameras)}
        floats = {"joint_pos": joint_pos, "instruction": instruction, "noise": noise}
        floats["state"] = np.zeros((len(noise), 1), np.float32)
        given = feed | {name: np.asarray(value, np.float32) for name, value in floats.items()}
        targets: Array = self._session.run(OUTPUTS[:1], given)[0]
        return targets

    def __call__(self, images: Image, joint_pos: Array, instructions: Sequence[str], noise: Array) -> Array:
        return self.run(images, joint_pos, self._sentences(instructions), noise)


def require_within_range(joints: Sequence[Joint], angles: Array, remedy: str) -> None:
    for joint, angle in zip(joints, angles.tolist(), strict=True):
        low, high = joint.range
        if not low - RANGE_MARGIN < angle < high + RANGE_MARGIN:
            raise TwinstepError(f"{joint.name} reads {angle:.2f} rad, beyond its range. {remedy}")


def read_chunking(block: dict[str, Any], joints: int) -> Chunking:
    offset, scale, pose = (
        tuple(map(float, values))
        for values in (block["units"]["offset"], block["units"]["scale"], block["start_pose"])
    )
    table = np.array([offset, scale, pose])
    if table.shape != (3, joints) or not np.isfinite(table).all() or min(scale) <= 0:
        raise ValueError(table)
    units = Units(UNITS[UNITS.index(block["units"]["name"])], offset, scale)
    cameras = tuple(map(str, block["cameras"]))
    return Chunking(
        cameras, int(block["image_size"]), int(block["length"]), str(block["encoder"]), pose, units
    )
