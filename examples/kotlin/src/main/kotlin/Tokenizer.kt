package example

import ai.djl.huggingface.tokenizers.HuggingFaceTokenizer
import java.io.IOException
import java.nio.file.Path
import java.util.concurrent.Semaphore
import java.util.concurrent.atomic.AtomicInteger
import kotlin.io.path.inputStream

/** Turns texts into ids with no padding, one caller to a core. It cuts them only if given a length to [cutAt]. */
class Tokenizer(file: Path, cutAt: Int?, private val maxWaiting: Int) : AutoCloseable {
    private val tokenizer = load(file, cutAt)
    private val waitingTexts = AtomicInteger()

    val cores = Semaphore(Runtime.getRuntime().availableProcessors(), true)

    fun encode(texts: List<String>): List<IntArray> {
        val textsAhead = waitingTexts.getAndAdd(texts.size)
        try {
            if (textsAhead >= maxWaiting) throw queueIsFull()
            cores.acquireUninterruptibly()
        } finally {
            waitingTexts.addAndGet(-texts.size)
        }
        try {
            return texts.map { text -> tokenizer.encode(text).ids.map(Long::toInt).toIntArray() }
        } finally {
            cores.release()
        }
    }

    override fun close() = tokenizer.close()
}

private fun load(file: Path, cutAt: Int?): HuggingFaceTokenizer {
    // Otherwise DJL reports its use to a server, and on a machine with a GPU downloads another build of itself.
    System.setProperty("OPT_OUT_TRACKING", "true")
    System.setProperty("ai.djl.offline", "true")

    // A published tokenizer.json may pad, and may cut at another length than the model's.
    val settings = mutableMapOf("padding" to "false", "truncation" to "${cutAt != null}")
    if (cutAt != null) settings += mapOf("maxLength" to "$cutAt", "modelMaxLength" to "$cutAt")
    try {
        return file.inputStream().use { HuggingFaceTokenizer.newInstance(it, settings) }
    } catch (error: IOException) {
        throw StartupError("cannot read the tokenizer `$file`: $error")
    } catch (error: RuntimeException) {
        throw StartupError("`$file` is not a tokenizer.json: ${error.message}")
    }
}
