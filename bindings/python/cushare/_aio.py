"""Runs the core's futures on an asyncio event loop. src/aio.rs is the native half."""

import asyncio
import contextvars
import time
import weakref

from cushare._native import _LoopWaker, _Operation

# Waking a loop that sleeps takes longer than a small request, so it keeps turning for this long after a wait begins.
_SECONDS_AWAKE = 0.001


class _Waiters:
    """The coroutines of one event loop that wait for the core."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop_waker = _LoopWaker()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self._awake_until = 0.0
        self._is_polling = False
        # A callback keeps the context that it was added in, and with it that task's stream.
        self._no_context = contextvars.Context()
        self._no_context.run(loop.add_reader, self.loop_waker.fileno(), self._wake)

    def stay_awake(self, loop: asyncio.AbstractEventLoop) -> None:
        self._awake_until = time.monotonic() + _SECONDS_AWAKE
        if not self._is_polling:
            self._is_polling = True
            loop.call_soon(self._poll, loop, context=self._no_context)

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        if self.loop_waker.has_tokens():
            self._wake()
        self._is_polling = bool(self.futures) and time.monotonic() < self._awake_until
        if self._is_polling:
            loop.call_soon(self._poll, loop, context=self._no_context)

    def _wake(self) -> None:
        for token in self.loop_waker.take():
            future = self.futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)


# The loop owns its waiters, through the reader.
_waiters: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Waiters]]" = weakref.WeakKeyDictionary()


async def complete(operation: _Operation) -> object:
    loop = asyncio.get_running_loop()
    known = _waiters.get(loop)
    waiters = known() if known else None
    if waiters is None:
        waiters = _Waiters(loop)
        _waiters[loop] = weakref.ref(waiters)
    token = id(operation)
    try:
        while (result := operation.poll(waiters.loop_waker, token)) is None:
            future = waiters.futures[token] = loop.create_future()
            waiters.stay_awake(loop)
            await future
        return result[0]
    finally:
        waiters.futures.pop(token, None)
        operation.cancel()
