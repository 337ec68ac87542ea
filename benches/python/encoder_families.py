"""The Encoder on ModernBERT-base's and Qwen3-Embedding-0.6B's shapes, beside `cushare.transformers` in half precision.

The Encoder is given texts, and its rival their ids. Both are checked against the model in float32. The weights are
random. It prints a line of JSON for each figure, and then the ratios. A missed target is only reported.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import cushare
import cushare.transformers
import encoder_workload
import measure
from encoder_workload import Figure, Floats, Workload

Ids = NDArray[np.int32]

SIMULATED = measure.is_simulated()
DEVICE, LONGEST = ("cpu", 200) if SIMULATED else ("cuda", 8192)
TARGETS = {"list": 1.4, "long": 1.0}
CHECKED = {"list": 16, "long": 1}
QWEN3_SIZES = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
QWEN3_HEADS = {"num_attention_heads": 16, "num_key_value_heads": 8, "rope_theta": 1e6}
TINY = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
# The family, its pooling and its settings.
MODELS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "modernbert": ("modernbert", "cls", TINY if SIMULATED else {}),
    "qwen3": ("qwen3", "lasttoken", TINY | {"num_key_value_heads": 1} if SIMULATED else QWEN3_SIZES | QWEN3_HEADS),
}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--tokenizer", type=Path, required=True, help="all-MiniLM-L6-v2's tokenizer.json")
    add("--models", nargs="+", choices=list(MODELS), default=list(MODELS), help="the shapes of model (both)")
    add("--texts", type=int, default=4096, help="the length of the list (%(default)s)")
    add("--long-texts", type=int, default=8, help=f"how many texts have {LONGEST} tokens (%(default)s)")
    add("--repeats", type=int, default=3, help="repeats of each figure (3)")
    return parser.parse_args()


def write_model(workload: Workload, tokenizer_file: Path) -> Any:
    """Gives the model in float32, with the weights that were saved in float16."""
    family, _, settings = MODELS[workload.model]
    config = transformers.AutoConfig.for_model(family, vocab_size=50_368, max_position_embeddings=LONGEST, **settings)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.AutoModel.from_config(config).eval()
    # `half()` would round the rotation's frequencies too.
    for parameter in model.parameters():
        parameter.data = parameter.data.half().float()
    model.save_pretrained(
        workload.embedder, state_dict={name: each.half() for name, each in model.state_dict().items()}
    )
    shutil.copy(tokenizer_file, workload.embedder / "tokenizer.json")
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": LONGEST}
    (workload.embedder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return model


def write_expected(workload: Workload, case: str, model: Any, requests: list[Ids]) -> None:
    place = 0 if MODELS[workload.model][1] == "cls" else -1
    with torch.inference_mode():
        rows = [model(torch.tensor(ids[None], device=DEVICE))[0][0, place] for ids in requests[: CHECKED[case]]]
    np.save(workload.expected(case), torch.stack(rows).cpu().numpy())


def measure_case(workload: Workload, case: str, subject: str, embed: Callable[[], Floats], note: str) -> Figure:
    """The first runs capture graphs, and are not timed."""
    vectors = embed()
    workload.check(case, vectors)
    embed()
    times = []
    for _ in range(workload.repeats):
        start = time.perf_counter()
        embed()
        times.append(time.perf_counter() - start)
    figure = Figure(workload.model, case, subject, len(vectors) / statistics.median(times), note=note)
    print(figure, flush=True)
    return figure


def compare(workload: Workload, options: argparse.Namespace) -> list[tuple[Figure, Figure]]:
    model, pooling = write_model(workload, options.tokenizer), MODELS[workload.model][1]
    short = workload.read("list")
    prose = " ".join(short).split()
    long = [" ".join(np.resize(np.roll(prose, 97 * index), LONGEST)) for index in range(options.long_texts)]
    own, requests = {}, {}
    with cushare.Encoder(workload.embedder, pooling=pooling, truncate=True) as encoder:
        for case, texts in {"list": short, "long": long}.items():
            all_ids = [list(encoder.tokenize(text)) for text in texts]
            requests[case] = [np.array(ids[:-1][: LONGEST - 1] + ids[-1:], np.int32) for ids in all_ids]
            write_expected(workload, case, model, requests[case])
            own[case] = measure_case(workload, case, "python", partial(encoder.embed, texts), encoder.precision)

    return [(own[case], measure_rival(workload, case, model, requests[case])) for case in own]


def measure_rival(workload: Workload, case: str, model: Any, requests: list[Ids]) -> Figure:
    """It is told the longest text, since its attention has a grid for that length."""
    dtype, pooling = "float32" if SIMULATED else "float16", MODELS[workload.model][1]
    limits: dict[str, Any] = {"max_sizes": {"tokens": max(map(len, requests))}, "max_packed_requests": 512}
    with cushare.transformers.pipeline(model, pooling=pooling, dtype=dtype, **limits) as pipeline:
        return measure_case(
            workload, case, "cushare.transformers", lambda: np.stack(pipeline.run_many(requests)), dtype
        )


def main() -> int:
    options = read_options()
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")
    transformers.logging.disable_progress_bar()
    pairs = []
    with tempfile.TemporaryDirectory() as folder:
        workloads = [Workload(Path(folder), model, options.texts, 0, options.repeats) for model in options.models]
        encoder_workload.write_texts(workloads[0], options.tokenizer)
        for workload in workloads:
            pairs += compare(workload, options)

    print("\n| Model | Case | Texts a second | `cushare.transformers` | Ratio | Target |\n|---|---|---|---|---|---|")
    for own, rival in pairs:
        rates = f"{own.per_second:,.1f} | {rival.per_second:,.1f} | {own.per_second / rival.per_second:.2f}"
        print(f"| {own.model} | {own.case} | {rates} | {TARGETS[own.case]} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
