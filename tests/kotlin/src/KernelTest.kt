package cushare.test

import cushare.CudaException
import cushare.Kernel
import cushare.bench.resourceText
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test

class KernelTest : SdkTest() {
    private val features by lazy { context.compile(resourceText("features.cu")).closedAfter() }

    private fun feature(name: String) = features.kernel(name).closedAfter()

    /** Runs a kernel on `blocks + 1` zeros, and gives what it leaves there. */
    private fun Kernel.results(blocks: Int): List<Int> =
        context.upload(IntArray(blocks + 1)).use {
            launch(blocks, 1, it)
            it.downloadInts().toList()
        }

    @Test
    fun cppNames() {
        for ((name, expected) in mapOf("put(int*)" to 1, "ops::add" to 1, "width<double>" to 8)) {
            assertEquals(expected, feature(name).results(1)[0], name)
        }
        assertRefused<CudaException.NotFound>("`put(float*)`, `put(int*)`") { feature("put") }
    }

    @Test
    fun moduleVariables() {
        features.variable("amount").use { it.write(intArrayOf(7)) }
        assertEquals(listOf(7, 7, 0), feature("add").results(2))
        assertInts(intArrayOf(2), features.variable("calls").use { it.downloadInts() })
        assertRefused<CudaException.NotFound>("`amount`, `calls`") { features.variable("absent") }
    }

    @Test
    fun gridBarrier() {
        val census = feature("census")
        assertEquals(List(4) { 3 }, census.results(3))
        val most = census.maxActiveBlocks(1)
        assertRefused<CudaException.InvalidArgument>("holds $most") { census.results(most + 1) }
        assertFalse(feature("add").isCooperative)
        assertTrue(feature("add").cooperative().closedAfter().isCooperative)
    }

    @Test
    fun emptyGrid() {
        assertEquals(listOf(0), feature("put(int*)").results(0))
    }

    @Test
    fun reusedStream() {
        val gate = Gate()
        val stalled = context.stream().closedAfter()
        stalled.scope { gate.enqueue() }
        context.stream().use { it.waitStream(stalled) }
        assertTrue(context.stream().use { it.isDone })
        gate.open()
    }
}
