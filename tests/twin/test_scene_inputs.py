"""Phone files as they come, the marker board, and what is said about input that cannot work."""

import re

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from scene_helpers import filming

from twinstep.errors import TwinstepError
from twinstep_sim2real import write_board
from twinstep_sim2real.scene import board
from twinstep_sim2real.scene.pictures import LONGEST_SIDE, pick_pictures


def pattern(width=240, height=320, seed=0):
    """Sharp squares, with red at the top left."""
    squares = np.random.default_rng(seed).integers(0, 255, (height // 16, width // 16, 3), np.uint8)
    image = cv2.resize(squares, (width, height), interpolation=cv2.INTER_NEAREST)
    image[:40, :40] = 255, 0, 0
    return image


def blurred(image):
    return cv2.GaussianBlur(image, (0, 0), 5)


def is_upright(picture):
    return picture.image.shape == (320, 240, 3) and np.abs(picture.image[:32, :32] - [255, 0, 0]).mean() < 15


def photos(folder, images):
    folder.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index:02}.jpg")
    return folder


@pytest.mark.parametrize(
    ("name", "codec", "rotation"),
    [("a.MOV", "libx265", -90), ("a.mp4", "libx264", 90), ("b.mp4", "libx264", 180)],
)
def test_a_video_is_turned_upright(tmp_path, name, codec, rotation):
    video = filming.write_video(tmp_path / name, [pattern()] * 10, 10, codec, rotation)
    pictures = pick_pictures(video, 50)
    assert len(pictures) == 10
    assert all(map(is_upright, pictures))


@pytest.mark.parametrize("suffix", ["jpg", "HEIC"])
def test_photos_are_turned_upright(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pattern())).save(tmp_path / f"0.{suffix}", exif=exif.tobytes())
    for index in range(1, 8):
        (tmp_path / f"{index}.{suffix}").write_bytes((tmp_path / f"0.{suffix}").read_bytes())
    (tmp_path / f"._0.{suffix}").write_bytes(b"what macOS leaves on a memory card")
    assert [is_upright(picture) for picture in pick_pictures(tmp_path, 50)] == [True] * 8


def test_the_sharp_frames_are_picked(tmp_path):
    frames = (pattern() if index % 5 == 2 else blurred(pattern()) for index in range(40))
    pictures = pick_pictures(filming.write_video(tmp_path / "a.mp4", frames, 10), 8)
    assert [picture.name for picture in pictures] == [
        f"at-{0.2 + index / 2:08.3f}s.jpg" for index in range(8)
    ]


def test_a_long_video_is_sampled_from_end_to_end(tmp_path):
    frames = (pattern(160, 128, seed // 30) for seed in range(300))
    pictures = pick_pictures(filming.write_video(tmp_path / "a.mp4", frames, 1), 8)
    assert [int(float(picture.name[3:-5]) / 37.5) for picture in pictures] == list(range(8))


@pytest.mark.slow
def test_4k_frames_are_shrunk(tmp_path):
    pictures = pick_pictures(filming.write_video(tmp_path / "a.mp4", [pattern(3840, 2160)] * 16, 8), 8)
    assert [picture.image.shape for picture in pictures] == [(720, LONGEST_SIDE, 3)] * 8
    assert pictures[0].reduction == pytest.approx(1 / 3)


def test_the_board_prints_at_true_size(tmp_path, cli):
    assert cli("twin", "scene", "--board", tmp_path / "board.pdf")[0] == 0
    page = re.search(rb"/MediaBox \[ 0 0 ([\d.]+) ([\d.]+)", (tmp_path / "board.pdf").read_bytes())
    assert [float(points) / 72 * 25.4 for points in page.groups()] == pytest.approx([210, 279], abs=0.01)
    with Image.open(write_board(tmp_path / "board.png")) as sheet:
        metres, image = 5 * 0.0254 / sheet.info["dpi"][0], np.asarray(sheet.convert("RGB").reduce(5))
    right, down = ((np.array(list(board.find_corners(image).values())) + 0.5) * metres - board.CROSS).T
    assert np.allclose(np.c_[-down, -right], board.corner_places()[:, :2], atol=1e-4)
    with pytest.raises(TwinstepError, match="exists"):
        write_board(tmp_path / "board.png")


def refused(cli, folder, *arguments):
    before = sorted(folder.iterdir())
    status, output, errors = cli("twin", "scene", *arguments, "--out", folder / "twin")
    assert (status, output, sorted(folder.iterdir())) == (2, "", before)
    return errors


@pytest.mark.parametrize(
    ("images", "advice"),
    [
        ([pattern()] * 3, "Too few views.*Film for 20 seconds"),
        ([blurred(pattern())] * 8, "too blurred.*more light"),
        ([pattern()] * 8, "No scale.*--board.*--length.*--unscaled"),
    ],
)
def test_poor_pictures_get_advice(tmp_path, cli, images, advice):
    assert re.search(advice, refused(cli, tmp_path, photos(tmp_path / "photos", images)))


def test_turning_on_the_spot_gets_advice(tmp_path, cli):
    wall, lens = (
        cv2.GaussianBlur(pattern(480, 320), (0, 0), 0.7),
        np.array([[270, 0, 160], [0, 270, 120], [0, 0, 1]]),
    )
    turns = (cv2.Rodrigues(np.array([0, angle, 0]))[0] for angle in np.linspace(-0.3, 0, 8))
    images = [cv2.warpPerspective(wall, lens @ turn @ np.linalg.inv(lens), (320, 240)) for turn in turns]
    errors = refused(cli, tmp_path, photos(tmp_path / "photos", images), "--unscaled")
    assert re.search("no parallax.*walk around", errors)


def test_pictures_of_different_things_get_advice(tmp_path, cli):
    folder = photos(tmp_path / "photos", [pattern(160, 128, seed)[:, ::-1] for seed in range(8)])
    assert "one slow sweep" in refused(cli, tmp_path, folder, "--unscaled")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a.mov", "not a video"),
        ("a.glb", "not a mesh"),
        ("a.obj", "no faces"),
        ("model/cameras.bin", "not a whole COLMAP"),
    ],
)
def test_damaged_files_are_refused(tmp_path, cli, name, advice):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("nothing of the kind\n" * 50)
    assert advice in refused(cli, tmp_path, tmp_path / name.split("/")[0])


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--length", 0.3], "need each other"),
        (["--length", 30, "--ends", 1, 2, 3, 4], "in metres"),
        (["--length", 0.3, "--ends", 1, 2], "four numbers"),
        (["--unscaled", "--mark", 0, 0, 0], "takes no"),
        (["--views", 100_000], "between 8 and 200"),
    ],
)
def test_wrong_flags_are_refused(tmp_path, cli, flags, advice):
    assert advice in refused(cli, tmp_path, tmp_path, *flags)


def test_a_folder_in_use_is_left_alone(tmp_path, cli):
    (tmp_path / "twin").mkdir()
    (tmp_path / "twin/scene.xml").write_text("mine")
    assert "Name a new folder" in refused(cli, tmp_path, tmp_path)
    assert (tmp_path / "twin/scene.xml").read_text() == "mine"
