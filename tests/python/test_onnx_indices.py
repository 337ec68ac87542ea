"""An index never passes the end of a table in an ONNX file. The request that would make one gets an error, alone."""

import asyncio
import functools

import numpy as np
import pytest

import cushare
import driver
from onnx_support import MICROSOFT, array, element, floats, helper, model, node, onnx, serve
from support import logged, queued, same, warning_about

TABLE = floats(10, 4)
IDS = array("ids", ["batch", "tokens"], np.int64)
ROWS = array("y", ["batch", "tokens", 4])
GATHER = node("Gather", "table ids", "y")
ONE = np.int64(1)
OUTSIDE = "reach outside `table`"


@pytest.fixture
def load(ctx, tmp_path):
    return functools.partial(serve, ctx, tmp_path)


def lookup(*nodes, ids=IDS, **weights):
    return model(list(nodes), [ids], [ROWS], **weights)


def cast(source, target, dtype):
    return node("Cast", source, target, to=element(dtype))


TABLES = {
    "an initializer": lookup(GATHER, table=TABLE),
    "a Constant": lookup(node("Constant", [], "table", value=onnx.numpy_helper.from_array(TABLE)), GATHER),
    "tied weights": lookup(node("Identity", "w", "table"), GATHER, w=TABLE),
    "transposed weights": lookup(node("Transpose", "w", "table"), GATHER, w=TABLE.T),
    "scaled weights": lookup(node("Mul", "w two", "table"), GATHER, w=TABLE / 2, two=np.float32(2)),
    "joined weights": lookup(node("Concat", "a b", "table", axis=0), GATHER, a=TABLE[:7], b=TABLE[7:]),
    "float16 weights": lookup(cast("w", "table", np.float32), GATHER, w=TABLE.astype(np.float16)),
    "quantized weights": lookup(
        node("DequantizeLinear", "w scale", "table"), GATHER, w=TABLE.astype(np.int8), scale=np.float32(1)
    ),
    "ids through a Cast": lookup(cast("ids", "narrow", np.int32), node("Gather", "table narrow", "y"), table=TABLE),
    "a GatherND": lookup(
        node("Unsqueeze", "ids last", "column"), node("GatherND", "table column", "y"), table=TABLE, last=np.int64([-1])
    ),
}


@pytest.mark.parametrize("form", TABLES)
def test_an_input_that_indexes_a_table_may_hold_only_its_indices(load, form):
    with load(TABLES[form]) as pipeline:
        assert pipeline.inputs[0].values == range(-10, 10)
        with pytest.raises(cushare.InvalidArgumentError, match=r"`ids`.*10"):
            pipeline.run(np.int64([[3, 10]]))
        same(pipeline.run(np.int64([[9, -1, 0]])), TABLE[None, [9, -1, 0]])


def test_an_offset_moves_an_inputs_range(load):
    with load(
        lookup(node("Add", "ids one", "next"), node("Gather", "table next", "y"), table=TABLE, one=ONE)
    ) as pipeline:
        assert pipeline.inputs[0].values == range(-11, 9)


def embed_layer_norm(*before, ids="ids", positions=""):
    inputs = [ids, "", "table", "places", "", "gain", "gain", "", positions]
    fused = node("EmbedLayerNormalization", inputs if positions else inputs[:7], "y mask", domain=MICROSOFT)
    narrow = array("ids", ["batch", "tokens"], np.int32)
    return lookup(*before, fused, ids=narrow, table=TABLE, places=floats(6, 4), gain=np.ones(4, np.float32))


def test_a_fused_embedding_bounds_its_ids_and_their_count(load):
    with load(embed_layer_norm()) as pipeline:
        assert pipeline.inputs[0].values == range(10)
        with pytest.raises(cushare.TooLargeError, match=r"7 tokens, and the limit is 6.*`places`"):
            pipeline.run(np.ones((1, 7), np.int32))
        assert pipeline.run(np.ones((1, 6), np.int32)).shape == (1, 6, 4)


@pytest.mark.parametrize(
    ("made", "bad", "table"),
    [
        (embed_layer_norm(node("Neg", "ids", "negated"), ids="negated"), [[0, 1]], "table"),
        (embed_layer_norm(node("Neg", "ids", "negated"), ids="negated"), [[0, -200_000_000]], "table"),
        (embed_layer_norm(node("Abs", "ids", "computed"), positions="computed"), [[0, 6]], "places"),
        (embed_layer_norm(node("Concat", "ids ids", "twice", axis=1), ids="twice"), [[0, 0, 0, 0]], "places"),
    ],
    ids=["a negative id", "a huge id", "a position", "too many tokens"],
)
def test_a_fused_embedding_checks_what_it_cannot_bound(load, made, bad, table):
    with load(made) as pipeline:
        good = pipeline.run(np.zeros((1, 2), np.int32))
        with pytest.raises(cushare.InvalidArgumentError, match=f"reach outside `{table}`"):
            pipeline.run(np.int32(bad))
        same(pipeline.run(np.zeros((1, 2), np.int32)), good)


