package cushare.internal

import java.util.concurrent.CompletableFuture
import java.util.concurrent.Executors
import java.util.concurrent.Semaphore

private val platformThreads = Executors.newCachedThreadPool { task ->
    Thread(null, task, "cushare-wait", 0, false).apply { isDaemon = true }
}

/**
 * Makes a virtual thread's blocking calls on platform threads, at most [limit] at once, while it parks.
 * It is for the calls that have no async form: see Note [Virtual threads].
 */
internal class Offloader(limit: Int) {
    private val permits = Semaphore(limit, true)

    inline fun <T> offload(crossinline call: () -> T): T = if (canPark()) onPlatformThread { call() } else call()

    fun <T> onPlatformThread(call: () -> T): T {
        val withTaskStreams = Announced.carriedInto(call)
        permits.acquireUninterruptibly()
        try {
            // `join` leaves an interrupt for later, so memory that the call has borrowed outlives it.
            return CompletableFuture.supplyAsync({ runCatching(withTaskStreams) }, platformThreads).join().getOrThrow()
        } finally {
            permits.release()
        }
    }
}

/** For waits that end when the GPU or the compiler does. A wait for a lane ends only when a lease does. */
internal val deviceWaits = Offloader(256)
