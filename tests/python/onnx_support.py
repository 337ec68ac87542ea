"""Writes small ONNX files. A test file that imports this is skipped where the onnx package is missing."""

import numpy as np
import pytest

from support import ROOT

onnx = pytest.importorskip("onnx")
helper = onnx.helper
TINY = ROOT / "tests/models/tiny-v1.onnx"


def element(dtype):
    return onnx.TensorProto.BFLOAT16 if dtype == "bfloat16" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def array(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, element(dtype), shape)


def node(kind, inputs, outputs, **attributes):
    """Several names may be given as one string, with spaces between them."""
    inputs, outputs = (names.split() if isinstance(names, str) else names for names in (inputs, outputs))
    return helper.make_node(kind, inputs, outputs, **attributes)


def model(nodes, inputs, outputs, **weights):
    initializers = [onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, ir_version=8, opset_imports=versions)


def read_examples(path):
    """The ids and the vector on each line of a `.txt` file that tests/models/README.md describes."""
    fields = [line.split("|") for line in path.read_text(encoding="utf-8").splitlines()]
    requests = [np.array(ids.split(), np.int32) for ids, _, _ in fields]
    return requests, np.array([vector.split() for _, vector, _ in fields], np.float32)
