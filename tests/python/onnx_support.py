"""Writes and serves small ONNX files. A test file that imports this is skipped where the onnx package is missing."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import cushare
from support import ROOT

onnx = pytest.importorskip("onnx")
helper = onnx.helper
MICROSOFT = "com.microsoft"
TINY = ROOT / "tests/models/tiny-v1.onnx"


def element(dtype):
    return onnx.TensorProto.BFLOAT16 if dtype == "bfloat16" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def array(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, element(dtype), shape)


def node(kind, inputs, outputs, **attributes):
    """Several names may be given as one string, with spaces between them."""
    inputs, outputs = (names.split() if isinstance(names, str) else names for names in (inputs, outputs))
    return helper.make_node(kind, inputs, outputs, **attributes)


def model(nodes, inputs, outputs, opset=18, **weights):
    initializers = [onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    versions = [helper.make_opsetid(*pair) for pair in [("", opset), ("ai.onnx.ml", 3), (MICROSOFT, 1)]]
    return helper.make_model(graph, ir_version=8, opset_imports=versions)


def floats(*shape, seed=0):
    """Small whole numbers, whose products and sums are exact in any precision."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def dense(width=8):
    weights = floats(width, width, seed=99)
    arrays = [array("x", ["batch", width])], [array("y", ["batch", width])]
    return model([node("MatMul", "x weights", "y")], *arrays, weights=weights), weights


def serve(ctx, folder, made, **options):
    """A pipeline for a model, with one lane unless set."""
    onnx.save(made, folder / "model.onnx")
    return cushare.Pipeline.from_onnx(ctx, folder / "model.onnx", **{"lanes": 1, **options})


def read_examples(path):
    """The ids and the vector on each line of a `.txt` file that tests/models/README.md describes."""
    fields = [line.split("|") for line in path.read_text(encoding="utf-8").splitlines()]
    requests = [np.array(ids.split(), np.int32) for ids, _, _ in fields]
    return requests, np.array([vector.split() for _, vector, _ in fields], np.float32)


def close_to(results, expected):
    np.testing.assert_allclose(np.array(results), expected, rtol=0, atol=5e-3, equal_nan=False)


def wheel_folder():
    return Path(importlib.util.find_spec("onnxruntime").origin).parent


def with_onnxruntime():
    return f"{wheel_folder().parent}:{Path(cushare.__file__).parent.parent}"
