package cushare.test

import cushare.CudaException
import cushare.ElementType.INT32
import cushare.HostArray
import cushare.Layout
import cushare.Pipeline
import cushare.Request
import kotlinx.coroutines.CoroutineStart.UNDISPATCHED
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertNotSame
import org.junit.jupiter.api.Assertions.assertNull
import org.junit.jupiter.api.Assertions.assertSame
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import java.io.IOException
import java.lang.ref.WeakReference
import java.util.concurrent.ConcurrentLinkedQueue
import java.util.concurrent.atomic.AtomicInteger
import java.util.logging.Level
import java.util.logging.LogRecord
import java.util.logging.Logger

class ServingTest : SdkTest() {
    private fun onGpu(values: IntArray) =
        context.upload(values).use { it.withLayout(Layout(INT32, values.size)) }.closedAfter()

    @Test
    fun sharedPacks() = runBlocking {
        val pipeline = tokenPipeline()
        val lease = pipeline.holdLane()
        val threads = (1..3).map { size -> startThread { pipeline.run(tokenRequest(size, 10 * size)) } }
        val tasks = (4..6).map { size ->
            async(start = UNDISPATCHED) { pipeline.runAsync(tokenRequest(size, 10 * size)) }
        }
        val futures = (7..8).map { size -> pipeline.runFuture(tokenRequest(size, 10 * size)) }
        pipeline.awaitWaiting(8)
        lease.close()

        val results = threads.map { it.outcome() } + tasks.awaitAll() + futures.map { it.outcome() }
        for (size in 1..8) assertTokenResults(size, 10 * size, results[size - 1])
        val metrics = pipeline.metrics()
        assertEquals(listOf(1L, 8L, 36L), listOf(metrics.packs, metrics.requests, metrics.rows))
    }

    @Test
    fun declaredArrays() = runBlocking {
        val pipeline = tokenPipeline()
        val ids = HostArray(ints(3, 5))
        val kinds = HostArray(ints(3, 10))
        for (request in listOf(Request(ids, kinds), Request("kinds" to kinds, "ids" to ids))) {
            assertTokenResults(3, 5, pipeline.run(request))
            assertTokenResults(3, 5, pipeline.runAsync(request))
            val filled = List(2) { listOf(IntArray(3), IntArray(1)) }
            pipeline.run(request, filled[0].map { HostArray(it) })
            pipeline.runAsync(request, filled[1].map { HostArray(it) })
            for (arrays in filled) assertEquals(listOf(listOf(6, 7, 8), listOf(33)), arrays.map { it.toList() })
        }

        val arrays = listOf(IntArray(3) { -1 }, IntArray(1) { -1 })
        val out = arrays.map { HostArray(it) }
        val refusals = listOf(
            "`kinds`" to Request(ids, HostArray(FloatArray(3))),
            "`ids`" to Request(HostArray(ints(3), 3, 1), kinds),
            "`types`" to Request("ids" to ids, "types" to kinds),
            "`kinds`" to Request(ids),
            "`kinds`" to Request(ids, HostArray(ints(2))),
            "`ids` holds 1000" to Request(HostArray(ints(3, 998)), kinds),
            "`next`" to tokenRequest(4),
        )
        for ((array, request) in refusals) {
            assertRefused<CudaException.InvalidArgument>(array) { pipeline.run(request, out) }
            assertRefused<CudaException.InvalidArgument>(array) { pipeline.runAsync(request, out) }
            assertRefused<CudaException.InvalidArgument>(array) { pipeline.runFuture(request, out).outcome() }
        }
        assertRefused<CudaException.TooLarge>("`ids`") { pipeline.run(tokenRequest(65), out) }
        assertEquals(List(4) { -1 }, arrays.flatMap { it.toList() })
    }

