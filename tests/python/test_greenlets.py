"""Under gevent, whose greenlets share one thread. Each test has a process of its own, since gevent patches it."""

import pytest

from support import python

pytest.importorskip("gevent")

PRELUDE = """if True:
    from gevent import monkey

    monkey.patch_all()
    import gevent, gevent.event, cushare, support
    from support import ints, same

    ctx = cushare.Context.primary(0)
    kernels = support.Kernels(ctx)
"""


def run(program):
    result = python("-c", f"{PRELUDE}\n{program}")
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def test_another_greenlets_launch_is_not_swept_into_a_capture():
    run("""if True:
    counter = ctx.upload(ints(1))
    capturing = gevent.event.Event()
    launching = gevent.event.Event()

    def body(lane):
        kernels.add_to(lane.input, lane.output, 10, 4)
        if lane.is_capturing:
            capturing.set()
            launching.wait()

    def neighbour():
        capturing.wait()
        launching.set()
        kernels.add_to(counter, counter, 1, 1)

    other = gevent.spawn(neighbour)
    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    pipeline.warm_up(ints(4), ints(4))
    other.get()
    for start in range(5):
        same(pipeline.run(ints(4, start), ints(4)), ints(4, start + 10))
    assert pipeline.stats().graph_hits == 5
    same(support.values(counter), [1])
    """)


def test_greenlets_may_leave_the_sdk_in_any_order():
    run("""if True:
    counter = ctx.upload(ints(1))

    def body(lane):
        kernels.add_to(lane.input, lane.output, 10, 4)
        if lane.is_capturing:
            neighbours.append(gevent.spawn(kernels.add_to, counter, counter, 1, 1))
            gevent.sleep(0)

    neighbours = []
    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    for start in range(5):
        same(pipeline.run(ints(4, start), ints(4)), ints(4, start + 10))
    gevent.joinall(neighbours, raise_error=True)
    same(support.values(counter), [1])
    """)


def test_a_body_that_waits_for_another_greenlets_launch_does_not_hang():
    run("""if True:
    counter = ctx.upload(ints(1))
    refusals = []

    def neighbour():
        try:
            kernels.add_to(counter, counter, 1, 1)
        except cushare.CapturingError as error:
            refusals.append(str(error))

    def body(lane):
        kernels.add_to(lane.input, lane.output, 10, 4)
        if lane.is_capturing:
            gevent.spawn(neighbour).get()

    pipeline = cushare.Pipeline(ctx, body, lanes=1)
    pipeline.warm_up(ints(4), ints(4))
    same(pipeline.run(ints(4), ints(4)), ints(4, 10))
    assert len(refusals) == 1 and "greenlet" in refusals[0]
    same(support.values(counter), [0])
    """)


def test_ctrl_c_interrupts_a_wait():
    run("""if True:
    import signal

    pipeline = cushare.Pipeline(ctx, kernels.adder(1), lanes=1)

    def interrupt_if_waiting(*_):
        if pipeline.metrics().waiting:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    with pipeline.acquire(ints(4), ints(4)):
        signal.signal(signal.SIGALRM, interrupt_if_waiting)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            pipeline.run(ints(4), ints(4))
        except KeyboardInterrupt:
            pass
    same(pipeline.run(ints(4), ints(4)), ints(4, 1))
    assert pipeline.metrics().requests <= 2
    """)
