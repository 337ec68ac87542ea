"""Kernels in the styles of the public sample sets, each loaded from its file with no option."""

import numpy as np

from support import ROOT, ints, same, values

SAMPLES = ROOT / "tests/kernels/samples"


def floats(*shape):
    return np.random.default_rng(0).integers(-8, 9, shape).astype(np.float32)


def read(buffer, like):
    return buffer.download(np.empty_like(like))


def test_a_reduction_with_cooperative_groups(ctx):
    total = ctx.upload(np.int32([0]))
    kernel = ctx.load(SAMPLES / "tile_reduction.cu").kernel("sumTiles")
    kernel.launch(2, 64, ctx.upload(ints(100)), total, 100)
    assert values(total) == [4950] and not kernel.is_cooperative


def test_a_reduction_with_a_grid_wide_barrier(ctx):
    data = floats(256)
    buffer = ctx.upload(data)
    ctx.load(SAMPLES / "grid_reduction.cu").kernel("center").launch(3, 32, buffer, ctx.upload(np.float32([0])), 256)
    same(read(buffer, data), data - data.mean())


def test_a_reduction_with_cub(ctx):
    data = floats(3, 64) * floats(3, 1)
    maxima = ctx.alloc(12)
    ctx.load(SAMPLES / "cub_reduction.cu").kernel("blockMax<float, 64>").launch(3, 64, ctx.upload(data), maxima)
    same(read(maxima, data[:, 0]), data.max(1))


def test_a_scan_with_cub(ctx):
    buffer = ctx.upload(ints(64))
    ctx.load(SAMPLES / "cub_scan.cuh").kernel("scans::inclusive").launch(1, 64, buffer)
    same(values(buffer), ints(64).cumsum())


def test_half_precision(ctx):
    x, y = floats(2, 40).astype(np.float16)
    buffer = ctx.upload(y)
    ctx.load(SAMPLES / "half_axpy.cu").kernel("axpy").launch(1, 32, 0.5, ctx.upload(x), buffer, 20)
    same(read(buffer, y), x / 2 + y)


def test_bfloat16(ctx):
    data = np.float32([1, 257, 259, -3.5])
    buffer = ctx.upload(data)
    ctx.load(SAMPLES / "bfloat_round.cu").kernel("roundTrip").launch(1, 4, buffer)
    same(read(buffer, data), [1, 256, 260, -3.5])


def test_constant_memory(ctx):
    data = floats(50)
    weights = np.float32([1, 2, 3, 4, 5])
    out = ctx.alloc(data.nbytes)
    module = ctx.load(SAMPLES / "constant_filter.cu")
    module.variable("weights").write(weights)
    module.kernel("convolve").launch(2, 32, out, ctx.upload(data), 50)
    same(read(out, data), np.correlate(data, weights, "same"))


def test_a_counter_in_device_memory(ctx):
    total = ctx.upload(np.int32([0]))
    module = ctx.load(SAMPLES / "last_block.cu")
    module.kernel("sumSquares").launch(5, 1, ctx.alloc(20), total)
    assert values(total) == [30] and values(module.variable("finished")) == [5]


def test_templates(ctx):
    module = ctx.load(SAMPLES / "tiled_product.cpp")
    for instance, dtype, tile in [("multiply<float, 4>", np.float32, 4), ("multiply<double,8>", np.float64, 8)]:
        a, b = floats(2, 8, 8).astype(dtype)
        out = ctx.alloc(a.nbytes)
        module.kernel(instance).launch((8 // tile,) * 2, (tile, tile), out, ctx.upload(a), ctx.upload(b), 8)
        same(read(out, a), a @ b)


def test_structs(ctx):
    particles = floats(5, 4)
    step = np.array([((1, 0, -1), 0.5, 5)], "3f4,f4,u4")
    buffer = ctx.upload(particles)
    ctx.load(SAMPLES / "particles.cu").kernel("advance").launch(1, 32, buffer, step)
    same(read(buffer, particles), particles + particles[:, 3:] * [0.5, 0, -0.5, 0])


def test_the_c_library_beside_libcudacxx(ctx):
    data = floats(20) / 4
    buffer = ctx.upload(data)
    ctx.load(SAMPLES / "softmax.cu").kernel("softmax").launch(1, 32, buffer, 20)
    np.testing.assert_allclose(read(buffer, data), np.exp(data) / np.exp(data).sum(), rtol=1e-5)


def test_complex_numbers(ctx):
    data = floats(8).view(np.complex64)
    buffer = ctx.upload(data)
    ctx.load(SAMPLES / "complex_scale.cu").kernel("scale").launch(1, 4, buffer, np.complex64(2 - 1j))
    same(read(buffer, data), data * (2 - 1j))


def test_tensor_cores(ctx):
    a, b = floats(2, 16, 16)
    out = ctx.alloc(a.nbytes)
    halves = [ctx.upload(matrix.astype(np.float16)) for matrix in (a, b)]
    ctx.load(SAMPLES / "tensor_cores.cu").kernel("product").launch(1, 32, *halves, out)
    same(read(out, a), a @ b)
