"""`cushare.torch` with real PyTorch on a real GPU, and its worker thread anywhere."""

import functools
import gc
import importlib
import signal
import threading
import weakref

import numpy as np
import pytest

import cushare
from cushare import ArraySpec
from cushare._worker import Worker
from support import PATIENCE, elsewhere, ints, live, on_threads, own_process, same

gpu = pytest.mark.gpu
WIDTH = 128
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


class Model:
    """A small transformer, with requests and the results of running it directly."""

    def __init__(self, torch, sizes=(3, 17, 64, 200)):
        torch.manual_seed(0)
        self.module = torch.nn.TransformerEncoderLayer(WIDTH, 4, 512, batch_first=True).cuda().eval()
        random = np.random.default_rng(0)
        self.requests = [random.standard_normal((1, rows, WIDTH), np.float32) for rows in sizes * 2]
        with torch.no_grad():
            self.expected = [self.module(torch.from_numpy(request).cuda()).cpu().numpy() for request in self.requests]

    def warm_up(self, pipeline):
        for request in self.requests:
            pipeline.warm_up(request, request)

    def check(self, pipeline, rounds=1):
        for request, expected in list(zip(self.requests, self.expected, strict=True)) * rounds:
            same(pipeline.run(request, np.full_like(request, np.nan)), expected)


def reserved(torch):
    assert live() == {}
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


@gpu
def test_an_unchanged_module_gives_the_same_bits_from_many_threads(torch, serve):
    model = Model(torch)
    with serve(model.module, lanes=4) as pipeline:
        on_threads(8, lambda _: model.check(pipeline, rounds=10))
        stats = pipeline.stats()
    assert stats.failed_captures == 0, stats.last_capture_failure
    assert stats.graph_hits >= 8 * 80 - 2 * 4 * 4


@gpu
def test_several_inputs_and_outputs_keep_their_types_and_shapes(serve):
    def function(values, keep):
        return (values * keep[:, None]).half().T, keep.sum()

    with serve(function, lanes=1) as pipeline:
        for turn in range(4):
            values, keep = ints(6, turn).reshape(3, 2), np.array([True, turn % 2, False], bool)
            kept, count = pipeline.run((values, keep), (np.empty((2, 3), np.float16), np.empty((), np.int64)))
            same(kept, (values * keep[:, None]).T)
            assert count == keep.sum()
        assert pipeline.stats().graph_hits >= 2


@gpu
def test_an_empty_input_is_an_empty_tensor(serve):
    with serve(lambda values: values.sum() + 7, lanes=1) as pipeline:
        for _ in range(3):
            assert pipeline.run(ints(0), np.empty((), np.int64)) == 7


@gpu
def test_packed_requests_come_with_their_offsets(torch, serve):
    def totals(values, offsets):
        return torch.nn.functional.pad(values.cumsum(0), (1, 0))[offsets].diff()

    with serve(totals, lanes=2, max_packed_requests=4) as pipeline:
        for turn in range(4):
            requests = [ints(rows, turn) for rows in (5, 0, 40, 1, 9, 300, 2)]
            out = pipeline.run_many(requests, np.empty(7, np.int64), pooled=True)
            same(out, [request.sum() for request in requests])
        assert pipeline.stats().graph_hits > 0
        assert pipeline.run(ints(5), np.empty((), np.int64)) == 10


@gpu
def test_results_need_no_out_and_no_declaration(serve):
    with serve(lambda values: (values[::2].half(), values.sum()), lanes=2) as pipeline:
        for turn in range(8):
            for count in (5, 8):
                halves, total = pipeline.run(ints(count, turn))
                assert (halves.dtype, total.dtype) == (np.float16, np.int64)
                same(halves, ints(count, turn)[::2])
                same(total, ints(count, turn).sum())
        stats = pipeline.stats()
    assert stats.graph_hits > 0 and stats.failed_captures == 0, stats.last_capture_failure


@gpu
def test_an_output_axis_that_no_input_has_comes_from_the_result(serve):
    arrays = {"inputs": [ArraySpec("values", np.int32, ["n"])], "outputs": [ArraySpec("twice", np.int32, ["m"])]}
    with serve(lambda values: values.repeat(2), lanes=1, **arrays) as pipeline:
        for count in (3, 3, 3, 4):
            same(pipeline.run(ints(count)), np.tile(ints(count), 2))


def packed_arrays(*names):
    return {
        "inputs": [ArraySpec(name, np.int32, ["rows"]) for name in names],
        "outputs": [ArraySpec("result", np.int32, ["rows"])],
        "max_sizes": {"rows": 64},
        "max_packed_requests": 4,
    }


