"""Motion files, format 1, and the bundles of them inside runs and policy files."""

import base64
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from twinstep.errors import TwinstepError, require
from twinstep.files import write_whole
from twinstep.motion.clip import Motion

FORMAT = 1
MAX_BYTES = 1 << 30
MAX_CLIPS = 1000


def load_motions(source: str | Path) -> tuple[Motion, ...]:
    """One motion file, or all those in a folder, in order of name."""
    path = Path(source)
    files = sorted(path.glob("[!.]*.npz")) if path.is_dir() else [path]
    require(files, f"{path} has no .npz motions. Convert yours with `twinstep motion import`.")
    require(len(files) <= MAX_CLIPS, f"{path} has over {MAX_CLIPS} motions. Train on fewer at once.")
    motions = []
    for file in files:
        try:
            require(file.suffix.lower() == ".npz", "Convert it with `twinstep motion import` first.")
            motions.append(_from_arrays(file.stem, read_arrays(file)))
        except TwinstepError as error:
            raise TwinstepError(f"{file}: {error}") from error
    return tuple(motions)


def save_motion(motion: Motion, path: str | Path) -> None:
    write_whole(Path(path), _to_bytes(motion))


def motions_to_record(motions: Sequence[Motion]) -> tuple[tuple[str, str], ...]:
    """Names with files in base64, as JSON data."""
    return tuple((motion.name, base64.b64encode(_to_bytes(motion)).decode()) for motion in motions)


def motions_from_record(record: Sequence[Sequence[str]]) -> tuple[Motion, ...]:
    try:
        contents = [(name, base64.b64decode(text)) for name, text in record]
    except (TypeError, ValueError) as error:
        raise TwinstepError("The stored motions are damaged.") from error
    return tuple(_from_arrays(name, read_arrays(io.BytesIO(content))) for name, content in contents)


def read_arrays(source: Path | IO[bytes], pickled: set[str] | None = None) -> dict[str, Any]:
    """An NPZ file's arrays. Reading a pickled one would run code, so its name goes into `pickled` instead."""
    try:
        with zipfile.ZipFile(source) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            require(size <= MAX_BYTES, "It unpacks to over 1 GB. Split the motion.")
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    plain = b"'|O'" not in member.read(128)
                    member.seek(0)
                    if plain:
                        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                    elif pickled is not None:
                        pickled.add(name.removesuffix(".npy"))
            return arrays
    except TwinstepError:
        raise
    except OSError as error:
        raise TwinstepError(f"Cannot read it: {error.strerror or error}.") from error
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise TwinstepError("It is damaged, or is not an NPZ file.") from error


def _to_bytes(motion: Motion) -> bytes:
    arrays = {
        name: getattr(motion, name).astype(np.float32) for name in ("root_pos", "root_quat", "joint_pos")
    }
    content = io.BytesIO()
    np.savez(content, format=FORMAT, fps=motion.fps, joint_names=np.array(motion.joint_names), **arrays)
    return content.getvalue()


def _from_arrays(name: str, arrays: dict[str, Any]) -> Motion:
    require("format" in arrays, "It is not a twinstep motion. Convert it with `twinstep motion import`.")
    version = arrays["format"].tolist()
    require(
        version == FORMAT, f"It has format {version}, and this twinstep reads {FORMAT}. Upgrade twinstep."
    )
    try:
        root_pos, root_quat, joint_pos = (
            arrays[key].astype(float) for key in ("root_pos", "root_quat", "joint_pos")
        )
        names = tuple(map(str, arrays["joint_names"]))
        return Motion(name, float(arrays["fps"]), root_pos, root_quat, names, joint_pos)
    except (KeyError, TypeError, ValueError) as error:
        raise TwinstepError(f"It is damaged ({error}).") from error
