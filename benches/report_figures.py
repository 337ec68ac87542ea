"""The figures of one benchmark run, read from its JSON lines."""

import json
import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class BadFigure(Exception):
    pass


@dataclass(frozen=True)
class Figure:
    workload: str
    subject: str
    threads: int | None
    """There is none for the cost of one call."""
    repeats: list[float]
    """Requests a second, or for a call nanoseconds."""
    extra: dict[str, Any]
    counted: str = "thread"
    """What `threads` counts: threads, or callers, which may be asyncio tasks."""

    @property
    def median(self) -> float:
        return statistics.median(self.repeats)

    @property
    def spread(self) -> float:
        return (max(self.repeats) - min(self.repeats)) / self.median

    def quantity(self, name: str | None) -> float | None:
        """The median, or the number that it reported under this name."""
        value = self.median if name is None else self.extra.get(name)
        return value if isinstance(value, int | float) else None

    @property
    def is_ours(self) -> bool:
        return self.subject.startswith("cushare")

    @property
    def label(self) -> str:
        if self.threads is None:
            return self.subject
        return f"{self.subject}, {self.threads} {self.counted}{'s' * (self.threads != 1)}"


@dataclass
class Results:
    machine: str = "an unknown machine"
    settings: str = ""
    simulated: bool = False
    figures: list[Figure] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def by_workload(self, calls: bool) -> dict[str, list[Figure]]:
        """The figures of throughput, or those of calls, with each subject's together and in order of threads."""
        groups: dict[str, list[Figure]] = {}
        subjects = [figure.subject for figure in self.figures]
        for figure in self.figures:
            if (figure.threads is None) == calls:
                groups.setdefault(figure.workload, []).append(figure)
        for group in groups.values():
            group.sort(key=lambda figure: (subjects.index(figure.subject), figure.threads or 0))
        return groups


def _fields(line: str) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except ValueError as error:
        raise BadFigure(f"it is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadFigure("it is not a JSON object")
    return fields


def parse(line: str) -> Figure:
    fields = _fields(line)
    counted = "caller" if "callers" in fields else "thread"
    try:
        workload, subject = str(fields.pop("workload")), str(fields.pop("subject"))
        threads = None if "ns" in fields else fields.pop(f"{counted}s")
        repeats = fields.pop("ns" if "ns" in fields else "rps")
    except KeyError as error:
        raise BadFigure(f"it has no {error}") from None
    numbers = repeats if isinstance(repeats, list) else []
    if not numbers or not all(isinstance(number, int | float) and 0 < number < math.inf for number in numbers):
        raise BadFigure(f"{subject} needs a list of positive numbers, but has {repeats}")
    if not isinstance(threads, int | None):
        raise BadFigure(f"{subject} needs a count of {counted}s, but has {threads!r}")
    return Figure(workload, subject, threads, numbers, fields, counted)


def load(path: Path) -> Results:
    results = Results()
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        try:
            fields = _fields(line) if line.strip() else {}
            results.simulated |= bool(fields.get("simulated"))
            if "machine" in fields:
                if results.figures:
                    raise BadFigure("a second run begins here, and ratios hold only within one")
                results.machine, results.settings = str(fields["machine"]), str(fields.get("settings", ""))
            elif "failure" in fields:
                results.failures.append(str(fields["failure"]))
            elif fields:
                results.figures.append(parse(line))
        except BadFigure as error:
            raise BadFigure(f"{path}, line {number}: {error}") from None
    return results
