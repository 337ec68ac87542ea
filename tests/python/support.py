"""Helpers for the tests: kernels, a way to stall a stream, threads, and tests with a process of their own."""

import asyncio
import ctypes
import gc
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import cushare
import driver
from cushare import ArraySpec

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
KERNELS = ROOT / "tests/kernels/kernels.ptx"
LIVE = ("contexts", "streams", "events", "buffers", "pinned_buffers", "modules", "pipelines", "graphs")
PATIENCE = 20


def samples(page):
    """The Python samples of a page, which is named by its path in the checkout."""
    found = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert found
    return found


def with_release(page):
    """A page of docs/, and the release's form of it if that had other samples."""
    today, release = f"docs/{page}", f"tests/release/{page}"
    return [today] if samples(today) == samples(release) else [today, release]


class Kernels:
    """The kernels of tests/kernels/kernels.cu. All are fetched at once, since loading one waits for every stream."""

    def __init__(self, ctx):
        module = ctx.load(KERNELS)
        for name in ("scale", "add", "store", "spin", "gate", "reverse", "segment_sum"):
            setattr(self, name, module.kernel(name))

    def add_to(self, source, target, amount, count):
        self.add.launch(-(-count // 32), 32, source, target, amount, count)

    def adder(self, amount):
        """A pipeline's body that adds `amount` to each int."""
        return lambda lane: self.add_to(lane.input, lane.output, amount, lane.input.nbytes // 4)

    def close(self):
        vars(self).clear()


class Gate:
    """Stalls streams until it is opened."""

    def __init__(self, ctx, kernels):
        self.ctx, self.kernel = ctx, kernels.gate
        self.pinned = ctx.alloc_pinned(4)
        self.address = self.pinned.address
        self.word = ctypes.c_uint.from_address(self.address)
        self.word.value = 0

    def stall(self):
        """Stalls the current stream."""
        self.kernel.launch(1, 1, np.uint64(self.address))

    def stall_foreign(self, stream):
        driver.launch(self.ctx.handle, self.kernel, stream, ctypes.c_uint64(self.address))

    def open(self):
        self.word.value = 1

    def close(self):
        self.open()
        with self.ctx:
            driver.call("cuCtxSynchronize")
        vars(self).clear()


class OnlyDlpack:
    """An array that, like a tensor, is exported only through DLPack, and can move meanwhile."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def ragged_pipeline(ctx, kernels, *, before=lambda lane: None, values=range(1000), **options):
    """Packs requests of two arrays of one length. It gives `first` plus one, and the sum of `second`."""

    def body(lane):
        before(lane)
        first, second = lane.inputs
        shifted, total = lane.outputs
        kernels.add_to(first, shifted, 1, lane.shape[0])
        kernels.segment_sum.launch(total.shape[0], 1, second, lane.offsets, total)

    inputs = [ArraySpec("first", np.int32, ["rows"], values=values), ArraySpec("second", np.int32, ["rows"])]
    outputs = [ArraySpec("shifted", np.int32, ["rows"]), ArraySpec("total", np.int32, [])]
    defaults = {"lanes": 1, "max_sizes": {"rows": 32}, "max_packed_requests": 8}
    return cushare.Pipeline(ctx, body, inputs=inputs, outputs=outputs, **{**defaults, **options})


def ragged_request(rows):
    return ints(rows, rows), ints(rows, -5)


def check_ragged(results, rows):
    shifted, total = results
    same(shifted, ints(rows, rows + 1))
    same(total, ints(rows, -5).sum())


def hold_lane(pipeline):
    """Leases a lane of a `ragged_pipeline`, so that requests queue."""
    return pipeline.acquire(ragged_request(1), (ints(1), np.zeros((), np.int32)))


async def queued(*calls):
    """Tasks for these coroutines, which have run as far as their first wait."""
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(0)
    return tasks


def ints(count, start=0):
    return np.arange(start, start + count, dtype=np.int32)


def values(buffer):
    return buffer.download(out=np.empty(buffer.nbytes // 4, np.int32))


def same(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def logged(caplog):
    """The SDK's warnings."""
    return [record.getMessage() for record in caplog.records if record.name == "cushare" and record.levelno >= 30]


def on_threads(count, work):
    """Runs `work(index)` on that many new threads at once, and returns the results."""
    start = threading.Barrier(count)

    def run(index):
        start.wait(PATIENCE)
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def elsewhere(work):
    return on_threads(1, lambda _: work())[0]


def wait_until(condition):
    """Waits for something that has no event to wait on."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)


def warning_about(caplog, text):
    """The one warning that holds `text`. The core's are delivered by a thread of their own, a little later."""
    wait_until(lambda: any(text in message for message in logged(caplog)))
    (found,) = [message for message in logged(caplog) if text in message]
    return found


def live():
    """The counts of live objects that are not zero, once all that was dropped is freed."""
    # Freeing one object can let go of Python objects that hold others.
    for _ in range(2):
        gc.collect()
        cushare.drain()
    stats = cushare.stats()
    return {name: getattr(stats, name) for name in LIVE if getattr(stats, name)}


def assert_clean():
    # A thread's native destructors can still be running after `join` has returned.
    deadline = time.monotonic() + 2
    while (left := live()) and time.monotonic() < deadline:
        # What holds them may be older garbage, such as the traceback of a test that failed.
        gc.unfreeze()
        time.sleep(0.01)
    violations = cushare.Simulator().take_violations() if driver.SIMULATED else []
    assert (left, violations) == ({}, []), f"live objects: {left}; violations: {violations}"


def python(*arguments, cwd=HERE, under=(), seconds=None, **environment):
    """Runs a new interpreter that can import the tests, `under` another command if one is given."""
    paths = [str(HERE), str(Path(cushare.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment}
    timeout = seconds or (110 if driver.SIMULATED else 40)
    command = [*under, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=timeout, check=False)


def no_hub(empty_folder):
    """The environment of a process that can find no model by name."""
    return {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(empty_folder)}


def own_process(*, clean=True, **environment):
    """Runs a test in a new interpreter, which must exit with 0 and print nothing to stderr."""

    def decorate(function):
        def test():
            code = f"import support, {function.__module__} as tests; tests.{function.__name__}.body()"
            result = python("-c", code + ("; support.assert_clean()" if clean else ""), **environment)
            assert (result.returncode, result.stderr) == (0, ""), result.stderr

        test.body = function
        return test

    return decorate
