"""An ordinary ONNX file is packed only if its graph keeps the rows apart, so that a pack never changes an answer."""

import functools

import numpy as np
import pytest

from cushare import ArraySpec
from onnx_support import MICROSOFT, array, element, floats, helper, model, node, serve
from support import logged, same, warning_about

PACKS = {"max_packed_requests": 8, "max_sizes": {"rows": 8}}
CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "four": np.int64(4),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "last": np.int64([-1]),
    "end": np.int64([2**63 - 1]),
    "start": np.int64([-(2**63)]),
    "big": np.float32(1000),
    "gain": floats(4, seed=1),
    "square": floats(4, 4, seed=2),
}


@pytest.fixture
def load(ctx, tmp_path):
    return functools.partial(serve, ctx, tmp_path)


def graph(*nodes, shape=(4,), more_inputs=(), output=("rows", None), opset=18, **weights):
    inputs = [array("x", ["rows", *shape]), *more_inputs]
    weights = {name: np.int64(value) if isinstance(value, list) else value for name, value in weights.items()}
    return model(list(nodes), inputs, [array("y", list(output))], opset, **CONSTANTS, **weights)


def cube(*nodes, **weights):
    return graph(*nodes, shape=(4, 4), output=("rows", None, None), **weights)


def image(*nodes, **weights):
    return graph(*nodes, shape=(2, 4, 4), output=("rows", None, None, None), **weights)


def cast(source, target, dtype):
    return node("Cast", source, target, to=element(dtype))


def branch(kind, inputs="x", **attributes):
    return helper.make_graph([node(kind, inputs, kind, **attributes)], kind, [], [array(kind, None)])


def serve_alone_and_together(load, made):
    """Checks the answers, and gives the number of packs that four requests took."""
    with load(made) as alone:
        own, *others = (spec.shape for spec in alone.inputs)
        others = [floats(*shape) for shape in others]
        sizes = [3 if size == "tokens" else size for size in own[1:]]
        requests = [(floats(rows, *sizes, seed=rows) * rows + 0.3, *others) for rows in (1, 3, 5, 2)]
        expected = [alone.run(request) for request in requests]
    with load(made, **PACKS) as pipeline:
        for result, wanted in zip(pipeline.run_many(requests), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, strict=True)
        return pipeline.metrics().packs


COUNT_ROWS = [node("Shape", "x", "shape"), node("Gather", "shape zero", "count")]
NUMBER_ROWS = [*COUNT_ROWS, node("Range", "zero count one", "numbers")]
BEST = node("ArgMax", "x", "best", axis=1, keepdims=0)
FLAT = node("Reshape", "x last", "flat")
AS_COLUMN = node("Unsqueeze", "picked second", "y")

