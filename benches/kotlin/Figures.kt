package cushare.bench

import java.util.Locale

/** A time on the simulator says nothing of a GPU, so each figure taken there is marked. */
val isSimulated = System.getenv("CUSHARE_DRIVER") == "sim"
val simulatedMark = if (isSimulated) ""","simulated":true""" else ""

/** The times that one caller's requests took. */
class Latencies {
    private var nanos = IntArray(1 shl 10)

    var count = 0
        private set

    fun add(nanoseconds: Long) {
        if (count == nanos.size) nanos = nanos.copyOf(count * 2)
        nanos[count++] = nanoseconds.coerceAtMost(Int.MAX_VALUE.toLong()).toInt()
    }

    fun toList(): List<Int> = nanos.take(count)
}

fun oneDecimal(value: Double) = "%.1f".format(Locale.ROOT, value)

/** The median and the 99th percentile, as fields of a JSON object. */
fun percentiles(latencies: List<Latencies>): String {
    val sorted = latencies.flatMap(Latencies::toList).toIntArray().apply { sort() }
    val (p50, p99) = listOf(0.5, 0.99).map { oneDecimal(sorted[(sorted.size * it).toInt()] / 1e3) }
    return """"p50_us":$p50,"p99_us":$p99"""
}

/** One line of JSON. [fields] say what was measured, and there is one of [rates] for each repeat. */
fun figure(fields: String, rates: List<Long>, latencies: List<Latencies>): String =
    """{$fields,"rps":$rates,${percentiles(latencies)}$simulatedMark}"""
