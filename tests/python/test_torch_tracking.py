"""When `cushare.torch` keeps, drops and refuses graphs, with the real core and PyTorch on the CPU.

The CPU stands for the GPU, and a stand-in plays PyTorch's pool. test_torch_graphs.py has the answers on a real one.
"""

import contextlib
import importlib
import sys
import types
import weakref

import numpy as np
import pytest

import cushare
from support import elsewhere, ints, logged, same, warning_about

torch = pytest.importorskip("torch")
graphs = importlib.import_module("cushare._torch.graphs")
operands = importlib.import_module("cushare._torch.operands")
support = importlib.import_module("cushare._torch.support")
Pool = importlib.import_module("cushare._torch.pool").Pool
Segment = importlib.import_module("cushare._torch.pool").Segment

pytestmark = pytest.mark.simulator
MIB = 1 << 20


def addresses_of(values):
    return {tensor.untyped_storage().data_ptr() for tensor in operands.tensors_in(values) if not tensor.is_sparse}


class CpuPool(torch.utils._python_dispatch.TorchDispatchMode):
    """It claims what operators allocate. Like PyTorch's, it adds a segment for a size that no earlier one holds."""

    def __init__(self, stream):
        super().__init__()
        self.stream = stream
        self.owned = set()
        self.sizes = []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = addresses_of([*args, *kwargs.values()])
        result = func(*args, **kwargs)
        self.owned |= addresses_of([result]) - given
        return result

    def in_use(self):
        return self

    def reserve(self, nbytes):
        if nbytes > max(self.sizes, default=0):
            self.sizes.append(nbytes)

    def segments(self):
        owned = [range(address, address + 1) for address in self.owned]
        return [Segment(addresses, self.stream) for addresses in [*owned, *(range(-size, 0) for size in self.sizes)]]


class Served:
    """Calls the function round a kernel that adds 1."""

    def __init__(self, ctx, kernels, monkeypatch, function, *, owner=None, lanes=1, scratch=None, **options):
        self.pools = weakref.WeakSet()
        keeper = graphs.Graphs(owner, torch.device("cpu"), has_one_lane=lanes == 1, stateless=False)

        def make_pool(_device):
            pool = CpuPool(ctx.current_stream().handle)
            self.pools.add(pool)
            return pool

        def body(lane):
            with keeper.around_call(lane):
                function(lane.shape[0])
                if scratch and lane.is_capturing:
                    keeper._memories[lane.index].pool().reserve(scratch(lane.shape[0]))
                kernels.add_to(lane.input, lane.output, 1, lane.shape[0])

        monkeypatch.setattr(graphs, "Pool", make_pool)
        monkeypatch.setattr(graphs, "reserve_workspaces", lambda _device: None)
        self.pipeline = cushare.Pipeline(ctx, body, lanes=lanes, **options)

    def warm_up(self, *counts):
        for count in counts:
            self.pipeline.warm_up(ints(count), ints(count))

    def replays(self, count):
        before = self.pipeline.stats().graph_hits
        same(self.pipeline.run(ints(count), ints(count)), ints(count, 1))
        return self.pipeline.stats().graph_hits > before

    def pool_bytes(self):
        return sum(sum(pool.sizes) for pool in self.pools)


@pytest.fixture
def serve(ctx, kernels):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())

        def make(function, **options):
            served = Served(ctx, kernels, patch, function, **options)
            stack.enter_context(served.pipeline)
            return served

        yield make


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).eval().requires_grad_(False)


def replace_data(model):
    model[0].weight.data = torch.ones(4, 4)


def replace_parameter(model):
    old, model[0].weight = model[0].weight, torch.nn.Parameter(torch.ones(4, 4), requires_grad=False)
    return old


def replace_buffer(model):
    old, model[1].running_mean = model[1].running_mean, torch.ones(4)
    return old


def replace_module(model):
    old, model[0] = model[0], small_model()[0]
    return old


@pytest.mark.parametrize(
    "replace",
    [
        replace_data,
        replace_parameter,
        replace_buffer,
        replace_module,
        lambda model: model.double().float(),
        lambda model: model.load_state_dict(small_model().state_dict(), assign=True),
    ],
)
def test_replacing_a_weight_on_any_thread_drops_the_graphs(serve, replace):
    model = small_model()
    served = serve(lambda count: model(torch.ones(count, 4)))
    served.warm_up(2, 3)
    assert served.replays(2) and served.replays(3)
    _still_referred_to = elsewhere(lambda: replace(model))
    assert not served.replays(2) and not served.replays(3)
    assert served.replays(2) and served.replays(3)


