"""Running under NVIDIA's compute-sanitizer: what it needs from the SDK, and on a GPU the tool itself."""

import shutil
import sys
import threading
from functools import partial
from operator import methodcaller

import pytest

import cushare
from support import Kernels, elsewhere, ints, on_threads, own_process, python, same, values


def gives_up_the_gil(prepare, tries):
    """Whether another thread runs during the call that `prepare` returns.

    No bytecode runs between the steps, so only the call can let go of the GIL. Once a rival has waited for longer than
    the switch interval, Python makes whoever lets go wait until the rival has it.
    """
    inside, seen, stop = [], [], []

    def rival():
        while not stop:
            seen.extend(inside)

    thread = threading.Thread(target=rival)
    thread.start()
    for _ in range(tries):
        steps = [partial(sum, range(200_000)), partial(inside.append, True), prepare(), inside.clear]
        list(map(methodcaller("__call__"), steps))
        if seen:
            break
    stop.append(True)
    thread.join()
    return bool(seen)


def short_calls_that_give_up_the_gil(tries):
    sys.setswitchinterval(0.0001)
    ctx = cushare.Context.primary()
    kernels, buffer = Kernels(ctx), ctx.alloc(4)
    calls = {
        "launch": lambda: partial(kernels.store.launch, 1, 1, buffer, 1),
        "event": lambda: ctx.event,
        "enter": lambda: ctx.__enter__,
        "leave": lambda: partial(ctx.__enter__().__exit__, None, None, None),
        "deleter": lambda: [buffer.__dlpack__()].clear,
    }
    return [name for name, prepare in calls.items() if gives_up_the_gil(prepare, tries)]


@own_process(clean=False, NV_SANITIZER_INJECTION_TRANSPORT_TYPE="uds")
def test_under_the_sanitizer_no_call_keeps_the_gil():
    assert short_calls_that_give_up_the_gil(500) == ["launch", "event", "enter", "leave", "deleter"]


@own_process(clean=False)
def test_elsewhere_those_calls_keep_it():
    assert short_calls_that_give_up_the_gil(10) == []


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
        for count in [1, 2, 3] * 4:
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
@pytest.mark.parametrize(("program", "report"), [(overrun, "out of bounds"), (undeclared_use, "before it is alloc")])
def test_a_real_mistake_is_still_reported(program, report):
    result = sanitize(program)
    assert result.returncode != 0 and report in result.stdout, result.stdout + result.stderr
