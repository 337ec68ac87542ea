package cushare.test

import cushare.ArraySpec
import cushare.Axis
import cushare.CudaException
import cushare.ElementType
import cushare.ElementType.INT32
import cushare.HostArray
import cushare.Layout
import cushare.OutputArray
import cushare.Pipeline
import cushare.PipelineOptions
import cushare.Request
import cushare.ValueRange
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import java.nio.ByteBuffer
import java.nio.IntBuffer

/** The conversions between Kotlin's arrays and the core's requests. */
class RequestTest : SdkTest() {
    /** Gives back its inputs, whatever they are. */
    private fun echo() = Pipeline(context, lanes = 1) { lane ->
        lane.setOutputLayouts(lane.signature.inputs)
        for ((output, input) in lane.outputs.zip(lane.inputs)) output.copyFrom(input)
    }.closedAfter()

    @Test
    fun specsTakeNamesNumbersAndRanges() {
        val axes = listOf(Axis.Named("tokens"), Axis.Fixed(9), Axis.Fixed(2))
        val expected = ArraySpec("x", INT32, axes, ValueRange(0, 9), true)
        assertEquals(expected, ArraySpec("x", INT32, "tokens", 9, 2L, values = 0..<10, isOptional = true))
        assertEquals(expected, ArraySpec("x", INT32, axes).withValues(0, 9).optional())
        assertRefused<CudaException.InvalidArgument>("`x` cannot have 2.5") { ArraySpec("x", INT32, 2.5) }
        for (spec in listOf(ArraySpec("x", INT32, -1), ArraySpec("x", INT32, 1, values = IntRange.EMPTY))) {
            assertRefused<CudaException.InvalidArgument> { Pipeline(context, PipelineOptions(listOf(spec))) { } }
        }
    }

    @Test
    fun aPipelineShowsWhatItDeclares() {
        val pipeline = tokenPipeline()
        assertEquals(TOKEN_OPTIONS.inputs, pipeline.inputs)
        assertEquals(TOKEN_OPTIONS.outputs, pipeline.outputs)
        assertEquals(mapOf("tokens" to 64L), pipeline.maxSizes)
    }

    @Test
    fun arraysOfEveryKindGoEndToEndAndComeBackTyped() {
        val bigEndian = ByteBuffer.allocateDirect(12).asIntBuffer().put(ints(3, 4)).position(1)
        val request = Request(
            HostArray(byteArrayOf(1, 2, 3)),
            HostArray(doubleArrayOf(0.5, 1.5), 2, 1),
            HostArray(shortArrayOf(-7)),
            HostArray(bigEndian),
            HostArray(longArrayOf(1L shl 40)),
            HostArray(direct(4).putFloat(0, 2.5f).asFloatBuffer()),
        )
        val results = echo().run(request)
        assertEquals(listOf<Byte>(1, 2, 3), results[0].bytes.toList())
        assertEquals(listOf(0.5, 1.5), results[1].doubles.toList())
        assertEquals(Layout(ElementType.FLOAT64, 2, 1), results[1].layout)
        assertEquals(listOf<Short>(-7), results[2].shorts.toList())
        assertEquals(listOf(5, 6), results[3].ints.toList())
        assertEquals(listOf(1L shl 40), results[4].longs.toList())
        assertEquals(listOf(2.5f), results[5].floats.toList())
    }

    @Test
    fun everyElementTypeHasOneTypedProperty() {
        val pipeline = echo()
        val properties =
            listOf(OutputArray::bytes, OutputArray::shorts, OutputArray::ints) +
                listOf(OutputArray::longs, OutputArray::floats, OutputArray::doubles)
        for (element in ElementType.entries) {
            val bits = element.name.filter(Char::isDigit).ifEmpty { "8" }.toInt()
            val (result) = pipeline.run(Request(HostArray(direct(3 * bits / 8), Layout(element, 3))))
            assertEquals(Layout(element, 3), result.layout)
            assertEquals(1, properties.count { runCatching { it(result) }.isSuccess }, "$element")
        }
    }

    @Test
    fun aResultIsNeverReadAsWhatItIsNot() {
        val pipeline = tokenPipeline()
        val results = pipeline.run(tokenRequest(2))
        assertRefused<CudaException.InvalidArgument>("read its ints, not its floats") { results[0].floats }
        assertRefused<CudaException.InvalidArgument>("keepOnDevice") { results[0].buffer }
        assertRefused<CudaException.InvalidArgument>("`next`, `total`") { results["vector"] }
        pipeline.run(tokenRequest(2).keepOnDevice()).use { kept ->
            assertRefused<CudaException.InvalidArgument>("GPU") { kept[0].ints }
        }
    }

