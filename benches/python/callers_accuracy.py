"""Embeds real sentences for 256 callers in fp16, and compares each vector with sentence-transformers' in fp32.

It does so once with no warm-up, and again after it. It fails if any cosine is below 0.999.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
from pathlib import Path
from typing import Any

os.environ.setdefault("DO_NOT_TRACK", "1")

import numpy as np
import sentence_transformers
import torch

import cushare.transformers
import measure
from callers_load import Floats, Ids

CALLERS = 256
LOWEST_COSINE = 0.999
SENTENCES = Path(__file__).with_name("callers_sentences.txt").read_text(encoding="utf-8").splitlines()


def make_texts(count: int) -> list[str]:
    """Each sentence alone, an empty text, and paragraphs of sentences. The longest pass a model's limit."""
    chooser = random.Random(0)
    texts = [*SENTENCES, ""]
    sizes = itertools.cycle([2, 3, 2, 4, 2, 3, 8, len(SENTENCES)])
    while len(texts) < count:
        texts.append(" ".join(chooser.sample(SENTENCES, next(sizes))))
    chooser.shuffle(texts)
    return texts


async def embed(pipeline: cushare.Pipeline, requests: list[Ids]) -> Floats:
    results: dict[int, Floats] = {}
    unsent = enumerate(requests)

    async def caller() -> None:
        for index, request in unsent:
            results[index] = await pipeline.run_async(request)

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return np.stack([results[index] for index in range(len(requests))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="the folder of a sentence-transformers model")
    folder = parser.parse_args().model
    simulated = measure.is_simulated()
    texts = make_texts(len(SENTENCES) + 9 if simulated else 8 * CALLERS)

    torch.backends.cuda.enable_cudnn_sdp(False)
    device = "cpu" if simulated else "cuda"
    reference = sentence_transformers.SentenceTransformer(folder, device=device, model_kwargs={"dtype": torch.float32})
    expected = reference.encode(texts, normalize_embeddings=True)
    encodings = cushare.transformers.tokenizer(folder, truncate=True).encode_batch(texts)
    requests = [np.array(encoding.ids, np.int32) for encoding in encodings]

    def check(pipeline: cushare.Pipeline, stage: str) -> None:
        packs_before = pipeline.metrics().packs
        vectors = asyncio.run(embed(pipeline, requests))
        cosines = (vectors * expected).sum(1) / np.linalg.norm(vectors, axis=1)
        figures = {
            "stage": stage,
            "callers": min(CALLERS, len(texts)),
            "texts": len(texts),
            "most_tokens": max(map(len, requests)),
            "packs": pipeline.metrics().packs - packs_before,
            "lowest_cosine": round(float(cosines.min()), 6),
            "simulated": simulated,
        }
        print(json.dumps(figures), flush=True)
        if not cosines.min() >= LOWEST_COSINE:
            raise SystemExit(f"error: the cosine is {cosines.min()} for {texts[cosines.argmin()]!r}")

    # The simulator would be slow to warm up large packs.
    limits: dict[str, Any] = {"max_packed_rows": 512, "lanes": 1} if simulated else {}
    with cushare.transformers.pipeline(folder, dtype=torch.float16, **limits) as pipeline:
        check(pipeline, "cold")
        pipeline.warm_up_all()
        check(pipeline, "warm")


if __name__ == "__main__":
    main()
