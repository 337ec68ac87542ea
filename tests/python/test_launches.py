"""What kernels need round them: variables, cooperative launches, empty grids, and arguments as people pass them."""

import numpy as np
import pytest

import cushare
from support import KERNELS, ints, same, values

TABLE = """
__constant__ int amount = 1;
namespace counters { __device__ int calls; }
extern "C" __global__ void add(const int* in, int* out) { out[blockIdx.x] = in[blockIdx.x] + amount; }
extern "C" __global__ void count() { atomicAdd(&counters::calls, 1); }
"""
BARRIER = """#include <cooperative_groups.h>
extern "C" __global__ void k(int* out) {
    if (threadIdx.x == 0) atomicAdd(out, 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) out[1 + blockIdx.x] = out[0];
}
extern "C" __global__ void rank(int* out) { out[cooperative_groups::this_grid().thread_rank()] = 1; }
"""


def stored(ctx, parameter, value, dtype):
    """What a kernel sees when `value` is passed for a parameter of that type."""
    source = (
        f'struct Boxed {{ double x; }}; extern "C" __global__ void k({parameter}* out, {parameter} x) {{ *out = x; }}'
    )
    out = ctx.alloc(np.dtype(dtype).itemsize)
    ctx.compile(source).kernel("k").launch(1, 1, out, value)
    return out.download(np.empty(1, dtype))[0]


def test_module_variables(ctx, gate):
    module = ctx.compile(TABLE)
    add, count = module.kernel("add"), module.kernel("count")
    amount, calls = module.variable("amount"), module.variable("calls")
    data = ctx.upload(ints(4))
    module.close()
    with ctx.stream():
        gate.stall()
        amount.write(np.int32([10]))
        count.launch(3, 1)
    with ctx.stream() as later:
        add.launch(4, 1, data, data)
        assert not later.is_done()
    gate.open()
    same(values(data), ints(4, 10))
    same(values(calls), [3])


def test_an_unknown_variable_lists_the_known_ones(ctx):
    with pytest.raises(cushare.NotFoundError, match=r"`add` \(its kernels use `counters::calls`, `amount`\)"):
        ctx.compile(TABLE).variable("add")


def test_a_graph_from_before_a_variable_was_asked_for_waits_for_its_writes(ctx, gate):
    module = ctx.compile(TABLE)
    add = module.kernel("add")
    with cushare.Pipeline(ctx, lambda lane: add.launch(4, 1, lane.input, lane.output), lanes=1) as pipeline:
        pipeline.warm_up(ints(4), ints(4))
        amount = module.variable("amount")
        pipeline.warm_up(ints(4), ints(4))
        assert pipeline.stats().captures == 2
        with ctx.stream():
            gate.stall()
            amount.write(np.int32([10]))
        with pipeline.acquire(ints(4), ints(4)) as lease:
            lease.write_input(0, ints(4))
            lease.submit()
            gate.open()
            lease.read_output(0, out := np.empty(4, np.int32))
        same(out, ints(4, 10))


def test_grid_barrier(ctx):
    module = ctx.compile(BARRIER)
    kernel = module.kernel("k")
    assert kernel.is_cooperative and not module.kernel("rank").is_cooperative
    out = ctx.upload(np.zeros(5, np.int32))
    kernel.launch(4, 2, out)
    same(values(out), [4] * 5)
    most = kernel.max_active_blocks(1024)
    with pytest.raises(cushare.InvalidArgumentError, match=f"holds {most} of this size, not {most + 1}"):
        kernel.launch(most + 1, 1024, out)
    assert cushare.health().state == cushare.Health.HEALTHY


def test_a_grid_barrier_replays_from_a_graph(ctx):
    kernel = ctx.compile(BARRIER).kernel("k")
    with cushare.Pipeline(ctx, lambda lane: kernel.launch(3, 1, lane.output), lanes=1) as pipeline:
        for _ in range(5):
            same(pipeline.run(ints(1), np.empty(4, np.int32)), [3] * 4)
        assert pipeline.stats().graph_hits > 0


