"""`cushare.transformers` with small random models, against the models' own answers for single texts.

On a GPU the packs run as graphs. On the simulator the same packed code runs on the CPU.
"""

import asyncio

import numpy as np
import pytest

import cushare
import driver
from support import logged, on_threads, python, queued
from transformers_support import (
    LIMIT,
    PACKED_FAMILIES,
    VOCABULARY,
    WIDTH,
    alone,
    close,
    hf,
    mean_alone,
    random_ids,
    random_model,
    served,
    torch,
)

pytestmark = pytest.mark.usefixtures("context_preserved")

# Equal lengths, one token, and texts on either side of ModernBERT's window and of Qwen3's.
LENGTHS = (7, 7, 1, LIMIT, 33, 65, 66, 81)
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1.5e-1}
POOLINGS = ["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"]


def run_packed(pipeline, requests):
    """Runs the requests as one pack, often enough that a GPU ends by replaying a graph."""
    pipeline.run_many(requests)
    assert pipeline.metrics().packs == 1
    for _ in range(4):
        results = pipeline.run_many(requests)
    stats = pipeline.stats()
    assert stats.failed_captures == 0, stats.last_capture_failure
    assert driver.SIMULATED or stats.graph_hits > 0
    return results


async def in_one_pack(pipeline, texts):
    """Sends each text as a call of its own to a pipeline with one lane, and gives each result or error."""
    packs = pipeline.metrics().packs
    request = [np.ones(1, np.int32)] * len(pipeline.inputs)
    with pipeline.acquire(tuple(request), np.empty(pipeline.outputs[0].shape, np.float32)):
        tasks = await queued(*map(pipeline.run_async, texts))
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert pipeline.metrics().packs == packs + 1
    return results


def with_zero_types(pipeline, texts):
    return [(ids, np.zeros_like(ids))[: len(pipeline.inputs)] for ids in texts]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_a_pack_gives_each_text_the_embedding_that_it_gets_alone(family, dtype, caplog):
    model = random_model(family)
    texts = random_ids(*LENGTHS)
    expected = []
    for ids in texts:
        states = alone(model, ids).last_hidden_state[0]
        expected.append(torch.cat([states.mean(0), states[0], states[-1]]).numpy())
    with served.pipeline(model, pooling=["mean", "cls", "lasttoken"], dtype=dtype, lanes=1) as pipeline:
        assert logged(caplog) == []
        close(run_packed(pipeline, texts), expected, TOLERANCES[dtype])
        close([pipeline.run(texts[4])], [expected[4]], TOLERANCES[dtype])


@pytest.mark.parametrize("kind", [hf.AutoModelForSequenceClassification, hf.AutoModelForTokenClassification])
@pytest.mark.parametrize("family", [*PACKED_FAMILIES, "electra"])
def test_a_pack_gives_each_text_the_raw_scores_that_it_gets_alone(family, kind, caplog):
    model = random_model(family, kind, num_labels=3)
    texts = random_ids(*LENGTHS)
    # A text can spell out the padding token. RoBERTa's positions skip it, and a decoder's head looks before it.
    texts[0][[2, 6]] = model.config.pad_token_id
    with served.pipeline(model, lanes=1) as pipeline:
        assert logged(caplog) == []
        results = run_packed(pipeline, with_zero_types(pipeline, texts))
    close(results, [alone(model, ids).logits[0].numpy() for ids in texts])


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("modernbert", {"classifier_pooling": "mean"}),
        ("qwen3", {"pad_token_id": None}),
        ("qwen3", {"is_causal": False, "use_sliding_window": False}),
        ("bert", {"is_decoder": True}),
        ("bert", {"output_hidden_states": True, "num_labels": 1}),
    ],
)
def test_a_models_settings_are_followed(family, settings, caplog):
    model = random_model(family, hf.AutoModelForSequenceClassification, **settings)
    texts = random_ids(*LENGTHS)
    with served.pipeline(model, lanes=1) as pipeline:
        assert logged(caplog) == []
        results = run_packed(pipeline, with_zero_types(pipeline, texts))
    close(results, [alone(model, ids).logits[0].numpy() for ids in texts])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("family", "window"), [("modernbert", {"local_attention": 4}), ("qwen3", {"sliding_window": 3})]
)
def test_a_sliding_window_is_exact_to_the_token(family, window, dtype, caplog):
    # In so small a window, one token more or less changes each row by far more than rounding.
    model = random_model(family, hf.AutoModelForTokenClassification, initializer_range=0.2, **window)
    texts = random_ids(*LENGTHS)
    with served.pipeline(model, dtype=dtype, lanes=1) as pipeline:
        assert logged(caplog) == []
        close(
            run_packed(pipeline, texts), [alone(model, ids).logits[0].numpy() for ids in texts], 3 * TOLERANCES[dtype]
        )


