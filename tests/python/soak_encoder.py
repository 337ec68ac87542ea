"""Sends checked texts through one Encoder from tasks and threads, with cancellations and bad texts mixed in.

    python tests/python/soak_encoder.py MODEL --texts 10000000

Every vector is compared with that text's in float32. It fails on a wrong one, a call that gets no answer, or memory
that still grows in the second half of the run.
"""

import argparse
import asyncio
import collections
import json
import random
import sys
import time
from pydoc_data.topics import topics

import numpy as np

import cushare
from soak import SAMPLES, SLACK_MIB, growth, memory_in_use, require
from support import PATIENCE, assert_clean

LEAST_COSINE = 0.9999


class Soak:
    def __init__(self, options):
        self.options = options
        words, pick = " ".join(topics.values()).split(), random.Random(0)
        starts = [pick.randrange(len(words)) for _ in range(options.distinct)]
        self.texts = [" ".join(words[start : start + pick.randrange(1, options.words)]) for start in starts]
        with cushare.Encoder(options.model, precision="float32", truncate=True) as exact:
            self.expected = exact.embed(self.texts)
        self.expected /= np.linalg.norm(self.expected, axis=1, keepdims=True)
        self.encoder = cushare.Encoder(options.model, truncate=True)
        # One for each caller, so that none needs a lock.
        self.counters = [collections.Counter(checked=0) for _ in range(options.tasks + options.threads)]
        self.is_over = False

    def total(self):
        return sum((collections.Counter(dict(counter)) for counter in self.counters), collections.Counter())

    def turns(self, pick, longest):
        """Gives the place of each call's first text, and its texts."""
        while not self.is_over:
            first = pick.randrange(len(self.texts))
            yield first, self.texts[first : first + (1 if pick.random() < 0.8 else pick.randint(2, longest))]

    def check(self, counter, first, texts, vectors):
        cosines = np.einsum("ij,ij->i", vectors, self.expected[first : first + len(texts)])
        cosines /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        require(cosines.min() >= LEAST_COSINE, f"text {first + cosines.argmin()} has a cosine of {cosines.min()}")
        counter["checked"] += len(texts)

    def send_a_bad_text(self, counter, pick, texts):
        bad = pick.choice([None, b"bytes", "\ud800", "word " * (self.encoder.max_tokens + 1)])
        try:
            self.encoder.embed([*texts, bad], truncate=False)
        except (cushare.InvalidArgumentError, cushare.TooLargeError, TypeError):
            counter["refused"] += 1
        else:
            raise AssertionError(f"{bad!r} was served")

    def thread(self, index):
        counter, pick = self.counters[index], random.Random(index)
        for first, texts in self.turns(pick, self.options.distinct):
            if pick.random() < 0.05:
                self.send_a_bad_text(counter, pick, texts)
            self.check(counter, first, texts, self.encoder.embed(texts))

    async def task(self, index):
        counter, pick = self.counters[index], random.Random(index)
        for first, texts in self.turns(pick, 64):
            call = asyncio.ensure_future(self.encoder.embed_async(texts))
            if pick.random() < 0.05:
                await asyncio.sleep(pick.choice([0, 0.001]))
                if call.cancel():
                    counter["cancelled"] += 1
                    continue
            self.check(counter, first, texts, await call)

    async def run(self):
        """Gives the memory in use at even steps."""
        options, samples = self.options, []
        callers = [asyncio.to_thread(self.thread, index) for index in range(options.threads)]
        callers += [self.task(options.threads + index) for index in range(options.tasks)]
        running = asyncio.gather(*callers)
        try:
            while len(samples) < SAMPLES and not running.done():
                await asyncio.wait([running], timeout=0.05)
                if self.total()["checked"] >= options.texts * (len(samples) + 1) / SAMPLES:
                    samples.append(memory_in_use(cushare.Context.primary(0)))
        finally:
            self.is_over = True
        # A call that was lost would keep its caller waiting.
        await asyncio.wait_for(running, PATIENCE)
        return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--texts", type=int, default=10_000_000)
    parser.add_argument("--tasks", type=int, default=32)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--distinct", type=int, default=4096, help="how many different texts there are")
    parser.add_argument("--words", type=int, default=60, help="the most words in one")
    parser.add_argument("--allow-growth", action="store_true", help="for a run too short to settle")
    options = parser.parse_args()

    soak, start = Soak(options), time.perf_counter()
    with soak.encoder:
        samples = asyncio.run(soak.run())
    grown = growth(samples)
    print(json.dumps({**soak.total(), "seconds": round(time.perf_counter() - start, 1), "grown_MiB": grown}))
    require(
        options.allow_growth or all(grown[kind] <= slack for kind, slack in SLACK_MIB.items()), "memory still grows"
    )
    cushare.drain()
    assert_clean()
    return 0


if __name__ == "__main__":
    sys.exit(main())
