package cushare.bench

import cushare.Context
import cushare.HostArray
import cushare.Pipeline
import cushare.PipelineOptions
import cushare.Request
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.runBlocking
import kotlin.math.abs
import kotlin.random.Random

private const val CALLERS = 256
private const val HIGHEST_ID = 29_999L
private const val TOLERANCE = 0.02f

/** Measures a file from `python -m cushare export`, and gives its figure. */
fun measurePackedFile(file: String, seconds: Double, repeats: Int): String =
    Pipeline.fromOnnx(Context.primary(), file, PipelineOptions(lanes = 2)).use { pipeline ->
        val texts = randomTexts(pipeline)
        pipeline.warmUpAll()
        PackedCallers(pipeline, texts).measure(seconds, repeats)
    }

/** The ragged workload's lengths, and ids from 1 to 29,999, as far as the model's own limits allow. */
private fun randomTexts(pipeline: Pipeline): List<IntArray> {
    val ids = pipeline.inputs.first().values
    val maxTokens = pipeline.maxSizes["tokens"]
    require(ids != null && maxTokens != null) { "--onnx needs a packed file, from `python -m cushare export`" }
    val highestId = minOf(ids.highest, HIGHEST_ID).toInt()
    val random = Random(0)
    return raggedRows().map { rows -> IntArray(minOf(rows, maxTokens.toInt())) { random.nextInt(1, highestId + 1) } }
}

/** Coroutines that each send a packed text encoder one request after another, and check every result. */
private class PackedCallers(private val pipeline: Pipeline, private val texts: List<IntArray>) {
    private val alone = texts.map { pipeline.run(Request(HostArray(it))).first().floats }

    private suspend fun sendUntil(deadline: Long, first: Int): Latencies {
        val latencies = Latencies()
        var index = first
        do {
            val start = System.nanoTime()
            val vector = pipeline.runAsync(Request(HostArray(texts[index]))).first().floats
            val end = System.nanoTime()
            latencies.add(end - start)
            val expected = alone[index]
            check(expected.indices.all { abs(vector[it] - expected[it]) <= TOLERANCE }) {
                "a request of ${texts[index].size} tokens differs from the same one run alone"
            }
            index = (index + 1) % texts.size
        } while (end < deadline)
        return latencies
    }

    /** Gives the requests served each second, and each caller's latencies. */
    private fun sendFor(seconds: Double): Pair<Long, List<Latencies>> {
        val start = System.nanoTime()
        val deadline = start + (seconds * 1e9).toLong()
        val latencies = runBlocking(Dispatchers.Default) {
            List(CALLERS) { async { sendUntil(deadline, it * texts.size / CALLERS) } }.awaitAll()
        }
        return Math.round(latencies.sumOf { it.count } * 1e9 / (System.nanoTime() - start)) to latencies
    }

    fun measure(seconds: Double, repeats: Int): String {
        // Untimed, so that the JIT has compiled the path. The end of a round, when first met, makes it start again.
        repeat(if (isSimulated) 1 else 25) {
            sendFor(minOf(seconds, 0.2))
            pipeline.metrics()
        }
        val before = pipeline.metrics()
        val (rates, latencies) = List(repeats) { sendFor(seconds) }.unzip()
        val after = pipeline.metrics()
        val meanPack = oneDecimal((after.requests - before.requests).toDouble() / (after.packs - before.packs))
        val fields = """"workload":"onnx-packed","subject":"cushare-kotlin","callers":$CALLERS,"mean_pack":$meanPack"""
        return figure(fields, rates, latencies.flatten())
    }
}