def test_a_text_classifier_requires_token_types():
    model = random_model("bert", hf.AutoModelForSequenceClassification, num_labels=1)
    [ids] = random_ids(20)
    requests = [(ids, (np.arange(20) > 6).astype(np.int32)), (ids, np.zeros_like(ids))]
    with served.pipeline(model, lanes=1) as pipeline:
        results = run_packed(pipeline, requests)
        for without_types in (ids, {"input_ids": ids}):
            with pytest.raises(cushare.InvalidArgumentError, match="token_type_ids"):
                pipeline.run(without_types)
    close(results, [alone(model, *request).logits[0].numpy() for request in requests])
    assert abs(results[0] - results[1]) > 0.01


def test_an_embedders_token_types_reach_the_model_and_default_to_zeros():
    model = random_model()
    [ids] = random_ids(20)
    requests = [(ids, (np.arange(20) > 6).astype(np.int32)), (ids,)]
    with served.pipeline(model, pooling="cls", lanes=1) as pipeline:
        results = run_packed(pipeline, requests)
    close(results, [alone(model, *request).last_hidden_state[0, 0].numpy() for request in requests])


def test_the_arrays_are_declared():
    model = random_model("bert", hf.AutoModelForTokenClassification, num_labels=5)
    with served.pipeline(model) as pipeline:
        assert [(spec.name, spec.dtype, spec.shape, spec.values, spec.optional) for spec in pipeline.inputs] == [
            ("input_ids", np.int32, ("tokens",), range(VOCABULARY), False),
            ("token_type_ids", np.int32, ("tokens",), range(2), True),
        ]
        assert [(spec.name, spec.dtype, spec.shape) for spec in pipeline.outputs] == [
            ("logits", np.float32, ("tokens", 5))
        ]
    with served.pipeline(random_model("roberta"), pooling="cls") as pipeline:
        assert [spec.name for spec in pipeline.inputs] == ["input_ids"]
        assert [(spec.name, spec.shape) for spec in pipeline.outputs] == [("embedding", (WIDTH,))]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_bad_request_is_refused_and_harms_no_later_one(family):
    model = random_model(family)
    with served.pipeline(model, pooling="mean") as pipeline:
        assert pipeline.max_sizes["tokens"] == LIMIT
        with pytest.raises(cushare.TooLargeError):
            pipeline.run(np.ones(LIMIT + 1, np.int32))
        for bad in (np.int32([]), np.int32([5, VOCABULARY]), np.int32([-1]), np.int64([5]), np.int32([[5]])):
            with pytest.raises(cushare.InvalidArgumentError, match=r"input_ids|tokens"):
                pipeline.run(bad)
        [longest] = random_ids(LIMIT)
        close([pipeline.run(longest)], [mean_alone(model, longest)])


def test_a_pack_with_unused_slots_and_no_spare_rows_reads_no_row_past_its_end():
    model = random_model()
    texts = random_ids(20, 12)
    with served.pipeline(model, pooling=POOLINGS, lanes=1) as pipeline:
        results = run_packed(pipeline, texts)
        assert pipeline.metrics().spare_rows == 0
    with served.pipeline(model, pooling=POOLINGS, max_packed_requests=0) as pipeline:
        close(results, [pipeline.run(ids) for ids in texts])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", ["bert", "modernbert", "qwen3"])
def test_nan_in_a_request_or_in_the_spare_rows_reaches_no_other(family, dtype, caplog):
    # In so large a vocabulary, the check at load meets neither of the two bad tokens.
    model = random_model(family, vocab_size=50000)
    with torch.no_grad():
        model.get_input_embeddings().weight[[0, 1]] = torch.nan
    before, bad, after = random_ids(70, 5, 8)
    with served.pipeline(model, pooling=POOLINGS, dtype=dtype, lanes=1) as pipeline:
        assert logged(caplog) == []
        clean = run_packed(pipeline, [before, bad, after])
        bad[[0, -1]] = 1
        results = asyncio.run(in_one_pack(pipeline, [before, bad, after]))
        assert pipeline.metrics().spare_rows > 0
    assert isinstance(results[1], cushare.BodyError) and "NaN" in str(results[1])
    close([results[0], results[2]], [clean[0], clean[2]], tolerance=0)