@gpu
@pytest.mark.parametrize("kind", ["function", "module"])
def test_a_packing_function_gets_positions_if_it_asks(torch, serve, kind):
    class Numbering(torch.nn.Module):
        def forward(self, values, offsets, positions):
            return values * 100 + positions

    function = Numbering().eval() if kind == "module" else Numbering().forward
    with serve(function, lanes=1, **packed_arrays("values")) as pipeline:
        for lengths in [(3, 5), (5, 3), (1, 7), (8,)]:
            for result, length in zip(pipeline.run_many([ints(n, 1) for n in lengths]), lengths, strict=True):
                same(result, ints(length, 1) * 100 + ints(length))
        assert pipeline.stats().graph_hits > 0


@gpu
def test_an_input_may_itself_be_named_positions(serve):
    with serve(lambda values, positions, offsets: values + positions, **packed_arrays("a", "b")) as pipeline:
        same(pipeline.run((ints(3), ints(3, 10))), [10, 12, 14])


def replay_beside_reused_memory(torch, serve):
    """A graph that pointed into freed memory would fault, or would write over the tensors made afterwards."""
    model = Model(torch)
    with serve(model.module, lanes=2) as pipeline:
        model.warm_up(pipeline)
        misses = pipeline.stats().graph_misses
        # What torch.compile does before it records graphs of its own.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        on_threads(2, lambda _: model.check(pipeline))
        bystanders = [torch.ones(size, device="cuda") for size in (1000, MIB // 8, MIB, 8 * MIB) for _ in range(16)]
        torch.cuda.synchronize()
        on_threads(2, lambda _: model.check(pipeline))
        assert all(tensor.eq(1).all() for tensor in bystanders)
        assert pipeline.stats().graph_misses == misses


@gpu
def test_graphs_outlive_emptying_the_cache(torch, serve):
    replay_beside_reused_memory(torch, serve)


@gpu
@pytest.mark.usefixtures("torch")
@own_process(PYTORCH_ALLOC_CONF="expandable_segments:True")
def test_expandable_segments_can_be_emptied_before_and_after_closing():
    torch, serve = modules()
    replay_beside_reused_memory(torch, serve)
    before = torch.cuda.memory_reserved()
    assert reserved(torch) < before


@gpu
def test_another_thread_uses_pytorch_in_the_middle_of_a_capture(torch, serve):
    model, sums = Model(torch), []

    def neighbour():
        with torch.cuda.stream(torch.cuda.Stream()):
            ones = torch.ones(2000, 2000, device="cuda")
            sums.append((ones @ ones)[0, 0].item())
            del ones
            torch.cuda.empty_cache()

    def function(request):
        result = model.module(request)
        elsewhere(neighbour)
        return result

    with serve(function, lanes=1) as pipeline:
        model.check(pipeline, rounds=2)
        stats = pipeline.stats()
    assert (stats.graphs, stats.failed_captures) == (4, 0), stats.last_capture_failure
    assert set(sums) == {2000}


@gpu
@pytest.mark.filterwarnings("ignore:gemm_and_bias error")
def test_a_capture_that_a_neighbour_spoils_is_made_again(torch, serve):
    model, spoilers = Model(torch, sizes=(5,)), [torch.cuda.synchronize]

    def function(request):
        if torch.cuda.is_current_stream_capturing() and spoilers:
            elsewhere(functools.partial(pytest.raises, RuntimeError, spoilers.pop()))
        return model.module(request)

    with serve(function, lanes=1) as pipeline:
        model.check(pipeline, rounds=4)
        assert (pipeline.stats().failed_captures, pipeline.stats().graphs) == (1, 1)


@gpu
def test_what_a_function_keeps_from_a_direct_run_is_not_a_graphs_scratch(torch, serve):
    table = functools.cache(lambda count: torch.arange(count, dtype=torch.int32, device="cuda"))
    with serve(lambda values: table(len(values)) + (values * 2 + 1), lanes=1) as pipeline:
        for count in [10, 10, 10, 20, 20, 20, 30, 30, 10, 20, 30]:
            same(pipeline.run(ints(count), ints(count)), ints(count) * 3 + 1)


@gpu
@pytest.mark.parametrize("kind", ["reads a value", "draws random numbers", "uses its own stream"])
def test_a_function_that_cannot_be_captured_runs_directly(torch, serve, kind):
    side = torch.cuda.Stream()

    def function(values):
        if kind == "reads a value":
            return values + values[0].item()
        if kind == "draws random numbers":
            return values + values[0] + torch.rand(1, device="cuda").int()
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream().synchronize()
        with torch.cuda.stream(side):
            result = values + values[0]
        side.synchronize()
        return result

    with serve(function, lanes=1) as pipeline:
        for first in range(8):
            same(pipeline.run(ints(4, first), ints(4)), ints(4, 2 * first))
        stats = pipeline.stats()
    assert stats.graphs == 0 and stats.failed_captures > 0 and stats.last_capture_failure


@gpu
def test_the_callers_autocast_does_not_reach_the_function(torch, serve):
    model = Model(torch)
    with serve(model.module, lanes=1) as pipeline, torch.autocast("cuda"):
        model.check(pipeline, rounds=2)


def join_workers():
    for thread in threading.enumerate():
        if thread.name == "cushare.torch":
            thread.join(PATIENCE)
            assert not thread.is_alive()


@gpu
@pytest.mark.parametrize("ending", ["closed", "collected"])
def test_an_ended_pipeline_gives_its_memory_back(torch, serve, ending):
    class Service:
        def __init__(self):
            self.pipeline = serve(self.function, lanes=2)

        def function(self, values):
            return values + torch.ones(64 * MIB, dtype=torch.uint8, device="cuda")[0]

    service = Service()
    service.pipeline.warm_up(ints(4), ints(4))
    torch.cuda.empty_cache()
    held = torch.cuda.memory_reserved()
    if ending == "closed":
        service.pipeline.close()
    else:
        del service
    assert held - reserved(torch) >= 2 * 64 * MIB
    join_workers()


@gpu
def test_later_pipelines_take_over_the_workspaces_of_earlier_ones(torch, serve):
    levels = []
    for _ in range(20):
        with serve(torch.neg, lanes=2) as pipeline:
            pipeline.warm_up(ints(4), ints(4))
        cushare.drain()
        join_workers()
        levels.append(torch.cuda.memory_allocated() // MIB)
    # A joined thread may not have given its cuBLAS handle back yet, and then the next one takes another.
    assert levels[-1] - levels[0] <= 3 * 2 * 33, levels


@gpu
@pytest.mark.usefixtures("torch")
@own_process(PYTHONMALLOC="debug")
def test_a_process_may_make_hundreds_of_pipelines():
    # Past 256, a pool's id is no longer one of Python's cached numbers.
    torch, serve = modules()
    for _ in range(150):
        with serve(torch.neg, lanes=1) as pipeline:
            pipeline.warm_up(ints(4), ints(4))
            same(pipeline.run(ints(4), ints(4)), -ints(4))
            assert pipeline.stats().graph_hits == 1


@gpu
def test_memory_does_not_grow_with_the_number_of_callers(torch, serve):
    model = Model(torch)
    with serve(model.module, lanes=2, graphs=False) as pipeline:
        model.warm_up(pipeline)
        before = torch.cuda.memory_allocated()
        on_threads(20, lambda _: model.check(pipeline))
        assert torch.cuda.memory_allocated() == before


@gpu
@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda values: values.float(), r"result 0 is torch.float32 of shape \(4,\), but .* is torch.int32"),
        (lambda values: values[:1], r"shape \(1,\), but .* shape \(4,\)"),
        (lambda values: values.view(2, 2), r"shape \(2, 2\), but"),
        (lambda values: values.cpu(), "result 0 is on cpu"),
        (lambda values: (values, values), "gave 2 results, but `out` has 1"),
        (lambda values: {"count": 4}, "result 0 is of type int"),
        (lambda values: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_result_is_refused_and_loses_no_lane(serve, function, complaint):
    with serve(lambda values: function(values) if len(values) == 4 else values + 1, lanes=1) as pipeline:
        with pytest.raises(cushare.BodyError, match=complaint):
            pipeline.run(ints(4), ints(4))
        same(pipeline.run(ints(3), ints(3)), ints(3, 1))


@gpu
def test_wrong_arguments_are_refused(torch, serve):
    for function, device, complaint in [
        (torch.nn.Dropout(), None, "training mode"),
        ("model.pt", None, "must be callable"),
        (torch.neg, "cpu", "must be a CUDA device"),
        (torch.neg, "gpu", "a number or a CUDA device"),
    ]:
        with pytest.raises(cushare.InvalidArgumentError, match=complaint):
            serve(function, device=device)
    with pytest.raises(cushare.NoDeviceError):
        serve(torch.neg, device="cuda:99")


def test_a_worker_runs_every_call_on_one_thread_and_passes_errors_back():
    worker, seen = Worker("test"), set()
    on_threads(4, lambda _: worker.call(lambda: seen.add(threading.current_thread().name)))
    with pytest.raises(ZeroDivisionError):
        worker.call(lambda: 1 / 0)
    with pytest.raises(cushare.InvalidArgumentError, match="same pipeline"):
        worker.call(lambda: worker.call(print))
    assert seen == {"test"}


def test_a_worker_keeps_nothing_alive_and_ends_when_collected():
    worker, threads = Worker("test"), []

    def work():
        threads.append(threading.current_thread())
        raise KeyError

    with pytest.raises(KeyError):
        worker.call(work)
    reference = weakref.ref(work)
    del work
    gc.collect()
    assert reference() is None
    del worker
    threads[0].join(PATIENCE)
    assert not threads[0].is_alive()


@own_process()
def test_ctrl_c_is_held_until_a_workers_call_has_ended():
    interrupted, ended = threading.Event(), []

    def interrupt(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    def work():
        # One that arrives just as the caller goes to sleep is handled only when it next wakes.
        while not interrupted.wait(0.05):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(True)

    signal.signal(signal.SIGINT, interrupt)
    with pytest.raises(KeyboardInterrupt):
        Worker("test").call(work)
    assert ended == [True]
