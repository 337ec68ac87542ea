package cushare.internal

import com.sun.jna.Callback
import com.sun.jna.CallbackThreadInitializer
import com.sun.jna.Native
import com.sun.jna.Pointer
import kotlinx.coroutines.CompletableDeferred
import kotlinx.coroutines.CoroutineDispatcher
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.asExecutor
import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.ensureActive
import kotlin.coroutines.ContinuationInterceptor
import kotlin.coroutines.CoroutineContext

private const val READY: Byte = 0

/** One poll of a Rust future, which Rust answers at once if it is ready, and otherwise when to poll again. */
private class Poll(context: CoroutineContext) {
    val answer = CompletableDeferred<Byte>()
    val resumesInPlace = (context[ContinuationInterceptor] as? CoroutineDispatcher)?.isDispatchNeeded(context) != true
}

internal interface PollCallback : Callback {
    fun callback(data: Long, pollResult: Byte)
}

private object Waker : PollCallback {
    val polls = HandleTable<Poll>()

    init {
        // Keeps Rust's waking thread attached to the JVM between calls, as a daemon.
        Native.setCallbackThreadInitializer(this, CallbackThreadInitializer(true, false, "cushare-waker"))
    }

    override fun callback(data: Long, pollResult: Byte) {
        val poll = polls.remove(data)
        if (poll.resumesInPlace && pollResult != READY) {
            // The user's code must not run on the thread that wakes every other waiter.
            Dispatchers.Default.asExecutor().execute { poll.answer.complete(pollResult) }
        } else {
            poll.answer.complete(pollResult)
        }
    }
}

/**
 * Awaits a Rust future, and frees it. A cancellation between its completing and the taking of its result would leak a
 * lease, and so a lane. There is none, since awaiting an answer that is already there cannot be cancelled.
 */
internal suspend fun <R> awaitFuture(
    future: Long,
    poll: (Long, PollCallback, Long) -> Unit,
    complete: (Long, Pointer) -> R,
    free: (Long) -> Unit,
): R {
    try {
        val context = currentCoroutineContext()
        do {
            context.ensureActive()
            val pending = Poll(context)
            poll(future, Waker, Waker.polls.insert(pending))
        } while (pending.answer.await() != READY)
        return callRust { complete(future, it) }
    } finally {
        free(future)
    }
}

internal suspend fun callingCoroutine(): kotlinx.coroutines.Job? = currentCoroutineContext()[kotlinx.coroutines.Job]