    @Test
    fun badNeighbour() {
        val failure = IOException("too many rows")
        val pipeline = tokenPipeline(TOKEN_OPTIONS.copy(graphs = false)) { if (it.rows > 32) throw failure }
        val lease = pipeline.holdLane()
        val before = pipeline.runFuture(tokenRequest(3, 1))
        val bad = startThread { pipeline.run(tokenRequest(40)) }
        pipeline.awaitWaiting(2)
        val after = pipeline.runFuture(tokenRequest(5, 2))
        lease.close()

        assertSame(failure, assertRefused<CudaException.Body>("too many rows") { bad.outcome() }.cause)
        assertTokenResults(3, 1, before.outcome())
        assertTokenResults(5, 2, after.outcome())
    }

    @Test
    fun manyRequests() = runBlocking {
        val pipeline = tokenPipeline(TOKEN_OPTIONS.copy(maxPackedRequests = 4, maxWaiting = 16))
        val lease = pipeline.holdLane()
        val many = async(start = UNDISPATCHED) { pipeline.runManyAsync(List(100) { tokenRequest(1 + it % 7, it) }) }
        val lone = List(2) { pipeline.runFuture(tokenRequest(2, 500 + it)) }
        lease.close()

        // This blocks the thread that would queue the rest.
        lone.forEachIndexed { index, future -> assertTokenResults(2, 500 + index, future.outcome()) }
        assertTrue(pipeline.metrics().requests < 100)
        assertEquals(100, many.await().size)
        many.await().forEachIndexed { index, results -> assertTokenResults(1 + index % 7, index, results) }
    }

    @Test
    fun arraysOnTheDevice() {
        val pipeline = tokenPipeline()
        val lease = pipeline.holdLane()
        val kept = pipeline.runFuture(Request(onGpu(ints(4, 7)), onGpu(ints(4, 14))).keepOnDevice())
        val outOfRange = pipeline.runFuture(Request(onGpu(ints(3, 998)), onGpu(ints(3))).keepOnDevice())
        val mixed = pipeline.runFuture(Request(onGpu(ints(2, 3)), HostArray(ints(2, 6))))
        val onHost = pipeline.runFuture(tokenRequest(5, 20))
        lease.close()

        assertRefused<CudaException.InvalidArgument>("`ids`") { outOfRange.outcome() }
        assertTokenResults(2, 3, mixed.outcome())
        assertTokenResults(5, 20, onHost.outcome())
        assertEquals(1, pipeline.metrics().packs)
        val next = kept.outcome().use { results ->
            assertInts(ints(4, 8), results["next"].buffer.downloadInts())
            assertInts(intArrayOf(62), results["total"].buffer.downloadInts())
            results["next"].buffer
        }
        assertRefused<CudaException.Closed> { next.downloadInts() }
    }

    @Test
    fun fullQueue() = runBlocking {
        val pipeline = tokenPipeline(TOKEN_OPTIONS.copy(maxWaiting = 2))
        val lease = pipeline.holdLane()
        val (cancelled, first) = List(2) { async(start = UNDISPATCHED) { pipeline.runAsync(tokenRequest(3, it)) } }
        assertRefused<CudaException.Timeout>("full") { pipeline.run(tokenRequest(1)) }
        assertEquals(2, pipeline.metrics().waiting)

        cancelled.cancelAndJoin()
        val second = async(start = UNDISPATCHED) { pipeline.runAsync(tokenRequest(4, 9)) }
        lease.close()
        assertTokenResults(3, 1, first.await())
        assertTokenResults(4, 9, second.await())

        val metrics = pipeline.metrics()
        assertEquals(mapOf("Timeout" to 1L), metrics.errors)
        assertEquals(listOf(2L, 1L, 0L), listOf(metrics.requests, metrics.cancelled, metrics.waiting))
        assertEquals(listOf(2L, 2L), listOf(metrics.latency.count, metrics.queueTime.counts.sum()))
    }

    @Test
    fun finishing() = runBlocking {
        val pipeline = tokenPipeline()
        val lease = pipeline.holdLane()
        val waiting = List(3) { pipeline.runFuture(tokenRequest(2, it)) }
        val finish = launch(start = UNDISPATCHED) { pipeline.finishAsync() }
        val blocking = startThread { pipeline.finish() }
        assertRefused<CudaException.Closed>("finishing") { pipeline.run(tokenRequest(1)) }
        assertFalse(finish.isCompleted || blocking.isDone)

        lease.close()
        finish.join()
        blocking.outcome()
        waiting.forEachIndexed { index, future -> assertTokenResults(2, index, future.outcome()) }
        assertRefused<CudaException.Closed> { pipeline.stats() }
        assertEquals(3, pipeline.metrics().requests)
    }

