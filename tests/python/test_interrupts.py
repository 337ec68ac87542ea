"""Ctrl-C wherever it lands, and a program that ends while bodies are running."""

import asyncio
import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cushare
from support import check_ragged, ints, python, ragged_pipeline, ragged_request


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_in_a_body_reaches_the_main_thread_and_no_caller_who_shares_its_pack(ctx, kernels):
    pressed, caught, stop = [], [], threading.Event()

    def before(_):
        if threading.current_thread() is threading.main_thread():
            pressed.append(True)
            press_ctrl_c()
        # Tasks are held back for a shared pack only while another lane is busy.
        time.sleep(0.0005)

    async def task():
        while not stop.is_set():
            check_ragged(await pipeline.run_async(ragged_request(2)), 2)

    async def tasks():
        await asyncio.gather(*(task() for _ in range(6)))

    def request():
        try:
            check_ragged(pipeline.run(ragged_request(1)), 1)
        except KeyboardInterrupt:
            caught.append(True)

    with ragged_pipeline(ctx, kernels, before=before, lanes=4, graphs=False) as pipeline, ThreadPoolExecutor() as pool:
        request()
        running = pool.submit(asyncio.run, tasks())
        try:
            for _ in range(1000):
                request()
        finally:
            stop.set()
        running.result()
    assert len(caught) == len(pressed) > 0


def test_ctrl_c_in_the_log_of_a_warm_up_ends_it(ctx, kernels, caplog):
    caplog.set_level(logging.INFO, "cushare")
    logger = logging.getLogger("cushare")
    logger.addFilter(press_ctrl_c)
    with ragged_pipeline(ctx, kernels) as pipeline:
        try:
            with pytest.raises(KeyboardInterrupt):
                pipeline.warm_up_all()
        finally:
            logger.removeFilter(press_ctrl_c)
        assert pipeline.stats().captures == 0
        check_ragged(pipeline.run(ragged_request(3)), 3)


def test_ctrl_c_while_an_argument_is_read_is_not_taken_for_a_bad_argument(ctx, kernels):
    class Interrupted:
        __index__ = __iter__ = press_ctrl_c

    class InterruptedOnce:
        def __dlpack_device__(self):
            del InterruptedOnce.__dlpack_device__
            press_ctrl_c()

    with cushare.Pipeline(ctx, kernels.adder(1), lanes=1) as pipeline:
        for call in (
            lambda: ctx.alloc(Interrupted()),
            lambda: pipeline.run_many(ints(1), offsets=Interrupted()),
            lambda: pipeline.run_many([InterruptedOnce()], [ints(1)]),
        ):
            with pytest.raises(KeyboardInterrupt):
                call()


ENDS_DURING_A_BODY = """
import atexit, threading, time

# It is registered before cushare's own handler, and so runs after it.
@atexit.register
def last_request():
    support.check_ragged(healthy.run_many([support.ragged_request(2)])[0], 2)
    print("served")

import cushare, support
from cushare._worker import Worker

def work():
    try:
        entered.set()
        while True:
            time.sleep(0.001)
    finally:
        time.sleep(0.05)
        print("left")

ctx = cushare.Context.primary(0)
kernels, entered, worker = support.Kernels(ctx), threading.Event(), Worker("test")
healthy = support.ragged_pipeline(ctx, kernels, graphs=False)
busy = support.ragged_pipeline(ctx, kernels, graphs=False, before=lambda lane: {work})
threading.Thread(target=lambda: {call}, daemon=True).start()
entered.wait()
"""


@pytest.mark.parametrize("work", ["work()", "worker.call(work)"])
@pytest.mark.parametrize(
    "call", ["busy.run(support.ragged_request(1))", "busy.run_many([support.ragged_request(1)] * 99)"]
)
def test_a_body_is_ended_quietly_after_the_last_exit_handler_and_before_the_interpreter_stops(work, call):
    result = python("-c", ENDS_DURING_A_BODY.format(work=work, call=call))
    assert (result.returncode, result.stdout, result.stderr) == (0, "served\nleft\n", "")
