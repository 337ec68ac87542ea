"""On a real GPU, a PyTorch function gives the same answers with graphs as without, whatever it does with memory."""

import importlib
import os

import numpy as np
import pytest

import cushare
from cushare import ArraySpec
from support import live, on_threads, own_process, same, warning_about

pytestmark = pytest.mark.gpu
MIB = 1 << 20


def modules():
    return pytest.importorskip("torch"), importlib.import_module("cushare.torch").pipeline


@pytest.fixture
def torch(ctx):
    # PyTorch leaves a context current on any thread that uses it.
    with ctx:
        yield modules()[0]


@pytest.fixture
def serve(torch):
    return modules()[1]


def ramp(count, start=1):
    return np.arange(start, start + count, dtype=np.float32)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_table_that_grows_stays_right_for_shorter_requests(torch, serve, lanes):
    table = [torch.empty(0, device="cuda")]

    def add_positions(values):
        if len(table[0]) < len(values):
            table[0] = torch.arange(len(values), dtype=values.dtype, device="cuda")
        # These would take the memory of an outgrown table.
        for count in (8, 300, 5000):
            torch.full((count,), -1.0, device="cuda")
        return values + table[0][: len(values)]

    def caller(start):
        for count in [8] * 6 + [300] * 6 + [8, 5000, 100, 8, 300] * 4:
            same(pipeline.run(ramp(count, start)), ramp(count, start) + np.arange(count))

    with serve(add_positions, lanes=lanes) as pipeline:
        on_threads(lanes, caller)
        assert pipeline.stats().graph_hits > 0, pipeline.stats()


@pytest.mark.parametrize("how", ["data", "parameter", "in place"])
def test_replaced_weights_are_used(torch, serve, how):
    model = torch.nn.Linear(1, 1, bias=False).cuda().eval().requires_grad_(False)
    kept = []
    with serve(model, lanes=2) as pipeline:
        for factor in (2.0, 3.0, 4.0):
            weight = torch.full((1, 1), factor, device="cuda")
            if how == "data":
                model.weight.data = weight
            elif how == "parameter":
                kept.append(model.weight)
                model.weight = torch.nn.Parameter(weight, requires_grad=False)
            else:
                model.weight.copy_(weight)
            del weight
            torch.cuda.synchronize()
            hits = pipeline.stats().graph_hits
            for start in range(10):
                same(pipeline.run(ramp(4, start)[:, None]), ramp(4, start)[:, None] * factor)
            assert pipeline.stats().graph_hits > hits, pipeline.stats()


def test_a_pinned_tensor_from_the_host_stays_right(torch, serve, caplog):
    def add_positions(values):
        on_host = torch.arange(len(values), dtype=values.dtype) * len(values)
        return values + on_host.pin_memory().to("cuda", non_blocking=True)

    with serve(add_positions, lanes=1) as pipeline:
        for count in [40, 48, 56] * 6:
            same(pipeline.run(ramp(count)), ramp(count) + np.arange(count) * count)
    warning_about(caplog, "copies between the host and the GPU")


def test_lanes_that_share_a_scratch_tensor_are_right(torch, serve, caplog):
    scratch = torch.empty(100_000, device="cuda")

    def function(values):
        scratch.copy_(values)
        for _ in range(20):
            scratch.add_(1)
        return scratch

    def caller(start):
        for _ in range(20):
            same(pipeline.run(ramp(100_000, start)), ramp(100_000, start + 20))

    with serve(function, lanes=4) as pipeline:
        on_threads(4, caller)
    warning_about(caplog, "lanes=1")


def test_one_lane_replays_a_counter_once_for_each_request(torch, serve):
    counter = torch.zeros((), device="cuda")
    torch.cuda.synchronize()
    with serve(lambda values: values + counter.add_(1), lanes=1) as pipeline:
        for turn in range(1, 9):
            same(pipeline.run(ramp(4, turn)), ramp(4, 2 * turn))
        assert pipeline.stats().graph_hits > 0


def test_cupy_on_pytorchs_stream_is_captured_with_its_temporaries(torch, serve):
    cupy = pytest.importorskip("cupy")

    def function(values):
        with cupy.cuda.Stream.from_external(torch.cuda.current_stream()):
            view = cupy.cuda.UnownedMemory(values.data_ptr(), values.nbytes, values, 0)
            array = cupy.ndarray(len(values), np.float32, cupy.cuda.MemoryPointer(view, 0))
            return torch.from_dlpack((array * 2 + 1).__dlpack__(stream=-1))

    with serve(function, lanes=1) as pipeline:
        for start in range(6):
            same(pipeline.run(ramp(1000, start)), ramp(1000, start) * 2 + 1)
            cupy.get_default_memory_pool().free_all_blocks()
        assert pipeline.stats().graph_hits > 0, pipeline.stats()


