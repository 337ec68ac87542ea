"""Tensor-core instructions give NumPy's results. On a GPU that checks the tests, and elsewhere the simulator."""

import numpy as np
import pytest

import cushare
from inline_ptx import run
from support import ROOT, ints, own_process, same

# The row and column of element `i` of a lane, from the PTX manual. `g` is the lane over 4, and `t` the remainder.
SUMS = lambda g, t, i: (g + 8 * (i >= 2), 2 * t + i % 2)  # noqa: E731
A_AND_B = {
    1: (lambda g, t, i: (g + 8 * (i % 2), t + 4 * (i // 2)), lambda g, t, i: (t + 4 * i, g)),
    2: (
        lambda g, t, i: (g + 8 * (i in (2, 3, 6, 7)), 2 * t + i % 2 + 8 * (i >= 4)),
        lambda g, t, i: (2 * t + i % 2 + 8 * (i >= 2), g),
    ),
    4: (
        lambda g, t, i: (g + 8 * (4 <= i < 8 or i >= 12), 4 * t + i % 4 + 16 * (i >= 8)),
        lambda g, t, i: (4 * t + i % 4 + 16 * (i >= 4), g),
    ),
    8: (
        lambda g, t, i: (g + 8 * (8 <= i < 16 or i >= 24), 8 * t + i % 8 + 32 * (i >= 16)),
        lambda g, t, i: (8 * t + i % 8 + 32 * (i >= 8), g),
    ),
    32: (
        lambda g, t, i: (g + 8 * (32 <= i < 64 or i >= 96), 32 * t + i % 32 + 128 * (i >= 64)),
        lambda g, t, i: (32 * t + i % 32 + 128 * (i >= 32), g),
    ),
}
BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16, "f64": 64}
WMMA_SHAPES = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
CPP_TYPES = {
    "b1": "experimental::precision::b1",
    "s4": "experimental::precision::s4",
    "s8": "signed char",
    "s32": "int",
    "f16": "half",
    "bf16": "__nv_bfloat16",
    "tf32": "precision::tf32",
    "f32": "float",
    "f64": "double",
}


def small(kind, *shape):
    """Random whole numbers that `kind` holds exactly."""
    low, high = (0, 2) if kind == "b1" else (0, 8) if kind[0] == "u" else (-4, 5)
    return np.random.default_rng([*shape, *kind.encode()]).integers(low, high, shape)


def words(kind, numbers):
    """Each row of numbers, packed into 32-bit words."""
    match kind:
        case "b1":
            packed = np.packbits(numbers.astype("u1"), axis=1, bitorder="little")
        case "s4" | "u4":
            packed = (numbers[:, ::2] & 15 | numbers[:, 1::2] << 4).astype("u1")
        case "e5m2":
            packed = (numbers.astype("f2").view("u2") >> 8).astype("u1")
        case "e4m3":
            packed = (128 * (numbers < 0) | (abs(numbers) / 256).astype("f2").view("u2") >> 7).astype("u1")
        case "bf16":
            packed = (numbers.astype("f4").view("u4") >> 16).astype("u2")
        case _:
            packed = numbers.astype({"s8": "i1", "u8": "u1", "s32": "i4", "f16": "f2", "f64": "f8"}.get(kind, "f4"))
    return np.ascontiguousarray(packed).view("u4")


def fragment(kind, matrix, place):
    count = matrix.size // 32
    return words(kind, np.array([[matrix[place(lane // 4, lane % 4, i)] for i in range(count)] for lane in range(32)]))


def check_mma(ctx, opcode, types, fragments, suffix=""):
    """Runs one instruction on the fragments A, B and C, and expects the fragment D, which comes first."""
    expected, *inputs = fragments
    data = np.hstack(inputs)
    vectors, constraints, used = [], [], 0
    for index, (kind, packed) in enumerate(zip(types, fragments, strict=False)):
        letter, name, size = {"f32": ("f", "float", 1), "f64": ("d", "double", 2)}.get(kind, ("r", "unsigned", 1))
        count = packed.shape[1] // size
        registers = ",".join(f"%{len(constraints) + i}" for i in range(count))
        vectors.append(registers if kind == "metadata" else "{" + registers + "}")
        start = f"in + t * {data.shape[1]} + {used}" if index else f"out + t * {packed.shape[1]}"
        constraints += [f'"{"" if index else "="}{letter}"((({name}*)({start}))[{i}])' for i in range(count)]
        if index:
            used += packed.shape[1]
        else:
            results = count
    operands = f"{', '.join(constraints[:results])} : {', '.join(constraints[results:])}"
    body = f'asm volatile("{opcode} {", ".join(vectors)}{suffix};" : {operands});'
    same(run(ctx, body, data, expected), expected)


@pytest.mark.parametrize(
    ("m", "k", "types"),
    [
        *[(16, k, types) for k in (8, 16) for types in ("f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32")],
        *[(16, k, "f32.tf32.tf32.f32") for k in (4, 8)],
        *[(m, k, "f64.f64.f64.f64") for m, k in [(8, 4), (16, 4), (16, 8), (16, 16)]],
        *[(m, k, "s32.s8.u8.s32") for m, k in [(8, 16), (16, 16), (16, 32)]],
        *[(m, k, "s32.u4.s4.s32") for m, k in [(8, 32), (16, 32), (16, 64)]],
        (16, 32, "f32.e4m3.e5m2.f32"),
        (8, 128, "s32.b1.b1.s32.xor.popc"),
        (16, 256, "s32.b1.b1.s32.and.popc"),
    ],
)
def test_each_shape_and_type_of_mma(ctx, m, k, types):
    kinds = types.split(".")
    a, b, c = small(kinds[1], m, k), small(kinds[2], k, 8), small(kinds[3], m, 8)
    d = c + ((a[:, :, None] ^ b).sum(1) if "xor" in kinds else a @ b)
    places = [SUMS, *A_AND_B[max(1, 32 // BITS.get(kinds[1], 32))], SUMS]
    fragments = [fragment(*each) for each in zip(kinds, [d, a, b, c], places, strict=False)]
    check_mma(ctx, f"mma.sync.aligned.m{m}n8k{k}.row.col.{types}", kinds, fragments)


@pytest.mark.parametrize(
    ("k", "kind", "selector"),
    [(16, "f16", 3), (32, "bf16", 1), (8, "tf32", 2), (16, "tf32", 0), (32, "s8", 1), (64, "s8", 0), (128, "s4", 0)],
)
def test_a_sparse_mma_follows_its_metadata(ctx, k, kind, selector):
    per_register, width = 32 // BITS.get(kind, 32), {"tf32": 2, "s4": 8}.get(kind, 4)
    total, chunks = "s32" if kind[0] == "s" else "f32", k // width
    choices = [0b0100, 0b1110] if kind == "tf32" else [0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110]
    fields = np.random.default_rng(k).choice(choices, (16, chunks))
    stored, b, c = small(kind, 16, k // 2), small(kind, k, 8), small(total, 16, 8)
    a, metadata = np.zeros((16, k), int), np.zeros((32, 1), "u4")
    for (row, chunk), field in np.ndenumerate(fields):
        kept = [column for column in range(width) if column * 4 // width in (field & 3, field >> 2)]
        a[row, chunk * width + np.array(kept)] = stored[row].reshape(chunks, -1)[chunk]
        lower = row // 8
        lane, place = (chunk // 4, 4 * lower + chunk % 4) if per_register < 4 else (chunk // 8 * 2 + lower, chunk % 8)
        metadata[row % 8 * 4 + selector * chunks // 4 + lane] |= np.uint32(field << 4 * place)

    def in_b(g, t, i):
        return (i // per_register * 4 + t) * per_register + i % per_register, g

    kinds = [total, kind, kind, total]
    places = [SUMS, A_AND_B[per_register][0], in_b, SUMS]
    fragments = [fragment(*each) for each in zip(kinds, [a @ b + c, stored, b, c], places, strict=True)]
    opcode = f"mma.sp::ordered_metadata.sync.aligned.m16n8k{k}.row.col.{'.'.join(kinds)}"
    check_mma(ctx, opcode, [*kinds, "metadata"], [*fragments, metadata], f", {selector}")


@pytest.mark.parametrize(("modifier", "total"), [("", -(2**31) + 15), (".satfinite", 2**31 - 1)])
def test_an_integer_sum_wraps_or_saturates(ctx, modifier, total):
    ones = words("s8", np.ones((32, 4)))
    d, c = (words("s32", np.full((32, 2), value)) for value in (total, 2**31 - 1))
    opcode = f"mma.sync.aligned.m8n8k16.row.col{modifier}.s32.s8.s8.s32"
    check_mma(ctx, opcode, ["s32", "s8", "s8", "s32"], [d, ones, ones, c])


@pytest.mark.parametrize("layouts", ["row.col", "col.row"])
@pytest.mark.parametrize("total", ["f16", "f32"])
def test_voltas_mma_makes_four_products(ctx, layouts, total):
    a, b, c = small("f16", 4, 8, 4), small("f16", 4, 4, 8), small("f16", 4, 8, 8)

    def spread(kind, matrices, place):
        count = matrices[0].size // 8
        rows = [[matrices[n // 4 % 4][place(n % 4, n // 16 * 4, i)] for i in range(count)] for n in range(32)]
        return words(kind, np.array(rows))

    def in_a(t, upper, i):
        return (t + upper, i) if layouts == "row.col" else (i + upper, t)

    def in_b(t, upper, i):
        return in_a(t, upper, i)[::-1]

    def in_sum(t, upper, i):
        return (t + upper, i) if total == "f16" else ((t & 1) + (i & 2) + upper, (i & 4) + (t & 2) + (i & 1))

    kinds = [total, "f16", "f16", total]
    fragments = [spread(*each) for each in zip(kinds, [a @ b + c, a, b, c], [in_sum, in_a, in_b, in_sum], strict=True)]
    check_mma(ctx, f"mma.sync.aligned.m8n8k4.{layouts}.{'.'.join(kinds)}", kinds, fragments)


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix_and_stmatrix_follow_each_lanes_row(ctx, count, trans):
    rows = np.arange(256, dtype="u2").reshape(32, 8)
    matrices = rows[::-1].reshape(4, 8, 8)[:count]
    held = (matrices.transpose(0, 2, 1) if trans else matrices).copy()
    form = f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
    vector = "{" + ",".join(f"%{i}" for i in range(count)) + "}"
    results = ", ".join(f'"=r"(out[{32 * i} + t])' for i in range(count))
    load = f"""__shared__ uint4 tile[32]; tile[t] = ((uint4*)in)[t]; __syncwarp();
        asm volatile("ldmatrix.{form} {vector}, [%{count}];" : {results} : SHARED(tile + 31 - t) : "memory");"""
    same(run(ctx, load, rows, held), held)
    sources = ", ".join(f'"r"(in[{32 * i} + t])' for i in range(count))
    store = f"""__shared__ uint4 tile[32]; tile[t] = {{}}; __syncwarp();
        asm volatile("stmatrix.{form} [%{count}], {vector};" :: {sources}, SHARED(tile + 31 - t) : "memory");
        __syncwarp(); ((uint4*)out)[t] = tile[t];"""
    rows[: 32 - 8 * count] = 0
    same(run(ctx, store, held, rows), rows)


def test_movmatrix_transposes(ctx):
    matrix = np.arange(64, dtype="u2").reshape(8, 8)
    body = 'asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[t]) : "r"(in[t]));'
    same(run(ctx, body, matrix, matrix), matrix.T)


@pytest.mark.parametrize("layouts", [("row", "col", "row"), ("col", "row", "col")], ids="-".join)
@pytest.mark.parametrize(
    ("shape", "kind", "total"),
    [
        *[(shape, kind, total) for shape in WMMA_SHAPES for kind, total in [("f16", "f32"), ("s8", "s32")]],
        ((16, 16, 16), "f16", "f16"),
        ((32, 8, 16), "bf16", "f32"),
        ((16, 16, 8), "tf32", "f32"),
        ((8, 8, 4), "f64", "f64"),
    ],
    ids=str,
)
def test_wmma_on_matrices_with_padded_lines(ctx, shape, kind, total, layouts):
    check_wmma(ctx, shape, kind, total, layouts)


@pytest.mark.parametrize(("depth", "kind"), [(32, "s4"), (128, "b1")])
def test_wmma_on_elements_smaller_than_a_byte(ctx, depth, kind):
    check_wmma(ctx, (8, 8, depth), kind, "s32", ("row", "col", "row"))


def check_wmma(ctx, shape, kind, total, layouts):
    def stored(kind, matrix, layout):
        lines = matrix if layout == "row" else matrix.T
        return words(kind, np.pad(lines, [(0, 0), (0, 256 - lines.shape[1])])).ravel()

    m, n, k = shape
    a, b, c = small(kind, m, k), small(kind, k, n), small(total, m, n)
    d = c + ((a[:, :, None] ^ b).sum(1) if kind == "b1" else a @ b)
    inputs = [stored(*each) for each in zip([kind, kind, total], [a, b, c], layouts, strict=True)]
    pointer = {"tf32": "float", "s4": "void", "b1": "void"}.get(kind, CPP_TYPES[kind])
    body = f"""using namespace nvcuda::wmma;
        fragment<matrix_a, {m}, {n}, {k}, {CPP_TYPES[kind]}, {layouts[0]}_major> a;
        fragment<matrix_b, {m}, {n}, {k}, {CPP_TYPES[kind]}, {layouts[1]}_major> b;
        fragment<accumulator, {m}, {n}, {k}, {CPP_TYPES[total]}> c;
        load_matrix_sync(a, ({pointer}*)in, 256);
        load_matrix_sync(b, ({pointer}*)(in + {inputs[0].size}), 256);
        load_matrix_sync(c, ({CPP_TYPES[total]}*)(in + {inputs[0].size + inputs[1].size}), 256, mem_{layouts[2]}_major);
        {"bmma_sync" if kind == "b1" else "mma_sync"}(c, a, b, c);
        for (int i = 0; i < c.num_elements; i++) c.x[i] += c.x[i];
        store_matrix_sync(({CPP_TYPES[total]}*)out, c, 256, mem_{layouts[2]}_major);"""
    expected = stored(total, 2 * d, layouts[2])
    same(run(ctx, body, np.concatenate(inputs), expected, headers=["cuda_bf16.h", "mma.h"]), expected)


def test_rounding_to_tf32_takes_ties_away_from_zero(ctx):
    step = 2.0**-10
    data = np.float32([1, 1 + step / 4, 1 + step / 2, -1 - step / 2, np.inf])
    body = 'asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(out[t]) : "f"(((float*)in)[t]));'
    same(run(ctx, body, data, data, threads=5), [1, 1, 1 + step, -1 - step, np.inf])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("e4m3", [1.25, -288, 448, -448, 2**-9, np.nan]), ("e5m2", [1.25, -320, 57344, -57344, 2**-9, np.nan])],
)
def test_eight_bit_floats_round_and_saturate(ctx, kind, expected):
    data = np.float32([1.3, -300, 1e6, -np.inf, 0.002, np.nan])
    body = f"((float2*)out)[t] = float2(__nv_fp8x2_{kind}(((float2*)in)[t]));"
    same(run(ctx, body, data, data, threads=3, headers=["cuda_fp8.h"]), expected)


@pytest.mark.parametrize("depth", [8, 16, 72])
def test_a_product_whose_tiles_arrive_asynchronously(ctx, depth):
    a, b = small("f16", 32, depth), small("f16", depth, 16)
    out = ctx.alloc(32 * 16 * 4)
    kernel = ctx.load(ROOT / "tests/kernels/pipelined_product.cu").kernel("product")
    kernel.launch(1, 64, ctx.upload(a.astype("f2")), ctx.upload(b.astype("f2")), out, depth)
    same(out.download(np.empty((32, 16), "f4")), a @ b)


@pytest.mark.simulator
@own_process(clean=False)
def test_part_of_a_warp_cannot_use_the_tensor_cores():
    body = 'if (t < 16) asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[t]) : "r"(in[t]));'
    with pytest.raises(cushare.FatalError, match="`movmatrix` with 16 threads"):
        run(cushare.Context.primary(), body, ints(32), ints(32))