COUNT_TOKENS = [node("Shape", "ids", "shape"), node("Gather", "shape one", "count")]


def test_positions_from_a_range_bound_the_tokens(load):
    nodes = [*COUNT_TOKENS, node("Range", "zero count one", "places"), node("Gather", "table places", "y")]
    with load(model(nodes, [IDS], [array("y", ["tokens", 4])], table=TABLE, zero=np.int64(0), one=ONE)) as pipeline:
        with pytest.raises(cushare.TooLargeError, match="11 tokens, and the limit is 10"):
            pipeline.run(np.ones((1, 11), np.int64))
        same(pipeline.run(np.ones((1, 10), np.int64)), TABLE)


def test_a_fixed_index_needs_enough_tokens(load):
    made = model(
        [node("Gather", "x two", "y", axis=1)], [array("x", [1, "tokens"])], [array("y", [1])], two=np.int64(2)
    )
    with load(made) as pipeline:
        with pytest.raises(cushare.InvalidArgumentError, match="2 tokens, and needs at least 3"):
            pipeline.run(floats(1, 2))
        same(pipeline.run(np.float32([[1, 2, 3]])), [3])


def counted_positions():
    """As in RoBERTa, where they start from 1 and skip the padding."""
    nodes = [node("Min", "ids one", "real"), node("CumSum", "real one", "places"), node("Gather", "table places", "y")]
    return lookup(*nodes, table=TABLE, one=ONE)


def test_counted_positions_are_checked_in_runs_and_in_replays(load, caplog):
    fits, too_long = np.int64([[5] * 9 + [0] * 3]), np.int64([[5] * 10 + [0] * 2])
    with load(counted_positions()) as pipeline:
        for _ in range(5):
            same(pipeline.run(fits), TABLE[np.cumsum(fits > 0, axis=1)])
            with pytest.raises(cushare.InvalidArgumentError, match=f"{OUTSIDE}, which has 10 entries"):
                pipeline.run(too_long)
            with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
                pipeline.run(too_long, np.empty((1, 12, 4), np.float32))
        assert driver.SIMULATED or pipeline.stats().graph_hits > 0, pipeline.stats()
    assert logged(caplog) == []


def negated(opset=18):
    return lookup(node("Neg", "ids", "places"), node("Gather", "table places", "y"), opset=opset, table=TABLE)


@pytest.mark.parametrize("opset", [7, 10, 13, 21])
def test_a_computed_index_may_be_at_either_end_of_its_table_and_no_further(load, opset):
    with load(negated(opset)) as pipeline:
        same(pipeline.run(np.int64([[-9, 10]])), TABLE[None, [9, -10]])
        for bad in (-10, 11, 2**62, -(2**63)):
            with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
                pipeline.run(np.int64([[0, bad]]))
        assert pipeline.run(np.zeros((1, 0), np.int64)).shape == (1, 0, 4)


@pytest.mark.parametrize("through", [np.float32, np.uint8])
def test_an_id_that_goes_through_another_type_is_checked(load, through):
    nodes = [cast("ids", "other", through), cast("other", "places", np.int64), node("Gather", "table places", "y")]
    with load(lookup(*nodes, table=TABLE)) as pipeline:
        same(pipeline.run(np.int64([[9]])), TABLE[None, [9]])
        with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
            pipeline.run(np.int64([[-1 if through == np.uint8 else 10]]))


def picking(kind, rank, *more, **attributes):
    inputs = [array("table", ["n", "m"]), array("places", [None] * rank, np.int64)]
    made = node(kind, ["table", "places", *more], "y", **attributes)
    return model([made], inputs, [array("y", None)], new=np.float32([[7]]), row=np.float32([[7, 7, 7]]))


def picking_pairs():
    made = picking("GatherND", 2)
    made.graph.input[1].type.tensor_type.shape.dim[1].dim_value = 2
    return made


GRID = np.float32([[0, 1, 2], [3, 4, 5]])
PICKS = {
    "Gather": (picking("Gather", 1, axis=1), [2], [3], [[2], [5]]),
    "Gather of one": (picking("Gather", 0, axis=-2), -2, -3, [0, 1, 2]),
    "GatherElements": (picking("GatherElements", 2, axis=1), [[2], [0]], [[2], [3]], [[2], [3]]),
    "GatherND": (picking_pairs(), [[1, 2]], [[2, 1]], [5]),
    "GatherND of any depth": (picking("GatherND", 2), [[1, 2]], [[1, 3]], [5]),
    "ScatterElements": (picking("ScatterElements", 2, "new"), [[1]], [[2]], [[0, 1, 2], [7, 4, 5]]),
    "ScatterND of any depth": (picking("ScatterND", 2, "row"), [[1]], [[2]], [[0, 1, 2], [7, 7, 7]]),
}


