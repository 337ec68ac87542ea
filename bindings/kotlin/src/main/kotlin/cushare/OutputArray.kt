package cushare

/**
 * One result of a request, which is yours to keep and to change.
 *
 * The property that suits its element type gives its elements in row-major order, with no copy. Any other is refused.
 */
class OutputArray internal constructor(
    val layout: Layout,
    @get:JvmSynthetic internal val onHost: java.nio.Buffer?,
    @get:JvmSynthetic internal val onDevice: Buffer?,
) : InputArray {
    /** For `BOOL`, `INT8` and `UINT8`. */
    val bytes: ByteArray get() = elements("bytes")

    /** For `INT16` and `UINT16`, and the bits of `FLOAT16` and `BFLOAT16`. */
    val shorts: ShortArray get() = elements("shorts")

    /** For `INT32` and `UINT32`. */
    val ints: IntArray get() = elements("ints")

    /** For `INT64` and `UINT64`. */
    val longs: LongArray get() = elements("longs")

    /** For `FLOAT32`, and for `COMPLEX64` as real and imaginary parts in turn. */
    val floats: FloatArray get() = elements("floats")

    /** For `FLOAT64`, and for `COMPLEX128` as real and imaginary parts in turn. */
    val doubles: DoubleArray get() = elements("doubles")

    /** The result on the GPU, if its request asked for that with [Request.keepOnDevice]. */
    val buffer: Buffer
        get() = onDevice ?: throw CudaException.InvalidArgument(
            "this result was copied to the host: call keepOnDevice() on its request to get a buffer",
        )

    private inline fun <reified T> elements(asked: String): T {
        if (onHost == null) throw CudaException.InvalidArgument("this result was kept on the GPU: use its buffer")
        val array = onHost.array()
        if (array !is T) {
            val held = "${array.javaClass.componentType}s"
            throw CudaException.InvalidArgument("this result is ${layout.element}, so read its $held, not its $asked")
        }
        return array
    }

    override fun toString() = "OutputArray(${layout.element}, ${layout.shape})"
}
