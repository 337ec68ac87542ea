package cushare.test

import cushare.Pipeline
import cushare.Results
import kotlinx.coroutines.CoroutineStart.UNDISPATCHED
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.Job
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Tag
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.Timeout
import java.util.concurrent.CancellationException
import java.util.concurrent.CompletableFuture
import java.util.concurrent.Future
import java.util.concurrent.atomic.AtomicInteger
import kotlin.random.Random

private const val CALLERS = 200_000

/** All the callers wait at once. Some are cancelled while they do, and more while the rest are being served. */
@Tag("crowd")
@Timeout(600, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class CrowdTest : SdkTest() {
    private val pipeline = tokenPipeline(TOKEN_OPTIONS.copy(maxPackedRequests = 256))
    private val served = AtomicInteger()
    private val cancelled = AtomicInteger()
    private val victims = (0 until CALLERS).shuffled(Random(1)).take(CALLERS / 4)

    private fun Pipeline.serveWhileCancelling(start: () -> Unit, cancel: (Int) -> Unit) {
        val (early, late) = victims.chunked(victims.size / 2)
        holdLane().use {
            start()
            awaitWaiting(CALLERS)
            early.forEach(cancel)
        }
        late.forEach(cancel)
    }

    private fun assertAllEndedAndNoLaneIsLost() {
        assertEquals(CALLERS, served.get() + cancelled.get())
        assertTrue(cancelled.get() in victims.size / 2..victims.size, "$cancelled were cancelled")
        pipeline.holdLane().close()
        assertEquals(0L to 1L, pipeline.stats().let { it.waiting to it.idleLanes })
    }

    @Test
    fun coroutinesAreAllServedOrCancelled() {
        runBlocking(Dispatchers.Default) {
            val callers = mutableListOf<Job>()
            val start = {
                for (index in 0 until CALLERS) {
                    callers += launch(start = UNDISPATCHED) {
                        try {
                            assertTokenResults(1, index % 500, pipeline.runAsync(tokenRequest(1, index % 500)))
                            served.incrementAndGet()
                        } catch (_: CancellationException) {
                            cancelled.incrementAndGet()
                        }
                    }
                }
            }
            pipeline.serveWhileCancelling(start) { callers[it].cancel() }
        }
        assertAllEndedAndNoLaneIsLost()
    }

    /** A blocking call cannot be cancelled, so the threads that will be wait for a future. */
    @Test
    @Tag("jdk21")
    fun virtualThreadsAreAllServedOrCancelled() {
        val threads = virtualThreads()
        val futures = victims.associateWith { CompletableFuture<Future<Results>>() }
        val callers = mutableListOf<Future<*>>()
        val start = {
            for (index in 0 until CALLERS) {
                callers += threads.submit {
                    val request = tokenRequest(1, index % 500)
                    try {
                        val results = when (val shared = futures[index]) {
                            null -> pipeline.run(request)
                            else -> pipeline.runFuture(request).also(shared::complete).get()
                        }
                        assertTokenResults(1, index % 500, results)
                        served.incrementAndGet()
                    } catch (_: CancellationException) {
                        cancelled.incrementAndGet()
                    }
                }
            }
        }
        pipeline.serveWhileCancelling(start) { futures.getValue(it).get().cancel(true) }
        callers.forEach { it.outcome() }
        assertAllEndedAndNoLaneIsLost()
    }
}
