package cushare.internal

import cushare.Lease
import kotlinx.coroutines.CancellationException
import kotlinx.coroutines.Deferred
import kotlinx.coroutines.DisposableHandle
import kotlinx.coroutines.Job
import java.lang.ref.WeakReference
import kotlin.coroutines.Continuation
import kotlin.coroutines.jvm.internal.CoroutineStackFrame

/**
 * A lease that is on its way out of `withTimeout`, `withContext` or `async`. Those drop their block's result if they
 * are cancelled as it ends, and then no one could give the lane back. So until its first use, cancelling closes it.
 */
internal class UnusedLease(lease: Lease) {
    private val lease = WeakReference(lease)

    @Volatile private var isUsed = false

    @Volatile private var handler: DisposableHandle? = null

    fun markUsed() {
        isUsed = true
        handler?.dispose()
    }

    fun watch(job: Job) {
        val registered = job.invokeOnCompletion { cause ->
            when {
                isUsed -> Unit
                cause is CancellationException -> lease.get()?.close()
                else -> callerOf(job)?.let(::watch)
            }
        }
        // A job that has completed has already moved the watch to its caller.
        if (!job.isCompleted) handler = registered
        if (isUsed) registered.dispose()
    }

    companion object {
        /** Whether [job] gives a result, which it may drop. `launch` and `runBlocking` have the lease in hand. */
        fun canBeDroppedBy(job: Job) = job is Deferred<*> || callerOf(job) != null

        /** The coroutine to which a block such as `withContext`'s returns. */
        private fun callerOf(job: Job): Job? =
            ((job as? CoroutineStackFrame)?.callerFrame as? Continuation<*>)?.context?.get(Job)
    }
}
