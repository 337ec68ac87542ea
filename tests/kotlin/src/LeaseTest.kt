package cushare.test

import cushare.CudaException
import cushare.ElementType
import cushare.Layout
import cushare.Lease
import cushare.Pipeline
import cushare.Signature
import kotlinx.coroutines.CompletableDeferred
import kotlinx.coroutines.CoroutineScope
import kotlinx.coroutines.CoroutineStart.UNDISPATCHED
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.Job
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitCancellation
import kotlinx.coroutines.cancel
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.coroutineScope
import kotlinx.coroutines.job
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.withContext
import kotlinx.coroutines.withTimeoutOrNull
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.io.IOException
import java.nio.ByteBuffer
import java.nio.DoubleBuffer
import java.nio.FloatBuffer
import java.nio.IntBuffer
import java.nio.LongBuffer
import java.nio.ShortBuffer

private fun Lease.checkAdds() {
    writeInput(0, ints(2, 5))
    submit()
    assertInts(ints(2, 6), IntArray(2).also { readOutput(0, it) })
}

class LeaseTest : SdkTest() {
    private val pair = intSignature(2)

    @Test
    fun withLeaseGivesTheLaneBackHoweverItEnds() = runBlocking {
        val pipeline = addingPipeline(1)
        assertEquals(0, pipeline.withLease(pair) { pipeline.stats().idleLanes })
        pipeline.withLease(pair) { it.checkAdds() }
        assertThrows<IOException> { pipeline.withLease(pair) { throw IOException("from the block") } }
        val holder = launch(start = UNDISPATCHED) { pipeline.withLease(pair) { awaitCancellation() } }
        assertEquals(0, pipeline.stats().idleLanes)
        holder.cancelAndJoin()
        assertEquals(1, pipeline.stats().idleLanes)
    }

    @Test
    fun aLeaseThatACancelledBlockDropsGivesItsLaneBack() = runBlocking {
        val pipeline = addingPipeline(1)
        // This keeps the collector from giving the lanes back.
        val dropped = mutableListOf<Lease>()
        suspend fun acquire() = pipeline.acquireAsync(pair).also { dropped += it }

        val blocks = listOf<suspend CoroutineScope.(Job) -> Lease?>(
            { withTimeoutOrNull(Long.MAX_VALUE) { acquire().also { cancel() } } },
            { async { acquire().also { cancel() } }.await() },
            { caller -> withContext(Dispatchers.IO) { coroutineScope { acquire() }.also { caller.cancel() } } },
        )
        for (block in blocks) {
            launch { block(coroutineContext.job)?.closedAfter() }.join()
            assertEquals(1, pipeline.stats().idleLanes)
        }
        assertEquals(blocks.size, dropped.size)
    }

    @Test
    fun aLeaseThatHasArrivedOutlivesTheCoroutineThatAcquiredIt() = runBlocking {
        val pipeline = addingPipeline(1)
        val ways = listOf<suspend () -> Lease>(
            { pipeline.acquireAsync(pair) },
            { withContext(Dispatchers.IO) { pipeline.acquireAsync(pair) }.also { it.writeInput(0, ints(2)) } },
        )
        for (acquire in ways) {
            val handedOver = CompletableDeferred<Lease>()
            val producer = launch {
                handedOver.complete(acquire())
                awaitCancellation()
            }
            handedOver.await().use { lease ->
                producer.cancelAndJoin()
                lease.checkAdds()
            }
        }
    }

    @Test
    fun leasesRefuseBigEndianBuffersOfWideElements() {
        val pipeline = Pipeline(context, lanes = 1) { it.output.copyFrom(it.input) }.closedAfter()
        val layout = Layout(ElementType.INT32, 1)
        pipeline.acquire(Signature(layout, layout)).use { lease ->
            assertRefused<CudaException.InvalidArgument>("BIG_ENDIAN") { lease.writeInput(0, ByteBuffer.allocate(4)) }
            lease.writeInput(0, direct(4).putInt(0, 7))
            lease.submit()
            assertRefused<CudaException.InvalidArgument>("BIG_ENDIAN") { lease.readOutput(0, ByteBuffer.allocate(4)) }
            assertEquals(7, direct(4).also { lease.readOutput(0, it) }.getInt(0))
        }
    }

    @Test
    fun leasesTakeBytesOrTheirOwnElementType() {
        val pipeline = Pipeline(context, lanes = 1) { it.output.copyFrom(it.input) }.closedAfter()
        val suitedBy = mapOf(
            ShortBuffer.allocate(8) to setOf("INT16", "UINT16", "FLOAT16", "BFLOAT16"),
            IntBuffer.allocate(4) to setOf("INT32", "UINT32"),
            LongBuffer.allocate(2) to setOf("INT64", "UINT64"),
            FloatBuffer.allocate(4) to setOf("FLOAT32", "COMPLEX64"),
            DoubleBuffer.allocate(2) to setOf("FLOAT64", "COMPLEX128"),
        )
        for (element in ElementType.entries) {
            val bits = element.name.filter(Char::isDigit).toIntOrNull() ?: 8
            val layout = Layout(element, 128 / bits)
            pipeline.acquire(Signature(layout, layout)).use { lease ->
                lease.writeInput(0, ByteArray(16) { 7 })
                lease.submit()
                assertEquals(List<Byte>(16) { 7 }, ByteArray(16).also { lease.readOutput(0, it) }.toList())
                for ((data, suited) in suitedBy) {
                    if (element.name in suited) {
                        lease.writeInput(0, data)
                        lease.readOutput(0, data)
                    } else {
                        assertRefused<CudaException.InvalidArgument>("input 0 holds $element") {
                            lease.writeInput(0, data)
                        }
                        assertRefused<CudaException.InvalidArgument>("output 0 holds $element") {
                            lease.readOutput(0, data)
                        }
                    }
                }
            }
        }
    }
}
