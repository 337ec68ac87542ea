package cushare.internal

import cushare.Axis
import cushare.CudaException
import cushare.ElementType
import cushare.HostArray
import cushare.Layout
import cushare.ValueRange
import java.nio.Buffer
import java.nio.ByteBuffer
import java.nio.CharBuffer
import java.nio.DoubleBuffer
import java.nio.FloatBuffer
import java.nio.IntBuffer
import java.nio.LongBuffer
import java.nio.ShortBuffer

internal fun axisOf(array: String, axis: Any?): Axis =
    when (axis) {
        is String -> Axis.Named(axis)

        is Int -> Axis.Fixed(axis.toLong())

        is Long -> Axis.Fixed(axis)

        else -> throw CudaException.InvalidArgument(
            "`$array` cannot have $axis as an axis: pass a String to name one, or an Int or a Long to fix its size",
        )
    }

internal fun valueRangeOf(range: IntRange) = ValueRange(range.first.toLong(), range.last.toLong())

private val ElementType.width: Int
    get() = when (this) {
        ElementType.BOOL, ElementType.INT8, ElementType.UINT8 -> 1
        ElementType.INT16, ElementType.UINT16, ElementType.FLOAT16, ElementType.BFLOAT16 -> 2
        ElementType.INT32, ElementType.UINT32, ElementType.FLOAT32 -> 4
        ElementType.INT64, ElementType.UINT64, ElementType.FLOAT64, ElementType.COMPLEX64 -> 8
        ElementType.COMPLEX128 -> 16
    }

/** Its size in bytes, which must fit one of the JVM's buffers. */
private val Layout.nbytes: Int
    get() {
        if (shape.any { it < 0 }) throw CudaException.InvalidArgument("the shape $shape has a negative size")
        // A Double holds every Int exactly, and cannot wrap round to one.
        return oneCopy(shape.fold(element.width.toDouble()) { product, extent -> product * extent }.toLong())
    }

/** A new array for these elements, of the JVM's type that holds them. */
internal fun Layout.allocate(): Buffer =
    when (element) {
        ElementType.BOOL, ElementType.INT8, ElementType.UINT8 -> ByteBuffer.allocate(nbytes)

        ElementType.INT16, ElementType.UINT16, ElementType.FLOAT16, ElementType.BFLOAT16 ->
            ShortBuffer.allocate(nbytes / Short.SIZE_BYTES)

        ElementType.INT32, ElementType.UINT32 -> IntBuffer.allocate(nbytes / Int.SIZE_BYTES)

        ElementType.INT64, ElementType.UINT64 -> LongBuffer.allocate(nbytes / Long.SIZE_BYTES)

        ElementType.FLOAT32, ElementType.COMPLEX64 -> FloatBuffer.allocate(nbytes / Float.SIZE_BYTES)

        ElementType.FLOAT64, ElementType.COMPLEX128 -> DoubleBuffer.allocate(nbytes / Double.SIZE_BYTES)
    }

/** Bytes can hold any type. Any other buffer must be of the type that [allocate] gives, or chars for shorts. */
internal fun Buffer.requireElements(element: ElementType, subject: String) {
    val (name, suits) = when (this) {
        is ShortBuffer, is CharBuffer -> "16-bit integers" to (element.width == Short.SIZE_BYTES)
        is IntBuffer -> "ints" to (element == ElementType.INT32 || element == ElementType.UINT32)
        is LongBuffer -> "longs" to (element == ElementType.INT64 || element == ElementType.UINT64)
        is FloatBuffer -> "floats" to (element == ElementType.FLOAT32 || element == ElementType.COMPLEX64)
        is DoubleBuffer -> "doubles" to (element == ElementType.FLOAT64 || element == ElementType.COMPLEX128)
        else -> return
    }
    if (!suits) {
        throw CudaException.InvalidArgument("$subject holds $element, not $name: use an array of that type, or bytes")
    }
}

/** Rust sees only the total of a job's bytes, in which a short array could hide behind a long one. */
internal fun HostArray.requireExactSize() {
    if (data.remainingBytes != layout.nbytes) {
        throw CudaException.InvalidArgument(
            "$this has ${data.remainingBytes} bytes, but its layout makes ${layout.nbytes}: correct one of them",
        )
    }
}

/** The arrays that lie end to end in this buffer, uncopied. */
internal fun ByteBuffer.split(layouts: List<Layout>): List<HostArray> {
    val total = layouts.sumOf { it.nbytes.toLong() }
    if (total != remaining().toLong()) {
        throw CudaException.InvalidArgument("a buffer has ${remaining()} bytes, but its layouts make $total")
    }
    var start = position()
    return layouts.map { layout ->
        val part = slice(start, layout.nbytes).order(order())
        start += layout.nbytes
        HostArray(part, layout)
    }
}
