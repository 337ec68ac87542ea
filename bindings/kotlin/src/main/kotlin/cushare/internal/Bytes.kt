package cushare.internal

import com.sun.jna.Native
import com.sun.jna.Pointer
import cushare.CudaException
import cushare.ElementType
import cushare.Layout
import java.nio.Buffer
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.CharBuffer
import java.nio.DoubleBuffer
import java.nio.FloatBuffer
import java.nio.IntBuffer
import java.nio.LongBuffer
import java.nio.ShortBuffer

/** Native memory that Rust borrows for one call. */
internal class Span(val address: Long, val size: Int)

/** The type of a buffer's elements, their width in bytes, and their byte order if that matters. */
private class Elements(val type: ElementType, val width: Int, val order: ByteOrder?)

private val Buffer.elements: Elements
    get() = when (this) {
        is ByteBuffer -> Elements(ElementType.UINT8, Byte.SIZE_BYTES, null)
        is ShortBuffer -> Elements(ElementType.INT16, Short.SIZE_BYTES, order())
        is CharBuffer -> Elements(ElementType.UINT16, Char.SIZE_BYTES, order())
        is IntBuffer -> Elements(ElementType.INT32, Int.SIZE_BYTES, order())
        is LongBuffer -> Elements(ElementType.INT64, Long.SIZE_BYTES, order())
        is FloatBuffer -> Elements(ElementType.FLOAT32, Float.SIZE_BYTES, order())
        is DoubleBuffer -> Elements(ElementType.FLOAT64, Double.SIZE_BYTES, order())
        else -> throw CudaException.InvalidArgument("cannot copy a ${javaClass.name}: pass a ByteBuffer")
    }

internal fun layoutOf(data: Buffer, shape: IntArray): Layout {
    val count = data.remaining()
    if (shape.isEmpty()) return Layout(data.elements.type, count)
    // A Double holds every Int exactly, and cannot wrap round to one.
    if (shape.any { it < 0 } || shape.fold(1.0) { product, extent -> product * extent } != count.toDouble()) {
        throw CudaException.InvalidArgument(
            "the shape ${shape.toList()} does not describe $count elements: correct it, or set a buffer's limit",
        )
    }
    return Layout(data.elements.type, *shape)
}

/** The bytes from the position to the limit. */
internal val Buffer.remainingBytes: Int get() = oneCopy(remaining().toLong() * elements.width)

internal fun oneCopy(nbytes: Long): Int {
    if (nbytes > Int.MAX_VALUE) {
        throw CudaException.TooLarge("$nbytes bytes are more than the JVM can pass at once (2 GiB): work in slices")
    }
    return nbytes.toInt()
}

/** The buffer's own memory from its position to its limit, if Rust can use that as it is: see Note [Arenas]. */
private fun Buffer.spanInPlace(): Span? {
    if (!isDirect || !hasRemaining() || belongsToArena) return null
    val elements = elements
    if (elements.order != null && elements.order != ByteOrder.nativeOrder()) return null
    val start = Pointer.nativeValue(Native.getDirectBufferPointer(this))
    return Span(start + position().toLong() * elements.width, remainingBytes)
}

/** Lends [data] to [call]: in place if it is direct, and otherwise as a copy. Its position does not move. */
internal fun <R> reading(data: Buffer, call: (Span) -> R): R {
    data.spanInPlace()?.let { return keeping(data) { call(it) } }
    return staging(data.remainingBytes) { span, staged ->
        copyElements(data, staged.viewedLike(data))
        call(span)
    }
}

/** Lends [call] one buffer that holds [parts] end to end. It must not keep that. */
internal fun <R> joining(parts: List<Buffer>, call: (Buffer) -> R): R {
    if (parts.size == 1) return call(parts[0])
    return staging(oneCopy(parts.sumOf { it.remainingBytes.toLong() })) { _, staged ->
        for (part in parts) {
            copyElements(part, staged.viewedLike(part))
            staged.position(staged.position() + part.remainingBytes)
        }
        call(staged.rewind())
    }
}

