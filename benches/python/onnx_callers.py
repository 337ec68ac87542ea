"""torch.onnx's export of MiniLM's shape in fp16, served to 8 threads by `Pipeline.from_onnx` and by ONNX Runtime alone.

The workload is onnx-ordinary.
"""

import functools
import importlib
import sys
import tempfile
from pathlib import Path

import measure
from callers_load import Options
from callers_processes import Subject, choose_jobs, run_jobs

MODEL = "minilm"
LIBRARIES = ("torch", "transformers", "onnx", "onnxruntime", "onnxscript")
SUBJECTS = [
    Subject("cushare-python", "onnx_subjects", "from_onnx", "onnx-ordinary", (MODEL,), libraries=LIBRARIES),
    Subject("one-session", "onnx_subjects", "one_session", "onnx-ordinary", (MODEL,), libraries=LIBRARIES),
]


def read_options() -> Options:
    parser = measure.parser(__doc__, seconds=0.3)
    parser.epilog = f"The subjects are {', '.join(subject.name for subject in SUBJECTS)}. --threads has no effect here."
    return Options(**vars(parser.parse_args()), models=[MODEL], without=[], tasks=[], blocking=[8])


def write_file(folder: Path) -> None:
    importlib.import_module("onnx_subjects").write_file(MODEL, folder)


def main() -> int:
    options = read_options()
    with tempfile.TemporaryDirectory() as folder:
        jobs = choose_jobs(SUBJECTS, options, Path(folder))
        return run_jobs(jobs, options, [functools.partial(write_file, Path(folder))] if jobs else [])


if __name__ == "__main__":
    sys.exit(main())
