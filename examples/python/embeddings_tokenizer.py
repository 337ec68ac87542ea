"""Tokenizes off the event loop, with one trip to a thread for all the callers that are waiting."""

import asyncio
from dataclasses import dataclass

import numpy as np
from embeddings_api import queue_is_full
from numpy.typing import NDArray
from tokenizers import Tokenizer

Ids = NDArray[np.int32]


@dataclass
class _Batch:
    texts: list[str]
    result: "asyncio.Task[list[Ids]]"


class BatchingTokenizer:
    """While one batch is being tokenized, the next gathers. There is no timer, so a lone text starts at once."""

    def __init__(self, tokenizer: Tokenizer, max_waiting: int) -> None:
        self._tokenizer = tokenizer
        self._max_waiting = max_waiting
        self._busy = asyncio.Lock()
        self._gathering: _Batch | None = None

    async def encode(self, texts: list[str]) -> list[Ids]:
        if self._gathering is None:
            gathered: list[str] = []
            self._gathering = _Batch(gathered, asyncio.create_task(self._run(gathered)))
        batch = self._gathering
        start = len(batch.texts)
        if start >= self._max_waiting:
            raise queue_is_full()
        batch.texts.extend(texts)
        # One caller that is cancelled must not cancel the batch for the rest.
        arrays = await asyncio.shield(batch.result)
        return arrays[start : start + len(texts)]

    async def _run(self, texts: list[str]) -> list[Ids]:
        async with self._busy:
            self._gathering = None
            return await asyncio.to_thread(self._encode_batch, texts)

    def _encode_batch(self, texts: list[str]) -> list[Ids]:
        # This releases the GIL, and uses every core.
        encodings = self._tokenizer.encode_batch_fast(texts)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]
