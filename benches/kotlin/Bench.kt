package cushare.bench

import cushare.Context
import cushare.Encoder
import cushare.HostArray
import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.FloatBuffer
import java.util.concurrent.Callable
import java.util.concurrent.CyclicBarrier
import java.util.concurrent.Executors
import kotlin.system.exitProcess

private val USAGE = """
    usage: bench [--threads 1,4,8] [--seconds 1] [--repeats 3] [--memory direct,heap] [--max-rows 512]
           bench --encoder FOLDER --texts FILE [--callers 1,8,256] [--seconds 1]
""".trimIndent()

/** One thread's requests. They lie in a direct buffer, or in a FloatArray on the heap. */
private class Caller(private val dense: Dense, private val sizes: List<Int>, private var next: Int, direct: Boolean) {
    private val values = randomRows(sizes.max(), seed = next)
    private val expected = dense.onCpu(values)
    private val input = floats(direct).put(0, values)
    private val output = floats(direct)
    private var lastRows = 0

    private fun floats(direct: Boolean): FloatBuffer =
        if (direct) {
            ByteBuffer.allocateDirect(values.size * Float.SIZE_BYTES).order(ByteOrder.nativeOrder()).asFloatBuffer()
        } else {
            FloatBuffer.allocate(values.size)
        }

    private fun send(rows: Int) {
        val size = rows * WIDTH
        dense.pipeline.run(HostArray(input.limit(size), rows, WIDTH), HostArray(output.limit(size), rows, WIDTH))
        lastRows = rows
    }

    /** Sends requests one after another, and gives the times of its start and end, and their latencies. */
    fun sendFor(seconds: Double): Pair<LongRange, Latencies> {
        val latencies = Latencies()
        val start = System.nanoTime()
        var now = start
        while (now - start < seconds * 1e9) {
            send(sizes[next++ % sizes.size])
            val before = now
            now = System.nanoTime()
            latencies.add(now - before)
        }
        return start..now to latencies
    }

    fun checkLast() {
        val actual = FloatArray(lastRows * WIDTH).also { output.get(0, it) }
        check(matches(actual, expected)) { "a request of $lastRows rows differs from the CPU's result" }
    }

    fun checkEverySize() {
        val blank = FloatArray(values.size) { Float.NaN }
        for (rows in sizes.distinct()) {
            output.clear().put(0, blank)
            send(rows)
            checkLast()
        }
    }
}

private fun measure(callers: List<Caller>, subject: String, seconds: Double, repeats: Int): String {
    val pool = Executors.newFixedThreadPool(callers.size) { Thread(it).apply { isDaemon = true } }
    val start = CyclicBarrier(callers.size)

    fun <T> together(work: Caller.() -> T): List<T> =
        pool.invokeAll(callers.map { caller -> Callable { start.await().let { caller.work() } } }).map { it.get() }

    // Untimed, so that the JIT has compiled the path.
    together { sendFor(minOf(seconds, 1.0)) }
    val latencies = mutableListOf<Latencies>()
    val rates = List(repeats) {
        val (spans, timed) = together { sendFor(seconds) }.unzip()
        latencies += timed
        together { checkLast() }
        Math.round(timed.sumOf { it.count } * 1e9 / (spans.maxOf { it.last } - spans.minOf { it.first }))
    }
    together { checkEverySize() }
    pool.shutdown()
    return figure(""""workload":"dense","subject":"$subject","threads":${callers.size}""", rates, latencies)
}

private fun measureEncoder(model: String, textsFile: String, callers: List<Int>, seconds: Double) {
    val texts = File(textsFile).readLines().filter(String::isNotEmpty)
    require(texts.isNotEmpty()) { "$textsFile has no texts" }
    Encoder(model).use { encoder ->
        for (count in callers) println(EncoderCallers(encoder, texts).measure(count, seconds))
    }
}

private fun usage(): Nothing {
    System.err.println(USAGE)
    exitProcess(2)
}

private fun positive(text: String): Int = text.toIntOrNull()?.takeIf { it > 0 } ?: usage()

fun main(arguments: Array<String>) {
    val options = mutableMapOf(
        "--threads" to "1,4,8",
        "--seconds" to "1",
        "--repeats" to "3",
        "--callers" to "1,8,256",
        "--memory" to "direct,heap",
        "--max-rows" to if (isSimulated) "4" else "512",
    )
    for (pair in arguments.toList().chunked(2)) {
        if (pair.size < 2 || (pair[0] !in options && pair[0] !in setOf("--encoder", "--texts"))) usage()
        options[pair[0]] = pair[1]
    }
    val seconds = options.getValue("--seconds").toDoubleOrNull()?.takeIf { it > 0 } ?: usage()
    val repeats = positive(options.getValue("--repeats"))
    options["--encoder"]?.let { model ->
        val callers = options.getValue("--callers").split(",").map(::positive)
        return measureEncoder(model, options["--texts"] ?: usage(), callers, seconds)
    }

    val threads = options.getValue("--threads").split(",").map(::positive)
    val memories = options.getValue("--memory").split(",").onEach { if (it != "direct" && it != "heap") usage() }
    val maxRows = positive(options.getValue("--max-rows"))
    val sizes = raggedRows().map { minOf(it, maxRows) }

    for ((lanes, counts) in threads.groupBy { maxOf(it, 8) }) {
        Dense(Context.primary(), lanes, sizes.max()).use { dense ->
            sizes.distinct().forEach(dense::warmUp)
            for (direct in memories.map { it == "direct" }) {
                for (count in counts) {
                    val callers = List(count) { Caller(dense, sizes, it * sizes.size / count, direct) }
                    println(measure(callers, if (direct) "cushare-kotlin" else "cushare-kotlin-heap", seconds, repeats))
                }
            }
        }
    }
}