def test_other_changes_keep_the_graphs(serve):
    model = small_model()
    served = serve(lambda count: model(torch.ones(count, 4)))
    served.warm_up(2)
    model.load_state_dict(small_model().state_dict())
    model[0].weight = model[0].weight
    replace_module(small_model())
    lazy = torch.nn.LazyLinear(3)
    lazy.weight = torch.nn.Parameter(torch.ones(3, 3))
    assert served.replays(2)


@pytest.mark.parametrize("grow", ["by assignment", "in place"])
def test_a_table_that_grows_drops_the_graphs_of_shorter_requests(serve, grow):
    table = [torch.zeros(4)]

    def function(count):
        if count > len(table[0]):
            table[0] = torch.zeros(count) if grow == "by assignment" else table[0].resize_(count)
        return table[0][:count] + 1

    served = serve(function)
    served.warm_up(4)
    assert served.replays(4)
    assert not served.replays(1000)
    assert not served.replays(4)
    assert served.replays(4)


def test_an_outgrown_table_stays_allocated_until_every_lane_has_moved_on(serve):
    table = [torch.zeros(4)]
    old = weakref.ref(table[0].untyped_storage())

    def function(count):
        if count > len(table[0]):
            table[0] = torch.zeros(count)
        return table[0][:count] + 1

    served = serve(function, lanes=2)
    served.warm_up(4)
    with served.pipeline.acquire(ints(4), ints(4)):
        for count in (8, 7, 6):
            assert not served.replays(count)
        assert old() is not None
    served.warm_up(4)
    assert old() is None
    assert served.replays(4)


def test_a_compiled_modules_weights_are_followed_and_it_is_not_compiled_again(serve):
    model = small_model()
    compilations = []

    def hide_operators(graph, _inputs):
        compilations.append(graph)
        return lambda *_: (None,)

    compiled = torch.compile(model, backend=hide_operators)
    served = serve(lambda count: compiled(torch.ones(count, 4)), owner=compiled)
    served.warm_up(2)
    assert served.replays(2) and len(compilations) == 1
    replace_data(model)
    assert not served.replays(2)


def test_a_function_that_frees_what_it_read_gets_no_graph(serve):
    state = [torch.zeros(4)]

    def function(_count):
        state[0] + 1
        state[0] = elsewhere(lambda: torch.zeros(4))

    served = serve(function)
    served.warm_up(2)
    assert not served.replays(2)
    assert "frees memory" in served.pipeline.stats().last_capture_failure


@pytest.mark.parametrize("write", [lambda t: t.add_(1), lambda t: t[1:].zero_(), lambda t: torch.ones(4, out=t)])
@pytest.mark.parametrize("lanes", [1, 2])
def test_only_a_single_lane_may_replay_writes_to_a_lasting_tensor(serve, caplog, write, lanes):
    scratch = torch.zeros(4)
    served = serve(lambda _count: write(scratch), lanes=lanes)
    served.warm_up(2, 3)
    assert served.replays(2) == (lanes == 1)
    assert lanes == 1 or warning_about(caplog, "writes to a tensor that outlives")


def test_writes_to_temporaries_are_no_obstacle(serve):
    served = serve(lambda count: torch.ones(count).add_(1).relu_(), lanes=2)
    served.warm_up(2)
    assert served.replays(2)


SPARSE = torch.eye(2).to_sparse()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda count: torch.ones(count).to("meta", non_blocking=True), "copies between the host and the GPU"),
        (lambda count: torch.empty(count, device="meta").copy_(torch.ones(count)), "copies between the host"),
        (lambda count: SPARSE @ torch.ones(2, count), "torch.sparse_coo"),
    ],
)
def test_what_cannot_be_followed_runs_directly(serve, function, reason):
    served = serve(function)
    served.warm_up(2)
    assert not served.replays(2)
    assert reason in served.pipeline.stats().last_capture_failure


def test_a_function_with_graphs_of_its_own_is_not_called_under_capture(serve, monkeypatch):
    containers = {None: types.SimpleNamespace(tree_manager=object())}
    trees = types.SimpleNamespace(local=types.SimpleNamespace(tree_manager_containers=containers))
    monkeypatch.setitem(sys.modules, "torch._inductor.cudagraph_trees", trees)
    calls = []
    served = serve(calls.append)
    served.warm_up(2)
    assert calls == [2] and "graphs of its own" in served.pipeline.stats().last_capture_failure


