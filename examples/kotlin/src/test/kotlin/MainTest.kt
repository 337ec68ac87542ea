package example

import org.junit.jupiter.api.AfterEach
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.Timeout
import java.net.InetAddress
import java.net.ServerSocket

/** Starts and stops the program itself. */
@Timeout(300, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class MainTest {
    private val processes = mutableListOf<Process>()

    @AfterEach
    fun stop() = processes.forEach(Process::destroyForcibly)

    private fun start(arguments: List<String>): Process {
        val java = listOf(System.getProperty("java.home") + "/bin/java", "-XX:TieredStopAtLevel=1")
        val program = listOf("-cp", System.getProperty("java.class.path"), "example.MainKt")
        return ProcessBuilder(java + program + arguments).start().also(processes::add)
    }

    @Test
    fun sigtermClosesTheServer() {
        val process = start(FILES + listOf("--port", "0", "--no-warm-up"))
        val log = process.errorReader().lineSequence().iterator()
        while (!log.next().startsWith("running on http://127.0.0.1:")) continue
        process.toHandle().destroy()
        assertEquals(listOf("stopped"), log.asSequence().toList())
        assertEquals(128 + 15, process.waitFor())
    }

    @Test
    fun aBadStartNamesItsCause() {
        ServerSocket(0, 1, InetAddress.getLoopbackAddress()).use { taken ->
            val complaints = mapOf(
                listOf("--prot", "1") to "there is no option `--prot`",
                listOf("--port") to "--port needs a value",
                listOf("--lanes", "0") to "--lanes must be a number from 1",
                listOf("--model", "absent.onnx") to "absent.onnx",
                listOf("--model", "$MODELS/xenova-minilm.onnx") to "not an embedding model",
                listOf("--tokenizer", "absent.json") to "cannot read the tokenizer `absent.json`",
                listOf("--tokenizer", "$MODELS/expected.txt") to "is not a tokenizer.json",
                listOf("--port", "${taken.localPort}", "--no-warm-up") to "cannot listen on 127.0.0.1",
            )
            for ((arguments, complaint) in complaints) {
                val process = start(FILES + arguments)
                val log = process.errorReader().readText()
                assertEquals(1, process.waitFor(), log)
                assertTrue(complaint in log, log)
                assertFalse("\tat " in log, log)
            }
        }
    }
}
