package cushare

import cushare.internal.oneCopy
import java.nio.ByteBuffer
import java.nio.ByteOrder

/** What Kotlin adds to [Buffer]. */
sealed class BufferIdioms : InputArray {
    private val self get() = this as Buffer

    /** Waits for its contents, and gives them as a new array. [Buffer.read] fills an array of yours instead. */
    fun download(): ByteArray = ByteArray(count(Byte.SIZE_BYTES)).also { self.read(it) }

    /** Like [download], as 16-bit integers. */
    fun downloadShorts(): ShortArray = ShortArray(count(Short.SIZE_BYTES)).also { self.read(it) }

    /** Like [download], as 32-bit integers. */
    fun downloadInts(): IntArray = IntArray(count(Int.SIZE_BYTES)).also { self.read(it) }

    /** Like [download], as 64-bit integers. */
    fun downloadLongs(): LongArray = LongArray(count(Long.SIZE_BYTES)).also { self.read(it) }

    /** Like [download], as 32-bit floats. */
    fun downloadFloats(): FloatArray = FloatArray(count(Float.SIZE_BYTES)).also { self.read(it) }

    /** Like [download], as 64-bit floats. */
    fun downloadDoubles(): DoubleArray = DoubleArray(count(Double.SIZE_BYTES)).also { self.read(it) }

    /** Sets every byte to [value]. */
    fun fill(value: Byte) = self.fillPattern(byteArrayOf(value))

    /** Sets every 2 bytes to [value]. */
    fun fill(value: Short) = self.fillPattern(pattern(Short.SIZE_BYTES).putShort(0, value))

    /** Sets every 4 bytes to [value]. */
    fun fill(value: Int) = self.fillPattern(pattern(Int.SIZE_BYTES).putInt(0, value))

    /** Sets every 4 bytes to [value]. */
    fun fill(value: Float) = fill(value.toRawBits())

    private fun pattern(width: Int) = ByteBuffer.allocate(width).order(ByteOrder.nativeOrder())

    private fun count(width: Int): Int {
        val nbytes = oneCopy(self.nbytes)
        if (nbytes % width != 0) {
            throw CudaException.InvalidArgument("$nbytes bytes are not a whole number of $width-byte elements")
        }
        return nbytes / width
    }
}
