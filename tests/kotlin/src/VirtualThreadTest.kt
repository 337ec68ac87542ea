package cushare.test

import cushare.Batch
import cushare.CudaException
import cushare.ElementType.INT32
import cushare.HostArray
import cushare.Layout
import cushare.Lease
import cushare.Pipeline
import cushare.Stream
import cushare.drain
import kotlinx.coroutines.asCoroutineDispatcher
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.yield
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertSame
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Tag
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.io.IOException
import java.util.concurrent.Callable
import java.util.concurrent.CountDownLatch
import java.util.concurrent.ExecutorService
import java.util.concurrent.Executors
import java.util.concurrent.TimeUnit

fun virtualThreads() = Executors::class.java.getMethod("newVirtualThreadPerTaskExecutor")(null) as ExecutorService

/** More threads than there are carriers, whose number is that of the cores unless ci/test-kotlin makes it 4. */
private val CROWD = Runtime.getRuntime().availableProcessors() + 8

/** These sleep, since that is what makes a virtual thread give up its OS thread and come back on another. */
@Tag("jdk21")
class VirtualThreadTest : SdkTest() {
    private val threads = virtualThreads()

    private fun <T> onVirtualThreads(count: Int, block: (Int) -> T): List<T> =
        threads.invokeAll(List(count) { Callable { block(it) } }).map { it.outcome() }

    private fun assertOutsideEveryScope(streams: List<Stream>) {
        assertEquals(0, Driver.current())
        assertTrue(context.streamHandle() !in streams.map { it.handle })
    }

    /** Calls each of [waits] on a crowd of threads. They can all begin before [release] only if none holds a carrier. */
    private fun assertAllPark(waits: List<(Int) -> Unit>, release: () -> Unit) {
        val begun = CountDownLatch(waits.size * CROWD)
        val calls = waits.flatMap { wait ->
            List(CROWD) { index ->
                threads.submit {
                    begun.countDown()
                    wait(index)
                }
            }
        }
        try {
            assertTrue(begun.await(60, TimeUnit.SECONDS), "${begun.count} threads found no carrier")
        } finally {
            release()
        }
        calls.forEach { it.outcome() }
    }

    @Test
    fun waitingForTheGpuGivesUpTheCarrier() {
        val gate = Gate()
        val stream = context.stream().closedAfter()
        val (start, end) = List(2) { context.event(timing = true).closedAfter() }
        val buffer = context.upload(ints(3)).closedAfter()
        val (source, target) = List(2) { context.allocPinned(12).closedAfter() }
        val unused = context.alloc(12).closedAfter()
        // The driver can hold up a new stream until a running kernel ends, so the downloads find theirs pooled.
        List(CROWD) { listOf(context.stream(), context.allocPinned(12)) }.flatten().forEach(AutoCloseable::close)
        drain()
        stream.scope {
            start.record()
            gate.enqueue()
            add.add(buffer, buffer, 1)
            buffer.copyToPinned(target)
            unused.copyFromPinned(source)
            end.record()
        }
        val waits = listOf<(Int) -> Unit>(
            { stream.synchronize() },
            { end.synchronize() },
            { assertTrue(start.elapsedMs(end) >= 0) },
            { context.synchronize() },
            { assertInts(ints(3, 1), buffer.downloadInts()) },
            { assertInts(ints(3, 1), IntArray(3).also(target::read)) },
            { assertEquals(3, target.view().getInt(8)) },
            { source.write(ints(3)) },
        )
        assertAllPark(waits) {
            val gaveUp = stream.isDone
            gate.open()
            assertFalse(gaveUp, "the threads found carriers only once the gate's kernel had given up")
        }
    }

    @Test
    fun waitingForALeasesRequestGivesUpTheCarrier() {
        val waits = listOf<Lease.() -> Unit>(
            { synchronize() },
            { assertInts(ints(3, 1), IntArray(3).also { readOutput(0, it) }) },
            { pinnedOutput(0).close() },
            { writeInput(0, ints(3)) },
            { submit() },
        )
        val gate = Gate()
        val pipeline = Pipeline(context, lanes = waits.size, graphs = false) { lane ->
            gate.enqueue()
            add.add(lane.input, lane.output, 1)
        }.closedAfter()
        val leases = List(waits.size) { pipeline.acquire(intSignature(3)).closedAfter() }
        for (lease in leases) {
            lease.writeInput(0, ints(3))
            lease.submit()
        }
        assertAllPark(waits.zip(leases) { wait, lease -> { _: Int -> lease.wait() } }, gate::open)
    }

    @Test
    fun warmingUpAndRunningABatchGiveUpTheCarrier() {
        val pipeline = addingPipeline(1)
        val declared = tokenPipeline(TOKEN_OPTIONS.copy(maxSizes = mapOf("tokens" to 2), maxPackedRequests = 2))
        val row = Layout(INT32)
        val waits = listOf<(Int) -> Unit>(
            { pipeline.warmUp(intSignature(2)) },
            { pipeline.warmUpMany(Batch(listOf(0, 1, 3), row, row)) },
            { index ->
                val results = IntArray(3)
                pipeline.runMany(HostArray(ints(3, index)), HostArray(results), intArrayOf(0, 1, 3))
                assertInts(ints(3, index + 1), results)
            },
            { declared.warmUpAll() },
        )
        val leases = listOf(pipeline.acquire(intSignature(1)), declared.holdLane())
        assertAllPark(waits) { leases.forEach(Lease::close) }
    }

