"""Measures of whether our methods do what they claim, each under conditions that its module fixes."""

import argparse
import contextlib
import importlib
import json
import logging
import sys
import tempfile
from pathlib import Path

MEASURES = {
    "rollout_ratio": "difficulty",
    "graded_duration_ratio": "group_rl",
    "graded_success_change": "group_rl",
    "world_model_error_ratio": "twin_legs",
    "interval_coverage": "fit_intervals",
}
"""Each figure's module, whose `measure(seed, out, threads)` returns it among others that explain it."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks/methods.py", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES, help="by default, all")
    parser.add_argument("--out", type=Path, help="keep the runs here, and reuse those that have finished")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.getLogger("twinstep_deploy").setLevel(logging.ERROR)
    figures: dict[str, object] = {"seed": options.seed}
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        for module in dict.fromkeys(MEASURES[name] for name in options.only):
            out = (options.out or Path(scratch)) / module / str(options.seed)
            figures |= importlib.import_module(f"benchmarks.{module}").measure(
                options.seed, out, options.threads
            )
    lines = (f"{name}: {value}" for name, value in figures.items())
    print(json.dumps(figures) if options.json else "\n".join(lines))


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)  # as a script, it does not see its own package
    main()