PACKABLE = {
    "a softmax of each row": graph(node("Softmax", "x", "y")),
    "each row over its own peak": graph(node("ReduceMax", "x second", "peak"), node("Div", "x peak", "y")),
    "a running sum along each row": graph(node("CumSum", "x one", "y"), shape=["tokens"]),
    "a Gemm": graph(node("Gemm", "x square gain", "y", transB=1)),
    "rows as columns": graph(
        node("Transpose", "x", "turned"), node("MatMul", "square turned", "product"), node("Transpose", "product", "y")
    ),
    "attention": cube(
        node("Transpose", "x", "keys", perm=[0, 2, 1]),
        node("MatMul", "x keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights x", "y"),
    ),
    "an Einsum": cube(node("Einsum", "x x", "y", equation="...qd,...kd->...qk")),
    "rows merged with tokens, and back": cube(
        node("Transpose", "x", "by_token", perm=[1, 0, 2]),
        node("Reshape", "by_token merged", "matrix"),
        node("MatMul", "matrix square", "product"),
        node("Reshape", "product apart", "split"),
        node("Transpose", "split", "y", perm=[1, 0, 2]),
        merged=[-1, 4],
        apart=[4, -1, 4],
    ),
    "a shape that is read from the input": graph(
        node("Shape", "x", "count", end=1),
        node("Concat", "count last", "shape", axis=0),
        node("Reshape", "x shape", "y"),
        shape=["tokens", 4],
    ),
    "a shared token joined to each row": graph(
        node("Shape", "x", "count", end=1),
        node("Concat", "count second", "shape", axis=0),
        node("Expand", "gain shape", "tokens"),
        node("Concat", "tokens x", "y", axis=1),
    ),
    "a slice, a pad and a split of each row": graph(
        node("Slice", "x second end second", "tail"),
        node("Pad", "tail pads", "padded"),
        node("Split", "padded", "y rest", axis=1, num_outputs=2),
        pads=[0, 1, 0, 2],
    ),
    "a padding that is reordered as PyTorch does": graph(
        node("Reshape", "sizes pairs", "by_axis"),
        node("Slice", "by_axis last start first last", "reversed"),
        node("Transpose", "reversed", "by_side", perm=[1, 0]),
        node("Reshape", "by_side last", "pads"),
        node("Pad", "x pads", "y"),
        sizes=[1, 2, 0, 0],
        pairs=[-1, 2],
    ),
    "the best of each row": graph(
        node("TopK", "x second", "top places"), node("GatherElements", "x places", "y", axis=1)
    ),
    "x[arange(rows), best], flattened": graph(
        *NUMBER_ROWS,
        BEST,
        FLAT,
        node("Mul", "numbers four", "starts"),
        node("Add", "best starts", "places"),
        node("Gather", "flat places", "picked"),
        AS_COLUMN,
    ),
    "x[arange(rows), best], in pairs": graph(
        *NUMBER_ROWS,
        node("ArgMax", "x", "best", axis=1),
        node("Unsqueeze", "numbers second", "column"),
        node("Concat", "column best", "pairs", axis=-1),
        node("GatherND", "x pairs", "picked"),
        AS_COLUMN,
    ),
    "a convolution, a pool and a resize": image(
        node("Conv", "x filters", "features", pads=[1, 1, 1, 1]),
        node("MaxPool", "features", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", ["pooled", "", "scales"], "y"),
        filters=floats(3, 2, 3, 3),
        scales=np.float32([1, 1, 2, 2]),
    ),
    "a view of a fixed width, after a pool that rounds up": graph(
        node("MaxPool", "x", "pooled", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        node("Reshape", "pooled wide", "y"),
        shape=[2, 5, 5],
        wide=[-1, 18],
    ),
    "an LSTM": cube(
        node("Transpose", "x", "steps", perm=[1, 0, 2]),
        node("LSTM", "steps w r", "all state", hidden_size=2),
        node("Transpose", "state", "y", perm=[1, 0, 2]),
        w=floats(1, 8, 4) / 8,
        r=floats(1, 8, 2) / 8,
    ),
    "fused layers": cube(
        node("Attention", "x qkv bias", "attended", num_heads=2, domain=MICROSOFT),
        node("SkipLayerNormalization", "attended x gain gain", "normal", domain=MICROSOFT),
        node("BiasGelu", "normal gain", "y", domain=MICROSOFT),
        qkv=floats(4, 12) / 16,
        bias=floats(12) / 16,
    ),
    "a branch on the number of tokens": graph(
        node("Shape", "x", "count", start=1),
        node("Equal", "count second", "is_single"),
        node("If", "is_single", "y", then_branch=branch("Neg"), else_branch=branch("Abs")),
        shape=["tokens"],
    ),
}


@pytest.mark.parametrize("kind", PACKABLE)
def test_a_graph_that_keeps_rows_apart_is_packed(load, kind):
    assert serve_alone_and_together(load, PACKABLE[kind]) == 1


PEAK = node("ReduceMax", "x", "peak", keepdims=0)
MIXING = {
    "a division by the peak": graph(PEAK, node("Div", "x peak", "y")),
    "a clamp that no small value reaches": graph(PEAK, node("Sub", "peak big", "floor"), node("Max", "x floor", "y")),
    "a softmax over the rows": graph(node("Softmax", "x", "y", axis=0)),
    "an old softmax from the first axis on": graph(node("Softmax", "x", "y", axis=0), opset=11),
    "a norm from the first axis on": graph(node("LayerNormalization", "x gain", "y", axis=-2)),
    "a running sum, as over time": graph(node("CumSum", "x zero", "y")),
    "rows that double": graph(node("Concat", "x x", "y", axis=0)),
    "rows that repeat": graph(node("Tile", "x times", "y"), times=[2, 1]),
    "rows in reverse": graph(node("Slice", "x last start first last", "y")),
    "rows that shift": graph(node("Pad", "x pads", "y"), pads=[1, 0, -1, 0]),
    "a triangle of the rows": graph(node("Trilu", "x", "y")),
    "the first row taken from all": graph(node("Gather", "x first", "row"), node("Sub", "x row", "y")),
    "rows that attend to each other": graph(node("Gemm", "x x", "scores", transB=1), node("MatMul", "scores x", "y")),
    "an Einsum over the rows": graph(node("Einsum", "x x", "y", equation="ad,bd->ad")),
    "a reshape in place of a transpose": graph(
        node("Reshape", "x wide", "folded"), node("Transpose", "folded", "y"), wide=[4, -1]
    ),
    "a transpose that a reshape hides": graph(
        node("Transpose", "x", "turned"), node("Reshape", "turned tall", "y"), tall=[-1, 4]
    ),
    "a division by the number of rows": graph(*COUNT_ROWS, cast("count", "n", np.float32), node("Div", "x n", "y")),
    "each row's number added to it": graph(
        *NUMBER_ROWS,
        cast("numbers", "n", np.float32),
        node("Unsqueeze", "n second", "column"),
        node("Add", "x column", "y"),
    ),
    "a table's entry for each row's number": graph(
        *NUMBER_ROWS, node("Gather", "table numbers", "places"), node("Add", "x places", "y"), table=floats(64, 4)
    ),
    "a table cut to the number of rows": graph(
        node("Shape", "x", "count", end=1),
        node("Slice", "table first count", "places"),
        node("Add", "x places", "y"),
        table=floats(64, 4),
    ),
    "a place in the whole pack": graph(BEST, FLAT, node("Gather", "flat best", "picked"), AS_COLUMN),
    "a step that is not a row's length": graph(*NUMBER_ROWS, FLAT, node("Gather", "flat numbers", "picked"), AS_COLUMN),
    "the places of a pool's peaks": image(
        node("MaxPool", "x", "peaks places", kernel_shape=[2, 2]), cast("places", "y", np.float32)
    ),
    "a branch on the data": graph(
        PEAK,
        node("Greater", "peak big", "is_loud"),
        node("If", "is_loud", "y", then_branch=branch("Neg"), else_branch=branch("Abs")),
    ),
    "a branch on the number of rows": graph(
        *COUNT_ROWS,
        node("Equal", "count one", "is_single"),
        node("If", "is_single", "y", then_branch=branch("Neg"), else_branch=branch("Abs")),
    ),
    "a branch that mixes, for some number of tokens": graph(
        node("Shape", "x", "count", start=1),
        node("Equal", "count second", "is_single"),
        node("If", "is_single", "y", then_branch=branch("Softmax", axis=0), else_branch=branch("Abs")),
        shape=["tokens"],
    ),
    "an operator with no rule": image(node("MeanVarianceNormalization", "x", "y")),
}


@pytest.mark.parametrize("kind", MIXING)
def test_a_graph_that_may_mix_rows_runs_each_request_alone(load, caplog, kind):
    assert serve_alone_and_together(load, MIXING[kind]) == 4
    warning = warning_about(caplog, "runs each request alone")
    assert "model.onnx" in warning and any(
        cause in warning for cause in ("keep rows apart", "row of its own", "row's place")
    )


REASONS = {
    "the ReduceMax that gives `peak`": MIXING["a division by the peak"],
    "`y` does not start": graph(node("Flatten", "x", "y", axis=0), output=(1, "all")),
    "`scales` does not start": graph(node("Mul", "x scales", "y"), more_inputs=[array("scales", [4])]),
    "dynamic quantization": graph(
        node("DynamicQuantizeLinear", "x", "q scale offset"), node("DequantizeLinear", "q scale offset", "y")
    ),
    "divide by the zeros": graph(
        node("Abs", "x", "size"),
        node("Ceil", "size", "whole"),
        cast("whole", "divisor", np.int64),
        node("Div", "four divisor", "quotient"),
        cast("quotient", "y", np.float32),
    ),
}


@pytest.mark.parametrize("reason", REASONS)
def test_the_warning_says_why_requests_run_alone(load, caplog, reason):
    assert serve_alone_and_together(load, REASONS[reason]) == 4
    assert reason in warning_about(caplog, "runs each request alone")


def test_an_ordinary_file_packs_only_when_asked(load, caplog):
    requests = [floats(rows, 4, seed=rows) for rows in (1, 3, 2, 1, 4)]
    for options, packs in [({}, 5), (PACKS, 1)]:
        with load(graph(node("MatMul", "x square", "y")), **options) as pipeline:
            for result, request in zip(pipeline.run_many(requests), requests, strict=True):
                same(result, request @ CONSTANTS["square"])
            assert pipeline.metrics().packs == packs
    assert logged(caplog) == []


def test_a_packed_output_has_the_axes_that_the_graph_gives_it(load):
    made = graph(node("Concat", "x x", "y", axis=1), shape=["tokens", 4], output=["rows", "tokens", None])
    with load(made, **PACKS) as pipeline:
        assert pipeline.outputs == (ArraySpec("y", np.float32, ["rows", "y.1", 4]),)
        same(pipeline.run(floats(2, 3, 4)), np.tile(floats(2, 3, 4), (1, 2, 1)))
