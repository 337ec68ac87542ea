"""A benchmark run as an SVG chart: a panel for each workload, with a bar for each subject."""

from typing import NamedTuple
from xml.etree import ElementTree

from report import SIMULATED
from report_figures import Figure, Results


class Panel(NamedTuple):
    title: str
    workload: str
    callers: int | None = None
    """With none, each subject is shown at its best thread count."""


# The panels of each group share a scale.
PANELS = [
    [Panel(f"MiniLM, {callers} callers", "callers-minilm", callers) for callers in (256, 64, 8)],
    [Panel("BERT-base, 256 callers", "callers-base", 256)],
    [
        Panel("dense, one request a call, at the best thread count", "dense"),
        Panel("dense, in batches, at the best thread count", "dense-batched"),
    ],
]
WIDTH, MARGIN, BARS_START, LONGEST_BAR, LINE = 820, 16, 310, 420, 20
OURS, RIVALS = "#1f6fb2", "#a9b0b8"


def _add(parent: ElementTree.Element, tag: str, text: str | None = None, **attributes: object) -> None:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    ElementTree.SubElement(parent, tag, named).text = text


def _best_of_each(panel: Panel, results: Results) -> list[Figure]:
    best: dict[str, Figure] = {}
    for figure in sorted(results.figures, key=lambda figure: -figure.median):
        if figure.workload == panel.workload and panel.callers in (None, figure.threads):
            best.setdefault(figure.subject, figure)
    return list(best.values())


def _bar(chart: ElementTree.Element, figure: Figure, y: int, scale: float) -> None:
    low, high = (round(BARS_START + rate * scale, 1) for rate in (min(figure.repeats), max(figure.repeats)))
    colour, length = OURS if figure.is_ours else RIVALS, round(figure.median * scale, 1)
    _add(chart, "text", figure.label, x=BARS_START - 8, y=y, text_anchor="end")
    _add(chart, "rect", x=BARS_START, y=y - 12, width=length, height=15, fill=colour)
    _add(chart, "line", x1=low, x2=high, y1=y - 4.5, y2=y - 4.5, stroke="black")
    _add(chart, "text", f"{figure.median:,.0f}", x=high + 6, y=y)


def svg(results: Results) -> str:
    style = {"font-family": "sans-serif", "font-size": "13"}
    chart = ElementTree.Element("svg", style, xmlns="http://www.w3.org/2000/svg", width=str(WIDTH))
    _add(chart, "rect", width="100%", height="100%", fill="white")
    legend = "Requests a second. A line spans the repeats."
    _add(chart, "text", SIMULATED if results.simulated else legend, x=MARGIN, y=LINE + 4)
    _add(chart, "text", results.machine, x=MARGIN, y=2 * LINE + 4, fill="#555")
    y = 2 * LINE + 4
    for group in PANELS:
        shown = {panel.title: figures for panel in group if (figures := _best_of_each(panel, results))}
        rates = [rate for figures in shown.values() for figure in figures for rate in figure.repeats]
        for title, figures in shown.items():
            y += LINE * 3 // 2
            _add(chart, "text", title, x=MARGIN, y=y, font_weight="bold")
            for figure in figures:
                y += LINE
                _bar(chart, figure, y, LONGEST_BAR / max(rates))
    chart.set("height", str(y + MARGIN))
    chart.set("viewBox", f"0 0 {WIDTH} {y + MARGIN}")
    ElementTree.indent(chart)
    return ElementTree.tostring(chart, encoding="unicode") + "\n"
