"""Writes episodes as they come, into a folder that appears only when it is whole."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as arrow
from pyarrow import parquet

from twinstep.errors import require
from twinstep.files import PARTIAL, WriteError
from twinstep.robot import Robot
from twinstep.robot.files import robot_to_record
from twinstep.vla.dataset import layout
from twinstep.vla.dataset.layout import ACTION, CAMERA, STATE, Episode
from twinstep.vla.dataset.video import VideoWriter

EPISODES_PER_FILE = 200
_FILES_PER_CHUNK = 1000
_COUNTERS = ("frame_index", "episode_index", "index", "task_index")
_QUANTILES = (1, 10, 50, 90, 99)
Table = dict[str, np.ndarray]


def write_dataset(
    folder: Path,
    episodes: Iterable[Episode],
    robot: Robot | None,
    control_dt: float,
    task: str,
    task_files: dict[str, Any] | None = None,
) -> None:
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} already exists. Choose another --out.",
    )
    fps = round(1 / control_dt)
    require(abs(fps * control_dt - 1) < 1e-6, "A data set needs a whole number of frames a second.")
    # An empty folder may be a mount point or the working directory, and so is filled, not replaced.
    filling = folder.exists()
    temporary = (folder if filling else folder.parent) / f"{PARTIAL}{os.getpid()}-{folder.name}"
    try:
        writer = _Writer(temporary, fps)
        remaining = iter(episodes)
        for first in remaining:
            writer.add_file(itertools.chain([first], itertools.islice(remaining, EPISODES_PER_FILE - 1)))
        writer.finish(robot, task, task_files or {})
        for part in (
            sorted(temporary.iterdir(), key=lambda part: part.name == "meta") if filling else [temporary]
        ):
            part.rename(folder / part.relative_to(temporary))
    except OSError as error:
        raise WriteError(folder, error) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


class _Writer:
    def __init__(self, folder: Path, fps: int) -> None:
        self._folder = folder
        self._fps = fps
        self._frames = 0
        self._files = 0
        self._rows: list[dict[str, Any]] = []
        self._tables: list[Table] = []
        self._tasks: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add_file(self, episodes: Iterable[Episode]) -> None:
        place = dict(zip(("chunk_index", "file_index"), divmod(self._files, _FILES_PER_CHUNK), strict=True))
        first = len(self._tables)
        with contextlib.ExitStack() as stack:
            videos: dict[str, VideoWriter] = {}
            for episode in episodes:
                row, table = self._describe(episode)
                row |= {f"data/{name}": x for name, x in place.items()} | {
                    f"meta/episodes/{name}": 0 for name in place
                }
                for camera, images in episode.images.items():
                    key = CAMERA + camera
                    if key not in videos:
                        path = self._folder / layout.VIDEO_PATH.format(video_key=key, **place)
                        videos[key] = stack.enter_context(VideoWriter(path, self._fps))
                    start = videos[key].frames
                    for image in images:
                        videos[key].add(image)
                    times = {
                        "from_timestamp": start / self._fps,
                        "to_timestamp": videos[key].frames / self._fps,
                    }
                    row |= {f"videos/{key}/{name}": value for name, value in (place | times).items()}
                    pixels = images.reshape(-1, 3)  # a few stand for all in the statistics
                    table[key] = pixels[:: len(pixels) // 256 | 1, :, None, None] / 255
                    self._shapes[key] = images.shape[1:]
                metrics = {key: _statistics(values) for key, values in table.items()}
                self._rows.append(
                    row | {f"stats/{k}/{name}": x for k in metrics for name, x in metrics[k].items()}
                )
                self._tables.append(table)
        columns = {
            name: _column(x) for name, x in _joined(self._tables[first:]).items() if name not in self._shapes
        }
        self._write_table(layout.DATA_PATH.format(**place), arrow.table(columns))
        self._files += 1

    def _describe(self, episode: Episode) -> tuple[dict[str, Any], Table]:
        count = len(episode.states)
        index = len(self._rows)
        ticks = np.arange(count)
        tasks = np.array([self._tasks.setdefault(text, len(self._tasks)) for text in episode.instructions])
        table: Table = {
            ACTION: episode.actions,
            STATE: episode.states,
            "timestamp": (ticks / self._fps).astype(np.float32),
        }
        table.update(frame_index=ticks, episode_index=np.full(count, index))
        table.update(index=self._frames + ticks, task_index=tasks)
        row = {"episode_index": index, "tasks": list(dict.fromkeys(episode.instructions)), "length": count}
        self._frames += count
        return row | {"dataset_from_index": self._frames - count, "dataset_to_index": self._frames}, table

    def finish(self, robot: Robot | None, task: str, task_files: dict[str, Any]) -> None:
        self._write_table("meta/episodes/chunk-000/file-000.parquet", arrow.Table.from_pylist(self._rows))
        tasks = arrow.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        # LeRobot reads this with pandas, and wants the sentences as the index.
        kinds = (("task_index", "int64", "int64"), ("task", "unicode", "object"))
        columns = [
            {"name": x, "field_name": x, "pandas_type": y, "numpy_type": z, "metadata": None}
            for x, y, z in kinds
        ]
        pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
        self._write_table("meta/tasks.parquet", tasks.replace_schema_metadata({"pandas": json.dumps(pandas)}))
        units = "rad" if robot else layout.NO_UNITS.name
        documents: dict[str, Any] = {
            "meta/info.json": self._info(robot),
            "meta/stats.json": {name: _statistics(values) for name, values in _joined(self._tables).items()},
            layout.OWN_NOTES: {"format": layout.OWN_FORMAT, "units": units, "task": task},
        }
        if robot:
            setup = {"format": layout.OWN_FORMAT, "robot": robot_to_record(robot), "tasks": task_files}
            documents[layout.OWN_SETUP] = setup
        for name, document in documents.items():
            (self._folder / name).write_text(json.dumps(document, indent=1))

    def _info(self, robot: Robot | None) -> dict[str, Any]:
        joints = [f"{x}.pos" for x in robot.motors] if robot else None
        features: dict[str, Any] = {
            key: {"dtype": "float32", "shape": [self._tables[0][key].shape[1]], "names": joints}
            for key in (ACTION, STATE)
        }
        for key, (height, width, channels) in self._shapes.items():
            video = {"height": height, "width": width, "channels": channels, "fps": self._fps}
            video_info = video | {"codec": "h264", "pix_fmt": "yuv444p", "is_depth_map": False}
            info = {f"video.{name}": value for name, value in video_info.items()} | {"has_audio": False}
            names = ["height", "width", "channels"]
            features[key] = {
                "dtype": "video",
                "shape": [height, width, channels],
                "names": names,
                "info": info,
            }
        for name in ("timestamp", *_COUNTERS):
            features[name] = {
                "dtype": "int64" if name in _COUNTERS else "float32",
                "shape": [1],
                "names": None,
            }
        return {
            "codebase_version": layout.VERSION,
            "robot_type": robot and robot.name,
            "total_episodes": len(self._rows),
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self._rows)}"},
            "data_path": layout.DATA_PATH,
            "video_path": layout.VIDEO_PATH,
            "features": features,
        }

    def _write_table(self, name: str, table: Any) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(table, self._folder / name, row_group_size=4096)


def _joined(tables: list[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _column(values: np.ndarray) -> Any:
    return (
        arrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim > 1 else values
    )


def _statistics(values: np.ndarray) -> dict[str, Any]:
    rows = (values if values.ndim > 1 else values[:, None]).astype(np.float64)
    metrics = {name: getattr(rows, name)(0) for name in ("min", "max", "mean", "std")}
    metrics |= {f"q{share:02d}": np.percentile(rows, share, 0) for share in _QUANTILES}
    return {name: figure.tolist() for name, figure in metrics.items()} | {"count": [len(rows)]}