def test_empty_grid(ctx, kernels):
    out = ctx.upload(ints(1))
    for grid, block in [(0, 32), ((4, 0), 1), (0, 0)]:
        kernels.store.launch(grid, block, out, 7)
    same(values(out), [0])
    for grid, block, arguments in [(0, 32, (out,)), (1, 0, (out, 7)), ((0, -1), 1, (out, 7))]:
        with pytest.raises(cushare.InvalidArgumentError):
            kernels.store.launch(grid, block, *arguments)


def test_an_empty_request_is_ordinary(ctx, kernels):
    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1) as pipeline:
        for size in (0, 0, 3, 0, 0, 3):
            same(pipeline.run(ints(size), np.empty(size, np.int32)), ints(size, 1))


@pytest.mark.filterwarnings("error")
def test_a_python_float_takes_its_parameters_width(ctx):
    assert stored(ctx, "float", 0.1, "f4") == np.float32(0.1)
    assert stored(ctx, "float", -np.inf, "f4") == -np.inf
    assert stored(ctx, "double", 0.1, "f8") == 0.1
    for parameter, value in [("float", 1e39), ("float", np.float64(1)), ("int", 1.0), ("long", 1.0), ("float1", 1.0)]:
        with pytest.raises(cushare.InvalidArgumentError, match="argument 2"):
            stored(ctx, parameter, value, "f8")


@pytest.mark.filterwarnings("error")
def test_a_python_float_for_a_struct_goes_as_a_double_with_a_warning(ctx):
    with pytest.warns(RuntimeWarning, match=r"struct of 8 bytes as argument 2.*np\.float64") as caught:
        assert stored(ctx, "Boxed", 0.1, "f8") == 0.1
    assert caught[0].filename == __file__
    with pytest.raises(RuntimeWarning):
        stored(ctx, "float2", 0.1, "c8")
    assert stored(ctx, "Boxed", np.float64(0.1), "f8") == 0.1
    assert stored(ctx, "float2", np.complex64(0.5j), "c8") == 0.5j


@pytest.mark.parametrize("parameter", ["float2", "int2", "Boxed"])
def test_a_buffer_is_refused_for_a_struct_of_its_addresss_size(ctx, parameter):
    for buffer in (ctx.upload(np.float32([1, 2])), ctx.alloc_pinned(8)):
        with pytest.raises(cushare.InvalidArgumentError, match=r"\(a struct\) as argument 2.*np\.uint64\(buffer"):
            stored(ctx, parameter, buffer, "u8")
        assert stored(ctx, parameter, np.uint64(buffer.address), "u8") == buffer.address


def test_an_array_of_one_record_is_a_struct_and_never_a_pointer(ctx, kernels):
    records = np.array([(1, 2, 3), (4, 5, 6)], "f4,f4,f4")
    assert stored(ctx, "float3", records[1:], records.dtype) == records[1]
    with pytest.raises(cushare.InvalidArgumentError, match="upload"):
        stored(ctx, "float3", records, records.dtype)
    with pytest.raises(cushare.InvalidArgumentError, match="byte order"):
        stored(ctx, "float3", records[:1].astype(">f4,>f4,>f4"), records.dtype)
    with pytest.raises(cushare.InvalidArgumentError, match="a struct of 8 bytes in host memory"):
        kernels.store.launch(1, 1, np.zeros(1, "i4,i4"), 7)


def test_a_plain_int_takes_the_width_of_a_parameter_with_no_type(ctx):
    kernel = ctx.load(KERNELS.read_text().replace(".param .u32", ".param .b32")).kernel("store")
    out = ctx.alloc(4)
    kernel.launch(1, 1, out, -7)
    same(values(out), [-7])
    with pytest.raises(cushare.InvalidArgumentError, match="argument 2"):
        stored(ctx, "float2", 1, "c8")
