"""cuda-bindings allocates and launches, and shares a context, a stream and a buffer with cushare."""

import ctypes

import numpy as np
from cuda.bindings import driver as cu

import cushare
from support import KERNELS, assert_clean, ints, same, values


def checked(answer):
    code, *results = answer
    assert code == cu.CUresult.CUDA_SUCCESS, code
    return results[0] if results else None


def share(context):
    stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    module = checked(cu.cuModuleLoadData(KERNELS.read_bytes() + b"\0"))
    add = checked(cu.cuModuleGetFunction(module, b"add"))
    theirs = checked(cu.cuMemAlloc(32))

    ctx = cushare.Context.borrow(int(context))
    with ctx.borrow_stream(int(stream)):
        ours = ctx.upload(ints(8))
        types = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int)
        checked(cu.cuLaunchKernel(add, 1, 1, 1, 8, 1, 1, 0, stream, ((ours.address, int(theirs), 1, 8), types), 0))
        ctx.load(KERNELS).kernel("add").launch(1, 8, np.uint64(int(theirs)), ours, 10, 8)
    same(values(ours), ints(8, 11))
    checked(cu.cuMemFree(theirs))


checked(cu.cuInit(0))
device = checked(cu.cuDeviceGet(0))
own = checked(cu.cuCtxCreate(None, 0, device))
share(own)
with cushare.Context.primary(0) as primary:
    assert int(checked(cu.cuCtxGetCurrent())) == primary.handle != int(own)
assert int(checked(cu.cuCtxGetCurrent())) == int(own)
assert_clean()
