"""A packed BERT on library kernels, on the GPU alone, and cuBLAS's products alone, which are the floor.

The kernels are cuBLASLt with its bias and GELU, FlashAttention 2 for packs, and a fused residual and norm. Only the
layers are timed, replayed from graphs on two streams: no tokenizing, embedding, pooling or copy.
"""

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
import triton
import triton.language as tl
from torch.nn.functional import linear

from encoder_workload import Figure, Workload, lengths, used_device_mib

TEXTS_IN_PACK = {"list": (128, 256, 512), "long": (33,)}
LANES = 2


@triton.jit  # type: ignore[untyped-decorator]
def add_and_norm_kernel(x, residual, weight, bias, out, rows, width: tl.constexpr, padded: tl.constexpr):  # type: ignore[no-untyped-def]
    row = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    column = tl.arange(0, padded)[None, :]
    place, exists = row * width + column, (row < rows) & (column < width)
    total = tl.load(x + place, exists, 0.0).to(tl.float32) + tl.load(residual + place, exists, 0.0).to(tl.float32)
    centred = tl.where(column < width, total - (tl.sum(total, 1) / width)[:, None], 0.0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred, 1) / width + 1e-12)[:, None]
    tl.store(
        out + place, normed * tl.load(weight + column, column < width) + tl.load(bias + column, column < width), exists
    )


def add_and_norm(x: torch.Tensor, residual: torch.Tensor, norm: Any) -> torch.Tensor:
    out, (rows, width) = torch.empty_like(x), x.shape
    add_and_norm_kernel[(triton.cdiv(rows, 4),)](
        x, residual, norm.weight, norm.bias, out, rows, width, triton.next_power_of_2(width)
    )
    return out


class Network:
    def __init__(self, workload: Workload) -> None:
        self.model: Any = transformers.BertModel.from_pretrained(workload.embedder).half().cuda().requires_grad_(False)
        self.layers = []
        for layer in self.model.encoder.layer:
            parts = [layer.attention.self.query, layer.attention.self.key, layer.attention.self.value]
            joined = (torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))
            self.layers.append((joined, layer.attention.output, layer.intermediate.dense, layer.output))


class Pack:
    def __init__(self, network: Network, texts: list[list[int]]) -> None:
        self.layers, self.heads = network.layers, network.model.config.num_attention_heads
        self.lengths = [len(ids) for ids in texts]
        self.offsets = torch.tensor([0, *itertools.accumulate(self.lengths)], dtype=torch.int32, device="cuda")
        ids = torch.tensor([[token for text in texts for token in text]], device="cuda")
        positions = torch.tensor([[place for length in self.lengths for place in range(length)]], device="cuda")
        self.embedded = network.model.embeddings(ids, torch.zeros_like(ids), positions)[0]

    def run_layers(self) -> torch.Tensor:
        x: torch.Tensor = self.embedded
        longest = max(self.lengths)
        for joined, attended, up, down in self.layers:
            queries, keys, values = linear(x, *joined).view(len(x), 3, self.heads, -1).unbind(1)
            mixed = torch.ops.aten._flash_attention_forward(
                queries, keys, values, self.offsets, self.offsets, longest, longest, 0.0, False, False
            )[0]
            x = add_and_norm(attended.dense(mixed.view_as(x)), x, attended.LayerNorm)
            inner = torch._addmm_activation(up.bias, x, up.weight.t(), use_gelu=True)
            x = add_and_norm(down.dense(inner), x, down.LayerNorm)
        return x

    def run_products(self) -> None:
        for joined, attended, up, down in self.layers:
            linear(self.embedded, *joined)
            attended.dense(self.embedded)
            down.dense(up(self.embedded))

    def vectors(self) -> torch.Tensor:
        return torch.stack([rows.float().mean(0) for rows in self.run_layers().split(self.lengths)])


def texts_per_second(packs: list[Pack], run: Callable[[Pack], object], seconds: float) -> float:
    """It runs long enough to meet the GPU's power limit, as a long list does."""
    lanes = []
    for _ in range(LANES):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            for pack in packs:
                run(pack)
            graph.capture_begin()
            for pack in packs:
                run(pack)
            graph.capture_end()
        lanes.append((stream, graph))

    def time_rounds(rounds: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _, (stream, graph) in itertools.product(range(rounds), lanes):
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / rounds

    time_rounds(1)
    round_seconds = time_rounds(max(1, round(seconds / time_rounds(2))))
    return LANES * sum(len(pack.lengths) for pack in packs) / round_seconds


def measure(workload: Workload) -> list[Figure]:
    """Each figure is that of its best size of pack."""
    before = used_device_mib()
    network, figures = Network(workload), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.embedder)
    for case, sizes in TEXTS_IN_PACK.items():
        texts = tokenizer(workload.read(case)[: len(lengths(case))])["input_ids"]
        assert [len(ids) for ids in texts] == lengths(case)
        packed = {size: [Pack(network, texts[at : at + size]) for at in range(0, len(texts), size)] for size in sizes}
        workload.check(case, packed[sizes[0]][0].vectors().cpu().numpy())
        for subject, run in (("library kernels", Pack.run_layers), ("products alone", Pack.run_products)):
            best = max(sizes, key=lambda size: texts_per_second(packed[size], run, workload.seconds / 5))
            torch.cuda.empty_cache()
            rate, memory = texts_per_second(packed[best], run, workload.seconds), used_device_mib() - before
            figures.append(Figure(workload.model, case, subject, rate, device_mib=memory, note=f"packs of {best}"))
    return figures
