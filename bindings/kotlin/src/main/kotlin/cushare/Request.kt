package cushare

/** An input of a [Request]: a [HostArray], a [Buffer] that has a layout, or an [OutputArray] of an earlier request. */
sealed interface InputArray

/** The inputs of one request to a [Pipeline]. It refers to the arrays, which are read each time that it is run. */
class Request private constructor(
    @get:JvmSynthetic internal val inputs: List<Pair<String?, InputArray>>,
    @get:JvmSynthetic internal val staysOnDevice: Boolean,
) {
    /** Inputs by position. */
    constructor(inputs: List<InputArray>) : this(inputs.map { null to it }, false)

    /** Inputs by position. */
    constructor(vararg inputs: InputArray) : this(inputs.asList())

    /** Declared inputs by name, in any order. */
    constructor(inputs: Map<String, InputArray>) : this(inputs.toList(), false)

    /** Declared inputs by name, in any order. */
    @SafeVarargs
    constructor(vararg inputs: Pair<String, InputArray>) : this(inputs.toList(), false)

    /** The same request, with results that stay on the GPU, each in its [OutputArray.buffer]. */
    fun keepOnDevice(): Request = Request(inputs, true)

    override fun toString() =
        inputs.joinToString(prefix = "Request(", postfix = ")") { (name, array) ->
            if (name == null) "$array" else "$name=$array"
        }
}
