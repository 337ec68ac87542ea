package cushare

/** Makes [CallOptions] from Java. Each method sets the option of its name, and the rest keep their defaults. */
class CallOptionsBuilder internal constructor() {
    private var options = CallOptions()

    fun prompt(prompt: String) = set(options.copy(prompt = prompt))

    fun promptName(name: String) = set(options.copy(promptName = name))

    fun dimensions(count: Int) = set(options.copy(dimensions = count))

    fun truncate(enabled: Boolean) = set(options.copy(truncate = enabled))

    fun raw(enabled: Boolean) = set(options.copy(raw = enabled))

    fun build(): CallOptions = options

    private fun set(changed: CallOptions): CallOptionsBuilder {
        options = changed
        return this
    }
}
