"""Writes the model of the callers workload as three kinds of ONNX file, all in fp16."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import callers_model
from callers_load import Job
from cushare._export import encoder, families
from cushare._export.graph import Graph


def path_of(kind: str, job: Job) -> Path:
    return job.folder / f"{kind}-{job.model}.onnx"


def write(kind: str, name: str, folder: Path) -> None:
    writer = {"ordinary": _write_ordinary, "packed": _write_packed, "padded": _write_padded}[kind]
    writer(callers_model.build(name).cpu(), folder / f"{kind}-{name}.onnx")


class _MeanState(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.model(input_ids).last_hidden_state
        return states.mean(1, dtype=torch.float32)


def _write_ordinary(model: Any, path: Path) -> None:
    """It takes no mask, since each request runs alone."""
    torch.onnx.export(
        _MeanState(model).eval(),
        (torch.ones(2, 9, dtype=torch.int64),),
        path,
        output_names=["mean_state"],
        dynamic_shapes={"input_ids": {0: "batch", 1: "tokens"}},
        external_data=False,
        verbose=False,
    )


def _write_packed(model: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        options = ["--dtype", "float16", "--pooling", "mean", "--no-normalize"]
        subprocess.run([sys.executable, "-m", "cushare", "export", folder, path, *options], stdout=2, check=True)


def _write_padded(model: Any, path: Path) -> None:
    """The packed file's fused operators, on a batch that is padded with zeros. It gives the sum of each text's states.

    `lengths` is the attention operator's mask, in any of its forms of one axis.
    """
    embeddings = model.float().embeddings
    heads = model.config.num_attention_heads
    graph = Graph(np.float16)
    ids = graph.input("input_ids", "batch", "tokens")
    lengths = graph.input("lengths", "entries")

    words = graph.weights(embeddings.word_embeddings.weight)
    places = graph.weights(embeddings.position_embeddings.weight + embeddings.token_type_embeddings.weight[0])
    norm = embeddings.LayerNorm
    scaling = graph.weights(norm.weight), graph.weights(norm.bias)
    states = graph.fused_op("EmbedLayerNormalization", ids, "", words, places, "", *scaling, epsilon=norm.eps)
    for layer in families.layers(model):
        query = graph.linear(states, layer.query.weight, layer.query.bias)
        key = graph.linear(states, layer.key.weight)
        value = graph.linear(states, layer.value.weight)
        attended = graph.fused_op("MultiHeadAttention", query, key, value, "", lengths, num_heads=heads)
        states = encoder.add_attention(graph, layer, heads, attended, states)
        states = encoder.add_feed_forward(graph, layer, families.activation(model.config), states)

    is_real = graph.cast(graph.cast(ids, np.bool_), np.float16)
    sums = graph.op("MatMul", graph.op("Unsqueeze", is_real, graph.sizes(1)), states)
    built = graph.finish(graph.widen(sums), "sums", ["batch", 1, model.config.hidden_size])
    # EmbedLayerNormalization must have a second output.
    built.graph.node[0].output.append("unused_mask")
    path.write_bytes(built.SerializeToString())
