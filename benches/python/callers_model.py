"""The model and the requests of the callers workload. A request is token ids, and its result their mean state in fp32.

The model is Hugging Face's BERT with random weights. On the simulator it is tiny, and runs on the CPU.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

import callers_load
import measure
from callers_load import Expected, Ids, Job, Round, Server, Traffic

# The width, the layers and the heads.
SHAPES = {"minilm": (384, 6, 12), "base": (768, 12, 12)}
SIMULATED_SHAPE = (32, 2, 2)
MAX_TOKENS = 512
# Every fifth request is checked. Five shares no factor with a pack's size, so each place in a pack gets its turn.
CHECKED_STEP = 5
DEVICE = "cpu" if measure.is_simulated() else "cuda"


@functools.cache
def requests() -> list[Ids]:
    """No id is zero, which is left for padding."""
    random = np.random.default_rng(0)
    return [random.integers(1, 30000, rows, np.int32) for rows in measure.rows()]


def single(model: Any, ids: torch.Tensor) -> torch.Tensor:
    states: torch.Tensor = model(ids[None]).last_hidden_state[0]
    return states.mean(0, dtype=torch.float32)


def build(name: str) -> Any:
    """The same weights in every process."""
    width, layers, heads = SIMULATED_SHAPE if DEVICE == "cpu" else SHAPES[name]
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    config = transformers.BertConfig.from_dict({**sizes, "intermediate_size": 4 * width})
    torch.set_num_threads(1)
    # cuDNN's attention takes tens of milliseconds to plan each new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.BertModel(config, add_pooling_layer=False)
    return model.half().eval().requires_grad_(False)


@functools.cache
def load(name: str) -> Any:
    """The model, once it has run, so that no subject pays for the start of CUDA and cuBLAS."""
    model = build(name)
    ids = torch.ones(4, 64, dtype=torch.int32, device=DEVICE)
    single(model, ids[0]).cpu()
    bias = torch.zeros(4, 1, 1, 64, dtype=torch.float16, device=DEVICE)
    model(ids, attention_mask=bias).last_hidden_state.cpu()
    torch.cuda.empty_cache()
    return model


def single_results(name: str) -> Expected:
    model = build(name).float()
    return {
        index: single(model, torch.from_numpy(requests()[index]).to(DEVICE)).cpu().numpy()
        for index in range(0, len(requests()), CHECKED_STEP)
    }


def used_device_bytes() -> int:
    if DEVICE == "cpu":
        return 0
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


class Meter:
    """Reports one subject's figures, with its time to warm up and the device memory that it adds to the model's."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._used_before = used_device_bytes()
        self._warm_up_seconds = 0.0

    @contextlib.contextmanager
    def warming_up(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._warm_up_seconds = time.perf_counter() - start

    def traffic(self) -> Traffic:
        return Traffic(requests(), self._job.expected)

    def report(self, callers: int, traffic: Traffic, rounds: list[Round], suffix: str = "", **extra: object) -> None:
        callers_load.report(
            self._job.workload,
            self._job.subject + suffix,
            callers,
            rounds,
            warm_up_seconds=round(self._warm_up_seconds, 3),
            device_MiB=(used_device_bytes() - self._used_before) >> 20,
            worst_error=round(traffic.worst_error, 4),
            **extra,
        )

    def report_best(self, tasks: int, servers: dict[str, Server]) -> None:
        """Tries each of these settings briefly, and measures the fastest."""
        options = self._job.options
        rates = {}
        for settings, server in servers.items():
            rates[settings] = self.traffic().from_tasks(server, tasks, options.seconds / 3).rate
        best = max(rates, key=rates.__getitem__)
        traffic = self.traffic()
        rounds = callers_load.repeat(options, functools.partial(traffic.from_tasks, servers[best], tasks))
        self.report(tasks, traffic, rounds, settings=best)

    def report_first_requests(self, server: Server) -> None:
        traffic = self.traffic()
        first = traffic.from_tasks(server, callers_load.COLD_TASKS, requests=callers_load.COLD_REQUESTS)
        self.report(callers_load.COLD_TASKS, traffic, [first])