    @Test
    fun aCallThatIsMadeOnAPlatformThreadKeepsItsErrorsAndItsCallersInterrupt() {
        val failure = IOException("no weights")
        val pipeline = addingPipeline(1) { throw failure }
        onVirtualThreads(1) {
            Thread.currentThread().interrupt()
            assertSame(failure, assertRefused<CudaException.Body> { pipeline.warmUp(intSignature(1)) }.cause)
            assertTrue(Thread.interrupted())
        }
    }

    @Test
    fun scopesHoldWhileVirtualThreadsBlock() {
        val streams = List(32) { context.stream().closedAfter() }
        onVirtualThreads(streams.size) { index ->
            repeat(4) {
                streams[index].scope {
                    Thread.sleep(1)
                    context.scope { Thread.sleep(1) }
                    assertEquals(context.handle to streams[index].handle, Driver.current() to context.streamHandle())
                }
                Thread.sleep(1)
                assertOutsideEveryScope(streams)
            }
        }
    }

    @Test
    fun blocksExceptionComesThroughUnchanged() {
        onVirtualThreads(1) {
            val failure = IOException("from the block")
            assertSame(failure, assertThrows<IOException> { context.scope<Unit> { throw failure } })
            assertEquals(0, Driver.current())
        }
    }

    @Test
    fun workOutsideAScopeStaysOrderedAsItChangesOsThread() {
        val pipeline = addingPipeline(4)
        onVirtualThreads(32) { index ->
            context.upload(ints(20)).use { buffer ->
                repeat(4) {
                    Thread.sleep(1)
                    add.add(buffer, buffer, index)
                }
                assertInts(ints(20, 4 * index), buffer.downloadInts())
            }
            pipeline.checkAdds(5, index)
        }
    }

    @Test
    fun waitingForAPipelineGivesUpTheCarrier() {
        val pipeline = addingPipeline(1)
        val forms = listOf<(IntArray, IntArray) -> Unit>(
            { request, result -> pipeline.run(HostArray(request), HostArray(result)) },
            { request, result -> pipeline.run(listOf(HostArray(request)), listOf(HostArray(result))) },
            { request, result ->
                val bytes = direct(16).position(4)
                bytes.asIntBuffer().put(request)
                pipeline.run(bytes, bytes, intSignature(3))
                bytes.asIntBuffer().get(result)
            },
            { request, result ->
                pipeline.acquire(intSignature(3)).use { lease ->
                    lease.writeInput(0, request)
                    lease.submit()
                    Thread.sleep(1)
                    lease.readOutput(0, result)
                }
            },
        )
        // The JDK never has more than 256 carriers, so these can all wait only if none of them holds one.
        val callers = 300
        for (form in forms) {
            val results = List(callers) { IntArray(3) }
            val calls = pipeline.acquire(intSignature(3)).use {
                val started = List(callers) { threads.submit { form(ints(3, it), results[it]) } }
                pipeline.awaitWaiting(callers)
                started
            }
            for (index in 0 until callers) {
                calls[index].outcome()
                assertInts(ints(3, index + 1), results[index])
            }
        }
    }

    @Test
    fun aParkedRunLeavesTheBodyToAWorkerAndAnInterruptForLater() {
        var bodyThread: Thread? = null
        val pipeline = addingPipeline(1) { bodyThread = Thread.currentThread() }
        val lease = pipeline.acquire(intSignature(3))
        val caller = threads.submit {
            Thread.currentThread().interrupt()
            pipeline.checkAdds(3)
            assertEquals("cushare-lane", bodyThread?.name)
            assertTrue(Thread.interrupted())
            assertRefused<CudaException.InvalidArgument>("12") { pipeline.run(direct(16), direct(12), intSignature(3)) }
        }
        pipeline.awaitWaiting(1)
        lease.close()
        caller.outcome()
    }

    @Test
    fun settingTheCurrentStreamNeedsAStreamScope() {
        val streams = List(2) { context.stream().closedAfter() }
        onVirtualThreads(1) {
            assertRefused<CudaException.WrongThread>("stream.scope") { context.setCurrentStream(streams[0]) }
            streams[0].scope {
                context.setCurrentStream(streams[1])
                assertEquals(streams[1].handle, context.streamHandle())
            }
            assertOutsideEveryScope(streams)
        }
    }

    @Test
    fun coroutinesKeepTheirStreamsOnVirtualThreads() = runBlocking {
        val streams = List(16) { context.stream().closedAfter() }
        streams.map { stream ->
            async(threads.asCoroutineDispatcher() + stream.asContextElement()) {
                repeat(4) {
                    Thread.sleep(1)
                    assertEquals(stream.handle, context.streamHandle())
                    yield()
                }
            }
        }.awaitAll()
        onVirtualThreads(32) { assertOutsideEveryScope(streams) }
        assertOutsideEveryScope(streams)
    }
}