def test_precision_is_never_lowered_unasked():
    model = random_model()
    with torch.no_grad():
        model.encoder.layer[0].intermediate.dense.weight *= 1e6
    texts = random_ids(5, 30)
    with served.pipeline(model, pooling="mean") as pipeline:
        close(pipeline.run_many(texts), [mean_alone(model, ids) for ids in texts])
    with served.pipeline(model.bfloat16(), pooling="mean") as pipeline:
        assert np.isfinite(pipeline.run_many(texts)).all()


def test_an_overflow_is_an_error_that_names_the_remedy(caplog):
    model = random_model()
    with torch.no_grad():
        model.encoder.layer[0].intermediate.dense.weight *= 1e6
    [ids] = random_ids(9)

    def through_a_lease():
        with pipeline.acquire((ids, ids), np.empty(WIDTH, np.float32)) as lease:
            lease.write_input(0, ids)
            lease.write_input(1, np.zeros_like(ids))
            lease.submit()
            lease.output()

    out = np.zeros(WIDTH, np.float32)
    with served.pipeline(model, pooling="mean", dtype=torch.float16) as pipeline:
        for call in (
            lambda: pipeline.run(ids, out),
            lambda: pipeline.run(ids, keep_on_device=True),
            lambda: pipeline.run_many([ids]),
            through_a_lease,
        ):
            with pytest.raises(cushare.BodyError, match='overflows in float16, so pass dtype="bfloat16"'):
                call()
    assert not out.any()
    [warning] = logged(caplog)
    assert "wider `dtype`" in warning


@pytest.mark.parametrize("kind", [hf.AutoModel, hf.AutoModelForSequenceClassification])
@pytest.mark.parametrize("family", ["mpnet", "deberta-v2"])
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_family_that_cannot_be_packed_is_served_alone_with_one_warning(family, kind, caplog):
    model = random_model(family, kind)
    texts = random_ids(7, 7, 1, LIMIT) * 2
    embeds = kind is hf.AutoModel
    with served.pipeline(model, pooling="mean" if embeds else None, max_packed_rows=4096) as pipeline:
        results = pipeline.run_many(texts)
        assert (pipeline.metrics().packs, pipeline.max_sizes["tokens"]) == (len(texts), LIMIT)
    close(results, [mean_alone(model, ids) if embeds else alone(model, ids).logits[0].numpy() for ids in texts])
    [warning] = logged(caplog)
    assert f"{type(model).__name__} cannot be packed" in warning


def leak_between_rows(model):
    model.embeddings.register_forward_hook(lambda module, inputs, rows: rows + 1e-3 * rows.mean(1, keepdim=True))


def forget_the_window(model):
    model.layers[1].attn.sliding_window = None


def forget_the_causal_mask(model):
    model.layers[0].self_attn.is_causal = False


def change_the_head(model):
    model.register_forward_hook(lambda module, inputs, output: type(output)(logits=output.logits + 1))


@pytest.mark.parametrize(
    ("family", "change", "reason"),
    [
        ("bert", leak_between_rows, "changed with its neighbours"),
        ("modernbert", forget_the_window, "differed from its own"),
        ("qwen3", forget_the_causal_mask, "differed from its own"),
    ],
)
def test_the_check_at_load_finds_a_model_that_packing_would_change(family, change, reason, caplog):
    model = random_model(family, attn_implementation="eager", initializer_range=0.3)
    change(model)
    texts = random_ids(9, 150)
    with served.pipeline(model, pooling="mean") as pipeline:
        close(pipeline.run_many(texts), [mean_alone(model, ids) for ids in texts], tolerance=1e-3)
    [warning] = logged(caplog)
    assert reason in warning


def test_the_check_at_load_finds_a_head_that_it_does_not_know(caplog):
    model = random_model("bert", hf.AutoModelForSequenceClassification)
    change_the_head(model)
    [ids] = random_ids(9)
    with served.pipeline(model) as pipeline:
        close(pipeline.run_many(with_zero_types(pipeline, [ids])), [alone(model, ids).logits[0].numpy()])
    assert len(logged(caplog)) == 1


def test_positions_that_depend_on_the_longest_text_are_not_packed(caplog):
    model = random_model("qwen3", rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4})
    served.pipeline(model, pooling="lasttoken").close()
    [warning] = logged(caplog)
    assert "rotary embedding" in warning


