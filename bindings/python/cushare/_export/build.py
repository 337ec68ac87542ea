"""Makes the packed ONNX model of a loaded one, in version 1 of the format."""

import numpy.typing as npt
import onnx

from cushare._export import families, heads
from cushare._export.encoder import encode
from cushare._export.graph import Graph
from cushare._export.pack import Pack
from cushare._models.model import Model, Task


def build(model: Model, dtype: npt.DTypeLike) -> onnx.ModelProto:
    """`model` has float32 weights, so that those which are combined are rounded only once."""
    graph = Graph(dtype)
    ids = graph.input("input_ids", "tokens")
    types = graph.input("token_type_ids", "tokens") if model.token_types else None
    pack = Pack(graph, model.max_tokens)
    hidden_size = model.network.config.hidden_size

    if model.embedder is not None:
        modes = tuple(model.embedder.modes)
        if modes == ("cls",):
            pooled = graph.widen(encode(graph, model, pack, ids, types, only_rows=pack.first_rows))
        else:
            pooled = heads.pool(graph, modes, pack, encode(graph, model, pack, ids, types, only_rows=None))
        vectors = heads.apply_steps(graph, model.embedder.steps, pooled, hidden_size * len(modes))
        built = graph.finish(vectors, "embedding", ["requests", model.width])
    elif model.task is Task.CLASSIFY_TEXT:
        firsts = graph.widen(encode(graph, model, pack, ids, types, only_rows=pack.first_rows))
        scores = heads.apply_steps(graph, families.text_head(model.network), firsts, hidden_size)
        built = graph.finish(scores, "logits", ["requests", model.width])
    else:
        states = encode(graph, model, pack, ids, types, only_rows=None)
        classifier = model.network.classifier
        scores = graph.widen(graph.linear(states, classifier.weight, classifier.bias))
        built = graph.finish(scores, "logits", ["tokens", model.width])

    onnx.helper.set_model_props(built, _metadata(model))
    return built


def _metadata(model: Model) -> dict[str, str]:
    metadata = {
        "cushare.format_version": "1",
        "cushare.packed": "true",
        "cushare.min_size.tokens": "1",
        "cushare.max_size.tokens": str(model.max_tokens),
        "cushare.values.input_ids": f"0..{model.vocabulary}",
    }
    if model.token_types:
        metadata["cushare.values.token_type_ids"] = f"0..{model.token_types.count}"
        metadata["cushare.optional.token_type_ids"] = "true"
    return metadata
