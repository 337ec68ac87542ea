package cushare.bench

import cushare.Encoder
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.runBlocking
import java.time.Duration
import kotlin.math.sqrt

private const val LEAST_COSINE = 0.9999

/** Each caller keeps its first few vectors of a round, and its last, to be checked once the clock has stopped. */
private const val CHECKED_FIRST = 4

fun cosine(left: FloatArray, right: FloatArray): Double {
    fun dot(a: FloatArray, b: FloatArray) = a.indices.sumOf { a[it].toDouble() * b[it] }
    return dot(left, right) / sqrt(dot(left, left) * dot(right, right))
}

private fun cpuTime(): Duration = ProcessHandle.current().info().totalCpuDuration().orElseThrow()

/** Coroutines that each embed one text a call, going round the [texts]. */
class EncoderCallers(private val encoder: Encoder, private val texts: List<String>) {
    private class Served(val latencies: Latencies, val samples: List<Pair<String, FloatArray>>)

    /** Gives one line of JSON. */
    fun measure(callers: Int, seconds: Double): String {
        // Untimed, so that the JIT has compiled the path. The end of a round, when first met, makes it start again.
        repeat(if (isSimulated) 1 else 15) { callFor(callers, minOf(seconds, 0.2)) }

        val cpuBefore = cpuTime()
        val start = System.nanoTime()
        val served = callFor(callers, seconds)
        val nanos = (System.nanoTime() - start).toDouble()
        val cores = oneDecimal((cpuTime() - cpuBefore).toNanos() / nanos)

        checkAgainstList(served.flatMap(Served::samples))
        val latencies = served.map(Served::latencies)
        val rate = Math.round(latencies.sumOf { it.count } * 1e9 / nanos)
        val fields = mapOf("language" to "kotlin", "callers" to callers, "per_second" to rate, "cores" to cores)
        return figure(fields, latencies)
    }

    private fun callFor(callers: Int, seconds: Double): List<Served> {
        val deadline = System.nanoTime() + (seconds * 1e9).toLong()
        return runBlocking(Dispatchers.Default) {
            List(callers) { async { callUntil(deadline, (it.toLong() * texts.size / callers).toInt()) } }.awaitAll()
        }
    }

    private suspend fun callUntil(deadline: Long, first: Int): Served {
        val latencies = Latencies()
        val samples = mutableListOf<Pair<String, FloatArray>>()
        do {
            val text = texts[(first + latencies.count) % texts.size]
            val start = System.nanoTime()
            val vector = encoder.embedAsync(text)
            val end = System.nanoTime()
            latencies.add(end - start)
            val isLast = end >= deadline
            if (isLast || samples.size < CHECKED_FIRST) samples += text to vector
        } while (!isLast)
        return Served(latencies, samples)
    }

    private fun checkAgainstList(samples: List<Pair<String, FloatArray>>) {
        val (sampled, vectors) = samples.unzip()
        for ((index, expected) in encoder.embed(sampled).withIndex()) {
            val found = cosine(vectors[index], expected)
            check(found >= LEAST_COSINE) { "`${sampled[index]}` has a cosine of $found with its vector in a list" }
        }
    }
}