    @Test
    fun resultsAreInputsOnTheHostAndOnTheDevice() {
        val pipeline = tokenPipeline()
        val onHost = pipeline.run(tokenRequest(3, 9))["next"]
        pipeline.run(tokenRequest(3, 4).keepOnDevice()).use { kept ->
            assertTokenResults(3, 5, pipeline.run(Request(kept["next"], HostArray(ints(3, 10)))))
            assertTokenResults(3, 10, pipeline.run(Request(onHost, HostArray(ints(3, 20)))))
        }
    }

    @Test
    fun aShortArrayCannotHideBehindALongOne() {
        val short = HostArray(direct(8), Layout(INT32, 3))
        val long = HostArray(direct(16), Layout(INT32, 3))
        assertRefused<CudaException.InvalidArgument>("8 bytes") { tokenPipeline().run(Request(short, long)) }
    }

    @Test
    fun oneBadOutputArrayLeavesTheOthersUntouched() {
        val pipeline = tokenPipeline()
        val next = IntArray(3)
        val refusals = mapOf(
            "read-only" to HostArray(IntBuffer.allocate(1).asReadOnlyBuffer()),
            "8 bytes" to HostArray(direct(8), Layout(INT32, 1)),
            "`total`" to HostArray(FloatArray(1)),
        )
        for ((reason, total) in refusals) {
            assertRefused<CudaException.InvalidArgument>(reason) {
                pipeline.run(tokenRequest(3), listOf(HostArray(next), total))
            }
        }
        assertRefused<CudaException.InvalidArgument>("GPU") {
            pipeline.run(tokenRequest(3).keepOnDevice(), listOf(HostArray(next), HostArray(IntArray(1))))
        }
        assertInts(IntArray(3), next)
    }

    @Test
    fun aBufferNeedsALayoutAndMustBeOpen() {
        val pipeline = echo()
        val buffer = context.upload(ints(2)).closedAfter()
        assertRefused<CudaException.InvalidArgument>("shape") { pipeline.run(Request(buffer)) }
        val closed = buffer.withLayout(Layout(INT32, 2)).apply { close() }
        assertRefused<CudaException.Closed> { pipeline.run(Request(closed)) }
    }

    @Test
    fun aBufferCanBeReusedOnceItsFutureIsMade() {
        val pipeline = tokenPipeline()
        val ids = context.upload(ints(3, 5)).use { it.withLayout(Layout(INT32, 3)) }.closedAfter()
        val future = pipeline.holdLane().use {
            val made = pipeline.runFuture(Request(ids, HostArray(ints(3, 10))))
            context.upload(ints(3)).use { other -> ids.copyFrom(other) }
            made
        }
        assertTokenResults(3, 5, future.join())
    }

    @Test
    fun runManyChecksEveryRequestBeforeAnyStarts() = runBlocking {
        val pipeline = tokenPipeline()
        assertRefused<CudaException.InvalidArgument>("request 2") {
            pipeline.runManyAsync(List(2) { tokenRequest(2, it) } + tokenRequest(2, 999))
        }
        assertEquals(0, pipeline.metrics().requests)
        assertEquals(emptyList<Any>(), pipeline.runMany(emptyList()))
    }

    @Test
    fun anOptionalInputMayBeLeftOut() {
        val (ids, kinds) = TOKEN_OPTIONS.inputs
        val pipeline = tokenPipeline(TOKEN_OPTIONS.copy(inputs = listOf(ids, kinds.withValues(2, 3).optional())))
        assertInts(intArrayOf(8), pipeline.run(Request("ids" to HostArray(ints(4))))["total"].ints)
    }

    @Test
    fun theBodySeesEachRowsPosition() {
        val pipeline = Pipeline(context, TOKEN_OPTIONS) { it.output.copyFrom(checkNotNull(it.positions)) }.closedAfter()
        val results = pipeline.runMany(listOf(tokenRequest(3, 50), tokenRequest(2, 70)))
        assertEquals(listOf(listOf(0, 1, 2), listOf(0, 1)), results.map { it["next"].ints.toList() })
        assertEquals(1, pipeline.metrics().packs)
    }

    @Test
    fun theBodyMaySayWhatTheOutputsAre() {
        val pipeline = Pipeline(context, PipelineOptions(listOf(ArraySpec("x", INT32, "n")), lanes = 1)) { lane ->
            assertFalse(lane.hasOutputLayouts)
            lane.setOutputLayouts(Layout(INT32, lane.rows - 1))
            assertTrue(lane.hasOutputLayouts)
            add.launch(1, 32, lane.input, lane.output, 1, lane.rows - 1)
        }.closedAfter()
        repeat(4) { assertInts(ints(2, it + 1), pipeline.run(Request(HostArray(ints(3, it))))[0].ints) }
        assertTrue(pipeline.stats().graphHits > 0)
    }
}
