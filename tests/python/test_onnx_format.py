"""Files in the packed ONNX format, version 1, which every release must open."""

import asyncio
import json

import numpy as np
import pytest

import cushare
import driver
from cushare import ArraySpec
from onnx_support import TINY, close_to, helper, node, onnx, read_examples, serve
from support import logged, python, queued


def test_onnx_file(ctx, caplog):
    """The stored file pins version 1 of the format."""
    requests, expected = read_examples(TINY.with_suffix(".txt"))
    with cushare.Pipeline.from_onnx(ctx, TINY) as pipeline:
        assert pipeline.inputs == (
            ArraySpec("input_ids", np.int32, ["tokens"], values=range(100)),
            ArraySpec("token_type_ids", np.int32, ["tokens"], values=range(2), optional=True),
        )
        assert pipeline.outputs == (ArraySpec("embedding", np.float32, [64]),)
        assert pipeline.max_sizes == {"tokens": 64}
        close_to(pipeline.run_many(requests), expected)
        assert pipeline.metrics().packs == 1
        for _ in range(3):
            close_to([pipeline.run(request) for request in requests], expected)
        assert driver.SIMULATED or pipeline.stats().graph_hits > 0, pipeline.stats()
    assert logged(caplog) == []


@pytest.mark.parametrize("name", ["tiny-v1-pairs", "tiny-v1-tokens"])
def test_a_stored_classifier_in_float32_gives_its_models_logits_from_one_pack(ctx, name):
    cases = [json.loads(line) for line in TINY.with_name(f"{name}.jsonl").read_text().splitlines()]
    requests = [{array: np.int32(values) for array, values in case["request"].items()} for case in cases]
    with cushare.Pipeline.from_onnx(ctx, TINY.with_name(f"{name}.onnx"), lanes=1) as pipeline:
        results = pipeline.run_many(requests)
        assert (pipeline.metrics().packs, pipeline.max_sizes) == (1, {"tokens": 32})
    for result, case in zip(results, cases, strict=True):
        assert result.shape == np.shape(case["logits"])
        close_to(result, case["logits"])


def test_separate_callers_of_a_packed_file_share_a_pack(ctx):
    requests, expected = read_examples(TINY.with_suffix(".txt"))

    async def scenario():
        with await pipeline.acquire_async((requests[0], requests[0]), expected[0]):
            tasks = await queued(*map(pipeline.run_async, requests))
        return await asyncio.gather(*tasks)

    with cushare.Pipeline.from_onnx(ctx, TINY, lanes=1, max_packed_rows=256) as pipeline:
        pipeline.warm_up_all()
        before = pipeline.metrics().packs, pipeline.stats().graph_misses
        close_to(asyncio.run(scenario()), expected)
        assert pipeline.metrics().packs == before[0] + 1
        assert driver.SIMULATED or pipeline.stats().graph_misses == before[1], pipeline.stats()


def test_a_packed_file_refuses_what_its_metadata_rules_out(ctx):
    ids = np.int32([1, 2, 3])
    with cushare.Pipeline.from_onnx(ctx, TINY, lanes=1, max_sizes={"tokens": 8}) as pipeline:
        for request, error, complaint in [
            (np.int32([1, 100]), cushare.InvalidArgumentError, "`input_ids`"),
            (np.int32([-1]), cushare.InvalidArgumentError, "`input_ids`"),
            ((ids, ids), cushare.InvalidArgumentError, "`token_type_ids`"),
            (np.int32([]), cushare.InvalidArgumentError, "tokens"),
            (np.ones(9, np.int32), cushare.TooLargeError, "tokens"),
        ]:
            with pytest.raises(error, match=complaint):
                pipeline.run(request)
        assert pipeline.metrics().packs == 0
    with pytest.raises(cushare.TooLargeError, match="at most 64"):
        cushare.Pipeline.from_onnx(ctx, TINY, max_sizes={"tokens": 65})


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("format_version", "2", "upgrade cushare"),
        ("max_size.tokens", "many", r"damaged.*max_size\.tokens"),
        ("values.input_ids", "100", r"damaged.*values\.input_ids"),
    ],
)
def test_metadata_that_is_newer_or_damaged_is_refused(ctx, tmp_path, key, value, complaint):
    made = onnx.load(TINY)
    helper.set_model_props(made, {entry.key: entry.value for entry in made.metadata_props} | {f"cushare.{key}": value})
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        serve(ctx, tmp_path, made)


def test_a_packed_files_tables_bound_it_where_its_metadata_is_too_wide(ctx, tmp_path):
    made = onnx.load(TINY)
    wide = {"cushare.values.input_ids": "0..1000"}
    helper.set_model_props(made, {entry.key: entry.value for entry in made.metadata_props} | wide)
    with serve(ctx, tmp_path, made) as pipeline:
        assert pipeline.inputs[0].values == range(100)


def test_a_packed_file_whose_attention_cannot_be_checked_is_refused(ctx, tmp_path):
    made = onnx.load(TINY)
    place, attention = next(pair for pair in enumerate(made.graph.node) if "Attention" in pair[1].op_type)
    made.graph.node.insert(place, node("Neg", [attention.input[1]], "negated"))
    made.graph.node[place + 1].input[1] = "negated"
    with pytest.raises(cushare.InvalidArgumentError, match="its kernel cannot be checked"):
        serve(ctx, tmp_path, made)


@pytest.mark.gpu
@pytest.mark.parametrize("switches", [["FLASH"], ["MEMORY_EFFICIENT"], ["FLASH", "MEMORY_EFFICIENT", "FUSED"]])
def test_a_packed_file_is_right_or_refused_without_a_fused_attention_kernel(switches):
    program = """if True:
        import cushare
        from onnx_support import TINY, close_to, read_examples
        requests, expected = read_examples(TINY.with_suffix(".txt"))
        with cushare.Pipeline.from_onnx(cushare.Context.primary(0), TINY, lanes=1) as pipeline:
            close_to(pipeline.run_many(requests), expected)
    """
    result = python("-c", program, **{f"ORT_DISABLE_{switch}_ATTENTION": "1" for switch in switches})
    is_refused = "InvalidArgumentError" in result.stderr and "fused attention kernels" in result.stderr
    assert is_refused or (result.returncode == 0 and len(switches) == 1), result.stderr
