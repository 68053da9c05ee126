"""Reads a data set one episode at a time, in radians and by the robot's joint names."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pyarrow as arrow
from pyarrow import parquet

from twinstep.errors import TwinstepError, require, unknown
from twinstep.notes import Notes, listed
from twinstep.robot import Robot
from twinstep.robot.files import robot_from_record
from twinstep.vla.dataset import layout
from twinstep.vla.dataset.angles import Angles, Values
from twinstep.vla.dataset.index import Index, opened_json, reading
from twinstep.vla.dataset.layout import ACTION, CAMERA, STATE, Episode
from twinstep.vla.dataset.plain import PlainNumbers
from twinstep.vla.dataset.video import read_frames
from twinstep_deploy.arm.images import Image, fit_image
from twinstep_deploy.arm.units import Units

_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class Dataset:
    """`cameras` maps the names that we use to the data set's own. By default all are kept, as they are named.

    Without a robot, states and actions are taken as they are.
    """

    def __init__(
        self,
        folder: str | Path,
        robot: Robot | None,
        *,
        units: str | Units | None = None,
        calibration: str | Path | None = None,
        cameras: Mapping[str, str] | None = None,
        image_size: int = 64,
    ) -> None:
        notes = Notes()
        self.folder = Path(folder)
        self._image_size = image_size
        self._index = Index(self.folder)
        self.fps = self._index.fps
        notes.read.append(
            f"{len(self)} episodes of format {self._index.version}, at {self.fps:g} frames a second"
        )
        ranges = {name: robot.joint_range(name) for name in robot.motors} if robot else {}
        features = self._index.features
        with reading(self.folder / "meta/info.json"):
            self._angles = Angles(self.folder, features, ranges, notes) if robot else PlainNumbers(features)
            self.body = robot or PlainNumbers(features).interface
        pictured = [key for key, kind in self._index.kinds.items() if kind in ("video", "image")]
        self._keys = {key.removeprefix(CAMERA): key for key in pictured}
        self.cameras = {ours: theirs.removeprefix(CAMERA) for ours, theirs in (cameras or {}).items()}
        self.cameras = self.cameras or {name: name for name in self._keys}
        for name in set(self.cameras.values()) - set(self._keys):
            raise unknown("camera in the data set:", name, self._keys)
        noted = own_notes(self.folder)
        self.task: str | None = noted["task"]
        self.task_files: dict[str, Any] = _setup(self.folder).get("tasks", {})
        self._files: dict[int, Path] = {}
        extremes = self._survey()
        self._angles.settle(
            extremes, units or noted["units"], Path(calibration) if calibration else None, noted["offsets"]
        )
        self.units = self._angles.units
        used = {STATE, ACTION, *_BOOKKEEPING, *(self._keys[name] for name in self.cameras.values())}
        if unused := [key for key in self._index.features if key not in used]:
            notes.ignored.append(f"the features {listed(unused)}")
        # Nothing is in doubt in one that twinstep recorded, or that a run opens for the second time.
        if self.task is None and not isinstance(units, Units):
            notes.say(self.folder)

    def __len__(self) -> int:
        return len(self._index.episodes)

    def __getitem__(self, index: int) -> Episode:
        self.require_videos([index])
        episode = self.without_images(index)
        images = {}
        for ours, theirs in self.cameras.items():
            key = self._keys[theirs]
            if self._index.kinds[key] == "video":
                path, start = self._index.video(index, key)
                images[ours] = read_frames(path, start, len(episode.states), self.fps, self._image_size)
            else:
                images[ours] = self._stored_images(index, key)
        return episode._replace(images=images)

    @property
    def frames(self) -> int:
        return sum(int(episode["length"]) for episode in self._index.episodes)

    def frame_shapes(self) -> dict[str, tuple[int, int]]:
        """The rows and columns of the chosen cameras as they were recorded, by their features' keys."""
        shapes = {}
        with reading(self.folder / "meta/info.json"):
            for key in (self._keys[name] for name in self.cameras.values()):
                shape = [int(side) for side in self._index.features[key]["shape"]]
                rows, columns = shape[1:] if shape[0] <= 4 else shape[:2]
                shapes[key] = (rows, columns)
        return shapes

    def choose_cameras(self, names: Sequence[str]) -> None:
        require(
            set(names) <= set(self.cameras),
            f"The policy's cameras are {', '.join(names)}, and the data set's {', '.join(self.cameras)}. "
            f"Map them, as in --cameras {' '.join(f'{name}=NAME' for name in names)}.",
        )
        self.cameras = {name: self.cameras[name] for name in names}

    def require_videos(self, episodes: Sequence[int] | None = None) -> None:
        require(self.cameras, f"{self.folder} has no camera.")
        keys = [self._keys[name] for name in self.cameras.values()]
        filmed = [key for key in keys if self._index.kinds[key] == "video"]
        for path in {
            self._index.video(index, key)[0] for index in episodes or range(len(self)) for key in filmed
        }:
            require(
                path.is_file(), f"The video {path} is missing. Copy it, or leave its camera out of --cameras."
            )

    def without_images(self, index: int) -> Episode:
        path = self._file(index)
        with reading(path):
            table = self._rows(index, [STATE, ACTION, "task_index"])
            states, actions = (
                self._angles.to_radians(self._angles.in_order(key, table[key].to_pylist()))
                for key in (STATE, ACTION)
            )
            require(
                np.isfinite(states).all() and np.isfinite(actions).all(),
                f"In {path}, an angle of episode {index} is not a number. Remove that episode with LeRobot.",
            )
        with reading(self.folder / "meta/tasks"):
            sentences = tuple(self._index.sentences[task] for task in table["task_index"].to_pylist())
        return Episode(states, actions, {}, sentences)

    def _file(self, index: int) -> Path:
        return self._files.get(self._index.episodes[index]["episode_index"]) or self._index.data_file(index)

    def _rows(self, index: int, columns: list[str]) -> arrow.Table:
        row = self._index.episodes[index]
        path = self._file(index)
        wanted = [("episode_index", "=", row["episode_index"])]
        table = parquet.read_table(path, columns=[*columns, "frame_index"], filters=wanted).sort_by(
            "frame_index"
        )
        require(
            table["frame_index"].to_pylist() == list(range(row["length"])),
            f"Episode {row['episode_index']} should have the frames 0 to {row['length'] - 1}, and {path} holds "
            f"{len(table)} of its rows. If no data file is missing, remove that episode with LeRobot.",
        )
        return table

    def _stored_images(self, index: int, key: str) -> Image:
        frames = []
        with reading(self._file(index)):
            for cell in self._rows(index, [key])[key].to_pylist():
                source = io.BytesIO(cell["bytes"]) if cell["bytes"] else self._index.inside(cell["path"])
                with PIL.Image.open(source, formats=["PNG", "JPEG"]) as picture:
                    frames.append(fit_image(np.asarray(picture.convert("RGB")), self._image_size))
        return np.stack(frames)

    def _survey(self) -> dict[str, Values]:
        """Finds each episode's file and the angles' extremes in the rows, since indices and statistics go stale."""
        extremes: dict[str, list[Values]] = {STATE: [], ACTION: []}
        for path in self._index.data_files():
            with reading(path):
                timed = ["timestamp"] * ("timestamp" in parquet.read_schema(path).names)
                table = parquet.read_table(path, columns=[STATE, ACTION, "episode_index", *timed])
                if not len(table):
                    continue
                for episode in table["episode_index"].unique().to_pylist():
                    self._files.setdefault(episode, path)
                for key, found in extremes.items():
                    flat = table[key].combine_chunks().flatten().to_numpy(zero_copy_only=False)
                    values = self._angles.in_order(key, flat.reshape(len(table), -1))
                    found += [np.nanmin(values, 0), np.nanmax(values, 0)]
                if timed:
                    self._require_rate(np.diff(table["timestamp"].to_numpy()))
        if not self._files:
            raise TwinstepError(f"{self._index.data_file(0)} is missing. Copy the data set again.")
        return {key: np.array(found) for key, found in extremes.items()}

    def _require_rate(self, steps: Values) -> None:
        if (steps > 0).any():
            rate = 1 / np.median(steps[steps > 0])
            require(
                abs(rate / self.fps - 1) < 0.1,
                f"{self.folder} has {rate:.3g} frames a second by its timestamps, and {self.fps:g} by "
                "meta/info.json. Correct fps there.",
            )


