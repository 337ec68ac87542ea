package cushare

/** Makes [PipelineOptions] from Java. Each method sets the option of its name, and the rest keep their defaults. */
class PipelineOptionsBuilder internal constructor() {
    private var options = PipelineOptions()

    fun inputs(specs: List<ArraySpec>) = set(options.copy(inputs = specs.toList()))

    fun inputs(vararg specs: ArraySpec) = inputs(specs.asList())

    fun outputs(specs: List<ArraySpec>) = set(options.copy(outputs = specs.toList()))

    fun outputs(vararg specs: ArraySpec) = outputs(specs.asList())

    /** Sets one axis of [PipelineOptions.maxSizes]. */
    fun maxSize(axis: String, size: Long) = set(options.copy(maxSizes = options.maxSizes.orEmpty() + (axis to size)))

    /** Sets one axis of [PipelineOptions.minSizes]. */
    fun minSize(axis: String, size: Long) = set(options.copy(minSizes = options.minSizes.orEmpty() + (axis to size)))

    fun maxPackedRequests(count: Int) = set(options.copy(maxPackedRequests = count))

    fun maxPackedRows(count: Long) = set(options.copy(maxPackedRows = count))

    fun maxWaiting(count: Long) = set(options.copy(maxWaiting = count))

    fun lanes(count: Int) = set(options.copy(lanes = count))

    fun maxInputBytes(nbytes: Long) = set(options.copy(maxInputBytes = nbytes))

    fun maxOutputBytes(nbytes: Long) = set(options.copy(maxOutputBytes = nbytes))

    fun graphs(enabled: Boolean) = set(options.copy(graphs = enabled))

    fun maxGraphs(count: Int) = set(options.copy(maxGraphs = count))

    fun maxGraphBytes(nbytes: Long) = set(options.copy(maxGraphBytes = nbytes))

    fun captureOnDemand(enabled: Boolean) = set(options.copy(captureOnDemand = enabled))

    fun laneTimeoutMs(milliseconds: Long) = set(options.copy(laneTimeoutMs = milliseconds))

    fun name(name: String) = set(options.copy(name = name))

    fun build(): PipelineOptions = options

    private fun set(changed: PipelineOptions): PipelineOptionsBuilder {
        options = changed
        return this
    }
}
