"""The flight log. See docs/flight-log.md."""

import time
from pathlib import Path


def default_log() -> Path:
    return Path("flights", time.strftime("%Y%m%d-%H%M%S.mcap"))
