"""A benchmark run as Markdown: the targets, then every figure."""

import re
from collections.abc import Iterable, Iterator

from report_figures import Figure, Results
from report_targets import BOUNDS, Target, targets

SIMULATED = "These times come from the simulator, and say nothing about a GPU."
LATENCIES = ("p50_us", "p99_us")


def _plain(value: object) -> str:
    """Text from a benchmark, made safe for a line or a cell."""
    text = f"{value:,.0f}" if isinstance(value, int | float) and abs(value) >= 100 else str(value)
    return re.sub(r"([\\|<`*\[])", r"\\\1", " ".join(text.split()))


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _side_cell(figure: Figure, value: float) -> str:
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number}{'' if figure.threads else ' ns'} ({_plain(figure.label)})"


def _target_row(target: Target, results: Results) -> list[str]:
    goal = f"{target.bound} {target.ratio:g}"
    not_measured = [target.title, "", "", "", goal, "not measured"]
    ours = target.ours.best(results)
    if ours is None or (our_value := ours.quantity(target.quantity)) is None:
        return not_measured
    if target.rival is None:
        judged = our_value
        comparison = ["", ""]
    else:
        rival = target.rival.best(results)
        if rival is None or not (rival_value := rival.quantity(target.quantity)):
            return not_measured
        judged = our_value / rival_value
        comparison = [_side_cell(rival, rival_value), f"{judged:.2f}"]
    verdict = "met" if BOUNDS[target.bound](judged, target.ratio) else "**missed**"
    if results.simulated:
        verdict = "not judged"
    return [target.title, _side_cell(ours, our_value), *comparison, goal, verdict]


def _summary(figure: Figure) -> list[str]:
    return [f"{figure.median:,.0f}", f"{figure.spread:.0%}"]


def _throughput(figures: list[Figure]) -> str:
    names = dict.fromkeys(name for figure in figures for name in figure.extra if name not in (*LATENCIES, "simulated"))
    heads = ["Subject", f"{figures[0].counted.title()}s", "Requests a second", "Spread", "p50, µs", "p99, µs"]
    rows = (
        [_plain(figure.subject), str(figure.threads), *_summary(figure)]
        + [_plain(figure.extra.get(name, "")) for name in (*LATENCIES, *names)]
        for figure in figures
    )
    return _table(heads + [_plain(name).replace("_", " ") for name in names], rows)


def _blocks(results: Results) -> Iterator[str]:
    yield f"Measured on {_plain(results.machine)}" + (
        f", with {_plain(results.settings)}." if results.settings else "."
    )
    if results.simulated:
        yield f"**{SIMULATED}**"
    for failure in results.failures:
        yield f"**Failed: {_plain(failure)}.**"
    yield (
        "Each figure is the median of its repeats, and its spread is their range over that median. "
        "The latency of a request in a batch is that of the whole batch."
    )
    yield "## Targets"
    rows = (_target_row(target, results) for target in targets(results))
    yield _table(["Case", "cushare", "Rival", "Ratio", "Target", "Result"], rows)
    for workload, figures in results.by_workload(calls=False).items():
        yield f"## {_plain(workload)}"
        yield _throughput(figures)
    if calls := [figure for figures in results.by_workload(calls=True).values() for figure in figures]:
        yield "## One call"
        rows = ([_plain(call.workload.removeprefix("call:")), _plain(call.subject), *_summary(call)] for call in calls)
        yield _table(["Call", "Subject", "ns", "Spread"], rows)


def markdown(results: Results) -> str:
    return "\n\n".join(_blocks(results)) + "\n"
