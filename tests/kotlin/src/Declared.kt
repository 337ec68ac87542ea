package cushare.test

import cushare.ArraySpec
import cushare.ElementType.INT32
import cushare.HostArray
import cushare.Lane
import cushare.Layout
import cushare.Lease
import cushare.Pipeline
import cushare.PipelineOptions
import cushare.Request
import cushare.Results
import cushare.Signature
import org.junit.jupiter.api.Assertions.assertEquals
import java.util.concurrent.TimeUnit

/** Two ragged inputs, one ragged output and one pooled one, on a single lane. */
val TOKEN_OPTIONS = PipelineOptions(
    inputs = listOf(ArraySpec("ids", INT32, "tokens", values = 0..<1000), ArraySpec("kinds", INT32, "tokens")),
    outputs = listOf(ArraySpec("next", INT32, "tokens"), ArraySpec("total", INT32)),
    maxSizes = mapOf("tokens" to 64),
    maxPackedRequests = 8,
    lanes = 1,
)

/** Gives each id plus 1, and the sum of each request's kinds. It calls [first] before it enqueues that. */
fun SdkTest.tokenPipeline(options: PipelineOptions = TOKEN_OPTIONS, first: (Lane) -> Unit = {}): Pipeline {
    val sum = kernel("segment_sum")
    return Pipeline(context, options) { lane ->
        first(lane)
        val (ids, kinds) = lane.inputs
        val (next, totals) = lane.outputs
        add.add(ids, next, 1)
        sum.launch((totals.nbytes / Int.SIZE_BYTES).toInt(), 1, kinds, checkNotNull(lane.offsets), totals)
    }.closedAfter()
}

fun tokenRequest(size: Int, from: Int = 0) = Request(HostArray(ints(size, from)), HostArray(ints(size, 2 * from)))

fun assertTokenResults(size: Int, from: Int, results: Results) {
    val (next, total) = results
    assertEquals(listOf(Layout(INT32, size), Layout(INT32)), results.map { it.layout })
    assertInts(ints(size, from + 1), next.ints)
    assertInts(intArrayOf(ints(size, 2 * from).sum()), total.ints)
}

/** Takes the lane of a [tokenPipeline], so that requests queue. */
fun Pipeline.holdLane(): Lease {
    val row = Layout(INT32, 1)
    return acquire(Signature(listOf(row, row), listOf(row, Layout(INT32))))
}

/** A caller gives no signal when it joins the queue or leaves it. */
fun Pipeline.awaitWaiting(count: Int) {
    val deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(60)
    while (stats().waiting != count.toLong()) {
        check(System.nanoTime() < deadline) { "${stats().waiting} callers wait, and not $count" }
        Thread.yield()
    }
}
