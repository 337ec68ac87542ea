"""ONNX files of a BERT in fp16, served by `Pipeline.from_onnx` and by ONNX Runtime alone.

The workloads are onnx-ordinary for torch.onnx's export of MiniLM's shape, onnx-packed for cushare's export of it, and
onnx-memory for BERT-base on 1 lane and on 4. The files are made first, and kept if CUSHARE_BENCH_MODELS names a folder.
"""

import functools
import importlib
import os
import sys
import tempfile
from pathlib import Path

import measure
from callers_load import Options
from callers_processes import Subject, choose_jobs, run_jobs

LIBRARIES = ("torch", "transformers", "onnx", "onnxruntime", "onnxscript")


def _subject(workload: str, name: str, function: str, model: str = "minilm", *, needs_gpu: bool = False) -> Subject:
    module, function = function.split(".")
    return Subject(name, module, function, f"onnx-{workload}", (model,), needs_gpu, LIBRARIES)


# Each subject, and the file that it serves.
FILES = {
    _subject("ordinary", "cushare-python", "onnx_cushare.ordinary"): "ordinary",
    _subject("ordinary", "one-session", "onnx_rivals.one_session"): "ordinary",
    _subject("packed", "cushare-python", "onnx_cushare.packed"): "packed",
    _subject("packed", "ready-packs", "onnx_rivals.ready_packs", needs_gpu=True): "packed",
    _subject("packed", "padded-graphs", "onnx_rivals.padded"): "padded",
    _subject("packed", "padded-graphs-cudnn", "onnx_rivals.padded_with_cudnn", needs_gpu=True): "padded",
    _subject("memory", "cushare", "onnx_cushare.memory", "base", needs_gpu=True): "packed",
}


def read_options() -> Options:
    names = list(dict.fromkeys(subject.name for subject in FILES))
    parser = measure.parser(__doc__, seconds=0.3)
    parser.epilog = f"The subjects are {', '.join(names)}. --threads has no effect here."
    add = parser.add_argument
    add("--without", nargs="+", choices=names, default=[], metavar="SUBJECT", help="subjects to leave out")
    add("--tasks", type=measure.positive_numbers, default=[256], help="counts of asyncio tasks (256)")
    add("--blocking", type=measure.positive_numbers, default=[64], help="counts of threads on the packed file (64)")
    return Options(**vars(parser.parse_args()), models=["minilm", "base"])


def write_file(kind: str, model: str, folder: Path) -> None:
    importlib.import_module("onnx_files").write(kind, model, folder)


def main() -> int:
    options = read_options()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get("CUSHARE_BENCH_MODELS", temporary))
        folder.mkdir(parents=True, exist_ok=True)
        jobs = choose_jobs(list(FILES), options, folder)
        files = {(FILES[subject], job.model) for subject, job in jobs}
        return run_jobs(jobs, options, [functools.partial(write_file, *file, folder) for file in files])


if __name__ == "__main__":
    sys.exit(main())
