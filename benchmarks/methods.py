"""Measures of whether our methods do what they claim, each under conditions that its module fixes."""

import argparse
import importlib
import json
import sys
from pathlib import Path

MEASURES = {"interval_coverage": "fit_intervals"}
"""Each figure's module, whose `measure(seed)` returns it among others that explain it."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks/methods.py", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES, help="by default, all")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    figures: dict[str, object] = {"seed": options.seed}
    for module in dict.fromkeys(MEASURES[name] for name in options.only):
        figures |= importlib.import_module(f"benchmarks.{module}").measure(options.seed)
    lines = (f"{name}: {value}" for name, value in figures.items())
    print(json.dumps(figures) if options.json else "\n".join(lines))


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)  # as a script, it does not see its own package
    main()
