package cushare.bench

import cushare.Context
import cushare.Encoder
import cushare.HostArray
import picocli.CommandLine
import picocli.CommandLine.Command
import picocli.CommandLine.Option
import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.FloatBuffer
import java.util.concurrent.Callable
import java.util.concurrent.CyclicBarrier
import java.util.concurrent.Executors
import kotlin.system.exitProcess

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
    val fields = mapOf("workload" to "dense", "subject" to subject, "threads" to callers.size, "rps" to rates)
    return figure(fields, latencies)
}

private fun measureEncoder(model: String, textsFile: String, callers: List<Int>, seconds: Double) {
    val texts = File(textsFile).readLines().filter(String::isNotEmpty)
    require(texts.isNotEmpty()) { "$textsFile has no texts" }
    Encoder(model).use { encoder ->
        for (count in callers) println(EncoderCallers(encoder, texts).measure(count, seconds))
    }
}

private enum class Memory(val subject: String) {
    DIRECT("cushare-kotlin"),
    HEAP("cushare-kotlin-heap"),
}

@Command(name = "bench", mixinStandardHelpOptions = true, showDefaultValues = true)
private class Bench : Runnable {
    @Option(names = ["--threads"], split = ",")
    var threads = intArrayOf(1, 4, 8)

    @Option(names = ["--seconds"])
    var seconds = 1.0

    @Option(names = ["--repeats"])
    var repeats = 3

    @Option(names = ["--memory"], split = ",", description = ["where the requests lie: direct or heap"])
    var memories = arrayOf(Memory.DIRECT, Memory.HEAP)

    @Option(names = ["--max-rows"])
    var maxRows = if (isSimulated) 4 else 512

    @Option(names = ["--encoder"], description = ["a model to serve, in place of the dense workload"])
    var encoder: String? = null

    @Option(names = ["--texts"], description = ["a file with one of the encoder's texts on each line"])
    var texts: String? = null

    @Option(names = ["--callers"], split = ",", description = ["counts of coroutines that call the encoder"])
    var callers = intArrayOf(1, 8, 256)

    override fun run() {
        val counts = threads + callers + repeats + maxRows
        require(seconds > 0 && counts.all { it > 0 }) { "every number must be above 0" }
        val model = encoder ?: return measureDense()
        measureEncoder(model, requireNotNull(texts) { "--encoder needs --texts" }, callers.toList(), seconds)
    }

    private fun measureDense() {
        val sizes = raggedRows().map { minOf(it, maxRows) }
        for ((lanes, counts) in threads.groupBy { maxOf(it, 8) }) {
            Dense(Context.primary(), lanes, sizes.max()).use { dense ->
                sizes.distinct().forEach(dense::warmUp)
                for (memory in memories) {
                    val isDirect = memory == Memory.DIRECT
                    for (count in counts) {
                        val senders = List(count) { Caller(dense, sizes, it * sizes.size / count, isDirect) }
                        println(measure(senders, memory.subject, seconds, repeats))
                    }
                }
            }
        }
    }
}

fun main(arguments: Array<String>) {
    exitProcess(CommandLine(Bench()).setCaseInsensitiveEnumValuesAllowed(true).execute(*arguments))
}
