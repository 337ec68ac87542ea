package cushare

/** What Kotlin adds to [Lane]. */
sealed class LaneIdioms {
    /** The first extent of [Lane.shape], or 1 if the input is a scalar. */
    val rows: Int get() = Math.toIntExact((this as Lane).shape.firstOrNull() ?: 1)

    /** Says what the outputs are, where neither the request nor the declared arrays do. */
    fun setOutputLayouts(vararg layouts: Layout) = (this as Lane).setOutputLayouts(layouts.toList())
}