def test_the_users_model_is_left_as_it_was():
    model = random_model("bert", hf.AutoModelForSequenceClassification)
    [ids] = random_ids(12)
    before = alone(model, ids).logits
    settings = model.config.to_dict()
    model.train()
    with served.pipeline(model, dtype="float16") as pipeline:
        close(pipeline.run_many(with_zero_types(pipeline, [ids])), before.numpy(), TOLERANCES["float16"])
    assert model.training and model.config.to_dict() == settings
    assert (model.config._attn_implementation, model.dtype, model.device.type) == ("sdpa", torch.float32, "cpu")
    assert all(weights.requires_grad for weights in model.parameters())
    assert torch.equal(alone(model.eval(), ids).logits, before)


def test_a_loaded_models_weights_are_shared(ctx):
    with ctx:
        model = random_model().to("cpu" if driver.SIMULATED else "cuda")
        [ids] = random_ids(12)
        with served.pipeline(model, pooling="cls") as pipeline, torch.no_grad():
            before = pipeline.run(ids)
            bias = model.encoder.layer[-1].output.LayerNorm.bias
            bias += 1
            assert bias.min().item() == 1
            close([pipeline.run(ids)], [before + 1])


def test_threads_and_tasks_get_their_own_answers_after_a_full_warm_up():
    model = random_model()
    texts = random_ids(*range(1, 49))
    expected = [mean_alone(model, ids) for ids in texts]

    async def from_tasks(pipeline):
        return await asyncio.gather(*(pipeline.run_async(ids) for ids in texts))

    with served.pipeline(model, pooling="mean", max_packed_rows=256) as pipeline:
        pipeline.warm_up_all()
        misses = pipeline.stats().graph_misses
        close(asyncio.run(from_tasks(pipeline)), expected)
        close(on_threads(len(texts), lambda index: pipeline.run(texts[index])), expected)
        assert driver.SIMULATED or pipeline.stats().graph_misses == misses


def test_a_limit_above_the_usual_pack_makes_room_for_itself():
    model = random_model("qwen3", max_position_embeddings=20000)
    with served.pipeline(model, pooling="lasttoken") as pipeline:
        assert pipeline.max_sizes["tokens"] == 20000
    with served.pipeline(model, pooling="lasttoken", max_sizes={"tokens": 50}) as pipeline:
        assert pipeline.max_sizes["tokens"] == 50


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"pooling": None}, "does not say how to pool"),
        ({"pooling": "average"}, "pooling 'average' is not supported"),
        ({"pooling": []}, "is not supported"),
        ({"dtype": torch.int8}, "`dtype` must be one of"),
        ({"device": "cpu"}, "must be a CUDA device"),
        ({"max_sizes": {"tokens": LIMIT + 1}}, f"the model holds {LIMIT}"),
        ({"max_sizes": {"tokens": 0}}, "positive integer"),
        ({"max_sizes": {"rows": 5}}, "the only axis is `tokens`"),
        ({"revision": "main"}, "loaded already"),
        ({"outputs": []}, "follows from the model"),
    ],
)
def test_wrong_options_are_refused(options, complaint):
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        served.pipeline(random_model(), **{"pooling": "mean", **options})


def test_wrong_models_are_refused():
    for model, options, complaint in [
        (torch.nn.Linear(2, 2), {}, "but is a Linear"),
        (7, {}, "but is a int"),
        (random_model("bert", hf.AutoModelForQuestionAnswering), {}, "BertForQuestionAnswering is no classifier"),
        (random_model("bert", hf.AutoModelForSequenceClassification), {"normalize": True}, "is for embeddings"),
    ]:
        with pytest.raises(cushare.InvalidArgumentError, match=complaint):
            served.pipeline(model, **options)


@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_loading_and_serving_leave_the_threads_context_alone(family):
    model = random_model(family)

    def on_a_bare_thread(_):
        with served.pipeline(model, pooling="mean") as pipeline:
            pipeline.run_many(random_ids(7, 3))
        return driver.current()

    assert on_threads(1, on_a_bare_thread) == [None]


ENDS_WITH_WORK_PENDING = """
import asyncio, threading, torch
from transformers_support import random_ids, random_model, served

def stay_in_pytorch(*_):
    if threading.current_thread() is not threading.main_thread():
        entered.set()
        while True:
            torch.ones(200, 200) @ torch.ones(200, 200)

async def main():
    with served.pipeline(model, pooling="mean") as pipeline:
        pending = asyncio.create_task(pipeline.run_many_async(random_ids(50) * 2000))
        await asyncio.to_thread(entered.wait)
        pending.cancel()

model, entered = random_model(), threading.Event()
model.embeddings.register_forward_hook(stay_in_pytorch)
asyncio.run(main())
"""


def test_a_program_that_ends_while_the_model_runs_exits_cleanly():
    result = python("-c", ENDS_WITH_WORK_PENDING)
    assert (result.returncode, result.stderr) == (0, "")
