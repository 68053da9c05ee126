"""Every CPU benchmark in one run: environment, scale, learner rates, time-to-walk, and the peers."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .learners import LEARNERS, TWINSTEP

PARTS = ("env", "scale", "learner", "walk", "peers")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/benchmarks"), help="default runs/benchmarks")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--judge", help="as for `twinstep bench walk`")
    add("--baseline-seeds", type=int, default=3, help="as for `twinstep bench walk`")
    add("--g1-meshes", metavar="DIR", help="as for `python -m benchmarks.peers`")
    add("--environments", metavar="DIR", help="as for `python -m benchmarks.peers`")
    return parser.parse_args()


def bench(*arguments: str) -> Any:
    command = [*TWINSTEP, "bench", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure(part: str, options: argparse.Namespace) -> Any:
    def passed_on(*names: str) -> list[str]:
        given = {name: getattr(options, name) for name in names}
        return [f"--{name.replace('_', '-')}={x}" for name, x in given.items() if x is not None]

    if part == "learner":
        return [bench("learner", "--algo", algo) for algo in LEARNERS]
    if part == "walk":
        return bench("walk", f"--out={options.out / 'walk'}", *passed_on("judge", "baseline_seeds"))
    if part == "peers":
        flags = [f"--out={options.out / 'peers'}", *passed_on("g1_meshes", "environments")]
        subprocess.run([sys.executable, "-m", "benchmarks.peers", *flags], check=True)
        return json.loads((options.out / "peers" / "peers.json").read_text())
    return bench(part)


def bars_of(part: str, result: Any) -> tuple[str, dict[str, float]]:
    if part == "env":
        rates = {"Environment": result["env_steps_per_s"], "Bare physics": result["physics_steps_per_s"]}
        return "Steps per second", rates
    if part == "scale":
        costs = {f"{each['num_envs']:,} worlds": each["microseconds_per_world_step"] for each in result}
        return "Microseconds a world-step", costs
    if part == "learner":
        return "Training steps per second", {each["algo"]: each["training_steps_per_s"] for each in result}
    if part == "walk":
        times = {
            Path(walk["folder"]).name + " (not walking)" * (not walk["seconds"]): (
                walk["seconds"] or walk["last_failure_seconds"]
            )
            for walk in result["ours"] + result["baseline"]
        }
        return "Seconds to walk", times
    rates = {
        f"{each['runs'][0]['trainer']}'s task: {run['trainer']}, {run['timing']['precision']}": run[
            "steps_per_s"
        ]
        for each in result["comparisons"]
        for run in each["runs"]
        if run["timing"]
    }
    return "PPO steps per second", rates


def write_plot(results: dict[str, Any], path: Path) -> None:
    charts = [bars_of(part, result) for part, result in results.items()]
    heights = [len(values) + 1.5 for _, values in charts]
    figure = Figure(figsize=(9, 0.3 * sum(heights) + 0.3 * len(charts)), layout="constrained")
    panels: list[Axes] = list(figure.subplots(len(charts), squeeze=False, height_ratios=heights)[:, 0])
    for panel, (title, values) in zip(panels, charts, strict=True):
        bars = panel.barh(list(values), list(values.values()))
        panel.bar_label(bars, [f"{x:,.0f}" if x >= 50 else f"{x:.1f}" for x in values.values()], padding=3)
        panel.set_title(title, loc="left")
        panel.set_xticks([])
        panel.margins(x=0.12)
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> int:
    options, results = parse_arguments(), {}
    options.out.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        print(f"Measuring: {part}", flush=True)
        try:
            results[part] = measure(part, options)
        except subprocess.CalledProcessError:
            print(f"{part} failed, for the reason above. The other parts go on.", file=sys.stderr)
            continue
        (options.out / "benchmarks.json").write_text(json.dumps(results, indent=1))
        write_plot(results, options.out / "benchmarks.png")
    print(f"Written to {options.out}")
    return int(results.keys() != set(options.parts))


if __name__ == "__main__":
    sys.exit(main())
