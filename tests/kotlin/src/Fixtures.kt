package cushare.test

import com.sun.jna.Pointer
import cushare.Buffer
import cushare.Context
import cushare.CudaException
import cushare.ElementType
import cushare.Kernel
import cushare.Layout
import cushare.Pipeline
import cushare.Signature
import cushare.Simulator
import cushare.bench.resourceText
import cushare.drain
import cushare.stats
import org.junit.jupiter.api.AfterEach
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Timeout
import org.junit.jupiter.api.assertThrows
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.concurrent.ConcurrentLinkedDeque
import java.util.concurrent.ExecutionException
import java.util.concurrent.Future
import java.util.concurrent.FutureTask
import kotlin.time.Duration.Companion.seconds
import kotlin.time.TimeSource
import kotlin.time.measureTime

@EnabledIfEnvironmentVariable(
    named = "CUSHARE_DRIVER",
    matches = "sim",
    disabledReason = "not run on a GPU: needs two devices or the simulator's controls",
)
annotation class NeedsSimulator

/** What every test starts with, and the check that it leaves nothing behind. */
@Timeout(120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class SdkTest {
    private val opened = ConcurrentLinkedDeque<AutoCloseable>()

    @JvmField val context = Context.primary().closedAfter()
    private val module = context.load(resourceText("kernels.ptx")).closedAfter()

    @JvmField val add = kernel("add")

    fun kernel(name: String): Kernel = module.kernel(name).closedAfter()

    fun <T : AutoCloseable> T.closedAfter(): T = also(opened::push)

    fun foreignContext(): Long = Driver.create().also { handle ->
        AutoCloseable {
            drain()
            Driver.destroy(handle)
        }.closedAfter()
    }

    /** A pipeline that adds 1 to each int, and calls [first] before it enqueues that. */
    fun addingPipeline(lanes: Int, first: () -> Unit = {}): Pipeline =
        Pipeline(context, lanes) { lane ->
            first()
            add.add(lane.input, lane.output, 1)
        }.closedAfter()

    /** Holds up each stream that calls [enqueue], until it is opened. */
    inner class Gate : AutoCloseable {
        private val kernel = kernel("gate")
        private val word = context.allocPinned(Int.SIZE_BYTES).closedAfter()
        private val pointer = Pointer(word.address)

        init {
            pointer.setInt(0, 0)
            closedAfter()
        }

        fun enqueue() = kernel.launch(1, 1, word.address)

        fun open() = pointer.setInt(0, 1)

        override fun close() {
            open()
            context.synchronize()
        }
    }

    @AfterEach
    fun nothingIsLeft() {
        opened.forEach(AutoCloseable::close)
        opened.clear()
        collectUntil { liveObjects().isEmpty() }
        assertEquals(emptyMap<String, Long>(), liveObjects())
        if (Driver.isSimulated) assertEquals(emptyList<String>(), Simulator().takeViolations())
    }
}

fun liveObjects(): Map<String, Long> {
    drain()
    return with(stats()) {
        mapOf(
            "contexts" to contexts,
            "streams" to streams,
            "events" to events,
            "buffers" to buffers,
            "pinned buffers" to pinnedBuffers,
            "modules" to modules,
            "pipelines" to pipelines,
            "graphs" to graphs,
        ).filterValues { it != 0L }
    }
}

/** Runs the collector until [done], or for both 10 seconds and 100 rounds. The Cleaner gives no signal to wait on. */
fun collectUntil(done: () -> Boolean) {
    val deadline = TimeSource.Monotonic.markNow() + 10.seconds
    var rounds = 0
    while (!done() && (rounds++ < 100 || deadline.hasNotPassedNow())) {
        // A collection stops every thread, so those that are freeing things get as long to run before the next.
        val pause = measureTime { System.gc() }
        val nextRound = TimeSource.Monotonic.markNow() + pause
        while (nextRound.hasNotPassedNow() && !done()) Thread.yield()
    }
}

/** Launches the `add` kernel over all of [input]. */
fun Kernel.add(input: Buffer, output: Buffer, amount: Int) {
    val count = (input.nbytes / Int.SIZE_BYTES).toInt()
    launch((count + 63) / 64, 64, input, output, amount, count)
}

/** Uploads [size] ints, adds [amount] to each, and checks what comes back. */
fun checkAdding(context: Context, add: Kernel, size: Int, amount: Int) =
    context.upload(ints(size)).use { input ->
        context.alloc(input.nbytes).use { output ->
            add.add(input, output, amount)
            assertInts(ints(size, amount), output.downloadInts())
        }
    }

fun ints(size: Int, from: Int = 0) = IntArray(size) { from + it }

fun intSignature(size: Int) = Layout(ElementType.INT32, size).let { Signature(it, it) }

fun assertInts(expected: IntArray, actual: IntArray) = assertEquals(expected.toList(), actual.toList())

fun direct(nbytes: Int): ByteBuffer = ByteBuffer.allocateDirect(nbytes).order(ByteOrder.nativeOrder())

fun Context.streamHandle(): Long = currentStream().use { it.handle }

inline fun <reified E : CudaException> assertRefused(mentioning: String = "", block: () -> Unit): E =
    assertThrows<E>(block).also { assertTrue(mentioning in it.message.orEmpty(), it.message) }

fun <T> startThread(block: () -> T): Future<T> = FutureTask(block).also { Thread(it).apply { isDaemon = true }.start() }

fun <T> Future<T>.outcome(): T =
    try {
        get()
    } catch (failure: ExecutionException) {
        throw failure.cause ?: failure
    }

fun <T> onNewThread(block: () -> T): T = startThread(block).outcome()

fun <T> onThreads(count: Int, block: (Int) -> T): List<T> =
    List(count) { index -> startThread { block(index) } }.map { it.outcome() }
