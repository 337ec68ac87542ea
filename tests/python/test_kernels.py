"""Loading code, and the arguments of a launch."""

import ctypes
import os

import numpy as np
import pytest

import cushare
from support import KERNELS, ints, same, values

SOURCE = KERNELS.with_suffix(".cu").read_text()
ECHO = """
struct Pair { int whole; float part; };
extern "C" __global__ void echo(double* out, signed char a, unsigned short b, long long c, double d, bool e, Pair f) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f.whole; out[6] = f.part;
}
extern "C" __global__ void extents(int* out) {
    out[0] = gridDim.x; out[1] = gridDim.y; out[2] = gridDim.z;
    out[3] = blockDim.x; out[4] = blockDim.y; out[5] = blockDim.z;
}
"""


class Pair(ctypes.Structure):
    _fields_ = (("whole", ctypes.c_int), ("part", ctypes.c_float))


def stores(ctx, module):
    out = ctx.alloc(4)
    module.kernel("store").launch(1, 1, out, 77)
    return values(out)[0] == 77


def test_load_takes_text_bytes_and_paths(ctx):
    text = KERNELS.read_text()
    for source in (text, text.encode(), bytearray(text.encode()), memoryview(text.encode()), KERNELS, str(KERNELS)):
        assert stores(ctx, ctx.load(source))


@pytest.mark.parametrize(
    ("name", "text"), [("noyau é.PTX", KERNELS.read_text()), ("mein Kern ü.Cu", SOURCE)], ids=["ptx", "cu"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_loads_however_it_was_saved(ctx, tmp_path, name, text, encoding, line_end):
    path = tmp_path / name
    path.write_bytes(("// déjà vu\n" + text).replace("\n", line_end).encode(encoding))
    assert stores(ctx, ctx.load(path))


def test_bad_code_gives_typed_errors(ctx, tmp_path):
    with pytest.raises(cushare.CompileError):
        ctx.load(".version 7.0\n.target sm_70\nthis is not PTX")
    with pytest.raises(cushare.CompileError):
        ctx.load(".version 7.0 .target sm_70 all on one line")
    with pytest.raises(cushare.NotFoundError, match=r"missing\.ptx"):
        ctx.load(str(tmp_path / "missing.ptx"))
    with pytest.raises(cushare.InvalidArgumentError, match="UTF-8"):
        ctx.load(tmp_path / os.fsdecode(b"\xff.ptx"))
    with pytest.raises(cushare.NotFoundError, match="absent"):
        ctx.load(KERNELS).kernel("absent")
    with pytest.raises(cushare.CompileError, match="undeclared_name"):
        ctx.compile("__global__ void broken() { undeclared_name(); }")
    with pytest.raises(cushare.InvalidArgumentError, match="`options` must be a list"):
        ctx.compile(SOURCE, options="-DX=1")
    assert stores(ctx, ctx.compile(SOURCE, options=["-DX=1"]))


def test_every_kind_of_scalar_arrives(ctx):
    echo, out = ctx.compile(ECHO).kernel("echo"), ctx.alloc(56)
    record = np.array([(7, 0.25)], [("whole", "i4"), ("part", "f4")])[0]
    for arguments in [
        (-3, ctypes.c_ushort(65535), -(1 << 40), 0.1, True, Pair(7, 0.25)),
        (np.int8(-3), np.uint16(65535), np.int64(-(1 << 40)), np.float64(0.1), np.True_, record),
        (ctypes.c_byte(-3), np.array(65535, "u2"), -(1 << 40), ctypes.c_double(0.1), 1, record.tobytes()),
    ]:
        out.fill_pattern(b"\0")
        echo.launch(1, 1, out, *arguments)
        same(out.download(np.empty(7)), [-3, 65535, -(1 << 40), 0.1, 1, 7, 0.25])


def test_grids_and_blocks_have_up_to_three_extents(ctx):
    extents, out = ctx.compile(ECHO).kernel("extents"), ctx.alloc(24)
    extents.launch((2, 3), [np.int64(4), 1, 2], out)
    same(values(out), [2, 3, 1, 4, 1, 2])
    for bad in (-1, 1 << 32, 1 << 70, 1.0, (), (1, 1, 1, 1), "1"):
        with pytest.raises(cushare.CudaError, match="grid"):
            extents.launch(bad, 1, out)


def test_dynamic_shared_memory(ctx, kernels):
    buffer = ctx.upload(ints(16))
    kernels.reverse.launch(1, 16, buffer, shared_bytes=64)
    same(values(buffer), ints(16)[::-1])


def test_wrong_arguments(ctx, kernels):
    buffer, two = ctx.upload(np.ones(4, np.float32)), np.float32(2)
    for arguments, complaint in [
        ((buffer, two), "takes 3"),
        ((buffer, two, 4, 4), "takes 3"),
        ((buffer, np.float64(2), 4), r"argument 2.*np\.float32"),
        ((buffer, 2, 4), "argument 2"),
        ((buffer, two, np.int64(4)), "argument 3"),
        ((buffer, two, 1 << 31), r"argument 3.*np\.uint32"),
        ((buffer, two, 1 << 32), "argument 3"),
        ((buffer, two, 1 << 70), "argument 3"),
        ((buffer, two, np.array(4, ">i4")), "argument 3.*byte order"),
        ((buffer, two, "4"), "argument 3"),
        ((np.ones(4, np.float32), two, 4), "argument 1.*upload"),
    ]:
        with pytest.raises(cushare.InvalidArgumentError, match=complaint) as raised:
            kernels.scale.launch(1, 4, *arguments)
        assert "`scale`" in str(raised.value)
    same(buffer.download(np.empty(4, np.float32)), [1, 1, 1, 1])


def test_wrong_context(ctx, other, kernels):
    with pytest.raises(cushare.WrongContextError) as raised:
        kernels.store.launch(1, 1, other.alloc(4), 1)
    with pytest.raises(cushare.WrongContextError) as on_stream, other.stream():
        kernels.spin.launch(1, 1, 0)
    for error in (raised, on_stream):
        assert all(repr(context)[len("Context(") : -1] in str(error.value) for context in (ctx, other))