def own_notes(folder: Path) -> dict[str, Any]:
    path = folder / layout.OWN_NOTES
    if not path.exists():
        return {"units": None, "task": None, "offsets": {}}
    with opened_json(path) as notes:
        version = notes.get("format", layout.OWN_FORMAT)
        require(version == layout.OWN_FORMAT, f"{folder} is from a later twinstep. Upgrade.")
        known = ("format", "units", "task", "offsets")
        for key in notes.keys() - set(known):
            raise unknown(f"entry in {path}:", key, known)
        offsets = {name: float(degrees) for name, degrees in notes.get("offsets", {}).items()}
        return {name: notes.get(name) and str(notes[name]) for name in ("units", "task")} | {
            "offsets": offsets
        }


def recorded_robot(folder: Path) -> Robot | None:
    """The one that twinstep simulated for this data set."""
    record = _setup(folder).get("robot")
    return robot_from_record(record) if record else None


def _setup(folder: Path) -> dict[str, Any]:
    if not (folder / layout.OWN_SETUP).exists():
        return {}
    with opened_json(folder / layout.OWN_SETUP) as setup:
        require(setup["format"] == layout.OWN_FORMAT, f"{folder} is from a later twinstep. Upgrade.")
        return {"robot": dict(setup["robot"]), "tasks": dict(setup["tasks"])}
