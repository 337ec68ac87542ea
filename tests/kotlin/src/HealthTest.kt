package cushare.test

import cushare.Context
import cushare.CudaException
import cushare.Health
import cushare.HostArray
import cushare.Pipeline
import cushare.Simulator
import cushare.bench.resourceText
import cushare.devices
import cushare.diagnose
import cushare.drain
import cushare.health
import cushare.stats
import kotlinx.coroutines.CoroutineStart.UNDISPATCHED
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.util.concurrent.LinkedBlockingQueue
import java.util.concurrent.TimeUnit
import java.util.logging.Level
import java.util.logging.LogRecord
import java.util.logging.Logger

private const val FAULT = "ILLEGAL_ADDRESS"

/** A fault reaches a blocked thread, a suspended coroutine and a future, and closing stays quiet after it. */
fun checkKernelFault() = runBlocking {
    val context = Context.primary()
    val module = context.load(resourceText("kernels.ptx"))
    val (gate, store) = listOf("gate", "store").map(module::kernel)
    val word = context.allocPinned(Int.SIZE_BYTES)
    val opening = word.view().putInt(0, 0)
    val stream = context.stream()
    val pipeline = Pipeline(context, lanes = 1) { it.output.copyFrom(it.input) }
    val lease = pipeline.acquire(intSignature(1))
    stream.scope {
        gate.launch(1, 1, word.address)
        store.launch(1, 1, 8L, 1)
    }
    val blocked = startThread { assertRefused<CudaException.Fatal>(FAULT) { stream.synchronize() } }
    val suspended = launch(start = UNDISPATCHED) { assertRefused<CudaException.Fatal>(FAULT) { stream.finished() } }
    val queued = pipeline.runFuture(HostArray(ints(1)), HostArray(ints(1)))
    assertEquals(Health.HEALTHY, health().state)

    opening.putInt(0, 1)
    blocked.outcome()
    suspended.join()
    assertRefused<CudaException.Fatal>(FAULT) { queued.outcome() }
    assertRefused<CudaException.Fatal>(FAULT) { context.alloc(8) }
    assertEquals(Health.FATAL, health().state)
    assertTrue(FAULT in health().cause.orEmpty(), health().cause)
    listOf(lease, pipeline, stream, word, gate, store, module, context).forEach(AutoCloseable::close)
    assertEquals(0, stats().destructorErrors)
}

/** Another library's reset loses our objects, and opening the context again recovers. */
fun checkReset() {
    val lost = Context.primary()
    val buffer = lost.upload(ints(4))
    lost.synchronize()
    Driver.resetPrimary(0)
    assertRefused<CudaException.ContextLost> { buffer.download() }
    assertEquals(Health.CONTEXT_LOST, lost.health().state)
    assertEquals(Health.CONTEXT_LOST, health().state)
    listOf(buffer, lost).forEach(AutoCloseable::close)

    Context.primary().use { context -> assertInts(ints(4), context.upload(ints(4)).use { it.downloadInts() }) }
    assertEquals(Health.HEALTHY, health().state)
    assertEquals(emptyMap<String, Long>(), liveObjects())
}

class HealthTest : SdkTest() {
    @Test
    fun kernelFault() = Probe.KERNEL_FAULT.assertPasses()

    @Test
    fun reset() = Probe.RESET.assertPasses()

    @Test
    fun aWorkingMachineIsReportedAsSuch() {
        assertEquals(Health.HEALTHY to null, health().let { it.state to it.cause })
        assertEquals(context, Context.primary(0).closedAfter())
        val findings = diagnose()
        assertEquals(listOf("driver", "devices", "nvrtc", "cache"), findings.map { it.topic }.distinct())
        assertEquals(emptyList<Any>(), findings.filter { it.remedy != null })
        assertTrue(devices().first().name in findings.first { it.topic == "devices" }.detail)
    }

    @Test
    fun aMemoryLimitRefusesAndDoesNotPoison() {
        val own = Context.create().closedAfter()
        own.setMemoryLimit(4L shl 20)
        assertRefused<CudaException.OutOfMemory> { own.alloc(8 shl 20) }
        own.setMemoryLimit(null)
        assertEquals(8L shl 20, own.alloc(8 shl 20).use { it.nbytes })
        assertEquals(Health.HEALTHY, own.health().state)
    }

    @Test
    @NeedsSimulator
    fun driverErrorGivesItsCallAndCode() {
        context.alloc(4).use { buffer ->
            Simulator().failCall("cuMemsetD8Async", 1, 1)
            val error = assertThrows<CudaException.Driver> { buffer.fillPattern(byteArrayOf(0)) }
            assertEquals("cuMemsetD8Async" to 1, error.call to error.code)
        }
    }

    @Test
    @NeedsSimulator
    fun failureWhileFreeingGoesToSystemLogger() {
        val records = LinkedBlockingQueue<LogRecord>()
        val logger = Logger.getLogger("cushare")
        logger.setFilter { record -> false.also { records += record } }
        try {
            val errors = stats().destructorErrors
            val module = context.load(resourceText("dense.ptx"))
            Simulator().failCall("cuModuleUnload", 1, 1)
            module.close()
            drain()
            val record = checkNotNull(records.poll(30, TimeUnit.SECONDS)) { "nothing was logged" }
            assertEquals(Level.WARNING, record.level)
            assertTrue("cuModuleUnload" in record.message, record.message)
            assertEquals(errors + 1, stats().destructorErrors)
        } finally {
            logger.filter = null
        }
    }
}