@pytest.mark.parametrize("kind", PICKS)
def test_an_index_into_a_table_of_the_requests_own_is_checked(load, kind):
    made, good, bad, expected = PICKS[kind]
    with load(made) as pipeline:
        for _ in range(4):
            with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
                pipeline.run((GRID, np.array(bad, np.int64)))
            same(pipeline.run((GRID, np.array(good, np.int64))), expected)
        # An unknown depth is read on the CPU, so such a model has no graphs.
        assert driver.SIMULATED or "any depth" in kind or pipeline.stats().graph_hits > 0, pipeline.stats()


def test_an_index_is_checked_only_in_the_branch_that_is_taken(load):
    def branch(*nodes):
        return helper.make_graph(list(nodes), "branch", [], [array(nodes[-1].output[0], None)])

    looked_up = branch(node("Gather", "table ids", "rows"))
    choice = node("If", "look_up", "y", then_branch=looked_up, else_branch=branch(cast("ids", "plain", np.float32)))
    with load(model([choice], [IDS, array("look_up", [], bool)], [array("y", None)], table=TABLE)) as pipeline:
        same(pipeline.run((np.int64([[10]]), np.array(False))), [[10]])
        with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
            pipeline.run((np.int64([[10]]), np.array(True)))
        same(pipeline.run((np.int64([[9]]), np.array(True))), TABLE[None, [9]])


def with_function(*body):
    made = lookup(node("Embed", "table ids", "y", domain="own", along=0), table=TABLE)
    made.opset_import.append(helper.make_opsetid("own", 1))
    made.functions.append(
        helper.make_function("own", "Embed", ["from", "at"], ["rows"], body, made.opset_import, attributes=["along"])
    )
    return made


def test_an_index_is_checked_inside_a_function(load):
    gather = node("Gather", "from places", "rows")
    gather.attribute.add(name="axis", ref_attr_name="along", type=onnx.AttributeProto.INT)
    with load(with_function(node("Neg", "at", "places"), gather)) as pipeline:
        with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
            pipeline.run(np.int64([[-10]]))
        same(pipeline.run(np.int64([[-9]])), TABLE[None, [9]])


def test_a_function_that_calls_itself_is_refused(load):
    with pytest.raises(cushare.InvalidArgumentError, match="call themselves"):
        load(with_function(node("Embed", "from at", "rows", domain="own")))


PACKS = {"max_packed_requests": 8, "max_sizes": {"batch": 4, "tokens": 4}}


def hold(pipeline):
    return pipeline.acquire_async(np.zeros((1, 2), np.int64), np.zeros((1, 2, 4), np.float32))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_bad_index_fails_only_its_own_request_of_a_pack(load, is_transposed):
    """A spare row holds 0, which this model turns into a bad index too."""
    order = [1, 0] if is_transposed else [0, 1]
    nodes = [
        node("Sub", "ten ids", "places"),
        node("Transpose", "places", "turned", perm=order),
        node("Gather", "table turned", "rows"),
        node("Transpose", "rows", "y", perm=[*order, 2]),
    ]
    requests = [np.int64(ids) for ids in ([[1, 2]], [[3, 4], [5, 0]], [[6, 7], [8, 9]], [[21, 1]], [[2, 2]])]

    async def scenario():
        with await hold(pipeline):
            tasks = await queued(*map(pipeline.run_async, requests))
        return await asyncio.gather(*tasks, return_exceptions=True)

    with load(lookup(*nodes, table=TABLE, ten=np.int64(10)), **PACKS) as pipeline:
        for turn in range(1, 5):
            results = asyncio.run(scenario())
            for place in (0, 2, 4):
                same(results[place], TABLE[10 - requests[place]])
            for place in (1, 3):
                assert isinstance(results[place], cushare.InvalidArgumentError) and OUTSIDE in str(results[place])
            assert pipeline.metrics().packs == turn
        assert pipeline.metrics().spare_rows > 0


def test_a_lease_hears_of_a_bad_index(load):
    async def scenario():
        with await hold(pipeline) as lease:
            lease.input()[:] = 11
            lease.submit()
            with pytest.raises(cushare.InvalidArgumentError, match=OUTSIDE):
                lease.output()
            lease.input()[:] = -3
            lease.submit()
            same(lease.output(), TABLE[None, [3, 3]])

    with load(negated(), **PACKS) as pipeline:
        asyncio.run(scenario())


def test_a_file_runs_alone_if_a_bad_index_could_not_be_traced_to_its_request(load, caplog):
    twice = embed_layer_norm(node("Concat", "ids ids", "twice", axis=1), ids="twice")
    with load(twice, **PACKS) as pipeline:
        assert len(pipeline.run_many([np.zeros((1, 2), np.int32)] * 2)) == pipeline.metrics().packs
    assert "row by row" in warning_about(caplog, "runs each request alone")
