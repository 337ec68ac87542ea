"""Serves the dense workload from short-lived threads, beside a collector and a foreign context, and watches memory.

    python tests/python/soak.py --requests 10000000

It fails on a wrong result, a changed context, or memory that still grows in the second half of the run.
"""

import argparse
import contextlib
import gc
import itertools
import json
import random
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

import cushare
import driver
from cushare._dense import LAYERS, WIDTH, dense_pipeline, on_cpu
from support import ROOT, assert_clean, elsewhere

SAMPLES = 20
SLACK_MIB = {"host_mib": 32, "device_mib": 32, "pinned_mib": 8}
ROW_BYTES = WIDTH * 4


def require(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def memory_in_use(ctx):
    host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    with ctx:
        device = cushare.devices()[0].memory - driver.free_memory()
    return dict(zip(SLACK_MIB, (host >> 20, device >> 20, cushare.stats().pinned_bytes >> 20), strict=True))


class Soak:
    def __init__(self, ctx, foreign, options):
        self.ctx, self.foreign, self.options = ctx, foreign, options
        self.lives, self.served, self.failed = itertools.count(), [0] * options.threads, False
        sizes = [int(rows) for rows in (ROOT / "benches/ragged/rows.txt").read_text().split()]
        self.sizes = [1, 2, 3] if driver.SIMULATED else [-(-rows * options.max_rows // max(sizes)) for rows in sizes]
        most, generator = max(self.sizes), np.random.default_rng(0)
        weights = (generator.standard_normal((LAYERS, WIDTH, WIDTH)) / 8).astype(np.float32)
        self.pipeline, self.room = dense_pipeline(ctx, weights, options.lanes, most), most * max(1, options.batch)
        self.packing = options.batch and dense_pipeline(ctx, weights, options.lanes, self.room, packed=options.batch)

        # Each request is some rows of one array. A row always gives the same bits, so these are checked against the
        # CPU once, and each result against them.
        self.data = generator.standard_normal((self.room + 3 * most, WIDTH), np.float32)
        parts = np.split(self.data, len(self.data) // most)
        results = np.concatenate([self.pipeline.run(part, np.empty_like(part)) for part in parts])
        np.testing.assert_allclose(results, on_cpu(self.data, weights), rtol=1e-3, atol=1e-3)
        self.expected = results.tobytes()
        self.handed_on = ctx.upload(results[:1]), 0

    def check(self, result, first):
        require(self.expected.startswith(result, first * ROW_BYTES), "a result is wrong")

    def litter(self, result, first):
        """Reads the buffer of another thread, hands one on, and leaves objects that only the collector can free."""
        theirs, their_first = self.handed_on
        self.check(theirs.download(), their_first)
        buffer = self.ctx.upload(result)
        self.handed_on = buffer, first
        cycle = [buffer, self.ctx.event(), self.ctx.alloc_pinned(256)]
        cycle.append(cycle)

    def life(self, number):
        dice, context = random.Random(number), self.foreign if number % 2 else None
        room, starts = np.empty((self.room, WIDTH), np.float32), range(len(self.data) - self.room)
        sizes = iter(dice.choices(self.sizes, k=self.options.per_thread))
        firsts = dice.choices(starts, k=self.options.per_thread)
        with driver.pushed(context) if context else contextlib.nullcontext():
            for step, rows in enumerate(sizes):
                first = firsts[step]
                if self.packing and step % 3 == 2:
                    offsets = [0, *itertools.accumulate(itertools.islice(sizes, self.options.batch - 1), initial=rows)]
                    rows = offsets[-1]
                    result = self.packing.run_many(self.data[first : first + rows], room[:rows], offsets=offsets)
                else:
                    result = self.pipeline.run(self.data[first : first + rows], room[:rows])
                self.check(result, first)
                if step % 300 == 0:
                    self.litter(result, first)
            require(driver.current() == context, "the thread's context has changed")

    def succession(self, place):
        try:
            while not self.failed and (number := next(self.lives)) * self.options.per_thread < self.options.requests:
                elsewhere(lambda: self.life(number))
                self.served[place] += self.options.per_thread
        except BaseException:
            self.failed = True
            raise

    def sample(self, start):
        sample = {
            "requests": sum(self.served),
            "seconds": round(time.monotonic() - start, 1),
            **memory_in_use(self.ctx),
        }
        print(json.dumps(sample), flush=True)
        return sample

    def run(self):
        samples, start, due = [], time.monotonic(), 0
        with ThreadPoolExecutor(self.options.threads) as pool:
            successions = [pool.submit(self.succession, place) for place in range(self.options.threads)]
            while wait(successions, timeout=0.25).not_done:
                gc.collect()
                if sum(self.served) >= due:
                    samples.append(self.sample(start))
                    due = sum(self.served) + self.options.requests / SAMPLES
        for succession in successions:
            succession.result()
        return [*samples, self.sample(start)]


def growth(samples):
    """How far each kind of memory has risen, in the last quarter of the samples, above all of the first half."""
    early, late = samples[: max(1, len(samples) // 2)], samples[len(samples) * 3 // 4 :]
    return {kind: max(one[kind] for one in late) - max(one[kind] for one in early) for kind in SLACK_MIB}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=10_000_000)
    parser.add_argument("--threads", type=int, default=16, help="threads alive at a time (16)")
    parser.add_argument("--lanes", type=int, default=16, help="lanes of the pipeline (16)")
    parser.add_argument("--batch", type=int, default=0, help="requests packed into every third call (none)")
    parser.add_argument("--max-rows", type=int, default=512, help="sizes are scaled to this largest one (512)")
    parser.add_argument("--per-thread", type=int, default=1000, help="requests in the life of a thread (1000)")
    parser.add_argument("--allow-growth", action="store_true", help="for a run that is too short to warm up")
    options = parser.parse_args()
    if (
        min(options.requests, options.threads, options.lanes, options.per_thread, options.max_rows, options.batch + 1)
        < 1
    ):
        parser.error("each number must be above 0")
    ctx = cushare.Context.primary(0)
    with driver.foreign_context() as foreign:
        samples = Soak(ctx, foreign, options).run()
    assert_clean()
    grown = growth(samples)
    print(json.dumps({"checked": samples[-1]["requests"], "growth": grown}))
    if not options.allow_growth and any(grown[kind] > slack for kind, slack in SLACK_MIB.items()):
        sys.exit("memory grew after warm-up")


if __name__ == "__main__":
    main()
