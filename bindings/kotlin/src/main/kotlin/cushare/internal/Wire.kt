package cushare.internal

import com.sun.jna.Memory
import com.sun.jna.Pointer
import cushare.CudaException
import java.nio.ByteBuffer
import java.nio.CharBuffer
import java.nio.charset.CharacterCodingException

// How calls and values cross UniFFI's C interface. The generated code is written in these terms. A number or a handle
// crosses as it is, and anything else as big-endian bytes in a buffer that Rust allocates and the receiver frees.

// A call's status is a byte, and then a buffer that holds any error.
private const val STATUS_BYTES = 32L
private const val ERROR_OFFSET = 8L
private const val ERROR: Byte = 1

private val statuses = ThreadLocal.withInitial { explainingLoadFailure { Memory(STATUS_BYTES) }.apply { clear() } }

internal fun threadStatus(): Pointer = statuses.get()

internal inline fun <R> callRust(call: (Pointer) -> R): R {
    val status = threadStatus()
    val result = call(status)
    if (status.getByte(0) != 0.toByte()) throw takeFailure(status)
    return result
}

internal fun takeFailure(status: Pointer): CudaException {
    val code = status.getByte(0)
    val buffer = ReceivedBuffer(status.share(ERROR_OFFSET)).apply { read() }
    status.clear(STATUS_BYTES)
    if (code != ERROR) return CudaException.Internal(liftString(buffer).ifEmpty { "a panic with no message" })
    val report = lift(buffer) { readCudaErrorReport() } as CudaErrorReport.Failed
    if (report.error is CudaException.Driver && report.driver != null) {
        report.error.call = report.driver.call
        report.error.code = report.driver.code
    }
    if (report.thrown is Thrown) report.error.initCause(report.thrown.failure)
    return report.error
}

/** A callback's exception, on its way through Rust to whichever caller it fails. */
private class Thrown(val failure: Throwable) : Cause {
    override fun isInterruption() = false
}

/** Runs a callback for Rust, and tells it of any exception. */
internal fun reportingFailure(status: Pointer, callback: () -> Unit) {
    try {
        callback()
    } catch (failure: Throwable) {
        // The round trip replaces text that is not valid Unicode, which Rust could not be given.
        val report = CallbackErrorReport.Failed(String(failure.toString().toByteArray()), Thrown(failure))
        store(status.share(ERROR_OFFSET), lower { writeCallbackErrorReport(report) })
        status.setByte(0, ERROR)
    }
}

private fun toRust(bytes: ByteArray, size: Int): PassedBuffer {
    val buffer = callRust { Functions.ffi_cushare_rustbuffer_alloc(size.toLong(), it) }
    Pointer(buffer.data).write(0, bytes, 0, size)
    return buffer.passedOn(size.toLong())
}

private fun fromRust(buffer: ReceivedBuffer): ByteArray {
    val bytes = if (buffer.len == 0L) ByteArray(0) else Pointer(buffer.data).getByteArray(0, buffer.len.toInt())
    callRust { Functions.ffi_cushare_rustbuffer_free(buffer.passedOn(buffer.len), it) }
    return bytes
}

private fun utf8(text: String): ByteArray =
    try {
        val encoded = Charsets.UTF_8.newEncoder().encode(CharBuffer.wrap(text))
        ByteArray(encoded.remaining()).also(encoded::get)
    } catch (cause: CharacterCodingException) {
        throw CudaException.InvalidArgument("a string holds half of a surrogate pair: remove it").initCause(cause)
    }

internal fun lowerBoolean(value: Boolean): Byte = if (value) 1 else 0

internal fun liftBoolean(value: Byte): Boolean = value != 0.toByte()

internal fun lowerString(value: String): PassedBuffer = utf8(value).let { toRust(it, it.size) }

internal fun liftString(buffer: ReceivedBuffer): String = fromRust(buffer).decodeToString()

internal inline fun lower(write: Writer.() -> Unit): PassedBuffer = Writer().apply(write).finish()

internal inline fun <T> lift(buffer: ReceivedBuffer, read: Reader.() -> T): T = Reader(buffer).read()

internal class Writer {
    private var bytes = ByteBuffer.allocate(128)

    private fun withRoom(count: Int): ByteBuffer {
        if (bytes.remaining() < count) bytes = ByteBuffer.allocate(2 * bytes.capacity() + count).put(bytes.flip())
        return bytes
    }

    fun finish(): PassedBuffer = toRust(bytes.array(), bytes.position())

    fun writeBoolean(value: Boolean) {
        withRoom(1).put(lowerBoolean(value))
    }

    fun writeInt(value: Int) {
        withRoom(Int.SIZE_BYTES).putInt(value)
    }

    fun writeLong(value: Long) {
        withRoom(Long.SIZE_BYTES).putLong(value)
    }

    fun writeFloat(value: Float) = writeInt(value.toRawBits())

    fun writeDouble(value: Double) = writeLong(value.toRawBits())

    fun writeByteArray(value: ByteArray) {
        writeInt(value.size)
        withRoom(value.size).put(value)
    }

    fun writeString(value: String) = writeByteArray(utf8(value))

    inline fun <T : Any> writeOptional(value: T?, write: (T) -> Unit) {
        writeBoolean(value != null)
        if (value != null) write(value)
    }

    inline fun <T> writeList(items: Collection<T>, write: (T) -> Unit) {
        writeInt(items.size)
        items.forEach(write)
    }

    inline fun <K, V> writeMap(entries: Map<K, V>, writeKey: (K) -> Unit, writeValue: (V) -> Unit) =
        writeList(entries.entries) { (key, value) ->
            writeKey(key)
            writeValue(value)
        }
}

/** It frees the buffer. */
internal class Reader(buffer: ReceivedBuffer) {
    private val bytes = ByteBuffer.wrap(fromRust(buffer))

    fun readBoolean(): Boolean = liftBoolean(bytes.get())

    fun readInt(): Int = bytes.getInt()

    fun readLong(): Long = bytes.getLong()

    fun readFloat(): Float = bytes.getFloat()

    fun readDouble(): Double = bytes.getDouble()

    fun readByteArray(): ByteArray = ByteArray(readInt()).also(bytes::get)

    fun readString(): String = readByteArray().decodeToString()

    inline fun <T> readOptional(read: () -> T): T? = if (readBoolean()) read() else null

    inline fun <T> readList(read: () -> T): List<T> = List(readInt()) { read() }
}
