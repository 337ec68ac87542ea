package cushare.internal

import cushare.CallOptions
import cushare.CudaException
import cushare.Encoder
import cushare.EncoderTask
import java.io.ByteArrayOutputStream
import java.nio.ByteBuffer
import java.nio.IntBuffer

/** A slice ends at either of these. */
private const val SLICE_BYTES = 64 shl 10
private const val SLICE_TEXTS = 1024

/**
 * One call of an encoder. Its items go to Rust in slices, and answers are read whenever Rust has enough to do, so that
 * neither side holds more than a few packs. With a [query], each item is a document to pair with that.
 */
internal class TextCall<T>(
    private val encoder: Encoder,
    private val task: EncoderTask,
    private val options: CallOptions,
    private val reader: AnswerReader<T>,
    private val query: ByteArray? = null,
) {
    private val sliceTexts = ByteArrayOutputStream()
    private val sliceLengths = ArrayList<Int>()
    private var place = 0L

    fun run(items: Iterable<*>): T = serve(items.iterator(), { it.catchUp() }, { it.finish() })

    /** It copies the list first, since the caller's may change while it is suspended. */
    suspend fun runAsync(items: Iterable<*>): T =
        serve(items.toList().iterator(), { it.catchUpAsync() }, { it.finishAsync() })

    private inline fun serve(items: Iterator<*>, catchUp: (EncoderCall) -> Unit, finish: (EncoderCall) -> Long): T =
        encoder.nativeBeginCall(task, options).using { call ->
            while (items.hasNext()) {
                val isBacklogged = pushSlice(call, items)
                if (isBacklogged) {
                    catchUp(call)
                    reader.readSoFar(call)
                }
            }
            reader.readRest(call, finish(call))
        }

    private fun pushSlice(call: EncoderCall, items: Iterator<*>): Boolean {
        sliceTexts.reset()
        sliceLengths.clear()
        while (sliceTexts.size() < SLICE_BYTES && sliceLengths.size < SLICE_TEXTS && items.hasNext()) {
            addItem(items.next())
            place++
        }
        return call.push(ByteBuffer.wrap(sliceTexts.toByteArray()), IntBuffer.wrap(sliceLengths.toIntArray()))
    }

    private fun addItem(item: Any?) {
        when {
            query != null -> {
                addText(query)
                addText(utf8OfItem(item) { "document $place" })
            }

            task != EncoderTask.RERANK -> addText(utf8OfItem(item) { "text $place" })

            item is Pair<*, *> -> {
                addText(utf8OfItem(item.first) { "the first text of pair $place" })
                addText(utf8OfItem(item.second) { "the second text of pair $place" })
            }

            else -> throw wrongType("pair $place", item, "Pair")
        }
    }

    private fun addText(text: ByteArray) {
        sliceTexts.writeBytes(text)
        sliceLengths.add(text.size)
    }
}

/** Nothing else refers to a call, so freeing its handle cancels what is left of it. */
internal inline fun <R> EncoderCall.using(block: (EncoderCall) -> R): R =
    try {
        block(this)
    } finally {
        cleanable.clean()
    }

/** Java's lists can hold anything, and the JDK would write `?` for half of a surrogate pair. */
internal inline fun utf8OfItem(item: Any?, name: () -> String): ByteArray {
    if (item !is String) throw wrongType(name(), item, "String")
    val index = findLoneSurrogate(item)
    if (index >= 0) {
        throw CudaException.InvalidArgument(
            "${name()} holds half of a surrogate pair at index $index: remove it, or cut the text between characters",
        )
    }
    return item.toByteArray()
}

internal fun wrongType(name: String, item: Any?, wanted: String): CudaException {
    val found = if (item == null) "null" else "a ${item.javaClass.name}"
    return CudaException.InvalidArgument("$name is $found: pass a $wanted")
}

/** Gives -1 if there is none. */
internal fun findLoneSurrogate(text: String): Int {
    var index = 0
    while (index < text.length) {
        val codePoint = text.codePointAt(index)
        if (codePoint in Char.MIN_SURROGATE.code..Char.MAX_SURROGATE.code) return index
        index += Character.charCount(codePoint)
    }
    return -1
}
