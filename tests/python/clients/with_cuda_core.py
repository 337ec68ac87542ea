"""cuda.core allocates and launches, and shares a context, a stream and a buffer with cushare."""

import numpy as np
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

import cushare
import driver
from support import KERNELS, assert_clean, ints, same, values


def share(device):
    stream = device.create_stream()
    options = ProgramOptions(arch=f"sm_{device.arch}")
    add = Program(KERNELS.with_suffix(".cu").read_text(), "c++", options).compile("ptx").get_kernel("add")
    theirs = device.allocate(32, stream=stream)

    ctx = cushare.Context.current()
    assert ctx == cushare.Context.primary(0)
    with ctx.borrow_stream(stream):
        ours = ctx.upload(ints(8))
        launch(stream, LaunchConfig(grid=1, block=8), add, ours.address, theirs, np.int32(1), np.int32(8))
        ctx.load(KERNELS).kernel("add").launch(1, 8, theirs, ours, 10, 8)
    same(values(ours), ints(8, 11))

    with ctx.stream() as our_stream:
        wrapped = device.create_stream(our_stream)
        launch(wrapped, LaunchConfig(grid=1, block=8), add, ours.address, ours.address, np.int32(100), np.int32(8))
        same(values(ours), ints(8, 111))


device = Device(0)
device.set_current()
before = driver.current()
share(device)
with cushare.Context.create(0) as other:
    assert driver.current() == other.handle != before
other.close()
assert driver.current() == before
assert_clean()
