"""Running under NVIDIA's compute-sanitizer: what it needs from the SDK, and on a GPU the tool itself."""

import itertools
import shutil
import sys
import threading
import time

import pytest

import cushare
from support import PATIENCE, Kernels, elsewhere, ints, on_threads, own_process, python, same, values


def gives_up_the_gil(prepare, call):
    """Whether a thread that waits for the GIL ever gets it during `call`. Nothing else makes this thread let go."""
    inside, seen, stop = False, [], False

    def rival():
        while not stop:
            seen.extend([True] * inside)
            time.sleep(0.0001)

    thread, deadline = threading.Thread(target=rival), time.monotonic() + PATIENCE / 4
    thread.start()
    while not seen and time.monotonic() < deadline:
        prepared = prepare()
        sum(range(20_000))
        inside = True
        _result = call(prepared)
        inside = False
    stop = True
    thread.join()
    return bool(seen)


@own_process(clean=False, NV_SANITIZER_INJECTION_TRANSPORT_TYPE="uds")
def test_no_call_enters_the_driver_with_the_gil():
    sys.setswitchinterval(PATIENCE)
    ctx = cushare.Context.primary()
    kernels, buffer = Kernels(ctx), ctx.alloc(4)
    calls = {
        "launch": (ctx.synchronize, lambda _: kernels.store.launch(1, 1, buffer, 1)),
        "event": (int, lambda _: ctx.event()),
        "enter": (int, lambda _: ctx.__enter__()),
        "leave": (ctx.__enter__, lambda _: ctx.__exit__(None, None, None)),
        "deleter": (lambda: [buffer.__dlpack__()], list.clear),
    }
    assert [name for name, steps in calls.items() if not gives_up_the_gil(*steps)] == []


@pytest.mark.simulator
def test_what_the_host_has_learned_is_shown_to_the_sanitizer(ctx):
    def calls(function, during):
        cushare.drain()
        before = cushare.Simulator().call_count(function)
        during()
        return cushare.Simulator().call_count(function) - before

    # The main thread waits by polling, so that Ctrl-C gets through.
    assert calls("cuEventSynchronize", ctx.current_stream().synchronize) == 1
    streams = [ctx.stream() for _ in range(64)]
    assert calls("cuStreamQuery", lambda: streams.append(ctx.stream())) == 1


def busy_threads():
    """Short calls and requests at once, on streams that are younger than the buffer that they read."""
    ctx = cushare.Context.primary()
    kernels, shared = Kernels(ctx), ctx.upload(ints(8))
    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=2)
    ctx.synchronize()

    def work(_):
        for count in itertools.islice(itertools.cycle([1, 2, 3]), 12):
            same(values(shared), ints(8))
            same(pipeline.run(ints(count), ints(count)), ints(count, 1))
            with ctx, ctx.stream():
                kernels.store.launch(1, 1, ctx.alloc(4), 1)
                ctx.event(), ctx.alloc_pinned(4), shared.__dlpack__()

    on_threads(4, work)


def overrun():
    ctx = cushare.Context.primary()
    buffer = ctx.upload(ints(4))
    Kernels(ctx).add_to(buffer, buffer, 1, 5)
    ctx.synchronize()


def undeclared_use():
    """Another stream reads a buffer by its address, and nothing orders that after the allocation."""
    ctx = cushare.Context.primary()
    kernels, other, target = Kernels(ctx), ctx.stream(), ctx.alloc(16)
    ctx.synchronize()
    buffer = elsewhere(lambda: ctx.alloc(16))
    with other:
        kernels.add_to(buffer.address, target, 1, 4)
    other.synchronize()


def sanitize(program):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer, from the CUDA toolkit, is not on the PATH")
    tool = ["compute-sanitizer", "--error-exitcode", "1", "--track-stream-ordered-races", "all"]
    return python("-c", f"import {__name__} as tests; tests.{program.__name__}()", under=tool)


@pytest.mark.gpu
def test_threads_run_clean_with_python_backtraces_on():
    result = sanitize(busy_threads)
    assert result.returncode == 0 and "ERROR SUMMARY: 0 errors" in result.stdout, result.stdout + result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("program", "report"), [(overrun, "Invalid __global__"), (undeclared_use, "Use-before-alloc")])
def test_a_real_mistake_is_still_reported(program, report):
    result = sanitize(program)
    assert result.returncode != 0 and report in result.stdout, result.stdout + result.stderr