def test_any_thread_can_hold_the_graphs_of_torch_compile():
    trees = importlib.import_module("torch._inductor.cudagraph_trees")
    compiled = importlib.import_module("cushare._torch.compiled")

    def on_a_worker():
        compiled.prepare_thread()
        container = trees.get_container(0)
        before = compiled.has_own_graphs(0)
        container.tree_manager = object()
        return before, compiled.has_own_graphs(0)

    assert elsewhere(on_a_worker) == (False, True)
    assert not compiled.has_own_graphs(0)


@pytest.mark.parametrize("counts", [range(1, 31), range(30, 0, -1), [7, 1, 19, 20, 3, 28, 30, 29]])
def test_graph_memory_follows_the_largest_shape_in_any_order(serve, counts):
    served = serve(print, scratch=lambda count: count * 10 * MIB)
    served.warm_up(*counts)
    for count in counts:
        served.replays(count)
    assert all(served.replays(count) for count in counts)
    assert served.pool_bytes() <= (450 + 64) * MIB


def test_small_shapes_keep_their_graphs_in_any_order(serve):
    served = serve(print, scratch=lambda count: count * MIB)
    served.warm_up(1, 2, 4, 8)
    assert all(served.replays(count) for count in (1, 2, 4, 8))


def test_a_shape_over_max_graph_bytes_runs_directly_and_holds_nothing(serve, caplog):
    served = serve(print, scratch=lambda count: count * MIB, max_graph_bytes=10 * MIB)
    served.warm_up(2, 20)
    assert served.pool_bytes() == 0
    assert not served.replays(20) and not served.replays(20)
    served.replays(2)
    assert served.replays(2) and served.pool_bytes() == 2 * MIB
    warning_about(caplog, "max_graph_bytes")


@pytest.fixture
def pools_without_a_gpu(monkeypatch):
    for name in ("_cuda_beginAllocateCurrentThreadToPool", "_cuda_endAllocateToPool", "_cuda_releasePool"):
        monkeypatch.setattr(torch._C, name, lambda *_: None)


def test_reading_a_pools_segments_drops_no_reference(pools_without_a_gpu, monkeypatch):
    pool_id = (int("1000"), int("2000"))
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: pool_id)
    pool = Pool(0)
    # Many references to each, so that a failure is no crash.
    numbers = list(pool_id) * 10
    before = [sys.getrefcount(number) for number in numbers]
    assert pool.segments() == []
    assert [sys.getrefcount(number) for number in numbers] == before


@pytest.mark.parametrize("broken", [None, "_cuda_releasePool", "_cuda_memorySnapshot", "_storage_Use_Count"])
@pytest.mark.usefixtures("pools_without_a_gpu")
def test_without_a_private_call_graphs_are_turned_off_with_a_warning(ctx, monkeypatch, caplog, broken):
    if broken:
        monkeypatch.delattr(torch._C, broken)
    options = {}
    made = support.graphs_for(torch.neg, ctx, options, stateless=False)
    if broken:
        (warning,) = logged(caplog)
        assert (made, options) == (None, {"graphs": False}) and broken in warning
    else:
        assert made is not None and options == {} and logged(caplog) == []


@pytest.mark.parametrize(
    ("dtype", "matmul", "difference", "keeps_graph"),
    [
        ("float16", "ieee", 1e-3, True),
        ("bfloat16", "ieee", 2e-2, True),
        ("float32", "tf32", 1e-3, True),
        ("float32", "ieee", 1e-3, False),
        ("float16", "ieee", 2e-2, False),
    ],
)
def test_a_wide_result_may_show_the_rounding_of_the_type_that_it_was_computed_in(
    ctx, monkeypatch, dtype, matmul, difference, keeps_graph
):
    monkeypatch.setattr(graphs, "Pool", lambda _device: CpuPool(ctx.current_stream().handle))
    monkeypatch.setattr(graphs, "reserve_workspaces", lambda _device: None)
    monkeypatch.setattr(torch.backends.cuda, "matmul", types.SimpleNamespace(fp32_precision=matmul))
    keeper = graphs.Graphs(None, torch.device("cpu"), has_one_lane=True, stateless=False)
    weights = torch.ones(2, dtype=getattr(torch, dtype))

    def body(lane):
        with keeper.around_call(lane):
            weights.sum()
            lane.output.fill_pattern(np.float32([1 + difference * lane.is_capturing]))

    with cushare.Pipeline(ctx, body, lanes=1) as pipeline:
        for start in range(6):
            pipeline.run(ints(4, start), np.empty(4, np.float32))
        assert (pipeline.stats().graphs == 1) == keeps_graph, pipeline.stats()
