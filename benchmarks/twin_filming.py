"""A stand-in for a real table and a phone: draws a tabletop from a seed, and films it by hand."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import mujoco
import numpy as np
import tyro
from scipy.spatial.transform import Rotation

import twinstep
from twinstep.sim.cameras.still import StillCamera
from twinstep_sim2real.scene import board
from twinstep_sim2real.scene.views import View, looking_at

FRAMES, RATE, SIZE = 200, 10, (1280, 720)
FOLDED = (0.0, -1.7, 1.6, 1.0, 0.0, 0.0)
PAINTS = {
    "red": (0.8, 0.12, 0.1), "green": (0.15, 0.6, 0.2), "blue": (0.12, 0.25, 0.8),
    "yellow": (0.9, 0.8, 0.15), "purple": (0.5, 0.2, 0.65), "black": (0.08, 0.08, 0.09),
}  # fmt: skip
_BOX, _CYLINDER, _SPHERE = (
    getattr(mujoco.mjtGeom, f"mjGEOM_{kind}") for kind in ("BOX", "CYLINDER", "SPHERE")
)


class Thing(NamedTuple):
    colour: str
    """Empty for one with a printed label."""
    kind: str
    size: tuple[float, float, float]
    """Whole lengths, the longer side first."""
    position: tuple[float, float, float]
    yaw: float


def draw_things(seed: int) -> list[Thing]:
    """Four small plain objects in the arm's reach, and beyond it a carton, a can and a ball."""
    random = np.random.default_rng(seed)
    colours, things = [str(each) for each in random.permutation(list(PAINTS))], []

    def add(colour: str, kind: str, size: tuple[float, float, float], azimuth: float, reach: float) -> None:
        position = (0.039 + reach * np.cos(azimuth), reach * np.sin(azimuth), size[2] / 2)
        things.append(Thing(colour, kind, size, position, random.uniform(0, np.pi)))

    for lane, kind in enumerate(random.permutation(["box", "box", "box", "cylinder"])):
        side = random.uniform(0.022, 0.028)
        size = (side, side, random.uniform(0.022, 0.03))
        add(colours[lane], str(kind), size, 0.34 * lane - 0.72, random.uniform(0.18, 0.23))
    add("", "box", tuple(random.uniform([0.07, 0.04, 0.04], [0.09, 0.06, 0.07])), -1.45, 0.2)
    add(colours[4], "cylinder", (0.05, 0.05, random.uniform(0.06, 0.08)), random.uniform(0.2, 0.45), 0.33)
    add(colours[5], "sphere", (random.uniform(0.05, 0.06),) * 3, random.uniform(-0.55, -0.3), 0.33)
    return things


def add_thing(spec: mujoco.MjSpec, name: str, thing: Thing) -> mujoco.MjsBody:
    """As in a scene folder, the body's origin is at most 12.5 mm above the table."""
    half, origin = np.array(thing.size) / 2, min(thing.size[2] / 2, 0.0125)
    quat = [np.cos(thing.yaw / 2), 0, 0, np.sin(thing.yaw / 2)]
    body = spec.worldbody.add_body(name=name, pos=[*thing.position[:2], origin], quat=quat)
    kind = {"box": _BOX, "cylinder": _CYLINDER, "sphere": _SPHERE}[thing.kind]
    size = [half[0], half[2], 0] if thing.kind == "cylinder" else half
    paint = [*PAINTS.get(thing.colour, (1, 1, 1)), 1]
    body.add_geom(type=kind, size=size, pos=[0, 0, half[2] - origin], rgba=paint, contype=1, conaffinity=1)
    return body


def true_scene(seed: int, plain: bool = False, with_board: bool = True) -> mujoco.MjSpec:
    """A room with a table, the folded arm, the board and the objects, lit by a lamp that casts shadows."""
    random, spec = (
        np.random.default_rng([seed, 1]),
        mujoco.MjSpec.from_string(twinstep.load_robot("so101").mjcf),
    )
    for joint, angle in zip(spec.joints, FOLDED, strict=True):
        turn = Rotation.from_quat(joint.parent.quat, scalar_first=True) * Rotation.from_rotvec([0, 0, angle])
        joint.parent.quat = turn.as_quat(scalar_first=True)
    for joint in list(spec.joints):
        spec.delete(joint)

    def slab(name: str, image: np.ndarray, position: list[float], half: list[float], **more: object) -> None:
        spec.worldbody.add_geom(
            type=_BOX, pos=position, size=half, material=_material(spec, name, image), **more
        )

    top = _mottled(random, (0.78, 0.77, 0.74), 0.01) if plain else _wood(random)
    slab("table", top, [0.2, 0, -0.015], [0.4, 0.5, 0.015])
    slab("floor", _mottled(random, (0.35, 0.37, 0.42), 0.12), [0, 0, -0.76], [2.5, 2.5, 0.01])
    slab("wall", _mottled(random, (0.8, 0.76, 0.68), 0.06), [-0.3, 0, 0], [0.9, 1.5, 0.01], quat=[1, 0, 1, 0])
    if with_board:
        sheet = np.asarray(board.draw_sheet().reduce(4).convert("RGB")) * 0.82 + 22
        (width, length), (right, down) = board.SHEET, board.CROSS
        middle = [0.0388 + down - length / 2, 0.08 + right - width / 2, 0]
        slab("board", sheet.astype(np.uint8), middle, [width / 2, length / 2, 0.0002], quat=[1, 0, 0, -1])
    for index, thing in enumerate(draw_things(seed)):
        body = add_thing(spec, f"thing_{index}", thing)
        if not thing.colour:
            label = cv2.resize(random.integers(30, 240, (6, 6, 3), np.uint8), (96, 96), interpolation=0)
            body.geoms[0].material = _material(spec, "label", label, mujoco.mjtTexture.mjTEXTURE_CUBE)
    lamp = np.array([*random.uniform(-0.7, 0.7, 2) + np.array([0.7, 0]), 1.6])
    spec.worldbody.add_light(pos=lamp, dir=[0.2, 0, 0] - lamp, diffuse=[0.55] * 3, cutoff=40, exponent=1)
    light = spec.visual.headlight
    light.ambient, light.diffuse, light.specular = [0.5] * 3, [0] * 3, [0] * 3
    spec.visual.quality.shadowsize, spec.visual.quality.offsamples, spec.stat.extent = 2048, 0, 2.0
    spec.visual.quality.numslices = 48
    return spec


