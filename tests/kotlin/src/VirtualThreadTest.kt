package cushare.test

import cushare.CudaException
import cushare.HostArray
import cushare.Stream
import kotlinx.coroutines.asCoroutineDispatcher
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.yield
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertSame
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Tag
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.io.IOException
import java.util.concurrent.Callable
import java.util.concurrent.ExecutorService
import java.util.concurrent.Executors

/** These sleep, since that is what makes a virtual thread give up its OS thread and come back on another. */
@Tag("jdk21")
class VirtualThreadTest : SdkTest() {
    private val threads = Executors::class.java.getMethod("newVirtualThreadPerTaskExecutor")(null) as ExecutorService

    private fun <T> onVirtualThreads(count: Int, block: (Int) -> T): List<T> =
        threads.invokeAll(List(count) { Callable { block(it) } }).map { it.outcome() }

    private fun assertOutsideEveryScope(streams: List<Stream>) {
        assertEquals(0, Driver.current())
        assertTrue(context.streamHandle() !in streams.map { it.handle })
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
    fun aParkedRunCallsTheBodyOnItsOwnThreadAndLeavesAnInterruptForLater() {
        var bodyThread: Thread? = null
        val pipeline = addingPipeline(1) { bodyThread = Thread.currentThread() }
        val lease = pipeline.acquire(intSignature(3))
        val caller = threads.submit {
            Thread.currentThread().interrupt()
            pipeline.checkAdds(3)
            assertSame(Thread.currentThread(), bodyThread)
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