internal fun requireWritable(out: Buffer) {
    if (out.isReadOnly) throw CudaException.InvalidArgument("the output buffer is read-only: pass a writable one")
}

/** Fails if this thread cannot touch the buffer's memory now, because of its Arena. */
internal fun requireAccessible(data: Buffer) {
    if (!data.hasRemaining() || !data.belongsToArena) return
    copyElements(data.slice(data.position(), 1), ByteBuffer.allocate(Long.SIZE_BYTES).viewedLike(data))
}

/** Lends [out] to [call] to fill. */
internal fun <R> writing(out: Buffer, call: (Span) -> R): R {
    requireWritable(out)
    out.spanInPlace()?.let { return keeping(out) { call(it) } }
    return staging(out.remainingBytes) { span, staged ->
        call(span).also { copyElements(staged.viewedLike(out), out) }
    }
}

/** This buffer, or a copy of it if it shares memory with [output]: Rust cannot borrow bytes both ways at once. */
internal fun Buffer.apartFrom(output: Buffer): Buffer {
    val read = spanInPlace() ?: return this
    val written = output.spanInPlace() ?: return this
    if (read.address + read.size <= written.address || written.address + written.size <= read.address) return this
    return keeping(this) { ByteBuffer.allocate(read.size).put(0, bytesAt(read.address, read.size), 0, read.size) }
}

/** Runs [block] with native memory of undefined contents, which it must not keep. */
private inline fun <R> staging(size: Int, block: (Span, ByteBuffer) -> R): R {
    val address = Native.malloc(maxOf(size, 1).toLong())
    if (address == 0L) throw CudaException.OutOfMemory("no host memory is left to stage $size bytes: free some")
    try {
        return block(Span(address, size), bytesAt(address, size))
    } finally {
        Native.free(address)
    }
}

internal fun bytesAt(address: Long, size: Int): ByteBuffer =
    Pointer(address).getByteBuffer(0, size.toLong()).order(ByteOrder.nativeOrder())

/** These bytes as elements of [model]'s type. */
private fun ByteBuffer.viewedLike(model: Buffer): Buffer =
    when (model) {
        is ShortBuffer -> asShortBuffer()
        is CharBuffer -> asCharBuffer()
        is IntBuffer -> asIntBuffer()
        is LongBuffer -> asLongBuffer()
        is FloatBuffer -> asFloatBuffer()
        is DoubleBuffer -> asDoubleBuffer()
        else -> this
    }

/** Copies what remains of [source] to [target], which is of the same type, and moves neither position. */
private fun copyElements(source: Buffer, target: Buffer) {
    val to = target.position()
    val from = source.position()
    val count = source.remaining()
    checkingArenas {
        when (target) {
            is ByteBuffer -> target.put(to, source as ByteBuffer, from, count)
            is ShortBuffer -> target.put(to, source as ShortBuffer, from, count)
            is CharBuffer -> target.put(to, source as CharBuffer, from, count)
            is IntBuffer -> target.put(to, source as IntBuffer, from, count)
            is LongBuffer -> target.put(to, source as LongBuffer, from, count)
            is FloatBuffer -> target.put(to, source as FloatBuffer, from, count)
            is DoubleBuffer -> target.put(to, source as DoubleBuffer, from, count)
        }
    }
}

/** A new ByteBuffer is big-endian on every machine, and numbers put in one would reach the GPU scrambled. */
internal fun requireNativeOrder(data: ByteBuffer, layouts: List<Layout>) {
    if (data.order() == ByteOrder.nativeOrder()) return
    val wide = layouts.firstOrNull { it.element !in setOf(ElementType.BOOL, ElementType.INT8, ElementType.UINT8) }
    if (wide != null) {
        throw CudaException.InvalidArgument(
            "a ByteBuffer of ${wide.element} is ${data.order()}, which the GPU is not: " +
                "call order(ByteOrder.nativeOrder()) on it before filling or reading it",
        )
    }
}
