package cushare

/** What Kotlin adds to [ArraySpec]. */
sealed class ArraySpecIdioms {
    private val self get() = this as ArraySpec

    /** The same array, as an input that may hold only the integers from [lowest] to [highest], both included. */
    fun withValues(lowest: Long, highest: Long): ArraySpec = self.copy(values = ValueRange(lowest, highest))

    /** The same array, as an input that a request may leave out. */
    fun optional(): ArraySpec = self.copy(isOptional = true)
}
