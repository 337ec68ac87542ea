package cushare

/** The outputs of one request, by position or by name. Only those that were kept on the GPU need closing. */
class Results internal constructor(
    private val names: List<String>,
    private val arrays: List<OutputArray>,
) : AbstractList<OutputArray>(), AutoCloseable {
    override val size: Int get() = arrays.size

    override fun get(index: Int): OutputArray = arrays[index]

    /** The declared output of this name. */
    operator fun get(name: String): OutputArray {
        val index = names.indexOf(name)
        if (index < 0) {
            val declared = if (names.isEmpty()) "none" else names.joinToString { "`$it`" }
            throw CudaException.InvalidArgument("there is no output `$name`: the pipeline declares $declared")
        }
        return arrays[index]
    }

    /** Closes the buffers of outputs that were kept on the GPU. */
    override fun close() {
        for (array in arrays) array.onDevice?.close()
    }
}