    @Test
    fun discardingGraphsLetsAChangedHostValueThrough() {
        var amount = 1
        val pipeline = Pipeline(context, lanes = 1) { add.add(it.input, it.output, amount) }.closedAfter()

        fun added(): Int = IntArray(1).also { pipeline.run(HostArray(IntArray(1)), HostArray(it)) }.single()

        pipeline.warmUp(intSignature(1))
        assertEquals(1, pipeline.stats().graphs)
        amount = 2
        assertEquals(1, added())
        pipeline.discardGraphs()
        assertEquals(2, added())
    }

    @Test
    fun warmedUp() {
        val calls = AtomicInteger()
        val options = TOKEN_OPTIONS.copy(maxSizes = mapOf("tokens" to 16), maxPackedRequests = 4, lanes = 2)
        val pipeline = tokenPipeline(options) { calls.incrementAndGet() }
        val records = ConcurrentLinkedQueue<LogRecord>()
        val logger = Logger.getLogger("cushare")
        logger.setFilter { record -> false.also { records += record } }
        try {
            pipeline.warmUpAll()
        } finally {
            logger.filter = null
        }
        assertEquals(setOf(Level.INFO), records.map { it.level }.toSet())
        assertTrue("4 of 4" in records.last().message, records.last().message)

        calls.set(0)
        for (count in 1..4) {
            for (size in 1..16) {
                val results = pipeline.runMany(List(count) { tokenRequest(size, it) })
                for (index in 0 until count) assertTokenResults(size, index, results[index])
            }
        }
        assertEquals(0, calls.get())
    }

    @Test
    fun aCoroutinesBodyRunsOnADaemonThreadAndItsExceptionComesBack() = runBlocking {
        val failure = IOException("no weights")
        var bodyThread: Thread? = null
        val pipeline = tokenPipeline {
            bodyThread = Thread.currentThread()
            throw failure
        }
        assertSame(failure, assertRefused<CudaException.Body> { pipeline.runAsync(tokenRequest(1)) }.cause)
        assertNotSame(Thread.currentThread(), bodyThread)
        assertTrue(checkNotNull(bodyThread).isDaemon)
    }

    @Test
    fun bodysExceptionIsTheCauseFromEveryCallAndIsThenLetGo() {
        val thrown = ConcurrentLinkedQueue<WeakReference<Throwable>>()
        val pipeline = tokenPipeline { throw IOException("no weights").also { thrown += WeakReference(it) } }
        val submitLease = {
            pipeline.holdLane().use { lease ->
                repeat(2) { lease.writeInput(it, ints(1)) }
                lease.submit()
            }
        }
        val calls = listOf<() -> Any>(
            pipeline::warmUpAll,
            submitLease,
            { pipeline.runMany(List(3) { tokenRequest(2) }) },
            { pipeline.runFuture(tokenRequest(2)).outcome() },
        )
        onNewThread {
            for (call in calls) {
                val cause = checkNotNull(assertRefused<CudaException.Body> { call() }.cause)
                assertTrue(thrown.any { it.get() === cause })
            }
        }
        collectUntil { thrown.all { it.get() == null } }
        for (reference in thrown) assertNull(reference.get())
    }

    @Test
    fun aWaitingRequestKeepsItsPipelinesBodyAlive() {
        val gate = Gate()
        val (running, waiting) = onNewThread {
            val options = TOKEN_OPTIONS.copy(maxPackedRequests = 0, graphs = false)
            val pipeline = Pipeline(context, options) { lane ->
                gate.enqueue()
                add.add(lane.input, lane.output, 1)
            }
            List(2) { pipeline.runFuture(tokenRequest(3, it)) }
        }
        repeat(3) { System.gc() }
        gate.open()
        assertInts(ints(3, 1), running.outcome()["next"].ints)
        assertInts(ints(3, 2), waiting.outcome()["next"].ints)
    }
}
