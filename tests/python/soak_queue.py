"""Sends checked requests through one packing pipeline from tasks and threads, with cancellations and bad requests.

    python tests/python/soak_queue.py --requests 10000000

It fails on a wrong result, a request that gets no answer, counts that differ from the pipeline's own, or memory that
still grows in the second half of the run.
"""

import argparse
import asyncio
import collections
import itertools
import json
import random
import sys
import time

import numpy as np

import cushare
import driver
from soak import SAMPLES, SLACK_MIB, growth, memory_in_use, require
from support import PATIENCE, ROOT, Kernels, assert_clean, ragged_pipeline

VALUES = 1000
LIST_LENGTH = 64


class Soak:
    def __init__(self, ctx, options):
        self.ctx = ctx
        self.options = options
        sizes = [int(rows) for rows in (ROOT / "benches/ragged/rows.txt").read_text().split()]
        if driver.SIMULATED:
            sizes = [rows // 64 + 1 for rows in sizes]
        self.pipeline = ragged_pipeline(
            ctx, Kernels(ctx), lanes=2, max_sizes={"rows": max(sizes)}, max_packed_requests=128, values=range(VALUES)
        )
        generator = np.random.default_rng(0)
        arrays = [generator.integers(0, VALUES, (2, rows), np.int32) for rows in sizes]
        self.cases = [((first, second), (first + 1).tobytes(), int(second.sum())) for first, second in arrays]
        first, second = arrays[0]
        self.bad_requests = [
            (first + VALUES, second),
            (first.astype(np.int64), second),
            (first, second[1:]),
            (np.zeros(max(sizes) + 1, np.int32),) * 2,
        ]
        self.numbers = itertools.count()
        # One for each caller, so that none needs a lock.
        self.counters = []

    def new_counter(self):
        self.counters.append(collections.Counter())
        return self.counters[-1]

    def total(self):
        return sum((collections.Counter(dict(counter)) for counter in self.counters), collections.Counter())

    def turns(self, counter):
        """Gives the number of each good request for a caller to send. It sends the bad ones itself."""
        while (number := next(self.numbers)) < self.options.requests:
            if number % 100 == 0:
                try:
                    self.pipeline.run(self.bad_requests[number // 100 % len(self.bad_requests)])
                except (cushare.InvalidArgumentError, cushare.TooLargeError):
                    counter["refused"] += 1
                else:
                    raise AssertionError("a bad request was served")
            counter["sent"] += 1
            yield number

    def case(self, number):
        return self.cases[number % len(self.cases)]

    def check(self, number, results, counter):
        _, shifted, total = self.case(number)
        require(results[0].tobytes() == shifted and results[1] == total, "a result is wrong")
        counter["answered"] += 1

    async def cancel_one(self, request, dice, counter):
        out = np.full(len(request[0]), -1, np.int32), np.full((), -1, np.int32)
        task = asyncio.ensure_future(self.pipeline.run_async(request, out))
        for _ in range(dice.randint(1, 2)):
            await asyncio.sleep(0)
        was_cancelled = task.cancel()
        await asyncio.wait([task])
        require(task.cancelled() == was_cancelled, "a cancellation was lost")
        require(not was_cancelled or (out[0].max() == -1 and out[1] == -1), "a cancelled request wrote its result")
        counter["cancelled" if was_cancelled else "extra"] += 1

    async def task(self, seed):
        dice = random.Random(seed)
        counter = self.new_counter()
        for number in self.turns(counter):
            request = self.case(number)[0]
            if number % 50 == 1:
                await self.cancel_one(request, dice, counter)
            self.check(number, await self.pipeline.run_async(request), counter)

    async def task_with_lists(self):
        counter = self.new_counter()
        turns = self.turns(counter)
        while numbers := list(itertools.islice(turns, LIST_LENGTH)):
            results = await self.pipeline.run_many_async([self.case(number)[0] for number in numbers])
            for number, result in zip(numbers, results, strict=True):
                self.check(number, result, counter)

    def thread(self):
        counter = self.new_counter()
        for number in self.turns(counter):
            self.check(number, self.pipeline.run(self.case(number)[0]), counter)

    def sample(self, start):
        seconds = round(time.monotonic() - start, 1)
        sample = {"requests": self.total()["answered"], "seconds": seconds, **memory_in_use(self.ctx)}
        print(json.dumps(sample), flush=True)
        return sample

    async def run(self):
        threads = [asyncio.to_thread(self.thread) for _ in range(self.options.threads)]
        with_lists = [self.task_with_lists() for _ in range(self.options.list_tasks)]
        callers = asyncio.gather(*threads, *with_lists, *map(self.task, range(self.options.tasks)))
        samples = []
        start = last_progress = time.monotonic()
        answered = due = 0
        while (await asyncio.wait([callers], timeout=0.25))[1]:
            if self.total()["answered"] > answered:
                answered = self.total()["answered"]
                last_progress = time.monotonic()
            require(time.monotonic() - last_progress < PATIENCE, "a request was lost")
            if answered >= due:
                samples.append(self.sample(start))
                due = answered + self.options.requests / SAMPLES
        callers.result()
        return [*samples, self.sample(start)]

    def check_counts(self):
        self.pipeline.finish()
        total = self.total()
        metrics = self.pipeline.metrics()
        require(total["sent"] == total["answered"] == self.options.requests, "a request was lost")
        require(sum(metrics.errors.values()) == total["refused"], f"the errors differ: {metrics.errors}")
        require(metrics.cancelled == total["cancelled"], f"the pipeline saw {metrics.cancelled} cancellations")
        # A request that is cancelled in flight is still run.
        served = total["answered"] + total["extra"]
        require(served <= metrics.requests <= served + total["cancelled"], f"it served {metrics.requests}")
        counts = {kind: total[kind] for kind in ("answered", "refused", "cancelled")}
        return {**counts, "packs": metrics.packs}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=10_000_000)
    parser.add_argument("--tasks", type=int, default=256, help="asyncio tasks (256)")
    parser.add_argument("--list-tasks", type=int, default=32, help="tasks that send lists of requests (32)")
    parser.add_argument("--threads", type=int, default=4, help="threads that call run (4)")
    parser.add_argument("--allow-growth", action="store_true", help="for a run that is too short to warm up")
    options = parser.parse_args()
    if min(options.requests, options.tasks, options.threads + 1) < 1:
        parser.error("each number must be above 0")
    soak = Soak(cushare.Context.primary(0), options)
    samples = asyncio.run(soak.run())
    counts = soak.check_counts()
    del soak
    assert_clean()
    grown = growth(samples)
    print(json.dumps({**counts, "growth": grown}))
    if not options.allow_growth and any(grown[kind] > slack for kind, slack in SLACK_MIB.items()):
        sys.exit("memory grew after warm-up")


if __name__ == "__main__":
    main()
