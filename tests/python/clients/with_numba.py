"""numba-cuda allocates and launches, and shares a context, a stream and a buffer with cushare."""

import numpy as np

# numba-cuda refers to a name that NumPy 2.5 dropped.
np.row_stack = np.vstack

from numba import cuda  # noqa: E402

import cushare  # noqa: E402
import driver  # noqa: E402
from support import KERNELS, assert_clean, ints, same, values  # noqa: E402


@cuda.jit
def double(array):
    index = cuda.grid(1)
    if index < array.size:
        array[index] *= 2


def share():
    ctx = cushare.Context.current()
    assert ctx == cushare.Context.primary(0)
    with ctx.stream() as stream:
        shared_stream = cuda.external_stream(stream.handle)
        theirs = cuda.to_device(ints(8), stream=shared_stream)
        double[1, 8, shared_stream](theirs)
        ours = ctx.alloc(32).view(np.int32)
        ctx.load(KERNELS).kernel("add").launch(1, 8, theirs, ours, 1, 8)
        double[1, 8, shared_stream](cuda.as_cuda_array(ours))
        same(values(ours), ints(8) * 4 + 2)
        same(theirs.copy_to_host(), ints(8) * 2)


cuda.select_device(0)
before = driver.current()
share()
with cushare.Context.create(0) as other:
    assert driver.current() == other.handle != before
other.close()
assert driver.current() == before
assert_clean()
