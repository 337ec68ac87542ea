package cushare

import cushare.internal.layoutOf
import cushare.internal.requireNativeOrder
import java.nio.ByteBuffer
import java.nio.DoubleBuffer
import java.nio.FloatBuffer
import java.nio.IntBuffer
import java.nio.LongBuffer
import java.nio.ShortBuffer

/**
 * An input or output of a [Pipeline]: your own array or buffer, uncopied, with its element type and shape.
 *
 * With no shape given, it has one dimension. A buffer counts from its position to its limit as they are now.
 */
class HostArray private constructor(
    val layout: Layout,
    @get:JvmSynthetic internal val data: java.nio.Buffer,
) : InputArray {
    /** Bytes that hold elements of any type, such as [ElementType.FLOAT16], in the machine's byte order. */
    constructor(data: ByteBuffer, layout: Layout) : this(layout, data.slice()) {
        requireNativeOrder(data, listOf(layout))
    }

    /** A buffer's own elements. Those of a [ByteBuffer] are [ElementType.UINT8]. */
    constructor(data: java.nio.Buffer, vararg shape: Int) : this(layoutOf(data, shape), data.slice())

    constructor(data: ByteArray, vararg shape: Int) : this(ByteBuffer.wrap(data), *shape)

    constructor(data: ShortArray, vararg shape: Int) : this(ShortBuffer.wrap(data), *shape)

    constructor(data: IntArray, vararg shape: Int) : this(IntBuffer.wrap(data), *shape)

    constructor(data: LongArray, vararg shape: Int) : this(LongBuffer.wrap(data), *shape)

    constructor(data: FloatArray, vararg shape: Int) : this(FloatBuffer.wrap(data), *shape)

    constructor(data: DoubleArray, vararg shape: Int) : this(DoubleBuffer.wrap(data), *shape)

    override fun toString() = "HostArray(${layout.element}, ${layout.shape})"
}
