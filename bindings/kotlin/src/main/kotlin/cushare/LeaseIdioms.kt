package cushare

import cushare.internal.UnusedLease
import cushare.internal.canPark
import cushare.internal.parking
import cushare.internal.requireElements
import cushare.internal.requireNativeOrder
import kotlinx.coroutines.Job
import java.nio.ByteBuffer

/** What Kotlin adds to [Lease]. Its generated methods call these: see `kotlin_before` in bindings/rules.toml. */
sealed class LeaseIdioms {
    private val self get() = this as Lease

    private lateinit var signature: Signature

    @Volatile private var unused: UnusedLease? = null

    @Volatile private var mayBeRunning = false

    /** Says where it came from, what it was acquired for, and by which coroutine if any. */
    @JvmSynthetic
    internal fun acquired(pipeline: Pipeline, signature: Signature, coroutine: Job? = null) {
        // It may call the body, which only the pipeline keeps alive.
        self.kept = pipeline
        this.signature = signature
        if (coroutine != null && UnusedLease.canBeDroppedBy(coroutine)) {
            UnusedLease(self).also { unused = it }.watch(coroutine)
        }
    }

    @JvmSynthetic
    internal fun markUsed() {
        unused?.markUsed()
        unused = null
    }

    @JvmSynthetic
    internal fun beforeWriting(index: Int, data: java.nio.Buffer) {
        signature.inputs.getOrNull(index)?.let { requireSuitable(data, it, "input $index") }
        parkUntilFinished()
    }

    @JvmSynthetic
    internal fun beforeSubmitting() {
        parkUntilFinished()
        mayBeRunning = true
    }

    @JvmSynthetic
    internal fun beforeReading(index: Int, out: java.nio.Buffer) {
        signature.outputs.getOrNull(index)?.let { requireSuitable(out, it, "output $index") }
        parkUntilFinished()
    }

    private fun requireSuitable(data: java.nio.Buffer, layout: Layout, subject: String) {
        data.requireElements(layout.element, subject)
        if (data is ByteBuffer) requireNativeOrder(data, listOf(layout))
    }

    /** Lets a virtual thread wait in the JVM, so that the call which follows has nothing to wait for. */
    @JvmSynthetic
    internal fun parkUntilFinished() {
        if (!mayBeRunning || !canPark()) return
        try {
            parking { self.finished() }
        } catch (_: CudaException) {
            // The call that follows reports it, if it is an error for that call too.
            return
        }
        mayBeRunning = false
    }
}
