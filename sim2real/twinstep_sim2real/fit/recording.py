"""What a robot sensed and was told, whichever kind of file it came from."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import signal

Array = NDArray[np.floating]
Mask = NDArray[np.bool_]
Base = Literal["fixed", "hanging", "walking"]
GAP = 3.5  # usual intervals without a sample that end a stretch
SHORTEST = 8  # samples
MAX_SAMPLES = 2_000_000
_FRAME = 64  # samples
_FAST = 0.006  # s between samples, below which the upper half of a gyro's spectrum is mostly noise
_AUDIBLE = 4.0  # times the noise's power


@dataclass(frozen=True)
class Recording:
    """Samples first, then the joints in the order of the robot's description. Units are SI."""

    name: str
    time: Array
    """When each sample was sensed."""
    angles: Array
    sent_at: Array
    """When each row of `targets` was sent. It holds until the next."""
    targets: Array
    kp: Array
    kd: Array
    logged: tuple[bool, ...]
    """For each joint, whether the file has it. The others are taken to hold their default angle."""
    base: Base | None = None
    """None where the file does not say."""
    speeds: Array | None = None
    imu_quat: Array | None = None
    imu_gyro: Array | None = None
    imu_acc: Array | None = None
    command: Array | None = None

    @property
    def seconds(self) -> float:
        return float(self.time[-1] - self.time[0])

    @cached_property
    def interval(self) -> float:
        return float(np.median(np.diff(self.time)))

    @cached_property
    def velocities(self) -> Array:
        """The logged speeds, or else the angles' slopes."""
        return np.gradient(self.angles, self.time, axis=0) if self.speeds is None else self.speeds

    @cached_property
    def quiet_gyro(self) -> Array:
        """Without the frequencies that hold only noise at each moment. A low-pass filter would also blunt jolts."""
        assert self.imu_gyro is not None
        if self.interval > _FAST or len(self.time) < _FRAME:
            return self.imu_gyro
        frames = signal.ShortTimeFFT(signal.get_window("hann", _FRAME), _FRAME // 4, 1.0)
        spectra = frames.stft(self.imu_gyro.T, padding="odd")
        power = np.abs(spectra) ** 2 + 1e-30
        noise = np.median(power[:, _FRAME // 4 :], (1, 2), keepdims=True) / np.log(2)
        kept = (1 - np.square(_AUDIBLE * noise / power)).clip(min=0)
        quiet: Array = frames.istft(spectra * kept, k1=len(self.time)).T
        return quiet

    def targets_between(self, edges: Array) -> Array:
        """The mean target from each of these times to the next. Before the first, the robot held its pose."""
        index = np.searchsorted(self.sent_at, edges, "right")
        since = edges - self.sent_at[np.maximum(index - 1, 0)]
        held = np.where((index > 0)[:, None], self.targets[index - 1], self.angles[0])
        integral = self._integral[np.maximum(index - 1, 0)] + since[:, None] * held
        return np.diff(integral, axis=0) / np.diff(edges)[:, None]

    @cached_property
    def _integral(self) -> Array:
        areas = np.diff(self.sent_at)[:, None] * self.targets[:-1]
        return np.vstack([np.zeros_like(self.targets[:1]), areas.cumsum(0)])

    def rows(self, index: slice | NDArray[np.intp]) -> "Recording":
        return dataclasses.replace(self, **{name: x[index] for name, x in self._arrays().items()})  # type: ignore[arg-type]

    def stretches(self, usable: Mask | bool = True) -> list["Recording"]:
        """The runs of whole, usable samples, cut at gaps, at resets of the clock and where the gains change."""
        whole = np.isfinite(np.column_stack(list(self._arrays().values()))).all(1)
        kept = np.flatnonzero(whole & usable)
        kept = kept[np.diff(self.time[kept], prepend=np.inf) != 0]  # a sample that was logged twice
        if len(kept) < SHORTEST:
            return []
        steps = np.diff(self.time[kept])
        regained = np.diff(self.kp[kept], axis=0).any(1) | np.diff(self.kd[kept], axis=0).any(1)
        cuts = (steps < 0) | (steps > GAP * np.median(np.abs(steps))) | regained
        return [self.rows(run) for run in np.split(kept, np.flatnonzero(cuts) + 1) if len(run) >= SHORTEST]

    def _arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def resample(times: Array, known: Array, values: Array) -> Array:
    """Rows of `values`, which are at the `known` times, interpolated at others."""
    place = np.interp(times, known, np.arange(len(known)))
    before = np.minimum(place.astype(int), len(known) - 2)
    share = (place - before)[:, None]
    mixed: Array = values[before] * (1 - share) + values[before + 1] * share
    return mixed
