"""`cushare serve` and the released example service, each under the same load generator, with their results checked."""

import base64
import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from encoder_workload import Figure, Workload, lengths

# A case's name, the texts in a request, and the connections.
CASES = [("1 thread", 1, 1), ("256 callers", 1, 256), ("list", 32, 64)]


@contextlib.contextmanager
def _serving(*arguments: object) -> Iterator[tuple[int, str]]:
    """Gives the server's process id and its port."""
    command = [sys.executable, *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            log = ""
            while not (listening := re.search(r"running on http://\S+:(\d+)", log)):
                line = process.stderr.readline()
                if not line:
                    raise RuntimeError(f"the server ended:\n{log}")
                log += line
            yield process.pid, listening[1]
        finally:
            process.kill()


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _check(workload: Workload, responses: Path, in_request: int) -> None:
    """Only the first texts have references, and the first connection begins with those."""
    vectors = np.load(workload.expected("list"))
    for line in responses.read_text().splitlines():
        number, _, response = line.partition(" ")
        rows = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in json.loads(response)["data"]]
        first = int(number) * in_request
        if first < len(vectors):
            # With the right vectors of the texts before these, since the check counts from the first text.
            workload.check("list", np.concatenate([vectors[:first], rows]))


def _measure(workload: Workload, load: Path, subject: str, *command: object) -> list[Figure]:
    texts = workload.read("list")[: len(lengths("list"))]
    bodies, responses = workload.folder / "bodies", workload.folder / "responses"
    figures = []
    with _serving(*command, "--model", workload.embedder) as (pid, port):
        for case, in_request, connections in CASES:
            groups = [texts[first : first + in_request] for first in range(0, len(texts), in_request)]
            bodies.write_text(
                "".join(json.dumps({"input": each, "encoding_format": "base64"}) + "\n" for each in groups)
            )
            arguments = [load, port, connections, workload.seconds, bodies, responses]
            cpu_before = _cpu_seconds(pid)
            rate, p50, p99 = json.loads(subprocess.check_output([str(each) for each in arguments]))
            cores = round((_cpu_seconds(pid) - cpu_before) / (1.5 * workload.seconds), 1)
            _check(workload, responses, in_request)
            note = f"{in_request} in a request, from {connections}"
            figures.append(Figure(workload.model, case, subject, rate * in_request, p50, p99, cores, note=note))
    return figures


def ours(workload: Workload, tools: Path) -> list[Figure]:
    return _measure(workload, tools / "load", "server", "-m", "cushare", "serve")


def released_example(workload: Workload, tools: Path) -> list[Figure]:
    return _measure(workload, tools / "load", "released example", tools / "embeddings.py", "--dtype", "float16")
