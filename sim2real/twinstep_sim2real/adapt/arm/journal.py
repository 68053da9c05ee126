"""The robot's episodes on disk, each written as it ends, since robot time is what cannot be had again."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from twinstep.errors import TwinstepError, require
from twinstep.files import write_whole
from twinstep_deploy.arm.practice import Attempt

FORMAT = 1


def write_attempt(folder: Path, index: int, attempt: Attempt, seconds: float) -> None:
    """`seconds` is the robot time that it took, with its reset."""
    packed = io.BytesIO()
    np.savez_compressed(packed, format=FORMAT, seconds=seconds, **vars(attempt))
    write_whole(folder / f"{index:05d}.npz", packed.getvalue())


def read_attempts(folder: Path) -> Iterator[tuple[Attempt, float]]:
    for path in sorted(folder.glob("[0-9]*.npz")):
        try:
            with np.load(path, allow_pickle=False) as stored:
                require(stored["format"] == FORMAT, f"{path} is from a later twinstep. Upgrade.")
                ticks = (stored[name] for name in ("images", "angles", "targets", "corrected"))
                images, angles, targets, corrected = ticks
                ending = bool(stored["succeeded"]), str(stored["blocked"])
                attempt = Attempt(str(stored["instruction"]), images, angles, targets, corrected, *ending)
                seconds = float(stored["seconds"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise TwinstepError(f"{path} is damaged. Move it away to go on without it.") from error
        yield attempt, seconds


def next_index(folder: Path) -> int:
    return 1 + max((int(path.stem) for path in folder.glob("[0-9]*.npz") if path.stem.isdigit()), default=0)
