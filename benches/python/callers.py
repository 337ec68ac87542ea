"""Independent callers, each with one request in flight, on an unchanged Hugging Face BERT in fp16.

The workloads are callers-minilm and callers-base, callers-minilm-cold for the first requests with no warm-up, and
callers-waiting for threads that wait on long kernels. To get ratios, save the output and give it to benches/run --from.
"""

import sys

import measure
from callers_load import Options
from callers_processes import Subject, choose_jobs, run_jobs

MODELS = ["minilm", "base"]
COLD = "callers-{model}-cold"
SUBJECTS = [
    Subject("cushare", "callers_cushare", "declared"),
    Subject("padded-graphs", "callers_padded", "graphs", needs_gpu=True),
    Subject("ready-packs", "callers_cushare", "ready_packs", needs_gpu=True),
    Subject("ready-packs-library", "callers_cushare", "ready_packs_of_library", needs_gpu=True),
    Subject("cushare", "callers_cushare", "cold", COLD, ("minilm",)),
    Subject("padded-eager", "callers_padded", "cold", COLD, ("minilm",)),
    Subject("padded-eager", "callers_padded", "eager"),
    Subject("padded-graphs-cudnn", "callers_padded", "graphs_with_cudnn", needs_gpu=True),
    Subject("batched", "callers_padded", "batched", needs_gpu=True, libraries=("torch", "transformers", "batched")),
    Subject("unpacked-lanes", "callers_cushare", "unpacked_lanes", models=("minilm",), needs_gpu=True),
    Subject("cushare", "callers_waiting", "wait", "callers-waiting", models=("",), libraries=()),
]


def read_options() -> Options:
    names = list(dict.fromkeys(subject.name for subject in SUBJECTS))
    parser = measure.parser(__doc__, seconds=0.3)
    parser.epilog = f"The subjects are {', '.join(names)}. --threads has no effect here."
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="the shapes of model (both)")
    add("--without", nargs="+", choices=names, default=[], metavar="SUBJECT", help="subjects to leave out")
    add("--tasks", type=measure.positive_numbers, default=[1, 8, 64, 256], help="counts of asyncio tasks (1,8,64,256)")
    add("--blocking", type=measure.positive_numbers, default=[1, 64], help="counts of threads that call run (1,64)")
    return Options(**vars(parser.parse_args()))


def main() -> int:
    options = read_options()
    jobs = choose_jobs(SUBJECTS, options)
    if not jobs:
        measure.not_run("the callers workload", "none of its subjects is left")
    return run_jobs(jobs, options)


if __name__ == "__main__":
    sys.exit(main())
