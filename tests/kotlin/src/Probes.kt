package cushare.test

import cushare.Context
import cushare.CudaException
import cushare.HostArray
import cushare.Pipeline
import cushare.bench.resourceText
import cushare.diagnose
import cushare.drain
import cushare.preserveContext
import cushare.withDevice
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertNotNull
import org.junit.jupiter.api.Assertions.assertTrue
import java.nio.file.Files
import java.util.concurrent.CountDownLatch
import java.util.concurrent.TimeUnit
import kotlin.io.path.deleteExisting
import kotlin.io.path.readText

/** Checks that need a process of their own. */
enum class Probe(val driver: String? = null, val check: () -> Unit) {
    NO_DRIVER("/no/such/libcuda.so", {
        val error = assertRefused<CudaException.NoDriver>("/no/such/libcuda.so") { Context.primary() }
        assertTrue("CUSHARE_DRIVER" in error.message.orEmpty(), "names the remedy: ${error.message}")
        assertNotNull(diagnose().first { it.topic == "driver" }.remedy)
    }),
    NO_DEVICE("/no/such/libcuda.so", {
        assertEquals(listOf(1, 2, 3), listOf(withDevice(-1) { 1 }, withDevice(null) { 2 }, preserveContext { 3 }))
    }),
    NO_STRAY_CONTEXT(check = {
        val context = Context.primary(1)
        val module = context.load(resourceText("kernels.ptx"))
        val add = module.kernel("add")
        val objects = listOf(add, module, context.alloc(64), context.allocPinned(64), context.stream(), context.event())
        checkAdding(context, add, 10, 1)
        onNewThread { objects.forEach(AutoCloseable::close) }
        drain()
        assertTrue(Driver.isPrimaryActive(1))
        assertFalse(Driver.isPrimaryActive(0))
        assertEquals(emptyMap<String, Long>(), liveObjects())
    }),
    KERNEL_FAULT(check = ::checkKernelFault),
    RESET(check = ::checkReset),
    CLASS_LOADERS(check = ::checkClassLoaders),
    FINDING_ONNX_RUNTIME(check = ::checkFindingOnnxRuntime),
    ENCODER_EXIT(check = ::leaveAnEncoderBusy),
    SERVING(check = { Application(1).run() }),
    BUSY_EXIT(check = {
        val context = Context.primary()
        val add = context.load(resourceText("kernels.ptx")).kernel("add")
        val pipeline = Pipeline(context) { add.add(it.input, it.output, 1) }
        val busy = CountDownLatch(20)
        startThread {
            while (true) {
                runBlocking { pipeline.runAsync(HostArray(ints(9)), HostArray(IntArray(9))) }
                busy.countDown()
            }
        }
        busy.await()
    }),
    ;

    /** Runs the check in a new JVM, which must end well and print nothing. */
    fun assertPasses() = assertEquals(0 to "", run())

    /** Runs the check in a new JVM with [options], through the command [wrapper], and gives its status and output. */
    fun run(wrapper: List<String> = emptyList(), options: List<String> = emptyList()): Pair<Int, String> {
        val log = Files.createTempFile("cushare-probe", ".log")
        val java = System.getProperty("java.home") + "/bin/java"
        val classes = System.getProperty("java.class.path")
        val arguments = listOf("--enable-native-access=ALL-UNNAMED", "-cp", classes, "cushare.test.ProbesKt", name)
        val builder = ProcessBuilder(wrapper + java + options + arguments)
        builder.environment().remove("JAVA_TOOL_OPTIONS")
        if (driver != null) builder.environment()["CUSHARE_DRIVER"] = driver
        val process = builder.redirectErrorStream(true).redirectOutput(log.toFile()).start()
        try {
            assertTrue(process.waitFor(100, TimeUnit.SECONDS), "the process did not end")
            return process.exitValue() to log.readText()
        } finally {
            process.destroyForcibly()
            log.deleteExisting()
        }
    }
}

fun main(arguments: Array<String>) = Probe.valueOf(arguments.single()).check()
