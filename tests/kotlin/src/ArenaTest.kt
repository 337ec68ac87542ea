package cushare.test

import cushare.CudaException
import cushare.ElementType.INT32
import cushare.HostArray
import cushare.Layout
import cushare.Pipeline
import cushare.Request
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Tag
import org.junit.jupiter.api.Test
import java.nio.ByteBuffer
import java.nio.ByteOrder

/** The memory of a `java.lang.foreign.Arena`, which JDK 17 cannot compile against. */
private class ArenaMemory(nbytes: Long, kind: String = "ofShared") : AutoCloseable {
    private val type = Class.forName("java.lang.foreign.Arena")
    private val arena = type.getMethod(kind)(null) as AutoCloseable
    private val segment = type.getMethod("allocate", Long::class.java, Long::class.java)(arena, nbytes, 8)
    private val asByteBuffer = Class.forName("java.lang.foreign.MemorySegment").getMethod("asByteBuffer")

    val bytes: ByteBuffer = (asByteBuffer(segment) as ByteBuffer).order(ByteOrder.nativeOrder())

    override fun close() = arena.close()
}

@Tag("jdk21")
class ArenaTest : SdkTest() {
    @Test
    fun anOpenArenasBuffersWorkLikeAnyOther() {
        val pipeline = addingPipeline(1)
        for (kind in listOf("ofShared", "ofConfined")) {
            ArenaMemory(12, kind).use { memory ->
                val values = memory.bytes.asIntBuffer().put(0, ints(3))
                pipeline.run(HostArray(values), HostArray(values))
                assertInts(ints(3, 1), context.upload(memory.bytes).use { it.downloadInts() })
            }
        }
    }

    @Test
    fun aClosedArenaIsRefusedByEveryKindOfCall() {
        val pipeline = addingPipeline(1)
        val buffer = context.upload(ints(3)).closedAfter()
        val bytes = ArenaMemory(12).use { it.bytes }
        val closed = HostArray(bytes, Layout(INT32, 3))
        val calls = listOf<() -> Unit>(
            { context.upload(bytes) },
            { buffer.write(bytes.asIntBuffer()) },
            { buffer.read(bytes.slice()) },
            { pipeline.run(closed, HostArray(ints(3))) },
            { pipeline.run(HostArray(ints(3)), closed) },
            { pipeline.runFuture(closed, HostArray(ints(3))).outcome() },
            { pipeline.runMany(closed, closed, intArrayOf(0, 1, 3)) },
        )
        for (call in calls) assertRefused<CudaException.Closed>("Arena") { call() }
        pipeline.checkAdds(3)
    }

    @Test
    fun closingAnArenaDuringACallFailsThatCall() {
        // Memory this large goes back to the system when it is freed, so a write to it would be a crash.
        val memory = ArenaMemory(48L shl 20)
        val pipeline = Pipeline(context, lanes = 1, maxOutputBytes = 48L shl 20) { memory.close() }.closedAfter()
        assertRefused<CudaException.Closed>("Arena") { pipeline.run(HostArray(ints(1)), HostArray(memory.bytes)) }
    }

    @Test
    fun closingAnArenaBeneathAFutureWritesNoneOfItsOutputs() {
        val pipeline = tokenPipeline()
        val next = IntArray(3)
        val future = pipeline.holdLane().use {
            ArenaMemory(4).use { total ->
                pipeline.runFuture(tokenRequest(3), listOf(HostArray(next), HostArray(total.bytes, Layout(INT32))))
            }
        }
        assertRefused<CudaException.Closed>("Arena") { future.outcome() }
        assertInts(IntArray(3), next)
    }

    @Test
    fun aFutureSaysWhyItCannotWriteToAConfinedArena() {
        ArenaMemory(12, "ofConfined").use { memory ->
            val out = listOf(HostArray(memory.bytes.asIntBuffer()))
            val pipeline = addingPipeline(1)
            // A request that ended before runFuture returned would be written on this thread, which is allowed.
            val future = pipeline.acquire(intSignature(3)).use { pipeline.runFuture(Request(HostArray(ints(3))), out) }
            assertRefused<CudaException.WrongThread>("Arena.ofShared") { future.outcome() }
            assertEquals(0, memory.bytes.getInt(0))
        }
    }
}
