"""A benchmark run as a chart: a panel for each workload, with a bar for each subject."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
import matplotlib.figure
from matplotlib.axes import Axes
from report import SIMULATED
from report_figures import Figure, Results


class Panel(NamedTuple):
    title: str
    workload: str
    callers: int | None = None
    """With none, each subject is shown at its best thread count."""


PANELS = [
    *(Panel(f"MiniLM, {callers} callers", "callers-minilm", callers) for callers in (256, 64, 8)),
    Panel("BERT-base, 256 callers", "callers-base", 256),
    Panel("dense, one request a call, at the best thread count", "dense"),
    Panel("dense, in batches, at the best thread count", "dense-batched"),
]
OURS, RIVALS = "#1f6fb2", "#a9b0b8"


def _best_of_each(panel: Panel, results: Results) -> list[Figure]:
    best: dict[str, Figure] = {}
    for figure in sorted(results.figures, key=lambda figure: -figure.median):
        if figure.workload == panel.workload and panel.callers in (None, figure.threads):
            best.setdefault(figure.subject, figure)
    return list(best.values())


def _draw_panel(axes: Axes, title: str, figures: list[Figure]) -> None:
    below = [figure.median - min(figure.repeats) for figure in figures]
    above = [max(figure.repeats) - figure.median for figure in figures]
    bars = axes.barh(
        [figure.label for figure in figures],
        [figure.median for figure in figures],
        xerr=[below, above],
        color=[OURS if figure.is_ours else RIVALS for figure in figures],
    )
    axes.bar_label(bars, [f"{figure.median:,.0f}" for figure in figures], padding=4)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.margins(x=0.12)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def write_svg(results: Results, path: Path) -> None:
    shown = {panel.title: figures for panel in PANELS if (figures := _best_of_each(panel, results))}
    lines = [len(figures) + 1 for figures in shown.values()]
    legend = SIMULATED if results.simulated else "Requests a second. A line spans the repeats."
    # Text stays text, with no formulas read into it, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "cushare"}):
        chart = matplotlib.figure.Figure(figsize=(9, 1 + 0.28 * sum(lines)), layout="constrained")
        chart.suptitle(f"{legend}\n{results.machine}")
        if shown:
            panels = chart.subplots(len(shown), squeeze=False, height_ratios=lines)
            for axes, (title, figures) in zip(panels.flat, shown.items(), strict=True):
                _draw_panel(axes, title, figures)
        chart.savefig(path, format="svg", metadata={"Date": None})
