package cushare.internal

import kotlinx.coroutines.CoroutineScope
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.launch
import java.util.concurrent.CompletableFuture
import java.util.concurrent.locks.ReentrantLock
import kotlin.concurrent.withLock

/**
 * The future of a [Call]. Its holder can end it too, by cancelling it or through `orTimeout`, and may then reuse the
 * arrays at once. So either the holder ends it and nothing is written, or the results are written whole and it
 * completes with them.
 */
internal class CallFuture<T>(call: Call<T>) : CompletableFuture<T>() {
    /** Held while results are written, and never while dependent stages run. */
    private val lock = ReentrantLock()
    private var isAbandoned = false
    private var outcome: Result<T>? = null

    private val task = CoroutineScope(Dispatchers.Default).launch(start = CoroutineStart.UNDISPATCHED) {
        val layouts = runCatching { call.job.runAsync() }
        deliver { call.use { it.receive(layouts.getOrThrow()) } }
    }

    init {
        task.invokeOnCompletion { call.close() }
    }

    override fun cancel(mayInterruptIfRunning: Boolean): Boolean {
        abandonUnlessDelivered()
        return super.cancel(mayInterruptIfRunning)
    }

    override fun complete(value: T): Boolean {
        abandonUnlessDelivered()
        return super.complete(value)
    }

    override fun completeExceptionally(failure: Throwable): Boolean {
        abandonUnlessDelivered()
        return super.completeExceptionally(failure)
    }

    private fun deliver(receive: () -> T) {
        val received = lock.withLock {
            if (isAbandoned) return
            runCatching(receive).also { outcome = it }
        }
        publish(received)
    }

    private fun abandonUnlessDelivered() {
        val received = lock.withLock {
            isAbandoned = true
            outcome
        }
        if (received == null) task.cancel() else publish(received)
    }

    private fun publish(received: Result<T>) {
        received.fold({ super.complete(it) }, { super.completeExceptionally(it) })
    }
}
