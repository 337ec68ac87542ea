"""A thread that runs other threads' calls while they wait."""

import queue
import threading
import weakref
from collections.abc import Callable

from cushare._native import InvalidArgumentError, _run_for_body


class _Call:
    def __init__(self, work: Callable[[], None]) -> None:
        # Lists, which are emptied as they are used: the idle thread must keep nothing of its last call alive.
        self._work = [work]
        self._errors: list[BaseException] = []
        self._done = threading.Event()

    def run(self) -> None:
        if not self._work:
            return
        try:
            # Exit must wait for this thread too. See Note [Bodies at exit].
            _run_for_body(self._work.pop())
        except BaseException as error:
            self._errors.append(error)
        self._done.set()

    def submit_and_wait(self, calls: "queue.SimpleQueue[_Call | None]") -> None:
        while not self._done.is_set():
            try:
                # An interruption may have come before it was queued. A second entry does no harm.
                calls.put(self)
                self._done.wait()
            except BaseException as interruption:
                self._errors.insert(0, interruption)
        try:
            if self._errors:
                raise self._errors[0]
        finally:
            self._errors.clear()


def _serve(calls: "queue.SimpleQueue[_Call | None]") -> None:
    while call := calls.get():
        call.run()


class Worker:
    """Its thread ends when it is collected. An executor would refuse work once the main thread has returned."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=(self._calls,), name=name, daemon=True)
        self._thread.start()
        weakref.finalize(self, self._calls.put, None).atexit = False

    def call(self, work: Callable[[], None]) -> None:
        """Returns only when `work` has ended, even after Ctrl-C, since it uses what the caller holds."""
        if threading.current_thread() is self._thread:
            raise InvalidArgumentError("a pipeline's function cannot run that same pipeline")
        _Call(work).submit_and_wait(self._calls)