@pytest.mark.parametrize("graphs", [False, True])
def test_cupy_in_a_function_follows_pytorchs_work_unasked(torch, serve, graphs):
    cupy = pytest.importorskip("cupy")

    def function(values):
        # On any other stream, CuPy's kernel would run before this ends.
        torch.cuda._sleep(50_000_000)
        return torch.as_tensor(cupy.asarray(values + 1) * 2, device="cuda")

    with serve(function, lanes=1, graphs=graphs) as pipeline:
        for start in range(6):
            same(pipeline.run(ramp(4, start), ramp(4)), ramp(4, start + 1) * 2)
        assert (pipeline.stats().graph_hits > 0) == graphs, pipeline.stats()


def held_mib(torch, serve, counts, **options):
    def reserved():
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved() // MIB

    with serve(lambda values: (values[:, None].expand(-1, 256) * 2).sin().sum(1), lanes=1, **options) as pipeline:
        for count in counts:
            pipeline.warm_up(ramp(count), ramp(count))
        for count in counts:
            assert np.allclose(pipeline.run(ramp(count), ramp(count)), np.sin(ramp(count) * 2) * 256, atol=0.1)
        held = reserved()
    assert live() == {}
    return held - reserved()


def test_graph_memory_does_not_depend_on_the_order_of_shapes(torch, serve):
    counts = range(4000, 120001, 4000)
    falling = held_mib(torch, serve, counts[::-1])
    assert 200 < falling < 300
    assert held_mib(torch, serve, counts) <= 2 * falling


def test_graph_memory_keeps_within_max_graph_bytes(torch, serve):
    assert 0 < held_mib(torch, serve, [4000, 120000, 8000], max_graph_bytes=100 * MIB) <= 100


def test_keyword_inputs_and_a_dict_of_bfloat16(serve):
    def function(values, unused=None, factor=None):
        return {"sum": values.sum(), "nothing": None, "scaled": (values * factor).bfloat16()}

    inputs = [ArraySpec("values", np.float32, ["n"]), ArraySpec("factor", np.float32, [])]
    outputs = [ArraySpec("scaled", np.float32, ["n"])]
    with serve(function, lanes=1, inputs=inputs) as both, serve(function, inputs=inputs, outputs=outputs) as one:
        for factor in range(6):
            request = {"factor": np.array(factor, np.float32), "values": ramp(4)}
            total, scaled = both.run(request)
            assert (total, scaled.dtype) == (10, np.float32)
            same(scaled, ramp(4) * factor)
            same(one.run(request), scaled)
        assert both.stats().graph_hits > 0


def test_a_pytorch_without_a_private_call_serves_directly(torch, serve, monkeypatch, caplog):
    monkeypatch.delattr(torch._C, "_cuda_beginAllocateCurrentThreadToPool")
    with serve(torch.neg, lanes=1) as pipeline:
        for start in range(4):
            same(pipeline.run(ramp(4, start)), -ramp(4, start))
        assert pipeline.stats().graphs == 0
    warning_about(caplog, "private call")


@pytest.mark.timeout(180)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_meets_new_shapes_under_load(torch, serve, mode):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)).cuda().eval()
    random = np.random.default_rng(0)
    requests = [random.standard_normal((rows, 64), np.float32) for rows in [5, 9, 33, 200, 7] * 16]
    with torch.no_grad():
        expected = [model(torch.from_numpy(request).cuda()).cpu().numpy() for request in requests]

    def caller(first):
        for request, answer in list(zip(requests, expected, strict=True))[first::8] * 4:
            np.testing.assert_allclose(pipeline.run(request), answer, atol=1e-3)

    with serve(torch.compile(model, mode=mode).eval(), lanes=4) as pipeline:
        on_threads(8, caller)
        stats = pipeline.stats()
    torch.compiler.reset()
    assert (stats.graph_hits > 0) == (mode == "default"), stats


@pytest.mark.usefixtures("torch")
@own_process(clean=False)
def test_a_fault_that_pytorch_meets_first_is_fatal():
    torch, serve = modules()
    table = torch.nn.Embedding(10, 4).cuda()

    def function(ids):
        rows = table(ids)
        torch.cuda.current_stream().synchronize()
        return rows

    # The kernel's assertion is printed, and is expected here.
    os.dup2(1, 2)
    with pytest.raises(cushare.FatalError):
        serve(function, lanes=1).run(np.int64([1, 2, 99]))
    os._exit(0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_precision_model_with_a_float32_result_keeps_its_graphs(torch, serve, dtype):
    hf = pytest.importorskip("transformers")
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=2, num_attention_heads=12, intermediate_size=384)
    model = hf.BertModel(config).to("cuda", getattr(torch, dtype)).eval()

    def embed(ids):
        return model(ids[None]).last_hidden_state[0].mean(0, dtype=torch.float32)

    with serve(embed, lanes=1) as pipeline:
        for start in range(1, 7):
            for length in (12, 36):
                pipeline.run(np.arange(start, start + length), np.empty(384, np.float32))
        assert pipeline.stats().graphs == 2, pipeline.stats()
