"""The comparisons as bars, one panel for each peer."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .records import Comparison, Run


def write_plot(comparisons: Sequence[Comparison], path: Path) -> None:
    heights = [len(each.runs) + 1 for each in comparisons]
    figure = Figure(figsize=(8, 0.6 + 0.45 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(comparisons), squeeze=False, height_ratios=heights)[:, 0]
    for panel, each in zip(panels, comparisons, strict=True):
        rates, places = [run.rate or 0.0 for run in each.runs], range(len(each.runs))
        bars = panel.barh(places, rates, color=["tab:gray"] + ["tab:blue"] * len(each.ours))
        panel.bar_label(bars, [_caption(each, run) for run in each.runs], padding=4)
        panel.set_yticks(places, [run.label for run in each.runs])
        panel.set_xlim(0, 1.3 * max(rates) or 1)
        panel.set_title(f"{each.peer.trainer}'s G1 workload, {each.workload.worlds:,} worlds", loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("PPO training steps per second")
    figure.savefig(path, dpi=130)


def _caption(comparison: Comparison, run: Run) -> str:
    if run.rate is None:
        return "no figure"
    ratio = None if run is comparison.peer else comparison.ratio(run)
    return f"{run.rate:,.0f}" + (f" ({ratio:.2f}×)" if ratio else "")
