package cushare.bench

import com.google.gson.Gson

/** A time on the simulator says nothing of a GPU, so each figure taken there is marked. */
val isSimulated = System.getenv("CUSHARE_DRIVER") == "sim"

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

fun oneDecimal(value: Double): Double = Math.round(value * 10) / 10.0

/** One line of JSON: the [fields], and the median and the 99th percentile of the [latencies]. */
fun figure(fields: Map<String, Any>, latencies: List<Latencies>): String {
    val sorted = latencies.flatMap(Latencies::toList).toIntArray().apply { sort() }
    val (p50, p99) = listOf(0.5, 0.99).map { oneDecimal(sorted[(sorted.size * it).toInt()] / 1e3) }
    val mark = if (isSimulated) mapOf("simulated" to true) else emptyMap()
    return Gson().toJson(fields + mapOf("p50_us" to p50, "p99_us" to p99) + mark)
}
