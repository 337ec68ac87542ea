"""Runs the core's futures on an asyncio event loop. src/aio.rs and src/wakeup.rs are the native half."""

import asyncio
import contextvars
import time
import weakref
from collections import deque

from cushare._native import _LoopWaker, _Operation, _Wakeup

# Waking a loop that sleeps takes longer than a small request, so it keeps turning for this long after a wait begins.
_SECONDS_AWAKE = 0.001


class _Waiters:
    """The coroutines of one event loop that wait for the core."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.loop_waker = _LoopWaker()
        self.wakeups: dict[int, _Wakeup] = {}
        self.awake_until = 0.0
        self.is_polling = False
        self._due: deque[int] = deque()
        # A callback keeps the context that it was added in, and with it that task's stream.
        contextvars.Context().run(loop.add_reader, self.loop_waker.fileno(), self._resume_tasks)
        self._no_context = contextvars.Context()

    def poll_soon(self) -> None:
        self.is_polling = True
        self.loop.call_soon(self._poll, context=self._no_context)

    def _poll(self) -> None:
        self.is_polling = False
        if self.wakeups and time.monotonic() < self.awake_until:
            self.poll_soon()
        if self.loop_waker.has_tokens():
            self._resume_tasks()

    def _resume_tasks(self) -> None:
        due = self._due
        due.extend(self.loop_waker.take())
        try:
            while due:
                wakeup = self.wakeups.get(due.popleft())
                if wakeup is not None and (sleeper := wakeup.take_sleeper()):
                    context, resume = sleeper
                    context.run(resume, wakeup)
        finally:
            # A task has raised KeyboardInterrupt or SystemExit. The loop may be run again.
            if due:
                self.loop.call_soon(self._resume_tasks, context=self._no_context)


# By the id of their loop, which owns them through the reader. They keep it alive, so the id is never another's.
_waiters: dict[int, weakref.ref[_Waiters]] = {}


def _add_waiters(loop: asyncio.AbstractEventLoop) -> _Waiters:
    key = id(loop)
    waiters = _Waiters(loop)
    _waiters[key] = weakref.ref(waiters, lambda _: _waiters.pop(key, None))
    return waiters


async def complete(operation: _Operation) -> object:
    # Every await of ours passes through here, so the usual path calls no Python function.
    loop = asyncio.get_running_loop()
    known = _waiters.get(id(loop))
    waiters = (known and known()) or _add_waiters(loop)
    token = id(operation)
    try:
        while (result := operation.poll(waiters.loop_waker, token)) is None:
            wakeup = waiters.wakeups[token] = _Wakeup(loop)
            waiters.awake_until = time.monotonic() + _SECONDS_AWAKE
            if not waiters.is_polling:
                waiters.poll_soon()
            await wakeup
        return result[0]
    finally:
        waiters.wakeups.pop(token, None)
        operation.cancel()
