"""Runs the Python benchmarks, each in a process of its own: python benches/python --only dense,calls,callers,onnx"""

import os
import subprocess
import sys
from pathlib import Path

import measure

SCRIPTS = {"dense": "dense.py", "calls": "calls.py", "callers": "callers.py", "onnx": "onnx_callers.py"}


def main() -> int:
    only = measure.options(__doc__).only
    chosen = set(SCRIPTS) if only is None else set(map(measure.family, only))
    if unknown := chosen.difference(SCRIPTS):
        raise SystemExit(f"error: there is no Python workload {min(unknown)!r}: choose from {', '.join(SCRIPTS)}")
    paths = [Path(__file__).with_name(script) for name, script in SCRIPTS.items() if name in chosen]
    # After checking a result, NumPy's idle threads would spin beside the timed ones.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return int(any([subprocess.run([sys.executable, path, *sys.argv[1:]], check=False).returncode for path in paths]))


if __name__ == "__main__":
    sys.exit(main())
