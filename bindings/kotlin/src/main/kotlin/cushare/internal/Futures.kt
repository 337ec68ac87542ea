package cushare.internal

import com.sun.jna.Pointer
import cushare.nativePollFuture
import cushare.nativeTakeWakeups
import kotlinx.coroutines.CompletableDeferred
import kotlinx.coroutines.CoroutineDispatcher
import kotlinx.coroutines.CoroutineScope
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.asExecutor
import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.future.future
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.concurrent.CompletableFuture
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.atomic.AtomicLong
import java.util.concurrent.locks.LockSupport
import kotlin.coroutines.ContinuationInterceptor
import kotlin.coroutines.CoroutineContext

/** One poll of a Rust future, which is woken when it is worth polling again. */
private class Poll(context: CoroutineContext) {
    private val resumesInPlace =
        (context[ContinuationInterceptor] as? CoroutineDispatcher)?.isDispatchNeeded(context) != true
    val woken = CompletableDeferred<Unit>()

    fun wake() {
        if (resumesInPlace) {
            // The user's code must not run on the thread that wakes every other waiter.
            Dispatchers.Default.asExecutor().execute { woken.complete(Unit) }
        } else {
            woken.complete(Unit)
        }
    }
}

/** The thread that takes wake-ups from Rust, many at a time. src/ffi/wakeups.rs says why Rust does not call back. */
private object Waker {
    private const val MOST_AT_ONCE = 1024

    private val polls = ConcurrentHashMap<Long, Poll>()

    /** The map's own size is only an estimate while it changes. */
    private val pollCount = AtomicLong()
    private val nextToken = AtomicLong()
    private val thread = Thread(null, ::run, "cushare-waker", 0, false).apply {
        isDaemon = true
        contextClassLoader = null
    }

    init {
        thread.start()
    }

    /** Gives true if the future is ready, and otherwise gives false once it is worth polling again. */
    suspend fun poll(function: Long, future: Long): Boolean {
        val poll = Poll(currentCoroutineContext())
        val token = nextToken.getAndIncrement()
        polls[token] = poll
        pollCount.incrementAndGet()
        try {
            if (nativePollFuture(function, future, token)) return true
            LockSupport.unpark(thread)
            poll.woken.await()
            return false
        } finally {
            remove(token)
        }
    }

    private fun remove(token: Long): Poll? = polls.remove(token)?.also { pollCount.decrementAndGet() }

    private fun run() {
        val tokens = ByteBuffer.allocateDirect(MOST_AT_ONCE * Long.SIZE_BYTES).order(ByteOrder.nativeOrder())
        while (true) {
            if (pollCount.get() == 0L) {
                // It rests in the JVM, whose exit waits a while for a thread that is in native code.
                LockSupport.park()
                Thread.interrupted()
            }
            repeat(nativeTakeWakeups(tokens).toInt()) { wake(tokens.getLong(it * Long.SIZE_BYTES)) }
        }
    }

    private fun wake(token: Long) {
        try {
            remove(token)?.wake()
        } catch (failure: Throwable) {
            // One caller's broken dispatcher must not leave all the others waiting.
            thread.uncaughtExceptionHandler.uncaughtException(thread, failure)
        }
    }
}

/**
 * Awaits a Rust future, and frees it. [poll] is the address of UniFFI's function for that. A cancellation between its
 * completing and the taking of its result would leak a lease, and so a lane. Nothing suspends there, so there is
 * none.
 */
internal suspend fun <R> awaitFuture(
    future: Long,
    poll: Long,
    complete: (Long, Pointer) -> R,
    free: (Long) -> Unit,
): R {
    try {
        do {
            currentCoroutineContext().ensureActive()
        } while (!Waker.poll(poll, future))
        return callRust { complete(future, it) }
    } finally {
        free(future)
    }
}

/** Runs [block] on this thread until it first suspends. Ending the future cancels it. */
internal fun <T> futureOf(block: suspend () -> T): CompletableFuture<T> =
    CoroutineScope(Dispatchers.Default).future(start = CoroutineStart.UNDISPATCHED) { block() }

internal suspend fun callingCoroutine(): kotlinx.coroutines.Job? = currentCoroutineContext()[kotlinx.coroutines.Job]