def _material(spec: mujoco.MjSpec, name: str, image: np.ndarray, kind: object = None) -> str:
    texture = spec.add_texture(name=name, type=kind or mujoco.mjtTexture.mjTEXTURE_2D, nchannel=3)
    texture.height, texture.width, texture.data = *image.shape[:2], image.tobytes()
    spec.add_material(name=name, specular=0.15).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return name


def _noise(random: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return cv2.resize(random.normal(size=(rows, columns)), (1024, 1024), interpolation=cv2.INTER_CUBIC)


def _mottled(random: np.random.Generator, colour: tuple[float, ...], contrast: float) -> np.ndarray:
    shade = 1 + contrast * sum(_noise(random, cells, cells) for cells in (12, 60, 250))
    return (255 * shade[..., None] * colour).clip(0, 255).astype(np.uint8)


def _wood(random: np.random.Generator) -> np.ndarray:
    grain = np.sin(np.arange(1024) / 5 + 3 * _noise(random, 5, 16))
    shade = 1 + 0.06 * grain + 0.05 * _noise(random, 40, 400) + 0.03 * _noise(random, 150, 150)
    return (255 * shade[..., None] * random.uniform([0.6, 0.42, 0.26], [0.7, 0.5, 0.34])).astype(np.uint8)


def hand_held(seed: int, share: float, focal: float, size: tuple[int, int]) -> View:
    """The camera when it has gone this share of the way, two thirds around the table, rising and falling."""
    random = np.random.default_rng([seed, 2])
    sway = np.sin(share * random.uniform(15, 110, (4, 6)) + random.uniform(0, 7, (4, 6))).sum(0)
    azimuth, elevation = 3.8 * (share - 0.5), np.radians(42 + 13 * np.sin(11 * share + random.uniform(0, 7)))
    away = [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    target = np.array([0.19, 0.02, 0])
    position = target + 0.56 * np.array(away) + 0.004 * sway[:3]
    rotation = Rotation.from_rotvec(0.012 * sway[3:]).as_matrix() @ looking_at(position, target)
    return View("", np.zeros((size[1], size[0], 3), np.uint8), focal, position, rotation)


def shoot(spec: mujoco.MjSpec, seed: int, count: int, size: tuple[int, int]) -> Iterator[View]:
    """Frames of a 20 s walk with lens distortion, a rolling shutter, blur, drifting exposure and noise."""
    random, (width, height) = np.random.default_rng([seed, 3]), size
    focal, camera = max(size) * random.uniform(0.75, 0.85), StillCamera(spec, width, height)
    offsets = (np.dstack(np.meshgrid(np.arange(width), np.arange(height))) - (np.array(size) - 1) / 2).astype(
        "f4"
    )
    radius = (offsets**2).sum(2, keepdims=True) / focal**2
    bent = (offsets * (1 - 0.04 * radius) + (np.array(size) - 1) / 2).astype("f4")
    for share in np.linspace(0, 1, count):
        view, later = hand_held(seed, share, focal, size), hand_held(seed, share + 1 / 60 / 20, focal, size)
        middle = view.position + 0.56 * view.rotation[2]
        smear = np.array(later.project(middle[None])[:2])[:, 0] - (np.array(size) - 1) / 2  # in 1/60 s
        skew = (offsets[..., 1:] / height * 0.6 * smear).astype("f4")
        image = camera.take(view.position, view.rotation, focal).astype("f4")
        image = cv2.remap(image, bent - skew, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        streak = np.zeros((21, 21), "f4")
        np.add.at(
            streak, tuple((10 + np.outer(smear[::-1], np.linspace(-0.5, 0.5, 15))).round().astype(int)), 1
        )
        image = cv2.GaussianBlur(cv2.filter2D(image, -1, streak / 15), (0, 0), 0.7 * max(size) / 1280)
        image *= float(115 / image[::8, ::8].mean() * (1 + 0.05 * np.sin(9 * share))) * (1 - 0.25 * radius)
        image += 4 * random.standard_normal(image.shape, "f4")
        yield View("", image.clip(0, 255).astype(np.uint8), focal, view.position, view.rotation)


def write_video(
    path: Path, images: Iterator[np.ndarray], rate: float, codec: str = "libx264", rotation: int = 0
) -> Path:
    """With a rotation, the frames are stored on their side and flagged, as a phone does."""
    options = {"crf": "26", "preset": "veryfast", "x265-params": "log-level=none:pools=1"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, options=options)
        stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            image = np.ascontiguousarray(np.rot90(image, -rotation // 90))
            if index == 0:
                stream.height, stream.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path


def film(video: Path, /, seed: int = 2, plain: bool = False) -> None:
    """Renders a hand-held video of a table. With --plain, the table has no grain."""
    frames = shoot(true_scene(seed, plain), seed, FRAMES, SIZE)
    print(write_video(video, (frame.image for frame in frames), RATE), file=sys.stderr)


if __name__ == "__main__":
    tyro.cli(film)
