package cushare

/** Makes [EncoderOptions] from Java. Each method sets the option of its name, and the rest keep their defaults. */
class EncoderOptionsBuilder internal constructor() {
    private var options = EncoderOptions()

    fun revision(revision: String) = set(options.copy(revision = revision))

    fun precision(precision: Precision) = set(options.copy(precision = precision))

    fun truncate(enabled: Boolean) = set(options.copy(truncate = enabled))

    fun task(task: EncoderTask) = set(options.copy(task = task))

    fun pooling(pooling: Pooling) = set(options.copy(pooling = pooling))

    fun normalize(enabled: Boolean) = set(options.copy(normalize = enabled))

    fun maxTokens(count: Int) = set(options.copy(maxTokens = count))

    fun lanes(count: Int) = set(options.copy(lanes = count))

    fun maxPackedRequests(count: Int) = set(options.copy(maxPackedRequests = count))

    fun maxPackedRows(count: Long) = set(options.copy(maxPackedRows = count))

    fun maxWaiting(count: Long) = set(options.copy(maxWaiting = count))

    fun laneTimeoutMs(milliseconds: Long) = set(options.copy(laneTimeoutMs = milliseconds))

    fun devices(vararg devices: Int) = set(options.copy(devices = devices.toList()))

    fun build(): EncoderOptions = options

    private fun set(changed: EncoderOptions): EncoderOptionsBuilder {
        options = changed
        return this
    }
}
